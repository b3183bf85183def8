"""f-divergences D_f(p ‖ q) = E_q f(p/q), and their variational bounds (Nguyen et al., 2010)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from dgm_core.distances.critic import held_out_log_ratios
from dgm_core.distances.samples import Sample
from dgm_core.errors import InputError

DivergenceName = Literal[
    "kl", "reverse-kl", "pearson", "hellinger", "jensen-shannon", "total-variation"
]
Function = Callable[[Tensor], Tensor]

LOG_2 = math.log(2)
MAX_LOG_RATIO = 12.0
"""A critic's estimate of log(p/q) levels off here, so that exponentials stay finite."""


@dataclass(frozen=True)
class Divergence:
    """A convex f with f(1) = 0, and what its variational bound needs. All act elementwise."""

    f: Function
    conjugate: Function
    """f*(t) = sup over u of ut − f(u)."""
    activation: Function
    """From a network's output into the conjugate's domain."""
    slope_at_infinity: float
    """The limit of f(u)/u: the cost of each unit of p's mass where q has none."""

    @torch.enable_grad()
    def slope(self, ratios: Tensor) -> Tensor:
        """f′, which is the best critic at these values of p/q."""
        ratios = ratios.detach().requires_grad_()
        return torch.autograd.grad(self.f(ratios).sum(), ratios)[0]

    def lower_bound(self, on_p: Tensor, on_q: Tensor) -> Tensor:
        """E_p T − E_q f*(T), from a network's outputs on samples of each."""
        return self.activation(on_p).mean() - self.conjugate(self.activation(on_q)).mean()


def _log_ratio(output: Tensor) -> Tensor:
    return MAX_LOG_RATIO * torch.tanh(output / MAX_LOG_RATIO)


DIVERGENCES: dict[str, Divergence] = {
    "kl": Divergence(
        lambda u: u.xlogy(u), lambda t: (t - 1).exp(), lambda v: _log_ratio(v) + 1, math.inf
    ),
    "reverse-kl": Divergence(
        lambda u: -u.log(), lambda t: -1 - (-t).log(), lambda v: -(-_log_ratio(v)).exp(), 0
    ),
    "pearson": Divergence(lambda u: (u - 1) ** 2, lambda t: t**2 / 4 + t, lambda v: v, math.inf),
    "hellinger": Divergence(
        lambda u: (u.sqrt() - 1) ** 2,
        lambda t: t / (1 - t),
        lambda v: 1 - (-_log_ratio(v) / 2).exp(),
        1,
    ),
    # Half of the f in Nowozin et al.'s table, which gives twice the divergence.
    "jensen-shannon": Divergence(
        lambda u: (u.xlogy(u) - (u + 1) * ((u + 1) / 2).log()) / 2,
        lambda t: -(2 - (2 * t).exp()).log() / 2,
        lambda v: (LOG_2 + logsigmoid(_log_ratio(v))) / 2,
        LOG_2 / 2,
    ),
    "total-variation": Divergence(
        lambda u: (u - 1).abs() / 2, lambda t: t, lambda v: v.tanh() / 2, 0.5
    ),
}


def empirical_f_divergence(x: Tensor, y: Tensor, name: str) -> float:
    """The exact divergence between the empirical laws of `x` [n, d] and `y` [m, d].

    Each puts equal mass on its rows, so only equal rows overlap.
    """
    atoms, places = torch.cat([x, y]).unique(dim=0, return_inverse=True)
    p, q = (
        part.bincount(minlength=len(atoms)).double() / len(part)
        for part in places.tensor_split([len(x)])
    )
    divergence, only_in_p = DIVERGENCES[name], float(p[q == 0].sum())
    shared = (q * divergence.f(p / q))[q > 0].sum()
    return float(shared) + (only_in_p * divergence.slope_at_infinity if only_in_p else 0.0)


def f_divergence(x: Sample, y: Sample, name: DivergenceName = "kl", seed: int = 0) -> float:
    """D_f(law of `x` [n, d] ‖ law of `y` [m, d]), estimated from below.

    It is a critic's variational bound, on points that the critic has not seen.
    """
    if name not in DIVERGENCES:
        raise InputError(f"there is no divergence {name!r}: choose from {', '.join(DIVERGENCES)}")
    return best_bound(DIVERGENCES[name], held_out_log_ratios(x, y, seed))


def best_bound(divergence: Divergence, log_ratios: list[Tensor]) -> float:
    """The largest lower bound on `divergence` from the result of `held_out_log_ratios`."""
    bounds = [0.0]  # a constant critic's
    # One wrong estimate can outweigh all the others, so the ratio is capped, at several levels.
    for share in (0.25, 0.5, 0.75, 1.0):
        cap = share * math.log(min(map(len, log_ratios)))
        on_p, on_q = (divergence.slope(values.clamp(-cap, cap).exp()) for values in log_ratios)
        bounds.append(float(on_p.mean() - divergence.conjugate(on_q).mean()))
    return max(bounds)
