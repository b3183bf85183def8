import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dgm_core.cli import options
from dgm_core.errors import InputError
from dgm_core.memory import keep_freed_memory

PROBLEMS = ("gaussians", "banana", "linear", "elliptic")


def posterior(
    problem: Annotated[
        str, typer.Argument(help="Your own FILE.py, or gaussians, banana, linear or elliptic.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Default: posterior-PROBLEM-SEED.")
    ] = None,
    method: Annotated[
        Literal["auto", "svgd", "flow", "mixture"], typer.Option(help="How to train the map.")
    ] = "auto",
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    plot: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="FILE.py: a parameter to plot. Default: the first ten."),
    ] = None,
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

    FILE.py defines log_density(points), from [n, dim] to [n], and dim or names. It may define
    support and prior too.

    Example: dgm posterior schools.py --out runs/schools
    """
    from dgm_core.data.tables import TableHints
    from dgm_core.ops import using_backend
    from dgm_core.transport.problems import solving
    from dgm_core.transport.problems.elliptic import elliptic

    own = Path(problem).suffix.lower() == ".py"
    if not own and problem not in PROBLEMS:
        raise InputError(f"the problem must be a .py file or {', '.join(PROBLEMS)}, not {problem}")
    if plot and not own:
        raise InputError("--plot belongs to a problem in your own file")
    if problem != "elliptic" and (sensors or noise is not None):
        raise InputError("--sensors and --noise belong to the elliptic problem")
    keep_freed_memory()
    out = out or Path(f"posterior-{Path(problem).stem}-{seed}")
    if own and device == "auto":  # the file's own tensors are on the CPU unless it moves them
        device = "cpu"
    chosen = solving.Options(out, seed, method, steps, minutes, device)
    with using_backend(backend):
        if own:
            report = solving.solve_file(Path(problem), chosen, plot or ())
        elif problem == "elliptic":
            posed = elliptic(sensors, noise, hints=TableHints(header, decimal))
            report = solving.solve_elliptic(posed, chosen, reference_size if reference else None)
        else:
            report = solving.solve_known(problem, dim, chosen)
    print(json.dumps(report) if as_json else _tables(report))
    print(f"The map, this report and posterior.png are in {out}", file=sys.stderr)
    if "faults" in report:
        raise InputError(f"the {report['method']} map failed its check: {report['faults']}")


def _tables(report: dict[str, Any]) -> str:
    from dgm_core.io.markdown import markdown_table

    rows = [item for item in report.items() if item[0] not in ("parameters", "faults")]
    tables = [markdown_table(["criterion", "value"], rows)]
    if parameters := report.get("parameters"):
        header = ["parameter", *next(iter(parameters.values()))]
        summaries = [(name, *summary.values()) for name, summary in parameters.items()]
        tables.append(markdown_table(header, summaries))
    return "\n\n".join(tables)
