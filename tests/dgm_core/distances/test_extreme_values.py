"""Distances on what real tables hold: unlike units, fill values, timestamps and huge numbers."""

import pytest
import torch

from dgm_core import distances
from dgm_core.errors import InputError


@pytest.fixture
def shifted():
    torch.manual_seed(0)
    return torch.randn(300, 8).double(), torch.randn(250, 8).double() + 0.4


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("bandwidths", [None, 3.0])
@pytest.mark.parametrize("fill", [-999_999_999, 1e20, 9.97e36])
def test_a_fill_value_does_not_hide_a_difference(shifted, fill, bandwidths, backend):
    x, y = shifted
    clean = distances.mmd_test(x, y, 99, bandwidths)
    x[0, 0] = fill
    for pair in ((x, y), (y, x)):
        found = distances.mmd_test(*pair, 99, bandwidths, backend=backend)
        assert found.p_value == 0.01 and found.mmd2 == pytest.approx(clean.mmd2, rel=0.15)


def test_a_fill_value_does_not_blind_the_critic(shifted):
    x, y = shifted[0][:, :1], shifted[1][:, :1] + 2
    x[0, 0] = 1e20
    assert distances.f_divergence(x, y, "total-variation") > 0.6  # of 0.77


def test_the_two_sample_test_does_not_depend_on_the_columns_units(shifted):
    x, y = shifted
    y[:, :4] -= 0.4  # only the columns that will be tiny differ
    units = torch.tensor([1e3] * 4 + [1e-3] * 4).double()
    plain, scaled = distances.mmd_test(x, y), distances.mmd_test(x * units + 7, y * units + 7)
    assert scaled.p_value == plain.p_value == 0.002
    assert scaled.mmd2 == pytest.approx(plain.mmd2, rel=1e-3)
    assert distances.mmd_test(x * units, y * units, bandwidths=3e3).p_value > 0.05


@pytest.mark.parametrize("fill", [1e9, 1e20])
def test_a_fill_value_in_both_samples_leaves_wasserstein_exact(shifted, fill):
    x = shifted[0][:, :2]
    x[0, 0] = fill
    assert distances.wasserstein(x, x + torch.tensor([0, 1])) == pytest.approx(1, rel=1e-4)


def test_a_sample_has_no_fisher_divergence_from_itself(shifted):
    whole = shifted[0][:, :2].round()
    assert distances.distances_between(whole, whole, ["fisher"]) == {"fisher": 0}


def test_the_neural_distance_far_from_the_origin(shifted):
    stamps = shifted[0][:, :2] + torch.tensor([1.6e9, 0])
    assert distances.neural_distance(stamps, stamps.repeat(3, 1)) < 1e-4
    later = stamps + torch.tensor([60, 0])
    assert distances.neural_distance(stamps, later) == pytest.approx(60, rel=0.02)


@pytest.mark.parametrize("unit", [1e30, 1e-30])
def test_distances_scale_with_the_data(shifted, unit):
    powers = {"mmd2": 0, "wasserstein": 1, "sliced-wasserstein": 1, "frechet": 2, "stein": -2}
    x, y = (sample[:60, :2] for sample in shifted)
    names = ["mmd", *list(powers)[1:]]
    plain = distances.distances_between(x, y, names, p=12)
    scaled = distances.distances_between(x * unit, y * unit, names, p=12)
    for name, power in powers.items():
        assert scaled[name] / unit**power == pytest.approx(plain[name], rel=1e-3), name


def test_values_that_would_overflow_are_refused(shifted):
    with pytest.raises(InputError, match="rescale"):
        distances.distances_between(shifted[0] * 1e200, shifted[1])


def test_scores_of_a_rounded_column_far_from_the_origin(shifted):
    def rounded(rows):
        return torch.stack([rows[:, 0].round() + 1.7e9, rows[:, 1]], 1)

    x, like, other = (rounded(rows) for rows in (shifted[0], shifted[0][:, 2:], 3 * shifted[1]))
    names = ["stein", "fisher", "sliced-fisher"]
    assert set(distances.distances_between(x, x, names).values()) == {0}
    near, far = (distances.distances_between(x, y, names) for y in (like, other))
    assert all(abs(near[name]) < 0.2 * far[name] for name in names)
