"""Distances that need scores, S = ∇ log density, and so no normalising constant."""

from collections.abc import Callable

import torch
from torch import Tensor

from dgm_core.distances.samples import Sample, as_rows, as_tensors, centred
from dgm_core.errors import InputError
from dgm_core.ops import Backend, kernel_sums, using_backend
from dgm_core.ops.kernel_sums import Bandwidths, resolve_bandwidths
from dgm_core.randomness import seeded

Score = Callable[[Tensor], Tensor]


def score_of(log_density: Callable[[Tensor], Tensor]) -> Score:
    """The score, from [n, d] to [n, d], of a torch `log_density` from [n, d] to [n]."""

    @torch.enable_grad()
    def score(points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        return torch.autograd.grad(log_density(points).sum(), points)[0]

    return score


def fisher_divergence(x: Sample, score_p: Score, score_q: Score) -> float:
    """E ‖S_p(x) − S_q(x)‖², for a sample `x` [n, d] of p. Scores map [n, d] to [n, d]."""
    x = as_tensors(x, x)[0]
    return float((_at(score_p, x) - _at(score_q, x)).square().sum(1).mean())


def sliced_fisher_divergence(
    x: Sample, score_p: Score, score_q: Score, directions: int = 16, seed: int = 0
) -> float:
    """E (v·S_p(x) − v·S_q(x))², for a sample `x` [n, d] of p.

    Each point gets `directions` draws of v ~ N(0, I).
    """
    x = as_tensors(x, x)[0]
    gaps = _at(score_p, x) - _at(score_q, x)
    with seeded(seed, gaps.device):
        squares = [
            (gaps * torch.randn_like(gaps)).sum(1).square().mean() for _ in range(directions)
        ]
    return float(torch.stack(squares).mean())


def kernel_stein_discrepancy(
    x: Sample, score: Score, bandwidths: Bandwidths = None, backend: Backend = "auto"
) -> float:
    """The unbiased squared discrepancy (Liu, Lee and Jordan, 2016) of `x` [n, d] from a law.

    `score` is that law's, from [n, d] to [n, d]. The kernel is the inverse multiquadric, by default
    at the median distance. It does not see missing modes, or wrong weights of modes that are far
    apart.
    """
    x = as_tensors(x, x)[0]
    return _paired_by_kernel(x, _at(score, x), bandwidths, backend, with_derivatives=True)


def kernel_stein_between(x: Tensor, score_p: Score, score_q: Score) -> float:
    """The same discrepancy where p's score is known too: E k(x, x′) δ(x)·δ(x′), δ = S_p − S_q.

    Unlike the estimate from a sample alone, it is exactly 0 between equal scores.
    """
    gaps = _at(score_p, x) - _at(score_q, x)
    return _paired_by_kernel(x, gaps, None, "auto", with_derivatives=False)


def _paired_by_kernel(
    x: Tensor, scores: Tensor, bandwidths: Bandwidths, backend: Backend, with_derivatives: bool
) -> float:
    x = centred(as_rows(x, x)[0])
    sigmas = resolve_bandwidths(bandwidths, x, x, "inverse_multiquadric")
    sigmas = sigmas[2:3] if bandwidths is None else sigmas
    unit = float(sigmas.max())  # in this unit, data of any size fits the kernels' float32
    x, scores, sigmas = (x / unit).float(), (scores * unit).float(), (sigmas / unit).float()
    count, size = x.shape

    def paired(derivative: int, left: list[Tensor], right: list[Tensor]) -> Tensor:
        """Σ over i ≠ j of k⁽ᵈ⁾(‖x_i − x_j‖²) · left_i · right_j."""
        values = torch.cat(right, 1)
        sums = kernel_sums(x, x, values, sigmas, "inverse_multiquadric", derivative, True)
        return (torch.cat(left, 1).double() * sums).sum()

    one, along, square = x.new_ones(count, 1), (scores * x).sum(1, True), x.square().sum(1, True)
    # With t = ‖a − b‖²:  k·S_a·S_b − 2k′·(S_a − S_b)·(a − b) − 2d·k′ − 4t·k″, each symmetric.
    with using_backend(backend):
        total = paired(0, [scores], [scores])
        if with_derivatives:
            total += paired(1, [4 * scores, -4 * along - 2 * size], [x, one])
            total += paired(2, [8 * x, -8 * square], [x, one])
    return float(total / (count * (count - 1))) / unit**2


def _at(score: Score, points: Tensor) -> Tensor:
    scores = score(points).detach()
    if scores.shape != points.shape or scores.dim() != 2:
        raise InputError(f"a score must map [n, d] to [n, d], not to {list(scores.shape)}")
    return scores
