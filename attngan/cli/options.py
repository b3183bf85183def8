"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from attngan.limits import MAX_SEED
from dgm_core.cli.application import Device as Device

Backend = Annotated[
    Literal["auto", "fused", "torch"],
    typer.Option(help="fused: the compiled kernels, or an error. torch: plain torch."),
]
Seed = Annotated[
    int | None, typer.Option(min=0, max=MAX_SEED, metavar="N", help="Default: a random one.")
]
ModelFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Default: the bundled bird model.")
]
CaptionFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="One caption a line; - is standard input.")
]
Dataset = Annotated[Path, typer.Argument(help="A folder made by attngan prepare.")]
