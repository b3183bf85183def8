"""A run's folder and seed: new, or this same run's to resume."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically
from dgm_core.settings import differences
from dgm_core.training.distributed import on_first

SETTINGS_FILE, LOCK_FILE, MODEL_FILE = "run.json", "run.lock", "model.safetensors"

Upgrade = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]
"""From an earlier release's settings, and the current ones, to the former in today's form."""


@dataclass(frozen=True)
class Run:
    """Where a run is kept, and its seed."""

    folder: Path | None
    """None keeps the run in memory."""
    seed: int
    checkpoint_every: int | None = None
    """In steps. Checkpoints come by the clock as well."""


@contextmanager
def claim_run(
    folder: Path | None,
    settings: dict[str, Any],
    seed: int | None,
    checkpoint_every: int | None = None,
    upgrade: Upgrade | None = None,
) -> Iterator[Run]:
    """Lock `folder` for a run with these settings. Its seed is the given, stored or a new one."""
    with ExitStack() as locks:

        def claim() -> int:
            if folder is None:
                return _new_seed() if seed is None else seed
            locks.enter_context(_lock(folder))
            return _agree_on(folder, settings, seed, upgrade)

        yield Run(folder, on_first(claim), checkpoint_every)


def stored_run(folder: Path | None) -> dict[str, Any]:
    """The settings of the run in `folder`, or none if they are unreadable: claiming says why."""
    try:
        return dict(json.loads((folder / SETTINGS_FILE).read_bytes())) if folder else {}
    except (OSError, ValueError, TypeError):
        return {}


def _new_seed() -> int:
    return secrets.randbelow(2**31)


def _lock(folder: Path) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    if SETTINGS_FILE not in names and any(not name.startswith("run.") for name in names):
        raise InputError(f"{folder} is not empty and is not a run: choose a new folder")
    try:
        return FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder} is in use by another training process") from None


def _agree_on(
    folder: Path, settings: dict[str, Any], seed: int | None, upgrade: Upgrade | None
) -> int:
    path = folder / SETTINGS_FILE
    try:
        stored = json.loads(path.read_bytes()) if path.exists() else None
        if seed is None:
            seed = int(stored["seed"]) if stored else _new_seed()
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} does not describe a run: choose a new folder") from None
    text = json.dumps(settings | {"seed": seed}, indent=2)
    if stored is None:
        with replace_atomically(path) as stream:
            stream.write(text.encode())
        return seed
    current = json.loads(text)
    if changed := differences(current, upgrade(stored, current) if upgrade else stored):
        named = " and ".join(changed[:3]) + (" and more" if changed[3:] else "")
        raise InputError(
            f"{folder} holds a run with another {named}: "
            "repeat its command to resume it, or choose a new folder"
        )
    return seed
