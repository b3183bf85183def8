"""Factors on the learning rate."""

from dgm_core.training.checkpoint import Position

WARM_UP_STEPS = 20


def warm_then_decay(position: Position) -> float:
    """Up over the first steps, level to half the budget, then straight down to a fiftieth."""
    return min((position.step + 1) / WARM_UP_STEPS, 1.0, 2.02 - 2 * position.fraction)
