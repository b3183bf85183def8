"""Photos' classes: which photos may serve as mismatches, and which a run holds out."""

import numpy as np
from numpy.typing import NDArray

VALIDATION_SHARE = 0.04
MIN_IMAGES_TO_HOLD_OUT = 2000


def effective_labels(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """`labels` [N]; but one class means no classes, so then each photo is a class of its own."""
    return labels if len(np.unique(labels)) > 1 else np.arange(len(labels))


def of_held_out_classes(labels: NDArray[np.int64], share: float) -> NDArray[np.bool_]:
    """Which of `labels` [N] are held out: the same classes for every seed, so runs compare."""
    classes = np.random.default_rng(0).permutation(np.unique(labels))
    count = int(share * len(classes)) if len(labels) >= MIN_IMAGES_TO_HOLD_OUT else 0
    return np.isin(labels, classes[: min(count, len(classes) - 2)])
