import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal

import dgm_core
from dgm_core import networks
from dgm_core.methods.langevin import langevin
from dgm_core.methods.score_matching import exact_objective
from dgm_core.methods.sliced_score_matching import sliced_objective
from dgm_core.methods.vae import elbo

COVARIANCE = torch.tensor([[2.0, 0.9], [0.9, 1.0]])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_the_elbo_is_tight_at_the_posterior_of_a_linear_gaussian_model():
    weight, noise = torch.linalg.qr(torch.randn(4, 2)).Q * torch.tensor([2.0, 0.7]), 0.5
    x = torch.randn(4).expand(200_000, 4)
    evidence = MultivariateNormal(torch.zeros(4), weight @ weight.T + noise**2 * torch.eye(4))
    variance = 1 / (1 + weight.square().sum(0) / noise**2)  # orthogonal columns make it diagonal

    def bound(shift):
        mean = variance * (x @ weight) / noise**2 + shift
        latents = mean + variance.sqrt() * torch.randn_like(mean)
        return elbo(
            x, (mean, variance.log() / 2), (latents @ weight.T, torch.tensor(noise).log())
        ).mean()

    assert bound(0) == pytest.approx(evidence.log_prob(x[0]).item(), abs=0.02)
    assert bound(0) - bound(0.3) == pytest.approx((0.3**2 / variance).sum().item() / 2, abs=0.04)


def test_a_linear_autoencoder_spans_the_principal_components(monkeypatch):
    monkeypatch.setattr(networks, "encoder", lambda shape, size, _: nn.Linear(shape[0], size))
    monkeypatch.setattr(networks, "decoder", lambda size, shape, _: nn.Linear(size, shape[0]))
    data = torch.randn(3000, 2) @ torch.randn(2, 6) + 0.3 * torch.randn(3000, 6)
    data = (data - data.mean(0)) / data.std(0)
    model = dgm_core.fit(
        "wae", data, 0, steps=500, latent_size=2, penalty_weight=0, learning_rate=0.02
    )
    components = torch.linalg.svd(data, full_matrices=False).Vh[:2]
    assert (model.reconstruct(data) - data @ components.T @ components).square().mean() < 1e-3


@pytest.mark.parametrize("objective", [exact_objective, sliced_objective])
def test_score_matching_recovers_a_gaussians_precision(objective):
    data = MultivariateNormal(torch.zeros(2), COVARIANCE).sample((40_000,))
    precision = torch.eye(2, requires_grad=True)
    for _ in range(60):
        (gradient,) = torch.autograd.grad(objective(lambda x: -x @ precision, data), precision)
        precision.data -= gradient / 3
    assert torch.allclose(precision, COVARIANCE.inverse(), atol=0.04)


def test_langevin_dynamics_forgets_its_start_for_the_stationary_law():
    points = langevin(lambda x: (3 - x) @ COVARIANCE.inverse(), torch.zeros(8000, 2), 0.04, 600)
    assert torch.allclose(points.mean(0), torch.tensor(3.0), atol=0.07)
    assert torch.allclose(points.T.cov(), COVARIANCE, atol=0.08)
