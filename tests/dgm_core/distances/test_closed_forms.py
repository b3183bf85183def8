import math

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.distributions import MultivariateNormal, kl_divergence

from dgm_core import distances
from dgm_core.data.toy import toy_set
from dgm_core.distances import DIVERGENCES, score_of
from dgm_core.errors import InputError
from dgm_core.ops import mmd2

P = MultivariateNormal(torch.zeros(2), torch.eye(2))
Q = MultivariateNormal(torch.tensor([1.0, 0.0]), 2.25 * torch.eye(2))
FISHER = 2 * (1 - 1 / 2.25) ** 2 + 1 / 2.25**2


@pytest.fixture
def samples():
    torch.manual_seed(0)
    return P.sample((6000,)), Q.sample((5000,))


def test_kl(samples):
    assert distances.f_divergence(*samples) == pytest.approx(kl_divergence(P, Q).item(), rel=0.15)
    assert distances.f_divergence(samples[0][:3000], samples[0][3000:]) < 0.01


def test_laws_that_hardly_overlap_get_large_divergences():
    x, y = toy_set("moons", 600), toy_set("circles", 600)
    assert distances.f_divergence(x, y, "reverse-kl") > 1


def test_mmd(samples):
    def mean_kernel(variance, gap):  # of a Gaussian kernel of width 1, in two dimensions
        return math.exp(-(gap**2) / (2 * (1 + variance))) / (1 + variance)

    exact = mean_kernel(2, 0) + mean_kernel(4.5, 0) - 2 * mean_kernel(3.25, 1)
    assert mmd2(*samples, 1.0).item() == pytest.approx(exact, rel=0.1)


def test_wasserstein(samples):
    x, y = samples
    assert distances.frechet_distance(x, y) == pytest.approx(1 + 2 * 0.5**2, rel=0.08)
    assert distances.wasserstein(x[:1500], y[:1200]) == pytest.approx(1.5**0.5, rel=0.08)
    assert distances.sliced_wasserstein(x, y) == pytest.approx((0.5 + 0.25) ** 0.5, rel=0.06)
    assert distances.wasserstein(x[:, :1], x[:, :1] + 3, p=1) == pytest.approx(3)
    far = x[:50].double() + 1e9
    assert distances.wasserstein(far, far + torch.tensor([3, 4]), p=3) == pytest.approx(5)


def test_the_lectures_transport_example():
    costs = [[0.10, 0.30, 0.40], [0.40, 0.05, 0.25], [0.25, 0.30, 0.10]]
    assert distances.transport_cost(costs) == pytest.approx(1 / 12)


def test_fisher(samples):
    arguments = samples[0], score_of(P.log_prob), score_of(Q.log_prob)
    assert distances.fisher_divergence(*arguments) == pytest.approx(FISHER, rel=0.05)
    assert distances.sliced_fisher_divergence(*arguments) == pytest.approx(FISHER, rel=0.05)
    fitted = distances.distances_between(*(x[:1500] for x in samples), ["fisher"])
    assert fitted["fisher"] == pytest.approx(FISHER, rel=0.2)


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_stein_discrepancy_is_the_mean_of_the_stein_kernel(samples, backend):
    x, score = samples[0][:12], score_of(Q.log_prob)

    def kernel(a, b):
        return (1 + (a - b).square().sum() / 4).rsqrt()

    def stein(i, j):
        a, b, (s, t) = x[i], x[j], score(x[[i, j]])
        of_a, of_b = torch.func.grad(kernel, (0, 1))(a, b)
        mixed = torch.func.jacrev(torch.func.grad(kernel), 1)(a, b).trace()
        return kernel(a, b) * s @ t + s @ of_b + t @ of_a + mixed

    expected = np.mean([stein(i, j) for i in range(12) for j in range(i)])
    found = distances.kernel_stein_discrepancy(x, score, 2.0, backend)
    assert found == pytest.approx(expected, rel=1e-3)
    right = distances.kernel_stein_discrepancy(samples[0], score_of(P.log_prob), backend="auto")
    assert abs(right) < 0.01 * distances.kernel_stein_discrepancy(samples[0], score)


def test_the_neural_distance_between_points():
    # f(3) − f(0) for v = (1, 0) is 3, and no unit v does better.
    assert distances.neural_distance(torch.tensor([[3.0]]), torch.tensor([[0.0]])) == pytest.approx(
        3, rel=0.01
    )


@pytest.mark.parametrize("name", DIVERGENCES)
def test_fenchels_equality_and_inequality(name):
    divergence, u = DIVERGENCES[name], torch.logspace(-2, 2, 40, dtype=torch.float64)
    t = divergence.slope(u)
    assert torch.allclose(divergence.f(u) + divergence.conjugate(t), u * t)
    others = divergence.activation(torch.linspace(-30, 30, 61, dtype=torch.float64))[:, None]
    assert (divergence.f(u) + divergence.conjugate(others) >= u * others - 1e-9).all()


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("kl", 0.5),
        ("reverse-kl", 0.5),
        ("pearson", math.e - 1),
        ("hellinger", 2 - 2 * math.exp(-1 / 8)),
        ("jensen-shannon", None),
        ("total-variation", 2 * norm.cdf(0.5) - 1),
    ],
)
def test_the_optimal_critic_attains_the_divergence(name, exact):
    grid = torch.linspace(-8, 9, 20_000, dtype=torch.float64)
    p, q = (-(grid**2) / 2).softmax(0), (-((grid - 1) ** 2) / 2).softmax(0)
    exact = exact or sum((x * (2 * x / (p + q)).log()).sum().item() for x in (p, q)) / 2
    critic = DIVERGENCES[name].slope(p / q)
    assert (p @ critic - q @ DIVERGENCES[name].conjugate(critic)).item() == pytest.approx(
        exact, rel=1e-4
    )


def test_the_mmd_test_raises_false_alarms_at_its_level_and_finds_a_shift():
    torch.manual_seed(0)
    p_values = np.array(
        [
            distances.mmd_test(torch.randn(30, 3), torch.randn(20, 3), 39, seed=n).p_value
            for n in range(600)
        ]
    )
    assert 0.025 < (p_values <= 0.05).mean() < 0.075 and 0.45 < p_values.mean() < 0.57
    assert distances.mmd_test(torch.randn(300, 3), torch.randn(200, 3) + 0.4).p_value < 0.005
    assert distances.mmd_test(torch.ones(9, 1), torch.ones(9, 1)).p_value == 1


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(("n", "m"), [(2048, 2048), (2051, 2190), (300, 200)])
def test_the_mmd_tests_statistic_counts_every_pair(samples, n, m, backend):
    x, y = samples[0][:n], samples[1][:m]
    found = distances.mmd_test(x, y, bandwidths=1.0, backend=backend)
    assert found.mmd2 == pytest.approx(mmd2(x.double(), y.double(), 1.0).item(), abs=1e-6)
    assert found.p_value == 1 / 500


def test_permuting_groups_keeps_the_level_on_sorted_rows(monkeypatch):
    monkeypatch.setattr(distances.mmd, "GROUPED_FROM", 50)
    monkeypatch.setattr(distances.mmd, "GROUPS", 8)
    torch.manual_seed(0)
    pairs = ([torch.randn(n, 1).sort(0).values for n in (75, 59)] for _ in range(400))
    p_values = np.array([distances.mmd_test(*xy, 39, seed=k).p_value for k, xy in enumerate(pairs)])
    assert 0.025 < (p_values <= 0.05).mean() < 0.075 and 0.45 < p_values.mean() < 0.57


@pytest.mark.parametrize(("n", "m", "p"), [(7, 7, 1), (12, 8, 2), (1, 5, 2), (9, 10, 3.5)])
def test_sorting_finds_the_best_coupling_on_a_line(samples, n, m, p):
    x, y = samples[0][:n, :1].double(), samples[1][:m, :1].double()
    exact = distances.transport_cost((x - y.T).abs() ** p) ** (1 / p)
    assert distances.wasserstein(x, y, p) == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize(
    ("y", "name", "message"),
    [
        (torch.zeros(5, 3), "mmd", "2 and 3 values"),
        (torch.full((5, 2), torch.nan), "mmd", "missing"),
        (torch.zeros(5, 2), "mdd", "no distance"),
        (torch.zeros(5, 2), "kl", "at least 10"),
        (torch.zeros(60_000, 2), "wasserstein", "use sliced"),
    ],
)
def test_bad_samples_are_refused(samples, y, name, message):
    with pytest.raises(InputError, match=message):
        distances.distances_between(samples[0], y, [name])
