from pathlib import Path
from typing import Annotated

import typer


def import_(
    generator: Annotated[Path, typer.Option(metavar="FILE", help="Such as bird_AttnGAN2.pth.")],
    text_encoder: Annotated[
        Path, typer.Option(metavar="FILE", help="Such as text_encoder200.pth.")
    ],
    vocabulary: Annotated[Path, typer.Option(metavar="FILE", help="captions.pickle.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new model file.")],
    image_encoder: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Needed only to train further.")
    ] = None,
) -> None:
    """Turn the authors' released files into one model file.

    Example: attngan import --generator netG.pth --text-encoder text_encoder.pth
    --vocabulary captions.pickle --out birds.safetensors
    """
    from attngan.models.authors_format import import_model
    from attngan.models.model import save_model
    from dgm_core.io.files import require_new

    require_new(out)
    save_model(import_model(generator, text_encoder, vocabulary, image_encoder), out)
    print(out)
