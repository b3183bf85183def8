"""Experiments that check the theory, each with a figure."""

from collections.abc import Callable

from dgm_core.studies import discrimination, disjoint_supports, failure_modes, generalization
from dgm_core.studies.base import Outcome, StudyOptions

STUDIES: dict[str, Callable[[StudyOptions], Outcome]] = {
    "generalization": generalization.generalization,
    "discrimination": discrimination.discrimination,
    "disjoint-supports": disjoint_supports.disjoint_supports,
    "failure-modes": failure_modes.failure_modes,
}

__all__ = ["STUDIES", "StudyOptions"]
