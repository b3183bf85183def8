"""Finding a density's separate modes, with no help from a map.

Points are grouped by hill-valley clustering (Maree et al., 2018): each joins a nearby higher point
that it can reach in a straight line without crossing a valley.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dgm_core.transport.density import MANY_DIMENSIONS, AffineMap, Target, standard_log_prob
from dgm_core.transport.hamiltonian import State, enough_for_covariance, metric_of, trajectory
from dgm_core.transport.importance import log_mean
from dgm_core.transport.laplace import laplace_approximation

VALLEY_DEPTH, NEIGHBOURS = 2.0, 12
PROBES = (0.13, 0.31, 0.52, 0.71, 0.88)
"""Along a line. They are uneven, so that they cannot all land on a lattice of modes."""
MAX_CLUSTERED, MAX_MODES, LEAST_MASS = 1024, 128, 1e-3
CLIMBS, LAST_TEMPERATURE = 36, 0.01


class Modes:
    """A Gaussian for each mode. Their shares of each point divide the density among the modes."""

    def __init__(self, gaussians: Sequence[AffineMap]) -> None:
        self.gaussians = gaussians
        self.means = torch.stack([gaussian.mean for gaussian in gaussians])[:, None]
        self.inverses = torch.stack([gaussian.root.inverse().T for gaussian in gaussians])
        self.log_jacobians = self.means.new_tensor([each.log_jacobian() for each in gaussians])

    def log_probs(self, points: Tensor) -> Tensor:
        """Each Gaussian's log density [modes, n] at `points` [n, dim]."""
        whitened = (points.to(self.means) - self.means) @ self.inverses
        return standard_log_prob(whitened).sum(2) - self.log_jacobians[:, None]

    def part(self, target: Target, index: int) -> Target:
        """The part of `target`, whose frame is the identity, that belongs to one mode."""

        def log_density(points: Tensor) -> Tensor:
            values = target.log_density(points)
            share = self.log_probs(points.detach()).log_softmax(0)[index]
            return values + share.to(values)

        return Target(log_density, target.affine, target.differentiable)


def find_modes(
    target: Target, samples: Tensor, region: AffineMap, log_evidence: float | None
) -> list[AffineMap]:
    """A Gaussian for each mode of `samples` [n, dim], and for each other one that climbers find.

    Climbers start all over `region`, which is not whitened. A mode with a negligible share of the
    rough `log_evidence` is left out.
    """
    state = State.at(target.evaluate, samples[torch.randperm(len(samples))[:MAX_CLUSTERED]])
    metric = metric_of(state)
    frame = torch.eye(target.dim).to(samples) if metric is None else metric
    roots = _hills(target, state, metric)
    enough, gaussians, peaks, loners = enough_for_covariance(target.dim), [], [], []
    for root in roots.unique():
        members = state.points[roots == root]
        if len(members) < min(enough, len(roots) / 4):
            loners.append(state.points[root])
            continue
        many, mean = len(members) >= enough, members.mean(0)
        gaussians.append(AffineMap.of_points(members) if many else AffineMap(mean, frame))
        both = torch.stack([mean, state.points[root]])
        peaks.append(both[target.values(both).argmax()])
    if log_evidence is None:
        log_evidence = max((_log_mass(target, each) for each in gaussians), default=-math.inf)
    starts = torch.cat([_scattered(target, state.points, region), *(x[None] for x in loners)])
    ends, steps = _climbed(target, starts, metric)
    # A peak this high is not a sampled mode's own. It is a spike, or the neck of a funnel.
    towering = float(state.values.max()) + target.dim / 2 + 2
    lowest = float(state.values.min()) - 2 * target.dim - 10
    tries = {True: 3, False: 8 if target.dim <= MANY_DIMENSIONS else 2}
    sampled, tops = list(gaussians), _hills(target, ends, metric).unique()
    for top in tops[ends.values[tops].argsort(descending=True)]:
        point, height = ends.points[top], float(ends.values[top])
        spike = height > towering
        if height < lowest or not tries[spike] or len(gaussians) == MAX_MODES:
            continue
        if _joins(target, point, peaks[len(sampled) if spike else 0 :]):
            continue
        if not spike and _amid(target, point, sampled, state.points, metric):
            continue
        gaussian = _gaussian_at(target, point, frame * steps[top])
        known = _joins(target, gaussian.mean, peaks[len(sampled) if spike else 0 :])
        if known or not _log_mass(target, gaussian) > log_evidence + math.log(LEAST_MASS):
            tries[spike] -= 1
            continue
        gaussians.append(gaussian)
        peaks.append(gaussian.mean)
    return gaussians or [AffineMap(state.points.mean(0), frame)]


def _scattered(target: Target, samples: Tensor, region: AffineMap) -> Tensor:
    """Starts at many scales: in `region`, as far from its centre as `samples`, and around those."""
    count = 128 if target.dim <= MANY_DIMENSIONS else 4
    located = target.affine(samples)

    def noise(rows: int, least: float, most: float) -> Tensor:
        scales = least * (most / least) ** torch.rand(rows, 1)
        return (scales * torch.randn(rows, target.dim)).to(located)

    reach = (located - region.mean).square().mean(0).sqrt()
    starts = [
        region(noise(2 * count, 0.05, 1.5)),
        region.mean + reach * noise(count, 0.5, 2),
        located.mean(0) + located.std(0) * noise(count, 2, 20),
    ]
    return target.affine.invert(torch.cat(starts)).to(samples)


def _climbed(target: Target, starts: Tensor, metric: Tensor | None) -> tuple[State, Tensor]:
    """Simulated annealing from each start. Its own step size [n, 1] ends near the peak's width."""
    state = State.at(target.evaluate, starts)
    forces = state.scores if metric is None else state.scores @ metric
    steps = forces.norm(dim=1, keepdim=True).rsqrt().clamp(max=0.5)
    climbs, leaps = (CLIMBS, 4) if target.differentiable else (8 * CLIMBS, 1)
    for climb in range(climbs):
        temperature = LAST_TEMPERATURE ** (climb / climbs)
        jittered = steps * (1 - torch.rand_like(steps) / 2)
        state, moved = trajectory(target.evaluate, state, metric, jittered, leaps, temperature)
        steps = steps * torch.where(moved[:, None], 1.5, 0.4 if target.differentiable else 0.8)
    alive = state.values.isfinite()
    return State(*(part[alive] for part in state)), steps[alive].clamp(1e-8, 1e3)


def _hills(target: Target, state: State, metric: Tensor | None) -> Tensor:
    """For each point, the index [n] of the highest point of its cluster."""
    order = state.values.argsort(descending=True)
    points, count = state.points[order], len(order)
    whitened = _whitened(points, metric)
    distances = torch.cdist(whitened, whitened) + torch.full((count, count), math.inf).triu()
    gaps, nearest = distances.topk(min(NEIGHBOURS, count), largest=False)
    parents = torch.arange(count)
    for gap, higher in zip(gaps.T, nearest.T, strict=True):
        (open_,) = ((parents == torch.arange(count)) & gap.isfinite()).nonzero().T
        if len(open_):
            joined = open_[_no_valley(target, points[open_], points[higher[open_]])]
            parents[joined] = higher[joined]
    for _ in range(count.bit_length()):
        parents = parents[parents]
    return order[parents][order.argsort()]


def _whitened(points: Tensor, metric: Tensor | None) -> Tensor:
    return points if metric is None else points @ metric.inverse().T


def _no_valley(target: Target, first: Tensor, second: Tensor) -> Tensor:
    """Whether [n] the density stays up along each line from `first` to `second`, [n, dim] each."""
    along = first.new_tensor([0, 1, *PROBES])[:, None, None]
    values = target.values(first.lerp(second, along).flatten(0, 1)).view(len(along), -1)
    return values[2:].amin(0) > values[:2].amin(0) - VALLEY_DEPTH


def _joins(target: Target, point: Tensor, others: Sequence[Tensor]) -> bool:
    if not others:
        return False
    return bool(_no_valley(target, point.expand(len(others), -1), torch.stack([*others])).any())


def _amid(
    target: Target,
    point: Tensor,
    gaussians: Sequence[AffineMap],
    samples: Tensor,
    metric: Tensor | None,
) -> bool:
    """Whether `point` is on a curved ridge that the samples cover.

    In many dimensions a sample lies so far below its peak that a valley may not show, so the point
    must also be within four deviations of a mode's mean.
    """
    nearest = _whitened(samples - point, metric).norm(dim=1).argsort()[:NEIGHBOURS]
    central = any(gaussian.invert(point[None]).norm() < 4 for gaussian in gaussians)
    return central and _joins(target, point, list(samples[nearest]))


def _gaussian_at(target: Target, point: Tensor, root: Tensor) -> AffineMap:
    """The Laplace approximation near `point`, or failing that the Gaussian with this `root`."""
    found = laplace_approximation(target.within(point, root), within_prior=False)
    if found is None:
        return AffineMap(point, root)
    mean = target.affine.invert(found.affine.mean[None])[0]
    return AffineMap(mean, torch.linalg.solve(target.affine.root, found.affine.root)).to(point)


def _log_mass(target: Target, gaussian: AffineMap) -> float:
    points = gaussian.sample(256)
    return log_mean(target.values(points) - gaussian.log_prob(points))
