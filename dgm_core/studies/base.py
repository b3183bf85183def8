"""What every study is given, and what it returns."""

from typing import NamedTuple

import torch
from matplotlib.figure import Figure


class StudyOptions(NamedTuple):
    """The seed of a study's random numbers, and the device that it runs on."""

    seed: int = 0
    device: torch.device = torch.device("cpu")


Outcome = tuple[dict[str, float], Figure]
"""The findings by name, and their figure."""
