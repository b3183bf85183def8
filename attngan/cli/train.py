import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from attngan.cli import options


def train(
    dataset: options.Dataset,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder, or a run to resume.")],
    preset: Annotated[
        Literal["cpu", "paper", "paper-coco", "tiny"], typer.Option(help="The recipe.")
    ] = "cpu",
    minutes: Annotated[float | None, typer.Option(help="A bound on the whole run.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="GAN steps. Default: the preset's.")
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Go on from this model's weights.")
    ] = None,
    seed: options.Seed = None,
    checkpoint_every: Annotated[
        int | None, typer.Option(min=1, metavar="STEPS", help="As well as every 4 minutes.")
    ] = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Train DAMSM and then the GAN. The same command again resumes.

    Example: attngan train data/cub --out runs/cub --minutes 60
    """
    started = time.monotonic()  # importing torch counts towards --minutes
    from attngan.training.presets import PRESETS
    from attngan.training.run import train_attngan

    model = train_attngan(
        dataset,
        out,
        PRESETS[preset],
        minutes=minutes,
        steps=steps,
        init=init,
        seed=seed,
        checkpoint_every=checkpoint_every,
        device=device,
        backend=backend,
        started=started,
    )
    print(model)
