from pathlib import Path
from typing import Annotated, Literal

import typer

from attngan.cli import options
from attngan.cli.captions import read_captions, report_notes
from dgm_core.cli.seeds import announced_seed


def generate(
    caption: Annotated[list[str] | None, typer.Argument(help="Each in quotes.")] = None,
    captions: options.CaptionFile = None,
    model: options.ModelFile = None,
    count: Annotated[int, typer.Option("-n", "--count", help="Images for each caption.")] = 1,
    seed: options.Seed = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Nothing in it is overwritten.")] = Path(
        "images"
    ),
    attention: Annotated[
        bool, typer.Option("--attention", help="Also draw the most attended words.")
    ] = False,
    stages: Annotated[
        bool, typer.Option("--stages", help="Also keep the 64 and 128 px images.")
    ] = False,
    truncation: Annotated[
        float, typer.Option(metavar="T", help="Scales the noise: under 1 is safer, less varied.")
    ] = 1.0,
    pose: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An earlier PNG, a JSON file of keypoints, or a photo."),
    ] = None,
    best_of: Annotated[
        int | None,
        typer.Option(metavar="N", help="Draw N of each caption, and keep those that match best."),
    ] = None,
    precision: Literal["auto", "fp32", "bf16"] = "auto",
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Draw 256 px images of captions, and print each file's path.

    Example: attngan generate "a red bird with black wings" -n 4 --seed 7
    """
    from attngan.image_folder import ImageFolder
    from attngan.text_to_image import TextToImage
    from dgm_core.io.progress import track

    pipeline = TextToImage.load(model, device, backend, precision)
    read = read_captions(pipeline, caption or [], captions)
    samples = pipeline.stream(
        list(read.values()),
        count,
        announced_seed(seed),
        truncation=truncation,
        stages=stages,
        attention=attention,
        pose=pose,
        best_of=best_of,
    )
    folder = ImageFolder(out, pipeline.name, stages)
    report_notes(read)
    for sample in track(samples, "generating", len(read) * count):
        print(*folder.add(sample), sep="\n")
