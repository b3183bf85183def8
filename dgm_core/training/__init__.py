"""The one training loop, and what tasks share around it."""

from dgm_core.training.averaging import WeightAverage
from dgm_core.training.loop import Budget, Task, checkpoint_path, train

__all__ = ["Budget", "Task", "WeightAverage", "checkpoint_path", "train"]
