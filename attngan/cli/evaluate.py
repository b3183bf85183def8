import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from attngan.cli import options
from attngan.limits import MAX_IMAGES
from dgm_core.errors import InputError


def evaluate(
    dataset: options.Dataset,
    model: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Repeatable. Default: 'bundled', the bird model."),
    ] = None,
    images: Annotated[
        list[Path] | None, typer.Option(metavar="FOLDER", help="Score these too. Repeatable.")
    ] = None,
    damsm: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Its DAMSM ranks all. Default: the first's."),
    ] = None,
    samples: Annotated[int, typer.Option(min=2, max=MAX_IMAGES, help="Images to score.")] = 30_000,
    only: Annotated[
        list[str] | None, typer.Option(metavar="SCORE", help="Such as fid. Repeatable.")
    ] = None,
    split: Annotated[
        Literal["test", "validation"], typer.Option(help="validation: classes that runs hold out.")
    ] = "test",
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Picks the images.")] = 0,
    real: Annotated[bool, typer.Option(help="Show what real photos score.")] = True,
    uniform_attention: Annotated[
        bool, typer.Option("--uniform-attention", help="Weigh all words alike at every pixel.")
    ] = False,
    as_json: options.AsJson = False,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Score models, or folders of other models' images, against held-out photos.

    Example: attngan evaluate data/cub --model runs/cub/model.safetensors --samples 3000
    """
    from attngan.evaluation import report, scores
    from attngan.evaluation.ablation import UniformAttention
    from attngan.text_to_image import TextToImage
    from dgm_core.devices import resolve_device

    files, folders = model or ([] if images else [Path("bundled")]), images or []
    if uniform_attention and not files:
        raise InputError("--uniform-attention needs a model, not a folder of images")
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"{missing[0]} is not a folder")
    kind = UniformAttention if uniform_attention else TextToImage
    pipelines = [kind.load(file, device, backend) for file in files]
    judge = next((found for found in pipelines if found.model.image_projections), None)
    if damsm:
        judge = TextToImage.load(damsm, device, backend)
        _ = judge.matcher  # a model without one is refused now, not after the others' work
    settings = only or list(scores.PROTOCOLS), split, real, seed, judge
    results = [scores.evaluate(pipeline, dataset, samples, *settings) for pipeline in pipelines]
    results += [
        scores.evaluate_folder(folder, dataset, samples, resolve_device(device), *settings)
        for folder in folders
    ]
    results = report.ranked(results)
    records = [report.as_record(found) for found in results]
    print(
        json.dumps(records if records[1:] else records[0]) if as_json else report.as_text(results)
    )
