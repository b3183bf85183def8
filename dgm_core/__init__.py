"""Generative methods, statistical distances and transport maps, on fused operators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgm_core.methods import METHODS
    from dgm_core.suite.fitting import fit
    from dgm_core.suite.model import Model, load

__all__ = ["METHODS", "Model", "fit", "load"]
_HOMES = {
    "METHODS": "methods",
    "Model": "suite.model",
    "fit": "suite.fitting",
    "load": "suite.model",
}


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that `--help` stays quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'dgm_core' has no attribute {name!r}")
    return getattr(import_module(f"dgm_core.{_HOMES[name]}"), name)
