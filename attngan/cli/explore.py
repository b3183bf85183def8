from pathlib import Path
from typing import Annotated

import typer

from attngan.cli import options
from attngan.cli.captions import read_captions, report_notes
from attngan.limits import MAX_FIGURE_IMAGES, MAX_SEED
from dgm_core.cli.seeds import announced_seed
from dgm_core.errors import InputError

app = typer.Typer(help="See what words and noise do.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="FILE", help="A new .png, .jpg, .webp or .gif file.")]


@app.command()
def swap(
    template: Annotated[str, typer.Argument(help="A caption with choices in braces.")],
    rows: Annotated[int, typer.Option(help="Each row has its own noise.")] = 4,
    out: Out = Path("swap.png"),
    model: options.ModelFile = None,
    seed: options.Seed = None,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Change chosen words, with the noise held along each row.

    Example: attngan explore swap "a white bird with {red,blue,black} wings"
    """
    from attngan.explore import expand_template, swap_grid
    from attngan.text_to_image import TextToImage
    from dgm_core.io.pictures import check_new_picture, save_new_picture

    check_new_picture(out)
    pipeline = TextToImage.load(model, device, backend)
    captions = read_captions(pipeline, expand_template(template), None)
    report_notes(captions)
    save_new_picture(
        [swap_grid(pipeline, list(captions.values()), rows, announced_seed(seed))], out
    )
    print(out)


@app.command()
def interpolate(
    caption: Annotated[str, typer.Argument(help="Where to start.")],
    to_caption: Annotated[str | None, typer.Argument(help="Default: the same caption.")] = None,
    to_seed: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MAX_SEED,
            metavar="N",
            help="Default: the same, or the next with one caption.",
        ),
    ] = None,
    frames: Annotated[int | None, typer.Option(help="Default: 8, or 32 for a GIF.")] = None,
    out: Out = Path("interpolate.png"),
    model: options.ModelFile = None,
    seed: options.Seed = None,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Move between two captions or two seeds, as a strip or an animated GIF.

    Example: attngan explore interpolate "a red bird" "a blue bird" --out change.gif
    """
    from attngan import explore
    from attngan.text_to_image import TextToImage
    from dgm_core.io.pictures import check_new_picture, save_new_picture, tile

    check_new_picture(out)
    pipeline = TextToImage.load(model, device, backend)
    captions = read_captions(pipeline, [caption, *filter(None, [to_caption])], None)
    report_notes(captions)
    ends, animated, seed = (
        list(captions.values()),
        out.suffix.lower() == ".gif",
        announced_seed(seed),
    )
    if to_seed is None:
        to_seed = seed if to_caption else seed + 1
    if frames is None:
        frames = 32 if animated else 8
    pictures = explore.interpolate(pipeline, (ends[0], ends[-1]), (seed, to_seed), frames)
    there_and_back = pictures + pictures[-2:0:-1]
    save_new_picture(there_and_back if animated else [tile(pictures, min(frames, 16))], out)
    print(out)


@app.command("map")
def map_(
    caption: Annotated[list[str] | None, typer.Argument(help="Each may have braces.")] = None,
    captions: options.CaptionFile = None,
    count: Annotated[int, typer.Option("-n", "--count", help="Images in all.")] = 400,
    out: Out = Path("map.png"),
    model: options.ModelFile = None,
    seed: options.Seed = None,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Lay many images out by t-SNE. The captions take turns.

    Example: attngan explore map "a {red,yellow,blue,black,white,brown} bird"
    """
    from attngan.explore import expand_template, tsne_mosaic
    from attngan.text_to_image import TextToImage
    from dgm_core.io.pictures import check_new_picture, save_new_picture
    from dgm_core.io.progress import track

    check_new_picture(out)
    if not 1 <= count <= MAX_FIGURE_IMAGES:
        raise InputError(f"a map holds up to {MAX_FIGURE_IMAGES:,} images, not {count:,}")
    texts = [t for c in caption or [] for t in (expand_template(c) if "{" in c else [c])]
    pipeline = TextToImage.load(model, device, backend)
    read = read_captions(pipeline, texts, captions)
    report_notes(read)
    choices = list(read.values())
    samples = pipeline.stream(
        [choices[k % len(choices)] for k in range(count)], 1, announced_seed(seed)
    )
    save_new_picture([tsne_mosaic(s.image for s in track(samples, "generating", count))], out)
    print(out)
