"""Claiming a run folder: new, or this same run's to resume."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dgm_core.errors import InputError
from dgm_core.files import replace_atomically

SETTINGS_FILE, LOCK_FILE = "run.json", "run.lock"


@contextmanager
def claim_run_folder(folder: Path, settings: dict[str, Any], seed: int | None) -> Iterator[int]:
    """Lock `folder` for a run with these settings. Yields the seed: given, stored or new."""
    settings_file = folder / SETTINGS_FILE
    folder.mkdir(parents=True, exist_ok=True)
    if not settings_file.exists() and any(not p.name.startswith("run.") for p in folder.iterdir()):
        raise InputError(f"{folder} is not empty and is not a run: choose a new folder")
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder} is in use by another training process") from None
    with lock:
        stored = json.loads(settings_file.read_bytes()) if settings_file.exists() else None
        if seed is None:
            seed = stored["seed"] if stored else secrets.randbelow(2**31)
        text = json.dumps(settings | {"seed": seed}, indent=2)
        if stored is None:
            with replace_atomically(settings_file) as stream:
                stream.write(text.encode())
        elif changed := [name for name, value in json.loads(text).items() if stored[name] != value]:
            raise InputError(
                f"{folder} holds a run with another {' and '.join(changed)}: "
                "repeat its command to resume it, or choose a new folder"
            )
        yield seed
