"""With default settings, the standard hard densities come out right."""

import math

import pytest
import torch
from torch.distributions import Beta, Gamma, MultivariateNormal, Normal, constraints

from dgm_core.transport import TransportMap, fit_transport_map
from tests.dgm_core.transport import densities
from tests.dgm_core.transport.densities import Case


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fitted_right(case):
    transport = case.fit()
    mean_error, deviation_error = case.errors(transport)
    assert mean_error < 0.15 and deviation_error < 0.1
    if case.log_evidence is not None:
        found = transport.diagnosis
        assert found.log_evidence_error < 0.05
        assert abs(found.log_evidence - case.log_evidence) < 0.02 + 4 * found.log_evidence_error
    return transport


@pytest.mark.parametrize(
    ("dim", "at"),
    [(10, 0), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(13, 12), (30, 7)])],
)
def test_neals_funnel_in_any_order(dim, at):
    v = fitted_right(densities.funnel(dim, at)).sample(40_000, 0)[:, at]
    assert (v < 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert (v < -6).float().mean() == pytest.approx(0.0228, abs=0.01)


def test_eight_schools_and_its_file(tmp_path):
    transport = fitted_right(densities.eight_schools())
    samples = transport.sample(40_000, 0)
    assert (samples[:, 1] < 1).float().mean() == pytest.approx(0.2, abs=0.025)
    transport.save(tmp_path / "map")
    loaded = TransportMap.load(tmp_path / "map")
    assert torch.equal(loaded.sample(40_000, 0), samples) and samples[:, 1].min() > 0
    assert torch.equal(loaded.log_prob(samples[:9]), transport.log_prob(samples[:9]))
    assert loaded.diagnosis == transport.diagnosis


@pytest.mark.slow
def test_a_centred_hierarchy_is_never_given_a_point_that_is_not_finite():
    case = densities.groups(11)

    def log_density(x, inner=case.log_density):
        assert x.isfinite().all()
        return inner(x)

    case.log_density = log_density
    fitted_right(case)


@pytest.mark.parametrize(("dim", "weight", "scales"), [(13, 0.5, 1.0), (30, 0.25, [0.8, 1.0])])
def test_two_modes_get_their_weights(dim, weight, scales):
    transport = fitted_right(densities.two_modes(dim, weight, scales))
    share = (transport.sample(20_000, 0).mean(1) > 0).float().mean()
    assert share == pytest.approx(weight, abs=0.02) and transport.diagnosis.modes == 2


def test_modes_that_differ_along_one_of_many_coordinates():
    centres = torch.zeros(2, 20)
    centres[:, 3] = torch.tensor([4.0, -4])
    samples = fitted_right(densities.gaussians(centres, [0.7, 0.3])).sample(20_000, 0)
    assert (samples[:, 3] > 0).float().mean() == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("case", [densities.banana(20), densities.rotated(densities.banana(6))])
def test_a_banana_among_many_dimensions(case):
    x, *_, across = case.view(fitted_right(case).sample(20_000, 0)).T
    assert x.std() == pytest.approx(2, rel=0.05) and across.std() == pytest.approx(0.5, rel=0.1)


def test_a_far_and_narrow_banana():
    bent, centre, scale = (
        densities.banana(3),
        torch.tensor([3e3, -500, 0]),
        torch.tensor([1, 50, 1e-3]),
    )
    fitted_right(
        Case(
            3,
            lambda x: bent.log_density((x - centre) / scale),
            lambda count: centre + scale * bent.exact(count),
            lambda x: bent.view((x - centre) / scale),
        )
    )


def test_a_density_without_a_gradient():
    case = densities.two_modes(3, 0.3, 0.5)
    case.log_density = lambda x, inner=case.log_density: inner(torch.tensor(x.numpy()))
    fitted_right(case)


def test_bounded_parameters_and_their_density():
    gamma, beta = Gamma(0.7, 0.01), Beta(0.6, 3)

    def log_density(x):
        rate, share, debt = x.T
        shares = beta.log_prob((share + 1) / 4) - math.log(4)
        return gamma.log_prob(rate) + shares + gamma.log_prob(5 - debt)

    def exact(count):
        rates, debts = gamma.sample((2, count))
        return torch.stack([rates, 4 * beta.sample((count,)) - 1, 5 - debts], 1)

    support = [constraints.positive, constraints.interval(-1, 3), constraints.less_than(5)]
    transport = fitted_right(Case(3, log_density, exact, torch.clone, 0, {"support": support}))
    points = transport.sample(2000, 0)
    assert all(each.check(column).all() for each, column in zip(support, points.T, strict=True))
    assert (transport.log_prob(points) - log_density(points)).abs().median() < 0.15
    assert transport.log_prob([[-1.0, 0, 0], [1, 3, 0], [1, 0, 6]]).isneginf().all()


@pytest.mark.slow
def test_a_density_that_refuses_extreme_points():
    """Cholesky factors fail for a whole batch when one point is far out."""
    places, seen = torch.linspace(0, 1, 4), torch.tensor([0.1, 0.5, 0.4, -0.2])

    def log_density(x):
        covariance = (-(places[:, None] - places).square() * (-x[..., None]).exp()).exp()
        likelihood = MultivariateNormal(0 * seen, covariance).log_prob(seen)
        return Normal(-2, 0.5).log_prob(x[:, 0]) + likelihood

    grid = torch.linspace(-5, 0.5, 2000)[:, None]
    weights = log_density(grid).softmax(0)
    case = Case(1, log_density, lambda count: grid[torch.multinomial(weights, count, True)])
    case.options = {"method": "mixture", "batch_size": 4096, "prior": Normal(-2.0, 2.0)}
    with pytest.raises(ValueError, match="covariance"):
        log_density(torch.tensor([[0.0], [9]]))
    fitted_right(case)


def test_a_density_with_no_integral_gives_no_map():
    with pytest.raises(ValueError, match=r"do not settle|failed its check"):
        fit_transport_map(lambda x: -x[:, 0].square(), 2, 0)


def test_power_law_tails_give_no_wild_samples():
    transport = fit_transport_map(lambda x: -7.5 * (x.square().sum(1) / 5).log1p(), 10, seed=0)
    deviations = transport.sample(200_000, 0).std(0)
    assert (deviations / math.sqrt(5 / 3) - 1).abs().max() < 0.1
