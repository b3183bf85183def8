"""The mixture method's generator: an autoregressive model for each mode.

A regression layer takes out funnels and bends. Each of its residuals then follows a mixture of
Gaussians, set by a masked network of the earlier coordinates (Uria et al., 2013; Germain et al.,
2015). Inside, tensors have a row for each coordinate and a column for each sample.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgm_core.transport.density import standard_log_prob
from dgm_core.transport.regression import FEATURES, LocationScale, features_of

UNITS, BATCH, WARM_UP, EM_STEPS = 96, 256, 20, 25
NO_STRETCH, REDRAWS = 1e-6, 8


class Trace(NamedTuple):
    """Samples, with the random choices that made them. The last axis counts the samples."""

    points: Tensor
    """[dim, n]."""
    log_prob: Tensor
    """[n]."""
    noise: Tensor
    """[dim, n]: standard normal."""
    labels: Tensor
    """[dim, n]: which Gaussian each residual came from."""
    log_choices: Tensor
    """[dim, n]: the log probability of each label and its noise."""


class Conditionals(nn.Module):
    """For each residual, a mixture of Gaussians that depends on the earlier coordinates."""

    sees: Tensor
    feeds: Tensor
    rates: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.count = 8 if dim <= 4 else 5
        # A unit reads the coordinates before its cut. The first govern most, so they get more.
        cuts = torch.logspace(0, math.log10(dim), UNITS + 1)[:-1].long().clamp(1, max(1, dim - 1))
        self.ends = [int((cuts <= index).sum()) for index in range(dim)]
        sources, outputs = torch.arange(2 * dim) // 2, torch.arange(dim)[:, None, None]
        self.register_buffer("sees", (sources < cuts[:, None]).float(), persistent=False)
        feeds = (torch.cat([sources + 1, cuts]) <= outputs).float()
        self.register_buffer("feeds", feeds, persistent=False)
        self.register_buffer("rates", torch.full((2, dim, 1), NO_STRETCH))
        spread = self.sees / (1 + sources).sqrt()
        spread = spread / spread.norm(dim=1, keepdim=True)
        self.first = nn.Parameter(1.5 * spread * torch.randn(2, UNITS, 2 * dim))
        self.first_bias = nn.Parameter(torch.randn(2, UNITS, 1))
        self.second = nn.Parameter(torch.zeros(dim, 3 * self.count, 2 * dim + UNITS))
        self.bias = nn.Parameter(torch.zeros(dim, 3 * self.count, 1))

    @torch.no_grad()
    def start_at(self, residuals: Tensor) -> None:
        """Fit each row of `residuals` [dim, n] by itself: its stretch, and then its Gaussians."""
        ranked, rates = residuals.sort(1).values, torch.linspace(0.15, 1, 18)
        for side, sizes in zip(self.rates, (-ranked, ranked.flip(1)), strict=True):
            far, near = ((rates * sizes[:, len(sizes.T) // n, None]).expm1() for n in (1000, 10))
            short = far < 3.09 / 1.28 * near  # a Gaussian's ratio of those two quantiles
            side.copy_((rates * short).amax(1, keepdim=True).clamp(min=NO_STRETCH))
        residuals = self.stretched(residuals)[0]
        slices = residuals.sort(1).values.tensor_split(self.count, 1)
        logits, means, log_scales = self.bias.unflatten(1, (3, -1)).unbind(1)
        means.copy_(torch.stack([each.mean(1, keepdim=True) for each in slices], 1) * 0.8)
        log_scales.fill_(-0.4)
        for _ in range(EM_STEPS):
            terms = _terms(residuals, (logits, means, log_scales))[0]
            shares = (terms - terms.amax(1, keepdim=True)).clamp(min=-30).softmax(1)
            logits.copy_(shares.sum(2, keepdim=True).log())
            shares = shares / shares.sum(2, keepdim=True)
            means.copy_(shares @ residuals[..., None])
            variances = shares @ residuals[..., None].square() - means.square()
            log_scales.copy_(variances.clamp(min=1e-4).log() / 2)
        logits -= logits.logsumexp(1, keepdim=True)

    def stretched(self, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """`residuals` [dim, n] with their short tails drawn out, and the log Jacobian [n].

        The log of a positive parameter often ends abruptly. A Gaussian tail there would spoil the
        parameter's own deviation.
        """
        rates = self.rates[0].where(residuals < 0, self.rates[1])
        growth = rates * residuals.float().abs()
        return residuals.sign().float() * growth.expm1() / rates, growth.sum(0)

    def shrunk(self, stretched: Tensor, index: int) -> tuple[Tensor, Tensor]:
        """The inverse of `stretched` for one coordinate [n], with the same log Jacobian."""
        rates = self.rates[0, index].where(stretched < 0, self.rates[1, index])
        growth = (rates * stretched.abs()).log1p()
        return stretched.sign() * growth / rates, growth

    def hidden(self, inputs: Tensor, units: slice = slice(None)) -> Tensor:
        """These gated `units` [units, n], for `inputs` [2 dim, n]."""
        weights = self.first[:, units] * self.sees[units]
        value, gate = weights @ inputs + self.first_bias[:, units]
        gated: Tensor = value * gate.sigmoid()
        return gated

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights, means and log scales, each [dim, count, n], for `inputs` [2 dim, n]."""
        weights = (self.second * self.feeds).flatten(0, 1)
        both = torch.cat([inputs, self.hidden(inputs)])
        outputs = torch.addmm(self.bias.flatten(0, 1), weights, both)
        return _mixtures(outputs.view(len(self.bias), 3, self.count, -1))

    def one(self, inputs: Tensor, hidden: Tensor, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """As `forward`, [count, n], for one coordinate. It fills in the `hidden` units it needs."""
        end, weights = self.ends[index], self.second[index]
        if (start := self.ends[index - 1] if index else 0) < end:
            hidden[start:end] = self.hidden(inputs, slice(start, end))
        outputs = torch.addmm(self.bias[index], weights[:, : 2 * index], inputs[: 2 * index])
        outputs.addmm_(weights[:, len(inputs) : len(inputs) + end], hidden[:end])
        return _mixtures(outputs.view(3, self.count, -1))


def _mixtures(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    logits, means, log_scales = outputs.unbind(-3)
    return logits.log_softmax(-2), means, log_scales.clamp(-8, 2.5)


def _terms(residuals: Tensor, mixtures: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """For each Gaussian [..., count, n]: its term of the log density, and the noise it implies."""
    log_weights, means, log_scales = mixtures
    noise = (residuals.unsqueeze(-2) - means) * (-log_scales).exp()
    return log_weights - log_scales + standard_log_prob(noise), noise


def _log_sum(terms: Tensor) -> Tensor:
    """logsumexp over the Gaussians, without the denormal numbers that would slow its gradient."""
    top = terms.detach().amax(-2, keepdim=True).clamp(min=-1e30)
    return (terms - top).clamp(min=-30).exp().sum(-2).log() + top.squeeze(-2)


def _inputs(values: Tensor, residuals: Tensor) -> Tensor:
    """[..., 2, n]. They grow only as logs, so that a rare value cannot set off the next."""
    both = torch.stack([values, residuals], -2).float()
    return 3 * both.sign() * (both.abs() / 3).log1p()


def _drawn(log_weights: Tensor) -> Tensor:
    """An index [..., 1, n] along the Gaussians, with these probabilities."""
    cumulative = log_weights.exp().cumsum(-2)[..., :-1, :]
    return (cumulative < torch.rand_like(log_weights[..., :1, :])).sum(-2, keepdim=True)


class Autoregressive(nn.Module):
    """The model of one mode. Its residuals are standard normal until it has a `network`."""

    def __init__(self, dim: int, with_network: bool = False) -> None:
        super().__init__()
        self.dim, self.layer = dim, LocationScale(dim)
        self.network = Conditionals(dim) if with_network else None

    def log_prob(self, points: Tensor) -> Tensor:
        """The log density [n] at `points` [n, dim]."""
        values, residuals, log_jacobian = self.layer.encode(points)
        if self.network is None:
            return standard_log_prob(residuals).sum(0) - log_jacobian
        stretched, growth = self.network.stretched(residuals)
        terms, _ = _terms(stretched, self.network(_inputs(values, residuals).flatten(0, 1)))
        return _log_sum(terms).sum(0) + growth - log_jacobian

    @torch.no_grad()
    def trace(self, points: Tensor) -> Trace:
        """Choices that would have made `points` [n, dim], drawn from their posterior."""
        values, noise, log_jacobian = self.layer.encode(points)
        if self.network is None:
            logs = standard_log_prob(noise)
            return Trace(points.T, logs.sum(0) - log_jacobian, noise, 0 * noise.long(), logs)
        mixtures = self.network(_inputs(values, noise).flatten(0, 1))
        stretched, growth = self.network.stretched(noise)
        terms, implied = _terms(stretched, mixtures)
        labels = _drawn(terms.log_softmax(1))
        noise = implied.gather(1, labels)[:, 0].double()
        log_choices = mixtures[0].gather(1, labels)[:, 0] + standard_log_prob(noise)
        log_prob = _log_sum(terms).sum(0) + growth - log_jacobian
        return Trace(points.T, log_prob, noise, labels[:, 0], log_choices)

    @torch.no_grad()
    def generate(self, noise: Tensor, labels: Tensor | None = None) -> Trace:
        """The samples that `noise` [dim, n] makes. Labels that are −1, or not given, are drawn."""
        layer, count = self.layer, noise.shape[1]
        labels = torch.full_like(noise, -1).long() if labels is None else labels.clone()
        design = noise.new_ones(1 + FEATURES * self.dim, count)
        inputs, hidden = (
            noise.new_zeros(2 * self.dim + UNITS, count)
            .float()
            .split_with_sizes([2 * self.dim, UNITS])
        )
        log_choices = standard_log_prob(noise)
        log_prob = noise.new_full((count,), -layer.axes.log_jacobian())
        for index, residual in enumerate(noise):
            if self.network is None:
                log_prob += log_choices[index]
            else:
                mixtures = self.network.one(inputs, hidden, index)
                label = labels[index].where(labels[index] >= 0, _drawn(mixtures[0]))
                log_weight, mean, log_scale = (each.gather(0, label)[0] for each in mixtures)
                stretched = mean + log_scale.exp() * residual
                residual, growth = self.network.shrunk(stretched, index)
                log_prob += _log_sum(_terms(stretched.float(), mixtures)[0]) + growth
                labels[index], log_choices[index] = label[0], log_choices[index] + log_weight
            location, log_scale = layer.predict(design, index)
            value, first = location + log_scale.exp() * residual, 1 + FEATURES * index
            design[first : first + FEATURES] = features_of(value, layer.limits[index])
            if self.network is not None:
                inputs[2 * index : 2 * index + 2] = _inputs(value, residual)
            log_prob -= log_scale
        return Trace(layer.axes(design[1::FEATURES].T).T, log_prob, noise, labels, log_choices)

    def sample(self, count: int) -> Trace:
        """Independent samples."""
        like = self.layer.limits
        return self.generate(torch.randn(self.dim, count, device=like.device).to(like))

    def sample_within_limits(self, count: int) -> Tensor:
        """[count, dim]. A sample far beyond all those that the layer was fitted to is drawn again.

        In a heavy tail, one large value can widen each next coordinate in turn. That is rare, but
        it would spoil the deviations.
        """
        points, (low, high) = self.sample(count).points.T, self.layer.limits.T
        for _ in range(REDRAWS):
            values = self.layer.axes.invert(points)
            if not (wild := ~((low <= values) & (values <= high)).all(1)).any():
                break
            points[wild] = self.sample(int(wild.sum())).points.T
        return points

    @torch.enable_grad()
    def learn(self, points: Tensor, steps: int, learning_rate: float) -> None:
        """Train the network, a new one if need be, by maximum likelihood on `points` [n, dim]."""
        values, residuals, _ = self.layer.encode(points)
        if self.network is None:
            self.network = Conditionals(self.dim)
            self.network.start_at(residuals[:, :8192].float())
        rows = torch.cat(
            [_inputs(values, residuals).flatten(0, 1), self.network.stretched(residuals)[0]]
        ).T.contiguous()
        network = self.network
        quick = [network.first, network.first_bias, network.bias]
        groups = [{"params": quick, "peak": 3.0}, {"params": [network.second], "peak": 1.0}]
        optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        order = torch.cat(
            [torch.randperm(len(rows)) for _ in range(steps * BATCH // len(rows) + 1)]
        )
        for step, batch in enumerate(order.split(BATCH)[:steps]):
            inputs, wanted = rows[batch].T.contiguous().split(2 * self.dim)
            optimizer.zero_grad()
            (-_log_sum(_terms(wanted, network(inputs))[0]).sum() / BATCH).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 3 * math.sqrt(self.dim), foreach=True)
            for group in optimizer.param_groups:
                factor = min((step + 1) / WARM_UP, 1 - step / steps)
                group["lr"] = learning_rate * group["peak"] * factor
            optimizer.step()
        optimizer.zero_grad()


class AutoregressiveMixture(nn.Module):
    """The `models` of all the modes, and their weights. Called with a count, it samples."""

    log_weights: Tensor

    def __init__(self, models: list[Autoregressive], log_weights: Tensor) -> None:
        super().__init__()
        self.models, self.held = models, nn.ModuleList(models)
        self.register_buffer("log_weights", log_weights.double().log_softmax(0))

    def log_prob(self, points: Tensor) -> Tensor:
        """The log density [n] at `points` [n, dim]."""
        terms = torch.stack([model.log_prob(points.double()) for model in self.models], 1)
        return (terms.nan_to_num(-math.inf) + self.log_weights).logsumexp(1)

    def forward(self, count: int) -> Tensor:
        codes = torch.multinomial(self.log_weights.exp(), count, replacement=True)
        points = self.log_weights.new_empty(count, self.models[0].dim)
        for code, size in zip(*codes.unique(return_counts=True), strict=True):
            points[codes == code] = self.models[code].sample_within_limits(int(size))
        return points
