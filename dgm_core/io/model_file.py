"""One safetensors file, with a JSON description in its metadata."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically


@dataclass(frozen=True)
class ModelFormat:
    """A kind of model file, and the latest version of it that this release reads and writes."""

    key: str
    """In the metadata."""
    version: int
    title: str
    """For messages, such as "an attngan model"."""

    def write(self, path: Path, tensors: Mapping[str, Tensor], description: dict[str, Any]) -> None:
        """Replace `path` atomically with `tensors`, and `description` as JSON."""
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        metadata = {self.key: json.dumps({"format_version": self.version} | description)}
        with replace_atomically(path) as stream:
            stream.write(save(stored, metadata))

    def read[Built](
        self, path: Path, build: Callable[[dict[str, Any], dict[str, Tensor]], Built]
    ) -> Built:
        """`build` takes the description and the tensors. Its errors mean a damaged file."""
        if not path.is_file():
            raise InputError(f"there is no model file at {path}")
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if self.key not in metadata:
                    raise InputError(f"{path} is a safetensors file, but not {self.title}")
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{path} is cut short or is not a model file ({error})") from error
        try:
            description = json.loads(metadata[self.key])
            if description["format_version"] > self.version:
                raise newer_release(path)
            with torch.random.fork_rng([]):  # building layers draws from the caller's random state
                return build(description, tensors)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: its weights and description disagree") from error


def newer_release(path: Path) -> InputError:
    """The error for a file whose format version is later than this release's."""
    return InputError(f"{path} was written by a newer release: upgrade attngan to use it")
