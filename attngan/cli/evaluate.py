import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from attngan.cli import options
from attngan.limits import MAX_IMAGES
from dgm_core.errors import InputError


def evaluate(
    dataset: options.Dataset,
    model: options.ModelFile = None,
    images: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Score these instead of a model.")
    ] = None,
    samples: Annotated[int, typer.Option(min=2, max=MAX_IMAGES, help="Images to score.")] = 30_000,
    only: Annotated[
        list[str] | None, typer.Option(metavar="SCORE", help="Such as fid. Repeatable.")
    ] = None,
    split: Annotated[
        Literal["test", "validation"], typer.Option(help="validation: classes that runs hold out.")
    ] = "test",
    real: Annotated[bool, typer.Option(help="Show what real photos score.")] = True,
    uniform_attention: Annotated[
        bool, typer.Option("--uniform-attention", help="Weigh all words alike at every pixel.")
    ] = False,
    as_json: options.AsJson = False,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Score a model, or another model's images, against held-out photos.

    Example: attngan evaluate data/cub --model runs/cub/model.safetensors --samples 3000
    """
    from attngan.evaluation import scores
    from attngan.evaluation.ablation import UniformAttention
    from attngan.text_to_image import TextToImage
    from dgm_core.devices import resolve_device
    from dgm_core.io.markdown import markdown_table

    names = only or list(scores.PROTOCOLS)
    if images is None:
        kind = UniformAttention if uniform_attention else TextToImage
        found = scores.evaluate(
            kind.load(model, device, backend), dataset, samples, names, split, real
        )
    elif model or uniform_attention:
        raise InputError("--images takes the place of a model: leave out the model's options")
    else:
        target = resolve_device(device)
        found = scores.evaluate_folder(images, dataset, samples, target, names, split, real)
    protocols = {name: scores.PROTOCOLS[name] for name in found.generated}
    if as_json:
        details = asdict(found)
        print(json.dumps(details.pop("generated") | details | {"protocols": protocols}))
        return
    print(f"Against {found.photos:,} {split} photos")
    print(
        markdown_table(
            [
                "score",
                f"{found.samples:,} images",
                f"{found.real_samples:,} real photos",
                "protocol",
            ],
            [
                [name, found.generated[name], found.real.get(name), how]
                for name, how in protocols.items()
            ],
        )
    )
    if swap := found.colour_swap:
        print(
            f"In {swap.trials} trials, a colour word adds its colour to {swap.centre_gain:.1%} "
            f"of the centre and {swap.border_gain:.1%} of the border"
        )
    if parts := found.part_colours:
        attention = (
            ""
            if parts.attention is None
            else f", and {parts.attention:.1%} attend most to their words"
        )
        print(
            f"In {parts.trials} trials, {parts.each:.1%} of named parts have their colour"
            + attention
        )
