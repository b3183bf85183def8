"""An affine autoregressive layer, fitted by sparse regressions and not by gradient descent.

Each coordinate is a location plus a scale times a residual. The location and the log scale are
linear in a few features of the earlier coordinates, and the scale levels off at a ceiling, as when
a group's own data outweigh its prior. That holds a funnel, a banana or a conjugate hierarchy
exactly, to the precision that a neck needs, and it extrapolates into tails that have no samples.

Tensors here have a row for each coordinate and a column for each sample.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core.transport.density import AffineMap
from dgm_core.transport.hamiltonian import principal_axes

FEATURES = 4
REWEIGHTINGS, TRIAL_SAMPLES = 3, 2048
NO_CEILING, MEAN_LOG_SIZE = 100.0, -0.35  # the latter is E log(|z| + 0.1), for z ~ N(0, 1)
LEAST_GAIN = 0.006
"""A feature must explain this share of the variance: particles repeat, which misleads a t-test."""
ROTATION_MARGIN = 0.4
"""In nats. The user's own axes are exact, and a rotation is only estimated."""


def features_of(values: Tensor, limits: Tensor) -> Tensor:
    """[..., 4, n] for `values` [..., n]. The nonlinear ones stop growing at `limits` [..., 2]."""
    square = values.clamp(limits[..., :1], limits[..., 1:]).square()
    return torch.stack([values, square, (1 + square).sqrt(), square.log1p()], -2)


class LocationScale(nn.Module):
    """From residuals to points. `axes` orders, scales and perhaps rotates the coordinates."""

    limits: Tensor
    coefficients: Tensor
    ceilings: Tensor
    log_scale_limits: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.axes = AffineMap(torch.zeros(dim), torch.eye(dim))
        self.register_buffer("limits", torch.zeros(dim, 2))
        self.register_buffer("coefficients", torch.zeros(dim, 3, 1 + FEATURES * dim))
        self.register_buffer("ceilings", torch.zeros(dim))
        self.register_buffer("log_scale_limits", torch.zeros(dim, 2))
        self.double()

    def design(self, values: Tensor) -> Tensor:
        """A constant and every coordinate's features, [1 + 4 dim, n], for `values` [dim, n]."""
        features = features_of(values, self.limits).flatten(0, 1)
        return torch.cat([torch.ones_like(values[:1]), features])

    def predict(self, design: Tensor, index: int) -> tuple[Tensor, Tensor]:
        """The location and log scale [n] of one coordinate, from the earlier rows of `design`."""
        known = 1 + FEATURES * index
        return self._combined(self.coefficients[index, :, :known] @ design[:known], index)

    def _combined(self, linear: Tensor, index: int | slice) -> tuple[Tensor, Tensor]:
        """From the three `linear` terms [..., 3, n]. The second counts only near the ceiling."""
        location, pull, unlimited = linear.unbind(-2)
        log_scale, share = _levelled(unlimited, self.ceilings[index, None])
        limits = self.log_scale_limits[index]
        return location + share * pull, log_scale.clamp(limits[..., :1], limits[..., 1:])

    def encode(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The values along `axes` and the residuals, [dim, n], of `points` [n, dim].

        The third tensor [n] is the log Jacobian of the points by the residuals.
        """
        values = self.axes.invert(points).T
        predicted = self.coefficients.flatten(0, 1) @ self.design(values)
        location, log_scale = self._combined(predicted.unflatten(0, (-1, 3)), slice(None))
        residuals = (values - location) * (-log_scale).exp()
        return values, residuals, log_scale.sum(0) + self.axes.log_jacobian()

    def fit(self, points: Tensor, scores: Tensor | None) -> None:
        """Fit `points` [n, dim], which are in random order, unless the last fit is clearly better.

        With `scores`, the gradients at the first of them, it tries new axes: the user's in a new
        order, and the principal ones.
        """
        trial, fitted = points[:TRIAL_SAMPLES], bool(self.coefficients.any())
        choices = [self.axes] if fitted else []
        if scores is not None:
            choices.append(_ordered_axes(trial, torch.eye(len(self.limits)).to(points)))
            principal, variances = principal_axes(points[: len(scores)], scores)
            if variances.max() > 1.5:
                choices.append(_ordered_axes(trial, principal))
        trials = []
        for axes in choices:
            trials.append(layer := copy.deepcopy(self))
            layer.axes = axes
            layer._regress(trial, REWEIGHTINGS, afresh=True)
        best = min(trials, key=lambda layer: layer._cost(trial))
        best._regress(points, 1, afresh=False)
        if not (fitted and self._cost(points) + 0.2 < best._cost(points)):
            self.load_state_dict(best.state_dict())

    def _regress(self, points: Tensor, reweightings: int, afresh: bool) -> None:
        """Weighted least squares for each location, and on log |residual| for each scale."""
        values = self.axes.invert(points).T
        self.limits = 1.5 * torch.stack(values.aminmax(dim=1), 1)
        design = self.design(values)
        if afresh:
            self.coefficients.zero_()
            self.ceilings.fill_(NO_CEILING)
        for index, row in enumerate(values):
            earlier = design[: 1 + FEATURES * index]
            location, pull, spread = self.coefficients[index, :, : len(earlier)]
            ceiling = self.ceilings[index]
            residual = _fit_location(earlier, row, location, pull, spread, ceiling)
            for _ in range(reweightings):
                varied = bool(spread[1:].any())
                log_scale = _fit_scale(earlier, residual, spread, ceiling)
                if not (varied or spread[1:].any()):
                    break
                residual = _fit_location(earlier, row, location, pull, spread, ceiling)
            offset = (residual * (-log_scale).exp()).square().mean().clamp(min=1e-60).log() / 2
            spread[0] += offset
            ceiling += offset
            margins = values.new_tensor([-4.0, 1.5])
            self.log_scale_limits[index] = torch.stack(log_scale.aminmax()) + offset + margins

    def _cost(self, points: Tensor) -> float:
        """The negative log likelihood, if each residual had its own best law. Up to a constant."""
        _, residuals, log_jacobian = self.encode(points)
        window = math.isqrt(len(points)) // 2
        ranked = residuals.sort(1).values
        spacings = (ranked[:, window:] - ranked[:, :-window]).clamp(min=1e-12)
        rotated = bool(self.axes.root.count_nonzero() > len(self.limits))
        # A law of their own would hide a few wild residuals, so those count as well.
        wild = (residuals.abs() / 5).clamp(min=1).log().sum(0).mean()
        cost = spacings.log().mean(1).sum() + log_jacobian.mean() + 25 * wild
        return float(cost.nan_to_num(math.inf)) + ROTATION_MARGIN * rotated


def _levelled(log_scale: Tensor, ceiling: Tensor) -> tuple[Tensor, Tensor]:
    """The log scale whose precision is the sum of those two's, and the ceiling's share of it."""
    gap = 2 * (log_scale - ceiling)
    return log_scale - F.softplus(gap) / 2, gap.sigmoid()


def _fit_location(
    design: Tensor, row: Tensor, location: Tensor, pull: Tensor, spread: Tensor, ceiling: Tensor
) -> Tensor:
    """Set `location` and `pull` for the scales that `spread` gives. Returns the residuals."""
    linear, count = [0, *range(1, len(design), FEATURES)], len(row)
    prices = design.new_full((len(design),), LEAST_GAIN + 25 / count)
    weights = None
    if not spread[1:].any():
        prices[linear] = 0
    else:  # in a neck, even a needless coefficient's noise matters
        log_scale, share = _levelled(spread @ design, ceiling)
        weights = (2 * (log_scale.quantile(0.005) - log_scale)).exp().clamp(max=1)
        prices[0] = 0
        if share.max() > 0.01:  # the location is then an average, weighted by the two precisions
            design = torch.cat([design, share * design[linear]])
            design[linear] *= 1 - share
            # What sets the scale could mimic that average, but would not extrapolate as it does.
            governing = spread[1:].view(-1, FEATURES).any(1).repeat_interleave(FEATURES)
            prices[1:][governing] += 3 * LEAST_GAIN
            prices = F.pad(prices, (0, len(linear)), value=LEAST_GAIN / 2 + 15 / count)
    fitted = _sparse_fit(design, row, weights, prices)
    location.copy_(fitted[: len(location)])
    pull.zero_()
    if len(fitted) > len(location):
        pull[linear] = fitted[len(location) :] - location[linear]
    return row - fitted @ design


def _fit_scale(design: Tensor, residual: Tensor, spread: Tensor, ceiling: Tensor) -> Tensor:
    """Set `spread` and `ceiling` by regression on log |residual|. Returns the log scales."""
    # The floor keeps a residual that is near zero by chance from counting as an outlier.
    floor = 0.1 * _levelled(spread @ design, ceiling)[0].exp() if spread.any() else 1e-30
    sizes = (residual.abs() + floor).log() - MEAN_LOG_SIZE
    prices = design.new_full((len(design),), LEAST_GAIN + 25 / len(sizes))
    prices[0], prices[2::FEATURES] = 0, math.inf  # the exponential of a square would explode
    spread.copy_(_sparse_fit(design, sizes, None, prices))
    ceiling.fill_(NO_CEILING)
    plain = spread @ design
    if plain.std() < 0.2:
        return plain
    linear = [0, *(1 + FEATURES * spread[1:].view(-1, FEATURES).any(1).nonzero()[:, 0]).tolist()]
    slopes, level = _fit_ceiling(design[linear], sizes)
    levelled = _levelled(slopes @ design[linear], level)[0]
    # It extrapolates better than nonlinear features do, so it wins a tie with those.
    curved = spread.count_nonzero() > spread[linear].count_nonzero()
    gain = (sizes - plain).square().sum() - (sizes - levelled).square().sum()
    if not gain > (-10 - LEAST_GAIN * len(sizes) / 4 if curved else 4):
        ceiling.copy_(plain.max() + 2)  # out of reach, but the location can use its share
        return plain
    spread.zero_()[linear] = slopes
    ceiling.copy_(level)
    return levelled


def _fit_ceiling(design: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The coefficients and the ceiling that best give `sizes`, by damped Gauss-Newton steps."""
    damping = 1e-4 * len(sizes) * torch.eye(len(design) + 1).to(design)
    slopes = torch.linalg.solve(design @ design.T + damping[1:, 1:], design @ sizes)
    level = (slopes @ design).mean() + 2 * (slopes @ design).std()
    for _ in range(6):
        log_scale, share = _levelled(slopes @ design, level)
        jacobian = torch.cat([(1 - share) * design, share[None]])
        step = torch.linalg.solve(jacobian @ jacobian.T + damping, jacobian @ (sizes - log_scale))
        step = step / step.abs().max().clamp(min=1)
        slopes, level = slopes + step[:-1], level + step[-1]
    return slopes, level


def _sparse_fit(design: Tensor, response: Tensor, weights: Tensor | None, prices: Tensor) -> Tensor:
    """Weighted least squares on the rows of `design` that forward selection takes.

    A row is taken if its price is zero, or under the share of the remaining variance it explains.
    """
    used = (prices == 0).nonzero()[:, 0]
    if weights is not None:
        design, response = design * weights.sqrt(), response * weights.sqrt()
    sizes = design.norm(dim=1).square()
    gram, moments = design[used] @ design.T, design @ response
    while True:
        square = gram[:, used] + (1e-12 * sizes[used] + 1e-100).diag()
        solved = torch.linalg.solve(square, torch.cat([gram, moments[used, None]], 1))
        coefficients = torch.zeros_like(prices).index_copy(0, used, solved[:, -1])
        unexplained = sizes - (gram * solved[:, :-1]).sum(0)
        gains = (moments - solved[:, -1] @ gram).square() / unexplained
        gains = gains / (response - solved[:, -1] @ design[used]).square().sum()
        gains = (gains - prices).where(unexplained > 1e-10 * sizes, 0).index_fill(0, used, 0)
        if not gains.max() > 0:
            return coefficients
        best = gains.argmax()[None]
        used, gram = torch.cat([used, best]), torch.cat([gram, design[best] @ design.T])


def _ordered_axes(points: Tensor, basis: Tensor) -> AffineMap:
    """The columns of `basis`, scaled, and ordered so that each precedes those it governs."""
    values = torch.linalg.solve(basis, points.T)
    low, centre, high = values.quantile(values.new_tensor([0.16, 0.5, 0.84]), 1)
    scale = ((high - low) / 2).clamp(min=1e-30)
    order = _order((values - centre[:, None]) / scale[:, None])
    return AffineMap(basis @ centre, (basis * scale)[:, order])


def _order(values: Tensor) -> list[int]:
    """The rows of `values` [dim, n], each next one the least governed by those that are left.

    One governs another by the nats that its features add to a linear model of that other.
    """
    whitening = AffineMap.of_points(values.T).root.inverse()
    precision, count = whitening.T @ whitening, values.shape[1]
    # Among equals, a hub goes first: the mean of a hierarchy, before its groups.
    hubs = (precision.square() / precision.diag() / precision.diag()[:, None]).sum(1) - 1
    residuals = precision @ (values - values.mean(1, keepdim=True))
    features = features_of(values, values.new_tensor([-8.0, 8.0]))
    bases = torch.linalg.qr((features - features.mean(2, keepdim=True)).mT).Q.mT
    left, order, lead = list(range(len(values))), [], None
    while left:
        if lead is None:
            residuals = F.normalize(residuals, dim=1, eps=1e-100)
            sizes = (residuals.abs() + 1e-12).log()
            sizes = sizes - sizes.mean(1, keepdim=True)
            shifts, spreads = bases @ residuals.T, bases @ sizes.T
            nats = spreads.square().sum(1) / count - (1e-9 + 1 - shifts.square().sum(1)).log() / 2
            lead = (nats - nats.T - 0.03).clamp(min=0)
        among = lead[left][:, left]
        ranks = (among.sum(0) + 0.02) / (among.sum(1) + 0.02 + 0.1 * hubs[left])
        order.append(first := left.pop(int(ranks.argmin())))
        if lead[first, left].sum() > 0.1:  # take out its effect, or others would seem to have it
            residuals = residuals * (-spreads[first].T @ bases[first]).clamp(-5, 5).exp()
            lead = None
    return order
