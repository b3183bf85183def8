import math

import pytest

from dgm_core.studies import STUDIES, StudyOptions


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


def test_each_failure_shows_and_its_remedy_avoids_it():
    found, _ = STUDIES["failure-modes"](StudyOptions(), steps=250)
    print(found)
    assert found["gan: modes found, of 8"] <= 3 < found["wgan-gp: modes found, of 8"]
    assert found["vae: grey pixels"] > 1.2 * found["wae: grey pixels"]
    assert found["score-matching: largest error in a share"] > 0.15
    assert found["ncsn: largest error in a share"] < 0.1
