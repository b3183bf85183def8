"""AttnGAN: from a caption to a 256 px image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attngan.matching import Matcher
    from attngan.samples import Result, Sample
    from attngan.text_to_image import TextToImage

__all__ = ["Matcher", "Result", "Sample", "TextToImage"]


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that `attngan --help` stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'attngan' has no attribute {name!r}")
    module = {"Matcher": "matching", "TextToImage": "text_to_image"}.get(name, "samples")
    return getattr(import_module(f"attngan.{module}"), name)
