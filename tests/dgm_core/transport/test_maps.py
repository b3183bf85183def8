import json
import math
import os
import signal
import sys

import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal, Normal, constraints

from dgm_core.data.toy import MIXTURES, Mixture
from dgm_core.errors import InputError, TrainingInterrupted
from dgm_core.io.model_file import ModelFormat
from dgm_core.networks.mixture import GaussianMixture
from dgm_core.training import position_in
from dgm_core.transport import TransportMap, UnreliableMapError, fit_transport_map
from dgm_core.transport.autoregressive import Autoregressive
from dgm_core.transport.flow import Flow
from dgm_core.transport.problems import known
from dgm_core.transport.svgd import stein_direction
from tests.dgm_core.transport import densities
from tests.support import DEVICES


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def unchecked(*arguments, function=fit_transport_map, **options):
    """The map, though it may have had too few steps to pass its check."""
    try:
        return function(*arguments, **options)
    except UnreliableMapError as error:
        return error.transport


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


def test_a_map_bends_in_many_dimensions():
    transport = densities.banana(20).fit(steps=1000, batch_size=64, learning_rate=0.01)
    x, y, *_ = transport.sample(20_000).T
    assert x.std() == pytest.approx(2, rel=0.1)
    assert (y - x**2 / 2).std() == pytest.approx(0.5, rel=0.1)


def test_the_flow_bends_too_and_is_returned_only_with_its_tails():
    transport = unchecked(
        densities.banana(20).log_density,
        20,
        0,
        method="flow",
        steps=1000,
        batch_size=64,
        learning_rate=0.01,
    )
    x, y, *_ = transport.sample(20_000).T
    assert x.std() > 1.3 and (y - x**2 / 2).std() == pytest.approx(0.5, rel=0.1)
    assert transport.diagnosis.faults or x.std() == pytest.approx(2, rel=0.1)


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
    expected = Normal(0, 1).log_prob(noise).sum() - jacobian.slogdet()[1]
    assert flow.log_prob(flow(noise)).item() == pytest.approx(expected.item(), abs=1e-3)


def test_the_autoregressive_models_density_is_that_of_its_samples():
    case, model = densities.funnel(3, at=1), Autoregressive(3)
    points = case.exact(2000).double() + torch.randint(2, (2000, 1))
    model.layer.fit(points, torch.zeros_like(points))
    model.learn(points, 60, 0.01)
    drawn = model.sample(50_000)
    assert torch.allclose(model.log_prob(drawn.points.T), drawn.log_prob, atol=1e-3)
    box = ((drawn.points - 0.5).abs() < 1).all(0)  # of volume 8
    assert (box * (-drawn.log_prob).exp()).mean() == pytest.approx(8, rel=0.05)
    trace = model.trace(points)
    again = model.generate(trace.noise, trace.labels)
    assert torch.allclose(again.points.T, points, rtol=1e-3, atol=1e-3)
    assert torch.allclose(again.log_choices, trace.log_choices, atol=1e-3)


def test_a_gaussian_maps_density_and_evidence():
    law = MultivariateNormal(torch.tensor([3.0, -1]), torch.tensor([[1, 0.6], [0.6, 0.5]]))
    transport = fit_transport_map(lambda x: law.log_prob(x) + 11, 2, 0)
    points = law.sample((4, 5)).requires_grad_()
    ours, exact = transport.log_prob(points), law.log_prob(points)
    assert transport.method == "gaussian" and torch.allclose(ours, exact, atol=0.01)
    gradients = [torch.autograd.grad(each.sum(), points)[0] for each in (ours, exact)]
    assert torch.allclose(*gradients, atol=0.01)
    assert transport.diagnosis.log_evidence == pytest.approx(11, abs=1e-3)
    for wrong, message in ((torch.zeros(3), r"\[\.\.\., 2\]"), ([0, math.nan], "NaN")):
        with pytest.raises(InputError, match=message):
            transport.log_prob(wrong)


@pytest.mark.parametrize("names", [None, ["a", "b"]])
def test_samples_convert_to_arviz(names, monkeypatch):
    arviz = pytest.importorskip("arviz")
    transport = fit_transport_map(
        lambda x: -(x - torch.arange(2)).square().sum(1), 2, 0, names=names
    )
    data = transport.to_arviz(seed=0)
    table = arviz.summary(data)
    assert list(table.index) == list(transport.labels)
    assert list(table["mean"]) == pytest.approx([0, 1], abs=0.05)
    assert data.posterior.attrs["log_evidence"] == pytest.approx(math.log(math.pi), abs=1e-3)
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(InputError, match="arviz extra"):
        transport.to_arviz()


@pytest.mark.parametrize(
    ("support", "message"),
    [
        (constraints.simplex, "not Simplex"),
        (constraints.nonnegative_integer, "not Integer"),
        ("positive", "not 'positive'"),
        ([constraints.positive], "needs 2 constraints"),
        ({"tau": constraints.positive}, "'tau', which is no name"),
        ({2: constraints.positive}, "no name or index"),
        (constraints.interval(1, 1), "under its upper"),
        (constraints.greater_than(torch.zeros(3)), "has 3 values"),
    ],
)
def test_a_bad_support_is_named(support, message):
    with pytest.raises(InputError, match=message):
        fit_transport_map(lambda x: -x.square().sum(1), 2, 0, support=support)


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
    with pytest.raises(InputError, match="has no density"):
        transport.log_prob(torch.zeros(2))


@pytest.mark.parametrize(
    ("power", "options"),
    [
        (2, {}),
        (4, {}),
        (4, {"field_shape": (4, 4)}),
        (4, {"method": "svgd"}),
        (4, {"method": "svgd", "field_shape": (4, 4)}),
    ],
)
def test_a_run_holds_its_map_and_refuses_another_density(tmp_path, power, options):
    options = options | {"steps": 3, "out": tmp_path}
    transport = unchecked(lambda x: -x.pow(power).sum(1), 16, 0, **options)
    loaded = unchecked(tmp_path, function=TransportMap.load)
    assert torch.equal(loaded.sample(4, 0), transport.sample(4, 0))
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
        return unchecked(log_density, 2, 0, prior=Normal(0.0, 1.0), **options).sample(4, 0)

    assert torch.allclose(fit(0.0), fit(0.0, error=2e-7), atol=0.1)
    with pytest.raises(InputError, match="another density"):
        fit(0.3)


def test_a_run_of_release_0_3_0_resumes(tmp_path):
    def fit(steps):
        unchecked(lambda x: -x.pow(4).sum(1), 3, 0, method="svgd", steps=steps, out=tmp_path)

    stored = {"method": "svgd", "batch size": 512, "learning rate": 0.003, "seed": 0}
    (tmp_path / "run.json").write_text(json.dumps(stored | {"density": "-28.2 -5.31 -0.787"}))
    fit(1)
    fit(2)
    checkpoint = torch.load(tmp_path / "transport.checkpoint")
    assert checkpoint["position"]["step"] == 2
    assert list(checkpoint["parts"]) == ["generator", "frame", "optimizer"]


def test_a_run_that_an_earlier_release_gave_to_the_flow_stays_with_it(tmp_path):
    def log_density(x):
        return -x.pow(4).sum(1)

    unchecked(log_density, 14, 0, method="flow", steps=1, out=tmp_path)
    assert unchecked(log_density, 14, 0, steps=2, out=tmp_path).method == "flow"
    assert position_in(tmp_path, "transport").step == 2


def test_a_mixture_in_a_file_of_version_1_opens_with_its_density(tmp_path):
    mixture = GaussianMixture(2)
    mixture.weights.zero_()[0] = 1
    tensors = {f"generator.{name}": tensor for name, tensor in mixture.state_dict().items()}
    tensors |= {"frame.mean": torch.ones(2), "frame.root": 2 * torch.eye(2)}
    description = {"method": "mixture", "field_shape": None, "own_generator": False}
    ModelFormat("dgm-transport", 1, "").write(tmp_path / "map", tensors, description)
    transport = TransportMap.load(tmp_path / "map")
    samples = transport.sample(5000, 0)
    assert_moments(samples, 1 + 2 * torch.randn(20_000, 2))
    assert torch.allclose(transport.log_prob(samples), Normal(1, 2).log_prob(samples).sum(1))
    assert transport.diagnosis is None


def test_an_interrupted_mixture_resumes_to_the_same_map(tmp_path):
    def log_density(x):
        return -(x.abs() - 3).pow(4).sum(1)

    def interrupt(position, transport):
        assert transport.sample(2).shape == (2, 1)
        if position.step == 1:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(TrainingInterrupted):
        fit_transport_map(log_density, 1, 0, out=tmp_path, observer=interrupt)
    assert not (tmp_path / "model.safetensors").exists()
    resumed, whole = (fit_transport_map(log_density, 1, 0, out=out) for out in (tmp_path, None))
    assert position_in(tmp_path, "transport").step > 2
    assert torch.equal(resumed.sample(9, 0), whole.sample(9, 0))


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
