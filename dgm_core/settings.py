"""Settings are frozen dataclasses. This changes them from a TOML file or the command line."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from dgm_core.errors import InputError
from dgm_core.io.files import read_text

Count = Annotated[int, Interval(ge=0, le=10**9)]
Steps = Annotated[int, Interval(ge=1, le=10**9)]
Size = Annotated[int, Interval(ge=1, le=8192)]
BatchSize = Annotated[int, Interval(ge=2, le=65536)]
Share = Annotated[float, Interval(ge=0, le=1)]
Decay = Annotated[float, Interval(ge=0, lt=1)]
Positive = Annotated[float, Interval(gt=0, le=1e9)]
Weight = Annotated[float, Interval(ge=0, le=1e9)]

MAX_CONFIG_BYTES = 1_000_000


def read_changes(config: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """The TOML file's settings, then those of `assignments` such as "gan.steps=100"."""
    changes: dict[str, Any] = {}
    if config is not None:
        try:
            changes = tomllib.loads(read_text(config, MAX_CONFIG_BYTES))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{config} is not valid TOML: {error}") from None
    for assignment in assignments:
        name, equals, text = map(str.strip, assignment.partition("="))
        if not equals:
            raise InputError(f"a setting is given as NAME=VALUE, not {assignment!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a word needs no quotes
            value = text
        nested = reduce(lambda inner, key: {key: inner}, reversed(name.split(".")), value)
        changes = merged(changes, nested)
    return changes


def override[Settings](settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """A checked copy of `settings` with `changes`, which nest as the dataclasses do."""
    from pydantic import TypeAdapter, ValidationError

    current = asdict(settings)  # type: ignore[call-overload]
    try:
        return TypeAdapter(type(settings)).validate_python(merged(current, changes), extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        known = list(_flattened(current))
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(known)}"
        raise InputError(f"there is no setting {name}: {hint}")
    if fault["type"] == "value_error":
        raise InputError(str(fault["ctx"]["error"]))
    raise InputError(f"setting {name}: {fault['msg'].lower()}, not {fault['input']!r}")


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The dotted names of the settings in `first` that `second` has otherwise."""
    other = _flattened(second)
    return [name for name, value in _flattened(first).items() if other.get(name) != value]


def merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`old` with the values of `new`, group by group."""
    return {**old} | {
        name: merged(old[name], value)
        if isinstance(value, dict) and isinstance(old.get(name), dict)
        else value
        for name, value in new.items()
    }


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        is_group = isinstance(value, dict)
        flat |= _flattened(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat
