"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dgm_core.errors import InputError

Device = Annotated[
    str, typer.Option(help="cpu, cuda, cuda:N, mps, or auto: a GPU if there is one.")
]
Backend = Annotated[
    Literal["auto", "fused", "torch"],
    typer.Option(help="fused: the compiled kernels, or an error. torch: plain torch."),
]
Seed = Annotated[
    int | None, typer.Option(min=0, max=2**63 - 1, metavar="N", help="Default: a random one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
RunFolder = Annotated[Path, typer.Option(metavar="RUN", help="A new folder, or a run to resume.")]
CheckpointEvery = Annotated[
    int | None, typer.Option(min=1, metavar="STEPS", help="As well as every 4 minutes.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. Repeatable."),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Changed settings, in TOML.")]
Data = Annotated[
    str,
    typer.Option(
        metavar="NAME_OR_PATH",
        help="A .csv, .xlsx, .parquet or .npy table, a folder of images or of MNIST's files, "
        "mnist, 8-gaussians, 25-gaussians, unequal-gaussians, moons, circles or swiss-roll.",
    ),
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Whether a table's first row names the columns, if it could be data.",
        show_default=False,
    ),
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    typer.Option(help="A table's decimal mark, if its numbers fit both, as 1.234 does."),
]
Roles = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=ROLE",
        help="Say that a table's column is a number, a category or an identifier. Repeatable.",
    ),
]
ImageSize = Annotated[int, typer.Option(min=4, max=256, help="Of a folder's images, in pixels.")]
Minutes = Annotated[float | None, typer.Option(help="Train for this long.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Train for this many steps.")]


def read_roles(assignments: list[str] | None) -> dict[str, Any]:
    """Each --column's role, by the column's name."""
    if faults := [text for text in assignments or () if "=" not in text]:
        raise InputError(f"--column takes NAME=ROLE, such as zip=category, not {faults[0]!r}")
    parts = (text.rpartition("=") for text in assignments or ())
    return {name: role.strip() for name, _, role in parts}
