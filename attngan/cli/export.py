import logging
from pathlib import Path
from typing import Annotated

import typer

from attngan.cli import options


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")] = Path("attngan.onnx"),
    model: options.ModelFile = None,
    plugin: options.Plugins = None,
) -> None:
    """Write a model as one ONNX file, from tokens and noise to image.

    Example: attngan export --out birds.onnx
    """
    from attngan.export import export_onnx
    from attngan.models.model import BUNDLED_MODEL, load_model
    from dgm_core.io.files import require_new

    require_new(out)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    export_onnx(load_model(model or BUNDLED_MODEL), out)
    print(out)
