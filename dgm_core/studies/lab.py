"""What every study is given, and what it returns."""

from typing import NamedTuple

import torch
from matplotlib.figure import Figure

from dgm_core.ops import Backend


class Lab(NamedTuple):
    seed: int = 0
    device: torch.device = torch.device("cpu")
    backend: Backend = "auto"


Outcome = tuple[dict[str, float], Figure]
"""The findings by name, and their figure."""
