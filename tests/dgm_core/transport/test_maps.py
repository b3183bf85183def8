import json

import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal, Normal

from dgm_core.data.toy import MIXTURES, Mixture
from dgm_core.errors import InputError
from dgm_core.transport import TransportMap, fit_transport_map
from dgm_core.transport.flow import Flow
from dgm_core.transport.problems import known
from dgm_core.transport.svgd import stein_direction
from tests.support import DEVICES


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_moments(samples, exact):
    assert ((samples.mean(0) - exact.mean(0)) / exact.std(0)).abs().max() < 0.15
    assert (samples.std(0) / exact.std(0) - 1).abs().max() < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dim", "whitened"), [(1, False), (3, True), (200, True), (200, False)])
def test_linear_gaussian_problems_match_the_closed_form(dim, whitened, device):
    problem = known.LinearGaussian(dim).known()
    prior = problem.prior if whitened else None
    transport = fit_transport_map(problem.log_density, dim, 0, prior=prior, device=device)
    assert_moments(transport.sample(5000), problem.exact(20_000))


def test_a_far_ill_conditioned_float64_gaussian():
    root = torch.linalg.qr(torch.randn(40, 40).double()).Q * torch.logspace(-3, 2, 40)
    mean, inverse = 1000 * torch.randn(40).double(), root.inverse()
    samples = fit_transport_map(
        lambda x: -((x - mean) @ inverse.T).square().sum(1) / 2, 40, 0
    ).sample(5000)
    assert_moments((samples - mean) @ inverse.T, torch.randn(20_000, 40))


def test_the_banana_keeps_its_curve_and_its_tails():
    problem = known.banana()
    samples, exact = (
        fit_transport_map(problem.log_density, 2, 0).sample(20_000),
        problem.exact(20_000),
    )
    assert_moments(*(torch.cat([x, x[:, 1:] - x[:, :1] ** 2 / 2], 1) for x in (samples, exact)))


def test_the_flow_bends_in_many_dimensions():
    bent = known.banana()

    def log_density(x):
        return bent.log_density(x[:, :2]) - x[:, 2:].square().sum(1) / 2

    transport = fit_transport_map(log_density, 20, 0, steps=1000, batch_size=64, learning_rate=0.01)
    assert transport.method == "flow"
    x, y, *_ = transport.sample(20_000).T
    assert x.std() > 1.3  # of 2: the tails take longer, and no Gaussian this wide is this thin
    assert (y - x**2 / 2).std() == pytest.approx(0.5, rel=0.1)


def test_modes_get_their_weights():
    mixture = Mixture(torch.tensor([[-6.0, 0], [5, 5], [4, -7]]), 0.1, (14, 5, 1))
    samples = fit_transport_map(mixture.log_density, 2, 0).sample(10_000)
    assert torch.allclose(mixture.shares_in(samples), mixture.shares, atol=0.025)


@pytest.mark.parametrize("device", DEVICES)
def test_svgd_finds_all_eight_gaussians(device):
    problem = known.gaussians()
    transport = fit_transport_map(
        problem.log_density, 2, 0, prior=problem.prior, method="svgd", steps=800, device=device
    )
    assert (MIXTURES["8-gaussians"].shares_in(transport.sample(5000)) - 1 / 8).abs().max() < 0.05


def test_the_stein_direction_neither_shrinks_nor_spreads_exact_samples():
    points = torch.randn(1000, 400)
    outward = [
        (stein_direction(scale * points, -scale * points) * points).mean()
        for scale in (0.8, 1, 1.25)
    ]
    assert outward[0] > 5 * outward[1].abs() and -outward[2] > 5 * outward[1].abs()


def test_the_flows_jacobian_is_exact():
    flow = Flow(16, (4, 4))
    flow.basis = torch.linalg.qr(torch.randn(16, 16)).Q
    for tensor in (*flow.parameters(), *flow.steering.buffers()):
        nn.init.normal_(tensor, std=0.1)
    noise = torch.randn(1, 16)
    jacobian = torch.autograd.functional.jacobian(flow, noise).view(16, 16)
    assert flow.with_log_jacobian(noise)[1].item() == pytest.approx(
        jacobian.slogdet()[1].item(), abs=1e-3
    )


def test_a_users_generator_trains_saves_and_loads(tmp_path):
    target = MultivariateNormal(torch.tensor([3.0, -1]), torch.tensor([[1, 0.6], [0.6, 0.5]]))
    options = {"steps": 600, "batch_size": 128, "learning_rate": 0.03, "prior": Normal(0.0, 2.0)}
    transport = fit_transport_map(target.log_prob, 2, 0, generator=nn.Linear(2, 2), **options)
    assert_moments(transport.sample(5000), target.sample((5000,)))
    transport.save(path := tmp_path / "map")
    assert torch.equal(
        TransportMap.load(path, nn.Linear(2, 2)).sample(5, 1), transport.sample(5, 1)
    )
    with pytest.raises(InputError, match="needs your generator"):
        TransportMap.load(path)


@pytest.mark.parametrize(
    ("power", "options"),
    [
        (2, {}),
        (4, {"field_shape": (4, 4)}),
        (4, {"method": "svgd"}),
        (4, {"method": "svgd", "field_shape": (4, 4)}),
    ],
)
def test_a_run_holds_its_map_and_refuses_another_density(tmp_path, power, options):
    options = options | {"steps": 3, "out": tmp_path}
    transport = fit_transport_map(lambda x: -x.pow(power).sum(1), 16, 0, **options)
    assert torch.equal(TransportMap.load(tmp_path).sample(4, 0), transport.sample(4, 0))
    with pytest.raises(InputError, match="another density"):
        fit_transport_map(lambda x: -(x - 1).pow(power).sum(1), 16, 0, **options)


@pytest.mark.parametrize(
    ("method", "dtype", "constant"),
    [("svgd", torch.float32, -3e9), ("flow", torch.float32, 1e6), ("mixture", torch.float64, 1e9)],
)
def test_a_large_constant_does_not_hide_another_density(tmp_path, method, dtype, constant):
    def fit(centre, error=0.0):
        def log_density(x):
            return constant - (1 + error) * (x.to(dtype) - centre).pow(4).sum(1)

        options = {"method": method, "steps": 2, "batch_size": 200, "out": tmp_path}
        return fit_transport_map(log_density, 2, 0, prior=Normal(0.0, 1.0), **options).sample(4, 0)

    assert torch.allclose(fit(0.0), fit(0.0, error=2e-7), atol=0.1)
    with pytest.raises(InputError, match="another density"):
        fit(0.3)


def test_a_run_of_release_0_3_0_resumes(tmp_path):
    def fit(steps):
        fit_transport_map(
            lambda x: -x.pow(4).sum(1), 3, 0, method="svgd", steps=steps, out=tmp_path
        )

    stored = {"method": "svgd", "batch size": 512, "learning rate": 0.003, "seed": 0}
    (tmp_path / "run.json").write_text(json.dumps(stored | {"density": "-28.2 -5.31 -0.787"}))
    fit(1)
    fit(2)
    checkpoint = torch.load(tmp_path / "transport.checkpoint")
    assert checkpoint["position"]["step"] == 2
    assert list(checkpoint["parts"]) == ["generator", "frame", "optimizer"]


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x: x.sum(1).sub(0.5).log(), "NaN"),
        (lambda x: -x.square(), r"to \[3\], not to \[3, "),
        (lambda x: -x.square().sum(), r"not to \[\]"),
        (lambda x: x.detach().numpy().sum(1), "not to ndarray"),
    ],
)
def test_a_bad_density_is_named(log_density, message, dim):
    with pytest.raises(InputError, match=message):
        fit_transport_map(log_density, dim, 0)
