"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dgm_core.cli.options import AsJson as AsJson
from dgm_core.cli.options import Backend as Backend
from dgm_core.cli.options import Device as Device
from dgm_core.cli.options import Seed as Seed
from dgm_core.cli.plugins import import_plugins

PresetName = Literal["fast", "cpu", "fine-tune", "refine", "paper", "paper-coco", "tiny"]
ModelFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Default: the bundled bird model.")
]
CaptionFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="One caption a line; - is standard input.")
]
Dataset = Annotated[Path, typer.Argument(help="A folder made by attngan prepare.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="A Python file with networks or losses of your own.",
        callback=import_plugins,
    ),
]
