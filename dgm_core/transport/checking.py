"""Checking a map against its density.

Importance weights are precise, but see only where the map goes. So two more checks never use the
map's density: Markov chains started at its samples, which drift into any tail that it lacks, and a
search from afar for modes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.transport import importance
from dgm_core.transport.density import (
    MANY_DIMENSIONS,
    AffineMap,
    LogDensity,
    Target,
    place_of,
    validation,
)
from dgm_core.transport.hamiltonian import Hamiltonian, State, metric_of
from dgm_core.transport.modes import Modes, find_modes
from dgm_core.transport.posterior import Posterior

# Each is compared with an error less its sampling noise, so it is under what a map must achieve.
MEAN_LIMIT, DEVIATION_LIMIT, MODE_LIMIT = 0.075, 0.05, 0.04
MAX_PARETO_K, MIN_EFFECTIVE_SIZE, MAX_OUTSIDE = 0.7, 100, 0.05
TRAJECTORIES, CLIP = 4, 6.0
TAIL, TAIL_LIMIT = 0.001, 0.012
"""Beyond this quantile of the map's, chains may spend at most this share of their time."""
FIRST_VALIDATED, PLAINLY_REFUSED = 256, 8


@dataclass(frozen=True)
class Diagnosis:
    """What a map's check found. A figure is None where it needs a density that the map lacks."""

    samples: int
    pareto_k: float | None = None
    """Of the importance weights. Above 0.7 they are unreliable, and the chains alone decide."""
    effective_size: float | None = None
    """Of the importance weights, out of `samples`."""
    log_evidence: float | None = None
    """The log of the density's integral."""
    log_evidence_error: float | None = None
    """Its standard error."""
    mean_error: float = 0.0
    """The largest that is beyond sampling noise, in standard deviations."""
    deviation_error: float = 0.0
    """The same for the relative error of a standard deviation."""
    mode_error: float = 0.0
    """The same for the probability of a mode."""
    modes: int = 0
    """How many the search found."""
    faults: tuple[str, ...] = ()
    """Why the map failed, if it did."""


@dataclass(frozen=True)
class _Effort:
    samples: int
    chains: int
    least_stages: int
    most_stages: int
    mixing_times: int
    """How much longer the chains run than they take to forget their starts. Tails fill slowly."""


_FULL, _LIGHT = _Effort(16_384, 512, 12, 160, 12), _Effort(1024, 48, 1, 16, 2)


def check(
    posterior: Posterior,
    affine: AffineMap,
    draw: Callable[[int], Tensor],
    log_prob: LogDensity | None,
    names: Sequence[str],
) -> Diagnosis:
    """Diagnose the map whose samples are affine(draw(count)), before any bounds apply.

    `log_prob` is the log density of what `draw` gives, if it has one.
    """
    target = posterior.seen_through(affine)
    effort = _FULL if target.dim <= MANY_DIMENSIONS else _LIGHT
    points = draw(effort.samples).cpu().double()
    if not points.isfinite().all():
        return Diagnosis(len(points), faults=("some of its samples are not finite",))
    values = _validated_values(target, points)

    def observed(whitened: Tensor) -> Tensor:
        """Every unbounded coordinate, and then the bounded ones as the user sees them."""
        free = target.affine(whitened).cpu().double()
        return torch.cat([free, posterior.bounds.constrain(free)[0][:, bounded]], 1)

    bounded, inside = list(posterior.bounds.columns), values.isfinite()
    faults = _density_faults(posterior, target, points, values)
    if inside.sum() < effort.chains:
        return Diagnosis(len(points), faults=tuple(faults))
    moments, starts = _Moments(observed(points)), points[inside][: effort.chains]
    weights, k, size, evidence, reliable = None, None, None, None, False
    if log_prob is not None:
        weights = (values - log_prob(points).cpu()).where(inside, -math.inf)
        k, size = importance.pareto_k(weights), importance.effective_size(weights)
        reliable = size >= MIN_EFFECTIVE_SIZE and (k < MAX_PARETO_K or size > len(points) / 4)
        evidence = importance.log_evidence(weights)
        moments.compare_without_strays(weights)
        if reliable:
            moments.compare_with_weights(weights)

    gaussians = find_modes(target, points[inside], posterior.region, evidence and evidence[0])
    modes = Modes(gaussians) if len(gaussians) > 1 else None
    states, mixed = _chains(target, starts, modes, effort, must_mix=effort is _FULL or not reliable)
    moments.compare_with_chains(torch.stack([observed(state.points) for state in states]))
    ends = states[-1]
    if log_prob is not None and weights is not None and not reliable:
        evidence = importance.log_evidence(weights, ends.values - log_prob(ends.points).cpu())
    mode_error = 0.0
    if modes:
        mode_error, fault = _mode_error(posterior, target, modes, points, evidence and evidence[0])
        faults += [fault] if mode_error > MODE_LIMIT else []
    labels = [*names, *(names[column] for column in bounded)]
    for column in bounded:
        labels[column] += " (unbounded)"
    faults += moments.faults(labels)
    if (gap := float(ends.values.median() - values[inside].median())) > ends.values.std() + 0.5:
        faults.append(f"its samples' log density is typically {gap:.3g} too low")
    if not (reliable or mixed or faults):
        faults.append("neither its importance weights nor slowly mixing chains can confirm it")
    return Diagnosis(
        len(points),
        k,
        size,
        evidence and evidence[0] + target.affine.log_jacobian(),
        evidence and evidence[1],
        float(moments.mean_errors.max()),
        float(moments.deviation_errors.abs().max()),
        mode_error,
        len(gaussians),
        tuple(faults),
    )


def _validated_values(target: Target, points: Tensor) -> Tensor:
    """The log density [n], with NaN where `torch.distributions` refuses a point.

    Each refused point costs calls of its own, so the search ends once the fault is plain.
    """
    with validation(True):
        first = target.raw_values(points[:FIRST_VALIDATED])
    with validation(bool(first.isnan().sum() < PLAINLY_REFUSED)):
        return torch.cat([first, target.raw_values(points[FIRST_VALIDATED:])])


def _place(posterior: Posterior, target: Target, whitened: Tensor) -> str:
    return place_of(posterior.bounds.constrain(target.affine(whitened[None]))[0][0])


def _density_faults(
    posterior: Posterior, target: Target, points: Tensor, values: Tensor
) -> list[str]:
    """What is wrong with the log density's `values` [n] at the map's samples."""
    advice, inside = "give support= for a bounded parameter", values.isfinite()
    distances = ((points - points.mean(0)) / points.std(0)).abs().amax(1)
    undefined = ~(values < math.inf) & (distances < CLIP)
    if undefined.any():
        place = _place(posterior, target, points[undefined][0])
        return [f"log_density is NaN or +inf, or fails, at its sample {place}: {advice}"]
    if (outside := 1 - float(inside.float().mean())) > MAX_OUTSIDE:
        return [f"{outside:.0%} of its samples are where log_density is -inf: {advice}"]
    size = float(values[inside].median().abs())
    if size * torch.finfo(target.affine.root.dtype).eps > 0.5:
        return [f"log_density is lost in rounding at {size:.3g}: drop its constant, or use float64"]
    return []


class _Moments:
    """The errors in the moments of `samples` [n, quantities], beyond noise, against references.

    Values are clipped at six deviations, so that heavy tails leave the noise predictable.
    """

    def __init__(self, samples: Tensor) -> None:
        self.samples, self.centre = samples, samples.mean(0)
        self.scale = samples.std(0).clamp(min=1e-30)
        self.terms = self._terms(samples)
        self.mean_errors, self.deviation_errors = torch.zeros(2, len(self.centre)).double()
        self.tails = torch.zeros(2, len(self.centre))
        self.margin = 1.5 + math.sqrt(2 * math.log(2 * len(self.centre)))  # in standard errors

    def _terms(self, samples: Tensor) -> Tensor:
        clipped = ((samples - self.centre) / self.scale).clamp(-CLIP, CLIP)
        return torch.stack([clipped, clipped.square()], -2)

    def compare_with_weights(self, log_weights: Tensor) -> None:
        weights = log_weights.softmax(0)[:, None, None]
        reference = (weights * self.terms).sum(0)
        plain = (self.terms - self.terms.mean(0)) / len(weights)
        self._compare(reference, (weights * (self.terms - reference) - plain).square().sum(0))

    def compare_with_chains(self, draws: Tensor) -> None:
        """`draws` is [states, chains, quantities]."""
        averages, spread = self._terms(draws).mean(0), self.terms.var(0)
        # Few chains may be in a heavy tail, and they stay long, so that part does not average out.
        least = spread / len(draws) + (spread - 4).clamp(min=0)
        noise = averages.var(0).maximum(least) / len(averages)
        self._compare(averages.mean(0), noise + spread / len(self.terms))
        ranked, cut = self.samples.sort(0).values, int(TAIL * len(self.samples))
        tails = torch.stack([draws < ranked[cut], draws > ranked[-1 - cut]]).float().mean((1, 2))
        self.tails = tails * (tails > max(TAIL_LIMIT, 6 / len(averages)))

    def compare_without_strays(self, log_weights: Tensor) -> None:
        """A few wild samples, which have no weight, can spoil a deviation and escape the clip."""
        middle = log_weights.median()
        kept = log_weights > middle - 30 - 10 * (log_weights - middle).abs().median()
        if kept.sum() > 1:
            squares = (self.samples[kept] - self.samples[kept].mean(0)).square()
            # Where a few good samples set the deviation too, as in a funnel, it is mostly noise.
            slack = (40 * ((squares / squares.sum(0)).norm(dim=0) - 0.04)).clamp(min=0).exp()
            self._record_deviations((self.scale / squares.mean(0).sqrt() / slack - 1).clamp(min=0))

    def _compare(self, reference: Tensor, noise: Tensor) -> None:
        def variance(moments: Tensor) -> Tensor:
            return (moments[1] - moments[0].square()).clamp(min=1e-6)

        def beyond(gap: Tensor, error: Tensor) -> Tensor:
            return gap.sign() * (gap.abs() - self.margin * error.sqrt()).clamp(min=0)

        ours = self.terms.mean(0)
        shift = beyond(ours[0] - reference[0], noise[0]).abs() / variance(reference).sqrt()
        self.mean_errors = self.mean_errors.maximum(shift)
        nearest = variance(ours) + beyond(variance(reference) - variance(ours), noise[1])
        self._record_deviations((variance(ours) / nearest).sqrt() - 1)

    def _record_deviations(self, errors: Tensor) -> None:
        larger = errors.abs() > self.deviation_errors.abs()
        self.deviation_errors = errors.clamp(max=1e9).where(larger, self.deviation_errors)

    def faults(self, names: Sequence[str]) -> list[str]:
        found = []
        error, index = self.mean_errors.max(0)
        if error > MEAN_LIMIT:
            found.append(f"the mean of {names[index]} is off by at least {error:.2f} deviations")
        error, index = self.deviation_errors.abs().max(0)
        if error > DEVIATION_LIMIT:
            way = "large" if self.deviation_errors[index] > 0 else "small"
            found.append(f"the deviation of {names[index]} is at least {error:.0%} too {way}")
        if self.tails.any() and not found:
            side, column = divmod(int(self.tails.argmax()), len(names))
            found.append(
                f"it lacks the {('lower', 'upper')[side]} tail of {names[column]}: chains spend "
                f"{self.tails.max():.1%} of their time beyond its last {TAIL:.1%}"
            )
        return found


def _chains(
    target: Target, starts: Tensor, modes: Modes | None, effort: _Effort, must_mix: bool
) -> tuple[list[State], bool]:
    """The later half of the states of chains from `starts`, and whether they forgot those."""
    centred = starts
    if modes:
        labels = modes.log_probs(starts).argmax(0)
        centred = starts - modes.means[labels, 0]
    scale = centred.abs().median(0).values.clamp(min=1e-30) * 2
    first, state = (centred / scale).asinh(), State.at(target.evaluate, starts)
    kernel, metric = Hamiltonian(target.differentiable), metric_of(state._replace(points=centred))
    states, mixed_at = [], math.inf
    for stage in range(1, effort.most_stages + 1):
        state = kernel.advance(target.evaluate, state, metric, TRAJECTORIES)
        states.append(state)
        jumps = ((state.points - starts + centred) / scale).asinh() - first
        forgotten = jumps.square().mean(0) / (2 * first.var(0))  # 1 − the correlation
        if forgotten.min() * (1 + math.sqrt(18 / len(starts))) > 0.55:
            mixed_at = min(mixed_at, stage)
        if stage >= effort.least_stages and (
            not must_mix or stage >= effort.mixing_times * mixed_at
        ):
            break
    return states[len(states) // 2 :], mixed_at < math.inf


def _mode_error(
    posterior: Posterior, target: Target, modes: Modes, points: Tensor, log_evidence: float | None
) -> tuple[float, str]:
    """The largest error in a mode's probability that is beyond noise, and its description.

    Each mode's mass comes from importance sampling with its own Gaussian.
    """
    estimates = []
    for gaussian in modes.gaussians:
        draws = gaussian.sample(max(512, len(points) // len(modes.gaussians)))
        log_probs = modes.log_probs(draws)
        weights = target.values(draws) - log_probs.logsumexp(0)
        estimates.append(importance.log_evidence(weights))
    logs, relative_errors = torch.tensor(estimates, dtype=torch.float64).T
    parts = [modes.log_probs(rows).softmax(0).sum(1) for rows in points.split(1024)]
    shares, total = torch.stack(parts).sum(0) / len(points), logs.logsumexp(0)
    if log_evidence is not None:  # poor weights underestimate, so the larger total is the better
        unvisited = logs[shares < 1 / len(points)]
        total = total.maximum(torch.cat([unvisited, logs.new_tensor([log_evidence])]).logsumexp(0))
    masses = (logs - total).exp()
    noise = (masses * relative_errors).square() + shares / len(points)
    gaps = masses - shares
    lacking = (gaps - 3 * noise.sqrt()).clamp(min=0)
    # What the other modes lack together, this one has in excess.
    excess = gaps.sum() - gaps - 3 * noise.sum().sqrt()
    missed = shares < masses / 4
    if (error := float(lacking[missed].sum())) > MODE_LIMIT:
        place = _place(posterior, target, modes.means[(lacking * missed).argmax(), 0])
        more = f" and {int(missed.sum()) - 1} more" if missed.sum() > 1 else ""
        return error, f"it misses the mode at {place}{more}, with {masses[missed].sum():.0%} of all"
    errors = lacking.maximum(excess)
    worst = errors.argmax()
    return float(errors[worst]), (
        f"it gives the mode at {_place(posterior, target, modes.means[worst, 0])} "
        f"{shares[worst]:.0%} of its samples, not {masses[worst]:.0%}"
    )
