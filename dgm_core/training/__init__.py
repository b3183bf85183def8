"""The one training loop, and what tasks share around it."""

from dgm_core.training.checkpoint import Position, Stateful, position_in
from dgm_core.training.ema import EMA
from dgm_core.training.learner import Learner
from dgm_core.training.loop import Budget, Task, train
from dgm_core.training.records import Snapshot
from dgm_core.training.run import MODEL_FILE, Run, claim_run
from dgm_core.training.soap import SoapLearner

__all__ = [
    "EMA",
    "MODEL_FILE",
    "Budget",
    "Learner",
    "Position",
    "Run",
    "Snapshot",
    "SoapLearner",
    "Stateful",
    "Task",
    "claim_run",
    "position_in",
    "train",
]
