import json
import math
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from dgm_core.cli import options

Name = Literal["generalization", "discrimination", "disjoint-supports", "failure-modes"]


def study(
    name: Name,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A new .png, .svg or .pdf. Default: NAME.png."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, metavar="N")] = 0,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Check a piece of theory by experiment, and draw it.

    Example: dgm study disjoint-supports --out lines.png
    """
    from dgm_core.devices import resolve_device
    from dgm_core.io.markdown import markdown_table
    from dgm_core.io.plotting import check_new_figure, save_figure
    from dgm_core.ops import using_backend
    from dgm_core.studies import STUDIES, StudyOptions

    out = out or Path(f"{name}.png")
    chosen = StudyOptions(seed, resolve_device(device))
    check_new_figure(out)
    with using_backend(backend):
        findings, figure = STUDIES[name](chosen)
    save_figure(figure, out)
    finite = {key: "inf" if math.isinf(value) else value for key, value in findings.items()}
    print(json.dumps(finite) if as_json else markdown_table(["finding", "value"], findings.items()))
    print(f"Wrote {out}", file=sys.stderr)
