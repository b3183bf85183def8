"""Reading pickles of plain data without running any code in them."""

import pickle
from pathlib import Path
from typing import Any

from dgm_core.errors import InputError


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def load_plain_pickle(path: Path) -> Any:
    """Lists, dicts, strings and numbers, also as Python 2 wrote them."""
    with path.open("rb") as stream:
        try:
            return _PlainDataUnpickler(stream, encoding="latin1").load()
        except Exception as error:
            raise InputError(f"{path} is not a pickle of plain data: {error}") from error
