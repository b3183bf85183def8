from importlib.util import find_spec
from typing import Annotated

import typer

from attngan.cli import options
from dgm_core.errors import InputError


def serve(
    model: options.ModelFile = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 7860,
    plugin: options.Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Open a playground, and an HTTP API, to this machine only.

    Example: attngan serve --port 8000
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('serve needs an extra: in the checkout, run pip install ".[serve]"')
    from attngan.text_to_image import TextToImage
    from attngan.web import server

    with server.listen(port) as listener:
        playground = server.build_server(TextToImage.load(model, device, backend))
        print(f"http://{server.LOOPBACK}:{listener.getsockname()[1]}", flush=True)
        playground.run([listener])
