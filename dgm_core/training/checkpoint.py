"""Saving and restoring everything that a run needs to carry on."""

import io
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_all_only

from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically
from dgm_core.training.distributed import on_first

FORMAT_VERSION = 2


class Stateful(Protocol):
    """What a checkpoint can hold: a module, an optimiser, or anything with these methods."""

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class Position:
    """How far a run has come. With the seed, the step fixes the random state and the data."""

    step: int = 0
    seconds: float = 0.0
    fraction: float = 0.0
    """The share of the budget spent. It falls when the budget grows."""
    furthest: float = 0.0
    """The largest `fraction` so far, for schedules that must not turn back."""


def checkpoint_path(folder: Path, task_name: str) -> Path:
    """Where a task keeps its checkpoint in a run's `folder`."""
    return folder / f"{task_name}.checkpoint"


def save_checkpoint(path: Path, parts: Mapping[str, Stateful], position: Position) -> None:
    """Replace `path` atomically with the states of `parts`, unless one is not finite."""
    states = {name: part.state_dict() for name, part in parts.items()}
    if not tree_all_only(torch.Tensor, lambda tensor: bool(tensor.isfinite().all()), states):
        raise InputError(
            f"weights became non-finite by step {position.step}; the last checkpoint is untouched"
        )
    content = io.BytesIO()  # written directly, torch would turn a full disk into a RuntimeError
    torch.save(
        {"format_version": FORMAT_VERSION, "position": asdict(position), "parts": states}, content
    )
    with replace_atomically(path) as stream:
        stream.write(content.getbuffer())


def position_in(folder: Path, task_name: str) -> Position:
    """How far the task's checkpoint in `folder` has come, or the start if it has none."""
    return load_checkpoint(checkpoint_path(folder, task_name), {})


def load_checkpoint(path: Path, parts: Mapping[str, Stateful]) -> Position:
    """Load `path` into `parts` and return its position, or the start if there is no file.

    Only the first process reads the file, so machines need not share a disk.
    """
    checkpoint = on_first(lambda: _read(path) if path.exists() else None)
    if checkpoint is None:
        return Position()
    for name, part in parts.items():
        part.load_state_dict(checkpoint["parts"][name])
    return Position(**checkpoint["position"])


def _read(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format_version"]
    except Exception as error:
        raise InputError(f"{path} is not a readable checkpoint") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer release: upgrade to resume it")
    return checkpoint
