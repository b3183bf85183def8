from functools import partial
from pathlib import Path
from typing import Annotated

import typer


def prepare(
    source: Annotated[Path, typer.Argument(help="CUB, COCO, or photos with captions.")],
    out: Annotated[Path, typer.Option(metavar="DATASET", help="A new folder.")],
) -> None:
    """Crop and store captioned photos for training.

    Example: attngan prepare data/birds --out data/cub
    """
    from attngan.data.prepare import prepare as prepare_dataset

    counts = prepare_dataset(source, out, partial(print, flush=True))
    print(f"Wrote {' and '.join(f'{n:,} {split}' for split, n in counts.items())} images to {out}")
