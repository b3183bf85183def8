"""A user's own posterior, from a Python file."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dgm_core.errors import InputError, TrainingInterrupted

ARGUMENTS = ("log_density", "dim", "names", "support", "prior", "field_shape")


@contextmanager
def own_problem(file: Path) -> Iterator[dict[str, Any]]:
    """The arguments for `fit_transport_map` that `file` defines, under their own names.

    Within this, the file can import its neighbours, and an error in its code names the line.
    """
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    sys.path.insert(0, folder := str(file.resolve().parent))
    try:
        yield _arguments(file, runpy.run_path(str(file)))
    except SyntaxError as error:
        place = f"{error.filename or file}, line {error.lineno}"
        raise InputError(f"{place}: SyntaxError: {error.msg}") from error
    except TrainingInterrupted:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, InputError) and error.__cause__ else error
        frames = traceback.extract_tb(cause.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        if not lines:
            raise
        text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{file}, line {lines[-1]}: {text.splitlines()[0]}") from error
    finally:
        sys.path.remove(folder)


def _arguments(file: Path, defined: dict[str, Any]) -> dict[str, Any]:
    arguments = {name: defined[name] for name in ARGUMENTS if name in defined}
    if isinstance(names := arguments.get("names"), Sized):
        arguments.setdefault("dim", len(names))
    if "log_density" not in arguments or "dim" not in arguments:
        raise InputError(f"{file} must define log_density(points), and dim or names")
    return arguments
