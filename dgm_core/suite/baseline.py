"""The baseline that a method must beat on a table: a tuned mixture of Gaussians."""

import warnings
from typing import Any

import torch
from torch import Tensor

COMPONENTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
REGULARISERS = (1e-6, 1e-3, 1e-2, 1e-1)
MAX_TUNING_ROWS, ROWS_PER_COMPONENT, MAX_FULL_SIZE, PATIENCE = 3000, 15, 128, 2


def mixture_samples(rows: Tensor, count: int, seed: int) -> Tensor:
    """Samples [count, d] of scikit-learn's GaussianMixture, fitted to standardised `rows` [n, d].

    Cross-validated likelihood chooses its components, their form and their regulariser.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from sklearn.model_selection import GridSearchCV, KFold

    points, seed = rows.double().numpy(), seed % 2**32
    order = torch.Generator().manual_seed(seed)
    some = points[torch.randperm(len(points), generator=order)[:MAX_TUNING_ROWS]]
    forms = ["full", "diag"] if points.shape[1] <= MAX_FULL_SIZE else ["diag"]
    grid, folds = {"covariance_type": forms, "reg_covar": REGULARISERS}, KFold(3)
    searches: list[Any] = []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for components in COMPONENTS:
            mixture = GaussianMixture(components, random_state=seed)
            searches.append(GridSearchCV(mixture, grid, cv=folds).fit(some))
            best = max(searches, key=lambda search: search.best_score_)
            if best not in searches[-PATIENCE:] or components * ROWS_PER_COMPONENT > len(some):
                break
        samples = torch.from_numpy(best.best_estimator_.fit(points).sample(count)[0])
    return samples[torch.randperm(count, generator=order)]  # they come sorted by component
