"""Resuming runs that earlier releases began, with other names, defaults and bundled weights."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from attngan.models.model import BUNDLED_MODEL, Model
from attngan.models.noise_table import NoiseTable
from attngan.training.presets import FAST, MOMENT_START, Preset
from dgm_core.settings import merged, override
from dgm_core.training.checkpoint import checkpoint_path, load_checkpoint
from dgm_core.training.run import MODEL_FILE, stored_run

RECIPE_KEY, RECIPE = "recipe", 2
"""In `run.json`. Releases 0.3 and 0.4 wrote none."""
DONORS = ("initial model", "DAMSM")
EARLIER_BUNDLED_MODELS = {
    "40259108ee816617ab0ef876db171a4d0be4f40b740d8afef3577e94a20396ae",
    "99f146e7f35b1161615c8e297133d2c5a2eee4ae1d244e619e6192115b1c733a",
    "ed8b0f382b6635e0409c31257a45bd452b13355d1296b3c79969cdfff7d544e9",
}
"""The SHA-256 of those of releases 0.3, 0.4, and 0.5 to 0.8."""
EARLIER_MOMENT_START = 5000
EARLIER_FAST = {"widths": [384, 256, 192, 96, 64, 32, 16], "residual_blocks": [0, 1, 1, 1, 1, 0]}
BEFORE_THE_SETTING = {
    "gan": {"optimizer": "adam", "frozen_norms": False},
    "pose": {"close_ups": False},
}
"""What releases did before they had these settings."""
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


def stored_settings(folder: Path) -> dict[str, Any]:
    """The `run.json` in `folder`. It is empty if there is none to read: `claim_run` says why."""
    stored = stored_run(folder)
    preset = stored.get("preset")
    return stored if isinstance(preset, dict) and isinstance(preset.get("gan"), dict) else {}


def is_earlier(stored: Mapping[str, Any]) -> bool:
    """Whether these are the settings of a run that release 0.3 or 0.4 began."""
    return bool(stored) and RECIPE_KEY not in stored


def as_earlier_preset(preset: Preset, stored: Mapping[str, Any]) -> Preset:
    """`preset` with the defaults that the run began under, where it has today's."""
    began = upgraded_settings(stored["preset"])
    for name, earlier in EARLIER_FAST.items():
        todays = getattr(preset.architecture, name) == getattr(FAST.architecture, name)
        if todays and began["architecture"][name] == earlier:
            preset = override(preset, {"architecture": {name: earlier}})
    terms = began["gan"].get("losses", {})
    losses = {name: term for name, term in preset.gan.losses.items() if name != "class"}
    for name in losses.keys() & terms.keys():
        if (losses[name].start, terms[name].get("start")) == (MOMENT_START, EARLIER_MOMENT_START):
            losses[name] = replace(losses[name], start=EARLIER_MOMENT_START)
    # Release 0.3 kept typos in the vocabulary, and its checkpoint has a row for each.
    correct_typos = preset.correct_typos and "poses" not in stored["preset"]
    return replace(preset, gan=replace(preset.gan, losses=losses), correct_typos=correct_typos)


def began_from_another_bundled_model(
    stored: Mapping[str, Any], donor: Path | None, folder: Path
) -> bool:
    """Whether `donor` is the bundled model, and the run in `folder` began from other weights.

    Its own model file then stands in for them, since its checkpoint holds all that they gave.
    """
    if donor is None or donor.resolve() != BUNDLED_MODEL.resolve():
        return False
    began_from = {stored.get(name) for name in DONORS} - {None}
    return bool(began_from & EARLIER_BUNDLED_MODELS) and (folder / MODEL_FILE).exists()


def upgraded_run(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """A `run.json` as it would be today. An earlier run takes what it lacks from `current`."""
    if not isinstance(stored.get("preset"), dict):
        return stored
    stored = stored | {"preset": merged(BEFORE_THE_SETTING, upgraded_settings(stored["preset"]))}
    return merged(current, stored) if is_earlier(stored) else stored


def restore_noise_table(model: Model, folder: Path) -> None:
    """An earlier run that is extended keeps the table of noise that it chose."""

    class Table:
        def state_dict(self) -> Mapping[str, Tensor]:
            return {}

        def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
            model.noise_table = NoiseTable(state["table"])

    load_checkpoint(checkpoint_path(folder, "poses"), {"poses": Table()})
