import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from dgm_core.cli import options
from dgm_core.errors import InputError
from dgm_core.memory import keep_freed_memory


def posterior(
    problem: Literal["gaussians", "banana", "linear", "elliptic"],
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Default: posterior-PROBLEM-SEED.")
    ] = None,
    method: Annotated[
        Literal["auto", "svgd", "flow", "mixture"], typer.Option(help="How to train the map.")
    ] = "auto",
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    dim: Annotated[int, typer.Option(min=1, max=4000, help="linear: its dimensions.")] = 1600,
    sensors: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="elliptic: columns x, y and, if measured, pressure."),
    ] = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    noise: Annotated[
        float | None, typer.Option(help="elliptic: default a tenth of the largest pressure.")
    ] = None,
    reference: Annotated[bool, typer.Option(help="elliptic: check the map by MCMC.")] = True,
    reference_size: Annotated[
        int, typer.Option(min=20, max=2000, help="elliptic: MCMC's effective samples.")
    ] = 400,
    seed: Annotated[int, typer.Option(min=0, max=2**62, metavar="N")] = 0,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Train a transport map to a posterior, and check it. The same command again resumes.

    Example: dgm posterior elliptic --sensors wells.csv --out runs/wells
    """
    from dgm_core.data.tables import TableHints
    from dgm_core.io.markdown import markdown_table
    from dgm_core.ops import using_backend
    from dgm_core.transport.problems import solving
    from dgm_core.transport.problems.elliptic import elliptic

    if problem != "elliptic" and (sensors or noise is not None):
        raise InputError("--sensors and --noise belong to the elliptic problem")
    keep_freed_memory()
    out = out or Path(f"posterior-{problem}-{seed}")
    chosen = solving.Options(out, seed, method, steps, minutes, device)
    with using_backend(backend):
        if problem == "elliptic":
            posed = elliptic(sensors, noise, hints=TableHints(header, decimal))
            report = solving.solve_elliptic(posed, chosen, reference_size if reference else None)
        else:
            report = solving.solve_known(problem, dim, chosen)
    print(json.dumps(report) if as_json else markdown_table(["criterion", "value"], report.items()))
    print(f"The map, this report and posterior.png are in {out}", file=sys.stderr)
