"""Evaluations as JSON, and as a table that sets them side by side."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from attngan.evaluation.scores import PROTOCOLS, Scores
from dgm_core.io.markdown import markdown_table, rounded


def ranked(results: list[Scores]) -> list[Scores]:
    """By R-precision, best first. Those without one follow, in their order."""
    return sorted(results, key=lambda found: -found.generated.get("r_precision", -1))


def as_record(found: Scores) -> Mapping[str, Any]:
    """The scores by name, then all that they were measured on and with."""
    details = asdict(found)
    protocols = {name: PROTOCOLS[name] for name in found.generated}
    record: dict[str, Any] = details.pop("generated") | details
    return record | {"protocols": protocols, "version": version("attngan")}


def as_text(results: list[Scores]) -> str:
    """A column for each of `results`, which share a dataset and a split."""
    first = results[0]
    real = max(results, key=lambda found: (found.real_samples, len(found.real)))
    names = [name for name in PROTOCOLS if any(name in found.generated for found in results)]
    columns = [
        f"{number}: {found.samples:,} images" if results[1:] else f"{found.samples:,} images"
        for number, found in enumerate(results, 1)
    ]
    rows: list[list[Any]] = [[name, *(_cell(found, name) for found in results)] for name in names]
    if real.real:
        columns.append(f"{real.real_samples:,} real photos")
        rows = [[*row, real.real.get(row[0])] for row in rows]
    table = markdown_table(
        ["score", *columns, "protocol"], [[*row, PROTOCOLS[row[0]]] for row in rows]
    )
    lines = [f"Against {first.photos:,} {first.split} photos, with 95% intervals", table]
    for number, found in enumerate(results, 1):
        lines += [f"{number}: {found.model or found.folder}"] if results[1:] else []
        lines += _remarks(found)
    if results[1:] and first.damsm:
        lines.append(f"Ranked by the DAMSM of {first.damsm}")
    return "\n".join(lines)


def _cell(found: Scores, name: str) -> str:
    interval = found.intervals.get(name)
    span = " ({} to {})".format(*map(rounded, interval)) if interval else ""
    return rounded(found.generated.get(name)) + span


def _remarks(found: Scores) -> list[str]:
    lines = []
    if swap := found.colour_swap:
        lines.append(
            f"In {swap.trials} trials, a colour word adds its colour to {swap.centre_gain:.1%} "
            f"of the centre and {swap.border_gain:.1%} of the border"
        )
    if parts := found.part_colours:
        lines.append(f"In {parts.trials} trials, {parts.each:.1%} of named parts have their colour")
        if parts.attention is not None:
            lines[-1] += f", and {parts.attention:.1%} attend most to their words"
    return lines
