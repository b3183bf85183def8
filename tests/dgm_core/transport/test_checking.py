"""The check must fail wrong maps, and say why."""

import math
import pickle

import pytest
import torch
from torch.distributions import Exponential, Normal

from dgm_core.errors import InputError
from dgm_core.transport import TransportMap, UnreliableMapError, fit_transport_map
from dgm_core.transport.checking import check
from dgm_core.transport.density import AffineMap, validation
from dgm_core.transport.importance import effective_size, log_evidence, pareto_k
from dgm_core.transport.posterior import Posterior
from dgm_core.transport.support import Bounds, labels_of
from tests.dgm_core.transport import densities


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def diagnosis(case, draw, log_prob=None):
    posterior = Posterior.of(case.log_density, case.dim, None, Bounds(), torch.device("cpu"))
    identity = AffineMap(torch.zeros(case.dim), torch.eye(case.dim))
    with validation(False):
        return check(posterior, identity, draw, log_prob, labels_of(None, case.dim))


def normal(dim):
    return densities.gaussians(torch.zeros(1, dim), [1.0])


@pytest.mark.parametrize("with_density", [True, False])
@pytest.mark.parametrize(
    "case", [densities.banana(5), densities.two_modes(13, 0.3), normal(150), densities.funnel(2)]
)
def test_exact_samples_pass(case, with_density):
    def log_prob(x):
        return case.log_density(x) - case.log_evidence

    found = diagnosis(case, case.exact, log_prob if with_density else None)
    assert found.faults == () and (found.pareto_k is not None) == with_density


@pytest.mark.parametrize("dim", [2, 13, 150])
def test_a_missing_mode_is_found_though_the_weights_are_perfect(dim):
    one = densities.gaussians(torch.full((1, dim), 2.0), [1.0], 0.5)
    found = diagnosis(densities.two_modes(dim, 0.8, 0.5), one.exact, one.log_density)
    assert found.effective_size > 0.99 * found.samples
    assert found.mode_error == pytest.approx(0.2, abs=0.03)
    assert "misses the mode at (-2, -2" in found.faults[0]


def test_wrong_weights_are_found_without_a_density():
    found = diagnosis(densities.two_modes(4, 0.5), densities.two_modes(4, 0.6).exact)
    assert len(found.faults) == 1 and "not 50%" in found.faults[0]


@pytest.mark.parametrize(
    ("case", "column", "cut"), [(densities.funnel(10), 0, -3), (densities.groups(8), 1, -0.7)]
)
def test_a_missing_neck_is_found_though_the_weights_are_perfect(case, column, cut):
    def draw(count):
        samples = case.exact(2 * count)
        return samples[samples[:, column] > cut][:count]

    found = diagnosis(case, draw, case.log_density)
    assert found.effective_size > 0.99 * found.samples
    assert f"x[{column}]" in found.faults[0]


@pytest.mark.parametrize(
    ("mean", "scale", "fault"),
    [(0.17, 1, "mean of x[2] is off"), (0, 0.88, "too small"), (0, 1.12, "too large")],
)
def test_errors_just_over_the_promised_accuracy_fail(mean, scale, fault):
    law = Normal(torch.tensor([0.0, 0, mean]), torch.tensor([1.0, 1, scale]))
    found = diagnosis(normal(3), lambda n: law.sample((n,)), lambda x: law.log_prob(x).sum(1))
    assert len(found.faults) == 1 and fault in found.faults[0]


def test_a_few_wild_samples_fail():
    wild = densities.gaussians(torch.zeros(2, 3), [0.9997, 0.0003], [1.0, 100])
    assert "too large" in diagnosis(normal(3), wild.exact, wild.log_density).faults[0]


def test_right_moments_in_the_wrong_shape_fail():
    ring = densities.Case(2, lambda x: -200 * (x.norm(dim=1) - math.sqrt(2)).square(), None)
    found = diagnosis(ring, normal(2).exact, normal(2).log_density)
    assert "log density is typically" in found.faults[-1]


def test_a_failed_map_is_attached_to_the_error_and_its_file_remembers(tmp_path):
    with pytest.raises(UnreliableMapError, match=r"misses the mode.*Pareto k") as caught:
        densities.two_modes(13, 0.6).fit(method="flow", steps=20, out=tmp_path)
    with pytest.raises(UnreliableMapError, match="misses the mode") as again:
        TransportMap.load(tmp_path)
    assert torch.equal(again.value.transport.sample(5, 0), caught.value.transport.sample(5, 0))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_flow_does_not_start_down_a_funnels_neck():
    try:
        transport = densities.funnel(13).fit(method="flow", steps=5)
    except UnreliableMapError as error:
        transport = error.transport
    assert abs(transport.sample(1000, 0)[:, 0].mean()) < 1 and transport.diagnosis.faults


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: (-x.square().sum(1) / 2).where(x[:, 0] < 2.5, math.nan),
        lambda x: Exponential(1.0).log_prob(x[:, 0]) - x.square().sum(1),
    ],
)
def test_a_density_that_is_undefined_beside_its_mass_is_named(log_density):
    with pytest.raises(InputError, match=r"NaN.*support="):
        fit_transport_map(log_density, 2, 0, steps=2)


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_pareto_k_recovers_a_tails_shape(shape):
    assert pareto_k(-shape * torch.rand(400_000).log()) == pytest.approx(shape, abs=0.1)


def test_pareto_k_agrees_with_arviz():
    stats, weights = pytest.importorskip("arviz_stats.base"), 2 * torch.randn(4000).double()
    theirs = stats.array_stats.psislw(-weights.numpy())[1]  # it takes log likelihoods
    assert pareto_k(weights) == pytest.approx(float(theirs), abs=1e-3)
    assert pareto_k(torch.zeros(100)) == 0 and effective_size(torch.zeros(100)) == pytest.approx(
        100
    )


@pytest.mark.parametrize(("shift", "bridged"), [(0.7, False), (4.0, True)])
def test_the_evidences_error_is_calibrated(shift, bridged):
    def estimate():
        ours, theirs = torch.randn(2, 2000).double() + torch.tensor([[0.0], [shift]])
        weights = [7 + shift * x - shift**2 / 2 for x in (ours, theirs)]
        return log_evidence(*weights[: 1 + bridged])

    values, errors = torch.tensor([estimate() for _ in range(100)]).T
    assert ((values - 7) / errors).square().mean().sqrt() == pytest.approx(1, abs=0.25)
