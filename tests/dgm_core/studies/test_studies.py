import math

import pytest

from dgm_core.io.plotting import panels
from dgm_core.studies import STUDIES, StudyOptions, failure_modes


def test_errors_fall_at_the_rates_that_theory_gives():
    found, _ = STUDIES["generalization"](StudyOptions(), sizes=(32, 128, 512), repeats=12)
    rates = {
        "Wasserstein, d = 3": -1 / 3,
        "Wasserstein, d = 6": -1 / 6,
        "MMD": -0.5,
        "neural": -0.5,
    }
    for name, rate in (rates | {"total variation": 0, "Jensen-Shannon": 0}).items():
        assert found[f"slope, {name}"] == pytest.approx(rate, rel=0.25, abs=1e-9), name
    assert found["least bound / gap"] > 1


def test_one_neuron_sees_past_two_moments():
    found, _ = STUDIES["discrimination"](StudyOptions())
    assert found["largest gap in covariances"] < 1e-4
    assert found["best neuron's gap"] > 10 * found["best neuron's gap between equal laws"]


def test_only_wasserstein_measures_the_gap_between_parallel_lines():
    found, _ = STUDIES["disjoint-supports"](StudyOptions())
    assert found["largest gap of Wasserstein from abs(θ)"] < 1e-9
    constants = {"kl": math.inf, "reverse-kl": math.inf, "pearson": math.inf, "hellinger": 2}
    for name, value in (constants | {"jensen-shannon": math.log(2), "total-variation": 1}).items():
        assert (
            found[f"{name}, least for θ ≠ 0"] == pytest.approx(value) == found[f"{name}, greatest"]
        )


def findings(failure, steps, preset):
    return failure(StudyOptions(), steps, panels(2, 1)[1][:, 0], preset)


@pytest.mark.slow
def test_a_plain_gan_collapses_where_wgan_gp_does_not():
    found = findings(failure_modes.mode_collapse, 600, "paper")
    assert found["gan (paper): modes found, of 8"] <= 3
    assert found["wgan-gp (paper): modes found, of 8"] >= 7


@pytest.mark.slow
def test_a_vae_blurs_more_than_a_wae():
    found = findings(failure_modes.blur, 1000, "paper")
    assert found["vae (paper): grey pixels"] > 1.2 * found["wae (paper): grey pixels"]


@pytest.mark.slow
def test_score_matching_misses_the_modes_weights_and_ncsn_finds_them():
    found = findings(failure_modes.wrong_weights, 1000, "default")
    assert found["score-matching: largest error in a share"] > 0.09
    assert found["ncsn: largest error in a share"] < 0.05


def test_failure_modes_titles_each_panel_with_its_finding():
    found, figure = STUDIES["failure-modes"](StudyOptions(), steps=2)
    titles = [axes.get_title() for axes in figure.axes]
    assert titles[3] == f"wgan-gp\n{found['wgan-gp: modes found, of 8']} of 8 modes"
    assert titles[4] == f"vae (paper)\n{found['vae (paper): grey pixels']:.0%} grey pixels"
