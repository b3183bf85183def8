import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from dgm_core.cli import options
from dgm_core.errors import InputError
from dgm_core.memory import keep_freed_memory

OperatorName = Literal[
    "word_attention", "gated_norm", "damsm_scores", "mmd2", "gradient_penalty", "penalty_kernel"
]


def bench(
    operator: Annotated[OperatorName | None, typer.Argument(help="Default: all.")] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(help="Sizes with commas, instead of the presets. Repeatable."),
    ] = None,
    rounds: Annotated[int, typer.Option(min=2, max=1000, help="Quick cases get more.")] = 7,
    channels_last: Annotated[bool, typer.Option("--channels-last", help="For images.")] = False,
    full: Annotated[bool, typer.Option("--full", help="No caption has padding to skip.")] = False,
    bf16: Annotated[bool, typer.Option("--bf16", help="In bfloat16, on a GPU.")] = False,
    compiled: Annotated[bool, typer.Option(help="Include torch.compile as a baseline.")] = True,
    keep_memory: Annotated[
        bool, typer.Option("--keep-memory", help="Have glibc reuse large blocks, as attngan does.")
    ] = False,
    as_json: options.AsJson = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw a new .png or .svg.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Time the fused operators against plain torch, forward + backward, in float32.

    Example: dgm bench mmd2 --shape 2000,16 --shape 500,784
    """
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler that measures memory is chatty
    import torch
    from rich.console import Console

    from dgm_core.bench import report
    from dgm_core.bench.cases import OPERATORS
    from dgm_core.bench.compare import compare, parse_shape
    from dgm_core.bench.measure import machine_limits
    from dgm_core.devices import resolve_device
    from dgm_core.io.plotting import check_new_figure
    from dgm_core.ops import kernel_report

    if shape and not operator:
        raise InputError("--shape needs an operator")
    if plot:
        check_new_figure(plot)
    names = [name for name, known in OPERATORS.items() if known.has_bf16 or not bf16]
    if operator and operator not in names:
        raise InputError(f"--bf16 is for {' and '.join(names)}: {operator} works in float32")
    names = [operator] if operator else names
    jobs = [(n, parse_shape(n, text)) for n in names for text in shape or OPERATORS[n].presets]
    target = resolve_device(device)
    if bf16 and target.type != "cuda":
        raise InputError("--bf16 needs a GPU")
    kernels = kernel_report().get(target.type, "there are none for this device")
    if not kernels.startswith("fused"):
        raise InputError(f"there are no fused kernels to time: {kernels}")
    if keep_memory:
        keep_freed_memory()

    limits, console = machine_limits(target), Console(stderr=as_json, highlight=False)
    hardware = f"{torch.get_num_threads()} CPU threads"
    if target.type == "cuda":
        hardware = torch.cuda.get_device_name(target)
    machine = {"hardware": hardware, "kernels": kernels, "torch": str(torch.__version__)}
    console.print(
        *machine.values(),
        f"{limits.gflops:.0f} GFLOP/s",
        f"{limits.gigabytes_per_second:.0f} GB/s\n",
        sep=", ",
    )
    results = []
    for name, sizes in jobs:
        with console.status(f"{name} {sizes}"):
            results.append(
                compare(name, sizes, target, limits, rounds, channels_last, full, compiled, bf16)
            )
        console.print(report.table(results[-1]), "")
    if as_json:
        print(json.dumps(machine | limits._asdict() | {"results": list(map(asdict, results))}))
    if plot:
        report.plot(results, plot)
