import time
from pathlib import Path
from typing import Annotated

import typer

from attngan.cli import options
from dgm_core.cli.options import Changes, CheckpointEvery, Config, RunFolder


def train(
    dataset: options.Dataset,
    out: RunFolder,
    preset: Annotated[
        options.PresetName | None,
        typer.Option(help="The recipe. Default: fast on a GPU, else cpu."),
    ] = None,
    changes: Changes = None,
    config: Config = None,
    minutes: Annotated[float | None, typer.Option(help="A bound on the whole run.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="GAN steps. Default: the preset's.")
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Go on from this model file, or 'bundled'.")
    ] = None,
    damsm: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Reuse this model's vocabulary and DAMSM.")
    ] = None,
    seed: options.Seed = None,
    checkpoint_every: CheckpointEvery = None,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    cuda_graph: Annotated[
        bool, typer.Option("--cuda-graph", help="Replay GAN steps from a CUDA graph.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=64, help="Processes that load batches. Default: only for a GPU."),
    ] = None,
) -> None:
    """Train DAMSM and then the GAN. The same command again resumes.

    Example: attngan train data/cub --out runs/cub --minutes 60
    """
    started = time.monotonic()  # importing torch counts towards --minutes
    from attngan.models.model import model_file
    from attngan.training.presets import PRESETS
    from attngan.training.run import train_attngan
    from attngan.training.upgrades import upgraded_settings
    from dgm_core.devices import resolve_device
    from dgm_core.settings import override, read_changes

    init, damsm = (path and model_file(path) for path in (init, damsm))
    recipe = PRESETS[preset or ("fast" if resolve_device(device).type == "cuda" else "cpu")]
    model = train_attngan(
        dataset,
        out,
        override(recipe, upgraded_settings(read_changes(config, changes or []))),
        minutes=minutes,
        steps=steps,
        init=init,
        damsm=damsm,
        seed=seed,
        checkpoint_every=checkpoint_every,
        device=device,
        backend=backend,
        cuda_graph=cuda_graph,
        workers=workers,
        started=started,
    )
    print(model)
