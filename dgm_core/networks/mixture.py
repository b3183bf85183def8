"""A mixture of Gaussians, as a generator."""

import warnings

import torch
from torch import Tensor, nn


class GaussianMixture(nn.Module):
    """A mixture in `size` dimensions with full covariances. Called with a count, it samples."""

    weights: Tensor
    means: Tensor
    roots: Tensor

    def __init__(self, size: int, components: int = 32) -> None:
        super().__init__()
        self.register_buffer("weights", torch.ones(components))
        self.register_buffer("means", torch.zeros(components, size))
        self.register_buffer("roots", torch.eye(size).repeat(components, 1, 1))

    def fit(self, points: Tensor, choose_count: bool = False) -> None:
        """Fit `points` [n, size] by EM, with fewer components where there are few points.

        `choose_count` takes only as many as the Bayesian information criterion supports.
        """
        from sklearn import mixture
        from sklearn.exceptions import ConvergenceWarning

        rows = points.detach().cpu().double().numpy()
        distinct, size = len(points.unique(dim=0)), points.shape[1]
        most = max(1, min(len(self.weights), distinct // (20 * (size + 1))))
        counts = [n for n in (1, 2, 3, 4, 6, 8, 12, 16, 24) if choose_count and n < most]
        seed = int(torch.randint(2**31, ()))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits = (
                mixture.GaussianMixture(n, reg_covar=1e-8, random_state=seed, tol=1e-3).fit(rows)
                for n in (*counts, most)
            )
            best = min(fits, key=lambda fitted: fitted.bic(rows))
        count = best.n_components
        self.weights.zero_()[:count] = torch.from_numpy(best.weights_)
        self.means[:count] = torch.from_numpy(best.means_)
        self.roots[:count] = torch.linalg.cholesky(torch.from_numpy(best.covariances_))

    def log_density(self, points: Tensor) -> Tensor:
        """[n], normalised, at `points` [n, size]."""
        used = self.weights > 0
        normals = torch.distributions.MultivariateNormal(
            self.means[used], scale_tril=self.roots[used]
        )
        terms: Tensor = normals.log_prob(points[:, None]) + self.weights[used].log()
        return terms.logsumexp(1)

    def forward(self, count: int) -> Tensor:
        codes = torch.multinomial(self.weights, count, replacement=True)
        noise = torch.randn_like(self.means[codes])
        return self.means[codes] + (self.roots[codes] @ noise[..., None])[..., 0]
