"""Hard densities with known answers. Each case gives its arguments, and exact samples."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributions import HalfCauchy, Normal, constraints

from dgm_core.transport import fit_transport_map
from dgm_core.transport.problems import known


@dataclass
class Case:
    dim: int
    log_density: Any
    exact: Any
    """From a count to samples."""
    view: Any = torch.clone
    """From samples to the quantities to compare, which have light enough tails to measure."""
    log_evidence: float | None = None
    options: dict = field(default_factory=dict)

    def fit(self, seed=0, **more):
        return fit_transport_map(self.log_density, self.dim, seed, **self.options | more)

    def errors(self, transport):
        """The largest error of a mean, in deviations, and the largest of a deviation."""
        ours, exact = self.view(transport.sample(40_000, 0)), self.view(self.exact(100_000))
        return (
            float(((ours.mean(0) - exact.mean(0)) / exact.std(0)).abs().max()),
            float((ours.std(0) / exact.std(0) - 1).abs().max()),
        )


def funnel(dim, at=0):
    """Neal's, with v as coordinate `at`."""

    def log_density(x):
        x = x.roll(-at, 1)
        rest = Normal(0, (x[:, :1] / 2).exp()).log_prob(x[:, 1:])
        return Normal(0, 3).log_prob(x[:, 0]) + rest.sum(1)

    def exact(count):
        v = 3 * torch.randn(count, 1)
        return torch.cat([v, (v / 2).exp() * torch.randn(count, dim - 1)], 1).roll(at, 1)

    def view(x):
        v, rest = x.roll(-at, 1).tensor_split([1], 1)
        return torch.cat([v, v < 0, rest.asinh(), rest * (-v / 2).exp()], 1)

    return Case(dim, log_density, exact, view, 0.0)


def hierarchy(effects, errors, declared=True):
    """The centred model of eight schools: μ, τ and the groups. Undeclared, it has log τ."""
    effects, errors = torch.as_tensor(effects).float(), torch.as_tensor(errors).float()

    def log_density(x):
        mu, tau, theta = x[:, 0], x[:, 1] if declared else x[:, 1].exp(), x[:, 2:]
        groups = Normal(mu[:, None], tau[:, None]).log_prob(theta)
        terms = groups + Normal(theta, errors).log_prob(effects)
        priors = Normal(0, 5).log_prob(mu) + HalfCauchy(5).log_prob(tau)
        return priors + terms.sum(1) + (0 if declared else x[:, 1])

    # Given τ everything is Gaussian, so a grid over log τ gives exact samples and the evidence.
    grid = torch.linspace(-12, 6, 9001).double()
    variances = errors**2 + (2 * grid[:, None]).exp()
    precision, pull = 1 / 25 + (1 / variances).sum(1), (effects / variances).sum(1)
    fit = (effects**2 / variances + (2 * math.pi * variances).log()).sum(1) - pull**2 / precision
    logs = HalfCauchy(5).log_prob(grid.exp()) + grid - (fit + (25 * precision).log()) / 2

    def exact(count):
        cell = torch.multinomial(logs.softmax(0), count, True)
        tau = grid[cell, None].exp()
        mu = Normal((pull / precision)[cell, None], precision[cell, None].rsqrt()).sample()
        variance = 1 / (1 / tau**2 + 1 / errors**2)
        theta = Normal(variance * (mu / tau**2 + effects / errors**2), variance.sqrt()).sample()
        return torch.cat([mu, tau if declared else tau.log(), theta], 1).float()

    def view(x):
        tau = x[:, 1:2] if declared else x[:, 1:2].exp()
        return torch.cat([x[:, :1], tau, tau.log(), x[:, 2:]], 1)

    options = {"support": {1: constraints.positive}} if declared else {}
    evidence = float(logs.logsumexp(0)) + math.log(0.002)
    return Case(len(effects) + 2, log_density, exact, view, evidence, options)


def eight_schools():
    """Rubin's (1981) effects of coaching, and their standard errors."""
    return hierarchy([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18])


def groups(count):
    effects = 2 + 2.5 * torch.randn(count, generator=torch.Generator().manual_seed(1))
    return hierarchy(effects, torch.linspace(1.5, 3, count), declared=False)


def gaussians(centres, weights, scales=1.0):
    weights, dim = torch.tensor(weights), centres.shape[1]
    normals = Normal(centres, torch.as_tensor(scales).view(-1, 1))

    def exact(count):
        return normals.sample((count,))[range(count), torch.multinomial(weights, count, True)]

    def log_density(x):
        return (normals.log_prob(x[:, None]).sum(2) + weights.log()).logsumexp(1)

    return Case(dim, log_density, exact, log_evidence=0.0)


def two_modes(dim, weight=0.5, scales=1.0):
    return gaussians(torch.tensor([[2.0], [-2]]).expand(2, dim), [weight, 1 - weight], scales)


def banana(dim):
    bent = known.banana()
    return Case(
        dim,
        lambda x: bent.log_density(x[:, :2]) - x[:, 2:].square().sum(1) / 2,
        lambda count: torch.cat([bent.exact(count), torch.randn(count, dim - 2)], 1),
        lambda x: torch.cat([x, x[:, 1:2] - x[:, :1] ** 2 / 2], 1),
        dim / 2 * math.log(2 * math.pi),
    )


def rotated(case):
    random = torch.Generator().manual_seed(2)
    turn = torch.linalg.qr(torch.randn(case.dim, case.dim, generator=random)).Q
    return Case(
        case.dim,
        lambda x: case.log_density(x @ turn),
        lambda count: case.exact(count) @ turn.T,
        lambda x: case.view(x @ turn),
        case.log_evidence,
    )
