import json
from pathlib import Path
from typing import Annotated

import typer

from attngan.cli import options
from attngan.cli.captions import read_captions, report_notes
from attngan.limits import MAX_MATCH_ROWS, MAX_SCORED_CAPTIONS

PictureFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also draw where each word matches.")
]


def score(
    image: Annotated[Path, typer.Argument(help="A photo, or a generated image.")],
    caption: Annotated[list[str] | None, typer.Argument(help="Each in quotes.")] = None,
    captions: options.CaptionFile = None,
    model: options.ModelFile = None,
    picture: PictureFile = None,
    as_json: options.AsJson = False,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Print how well each caption matches an image, from -1 to 1, best first.

    Example: attngan score photo.jpg "a red bird" "a blue bird" --picture words.png
    """
    from attngan.match_figure import match_figure
    from attngan.matching import Matcher
    from dgm_core.io.pictures import check_new_picture, save_new_picture

    if picture:
        check_new_picture(picture)
    matcher = Matcher.load(model, device, backend)
    read = read_captions(matcher, caption or [], captions, MAX_SCORED_CAPTIONS)
    scores = matcher.score(image, list(read.values()))[0].tolist()
    report_notes(read)
    ranked = sorted(zip(scores, read.values(), strict=True), key=lambda pair: -pair[0])
    _print([(value, text.text) for value, text in ranked], "caption", as_json)
    if picture:
        pairs = [(image, text) for _, text in ranked[:MAX_MATCH_ROWS]]
        save_new_picture([match_figure(matcher, pairs)], picture)


def search(
    caption: Annotated[str, typer.Argument(help="In quotes.")],
    folder: Annotated[Path, typer.Argument(help="Photos, at any depth.")],
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 10,
    model: options.ModelFile = None,
    picture: PictureFile = None,
    as_json: options.AsJson = False,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Print the photos that match a caption best, each after its score.

    Example: attngan search "a yellow bird with black wings" photos --top 5
    """
    from attngan.match_figure import match_figure
    from attngan.matching import Matcher
    from dgm_core.io.pictures import check_new_picture, save_new_picture

    if picture:
        check_new_picture(picture)
    matcher = Matcher.load(model, device, backend)
    read = read_captions(matcher, [caption], None)
    report_notes(read)
    (text,) = read.values()
    found = matcher.search(text, folder, top)
    _print([(match.score, str(match.path)) for match in found], "path", as_json)
    if picture:
        pairs = [(match.path, text) for match in found[:MAX_MATCH_ROWS]]
        save_new_picture([match_figure(matcher, pairs)], picture)


def _print(rows: list[tuple[float, str]], name: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps([{"score": value, name: text} for value, text in rows]))
    else:
        print(*(f"{value:.3f}\t{text}" for value, text in rows), sep="\n")
