"""The one training loop, and what tasks share around it."""

from dgm_core.training.averaging import WeightAverage
from dgm_core.training.checkpoint import position_in
from dgm_core.training.loop import Budget, Task, train

__all__ = ["Budget", "Task", "WeightAverage", "position_in", "train"]
