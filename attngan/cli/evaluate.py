import json
from dataclasses import asdict
from typing import Annotated

import typer

from attngan.cli import options


def evaluate(
    dataset: options.Dataset,
    model: options.ModelFile = None,
    samples: Annotated[int, typer.Option(min=2, help="Images to generate for FID.")] = 30_000,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Score a model on the test split: FID, and how well it follows colour words.

    Example: attngan evaluate data/cub --model runs/cub/model.safetensors --samples 3000
    """
    from attngan.evaluation.scores import evaluate as score
    from attngan.text_to_image import TextToImage

    scores = score(TextToImage.load(model, device, backend), dataset, samples)
    if as_json:
        print(json.dumps(asdict(scores)))
        return
    print(f"FID {scores.fid:.1f} ({scores.samples:,} images against {scores.photos:,} test photos)")
    if swap := scores.colour_swap:
        print(f"Colour swap {swap.accuracy:.1%} of {swap.trials} trials")
        print(
            f"A colour word adds its colour to {swap.centre_gain:.1%} of the centre "
            f"and {swap.border_gain:.1%} of the border"
        )
