"""Resuming runs of release 0.3, whose settings had other names and whose last stage is gone."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from attngan.models.model import Model
from attngan.models.noise_table import NoiseTable
from attngan.training.presets import Preset
from dgm_core.settings import merged
from dgm_core.training.checkpoint import checkpoint_path, load_checkpoint
from dgm_core.training.distributed import on_first
from dgm_core.training.run import SETTINGS_FILE

MOVED = {
    "damsm_weight": ("damsm", "weight"),
    "backdrop_weight": ("backdrop", "weight"),
    "moment_weight": ("moment", "weight"),
    "moment_start": ("moment", "start"),
}
"""From `gan` into `gan.losses`."""


def upgraded_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's settings, or some of them, under today's names."""
    upgraded = {name: value for name, value in settings.items() if name != "poses"}
    if isinstance(gan := upgraded.get("gan"), dict) and MOVED.keys() & gan.keys():
        losses = dict(gan.get("losses", {}))
        for old, (term, field) in MOVED.items():
            if old in gan:
                losses[term] = losses.get(term, {}) | {field: gan[old]}
        upgraded["gan"] = {k: v for k, v in gan.items() if k not in MOVED} | {"losses": losses}
    return upgraded


def is_earlier_run(folder: Path) -> bool:
    """Whether `folder` holds a run that release 0.3 began."""

    def check() -> bool:
        try:
            return "poses" in json.loads((folder / SETTINGS_FILE).read_bytes())["preset"]
        except (OSError, ValueError, KeyError, TypeError):  # `claim_run` says what is wrong
            return False

    return on_first(check)


def as_earlier_preset(preset: Preset) -> Preset:
    """Such a run kept typos in its vocabulary, and its checkpoint has a row for each."""
    return replace(preset, correct_typos=False)


def upgraded_run(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """An earlier run's `run.json` as it would be today. Settings that it lacked are `current`'s."""
    return merged(current, stored | {"preset": upgraded_settings(stored["preset"])})


def restore_noise_table(model: Model, folder: Path) -> None:
    """An earlier run that is extended keeps the table of noise that it chose."""

    class Table:
        def state_dict(self) -> Mapping[str, Tensor]:
            return {}

        def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
            model.noise_table = NoiseTable(state["table"])

    load_checkpoint(checkpoint_path(folder, "poses"), {"poses": Table()})
