from functools import partial
from pathlib import Path
from typing import Annotated

import typer


def prepare(
    source: Annotated[Path, typer.Argument(help="CUB, COCO, or photos with captions.")],
    out: Annotated[Path, typer.Option(metavar="DATASET", help="A new folder.")],
    test_share: Annotated[
        float, typer.Option(metavar="SHARE", help="Hold this share out as the test split.")
    ] = 0.0,
    folder_captions: Annotated[
        bool,
        typer.Option("--folder-captions", help="Caption bare photos with their folder's name."),
    ] = False,
    detect_keypoints: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Have this model, or 'bundled', mark the parts."),
    ] = None,
) -> None:
    """Crop and store captioned photos for training.

    Example: attngan prepare data/birds --out data/cub
    """
    from attngan.data.prepare import prepare as prepare_dataset

    if detect_keypoints:
        from attngan.models.model import model_file

        detect_keypoints = model_file(detect_keypoints)
    counts = prepare_dataset(
        source,
        out,
        partial(print, flush=True),
        test_share=test_share,
        folder_captions=folder_captions,
        detect_keypoints=detect_keypoints,
    )
    print(f"Wrote {' and '.join(f'{n:,} {split}' for split, n in counts.items())} images to {out}")
