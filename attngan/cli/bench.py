import json
from dataclasses import asdict, astuple
from typing import Annotated, Literal

import typer

from attngan.cli import options
from dgm_core.cli.options import Changes


def bench(
    work: Annotated[
        Literal["generation", "training"] | None, typer.Argument(help="Default: both.")
    ] = None,
    preset: Annotated[options.PresetName, typer.Option(help="The sizes to time.")] = "paper",
    changes: Changes = None,
    rounds: Annotated[int, typer.Option(min=2, max=1000, help="Quick work gets more.")] = 3,
    plain_fp32: Annotated[
        bool, typer.Option("--plain-fp32", help="On a GPU, keep plain torch in float32.")
    ] = False,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
) -> None:
    """Time generation and a training step: fused against plain torch, at one precision.

    Example: attngan bench training --preset cpu
    """
    from attngan.bench import bench as measure
    from attngan.training.presets import PRESETS
    from dgm_core.devices import resolve_device
    from dgm_core.io.markdown import markdown_table
    from dgm_core.io.progress import track
    from dgm_core.settings import override, read_changes

    recipe = override(PRESETS[preset], read_changes(None, changes or []))
    generation, training = work != "training", work != "generation"
    timings = measure(recipe, resolve_device(device), rounds, generation, training, plain_fp32)
    rows = list(track(timings, "timing", 2 * generation + training))
    if as_json:
        print(json.dumps({"preset": preset, "results": list(map(asdict, rows))}))
    else:
        header = ["work", "batch", "plain ms", "fused ms", "ratio", "fused images/s"]
        print(markdown_table(header, map(astuple, rows)))
