"""Saving and restoring everything that a run needs to carry on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from dgm_core.errors import InputError
from dgm_core.files import replace_atomically

FORMAT_VERSION = 1


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    fraction: float = 0.0
    """The share of the budget spent. It never falls, even when the budget grows."""


def checkpoint_path(folder: Path, task_name: str) -> Path:
    return folder / f"{task_name}.checkpoint"


def save_checkpoint(
    path: Path, parts: Mapping[str, Stateful], position: Position, device: torch.device
) -> None:
    checkpoint = {
        "format_version": FORMAT_VERSION,
        "position": asdict(position),
        "parts": {name: part.state_dict() for name, part in parts.items()},
        "cpu_random_state": torch.get_rng_state(),
    }
    if device.type == "cuda":
        checkpoint["cuda_random_state"] = torch.cuda.get_rng_state(device)
    with replace_atomically(path) as stream:
        torch.save(checkpoint, stream)


def position_in(folder: Path, task_name: str) -> Position:
    """How far the task's checkpoint in `folder` has come, or the start if it has none."""
    path = checkpoint_path(folder, task_name)
    return Position(**_read(path)["position"]) if path.exists() else Position()


def _read(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path} is not a readable checkpoint") from error
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer release: upgrade to resume it")
    return checkpoint


def load_checkpoint(path: Path, parts: Mapping[str, Stateful], device: torch.device) -> Position:
    checkpoint = _read(path)
    for name, part in parts.items():
        part.load_state_dict(checkpoint["parts"][name])
    torch.set_rng_state(checkpoint["cpu_random_state"])
    if device.type == "cuda" and "cuda_random_state" in checkpoint:
        torch.cuda.set_rng_state(checkpoint["cuda_random_state"], device)
    return Position(**checkpoint["position"])
