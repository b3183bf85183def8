import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from attngan.cli import options
from attngan.limits import MAX_CAPTION_FILE_BYTES
from dgm_core.errors import InputError


def generate(
    caption: Annotated[list[str] | None, typer.Argument(help="Each in quotes.")] = None,
    captions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A text file, one caption a line.")
    ] = None,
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
    precision: Literal["auto", "fp32", "bf16"] = "auto",
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Draw 256 px images of captions, and print each file's path.

    Example: attngan generate "a red bird with black wings" -n 4 --seed 7
    """
    from attngan.image_folder import ImageFolder
    from attngan.text_to_image import TextToImage, random_seed
    from dgm_core.files import read_lines
    from dgm_core.progress import track

    texts = {f"caption {number}": text for number, text in enumerate(caption or [], 1)}
    if captions is not None:
        if not (lines := read_lines(captions, MAX_CAPTION_FILE_BYTES)):
            raise InputError(f"{captions} holds no caption")
        texts |= {f"{captions} line {number}": text for number, text in lines.items()}
    if not texts:
        raise InputError("give a caption, or a file of them with --captions")
    pipeline = TextToImage.load(model, device, backend, precision)
    read = {}
    for place, text in texts.items():
        try:
            read[place] = pipeline.read(text)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None

    first_seed = random_seed() if seed is None else seed
    samples = pipeline.stream(
        list(read.values()),
        count,
        first_seed,
        truncation=truncation,
        stages=stages,
        attention=attention,
    )
    folder = ImageFolder(out, pipeline.name, stages)
    for place, entry in read.items():
        for note in entry.notes:
            print(f"{place}: {note}", file=sys.stderr)
    if seed is None:
        print(f"seed {first_seed}", file=sys.stderr)
    for sample in track(samples, "generating", len(read) * count):
        print(*folder.add(sample), sep="\n")
