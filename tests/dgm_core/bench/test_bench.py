import json

import pytest
import torch
from PIL import Image

from dgm_core import ops
from dgm_core.bench import measure
from dgm_core.bench.compare import compare, parse_shape
from dgm_core.errors import InputError
from tests.support import needs_kernels, python

pytestmark = needs_kernels
CPU, LIMITS = torch.device("cpu"), measure.Limits(100, 10)


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(measure, "MIN_SECONDS", 0)


@pytest.mark.parametrize(
    ("operator", "shape"),
    [
        ("word_attention", [2, 5, 6, 3]),
        ("damsm_scores", [3, 9, 8, 4]),
        ("gradient_penalty", [2, 16, 4]),
        ("penalty_kernel", [3, 50]),
    ],
)
def test_each_case_agrees_with_its_baselines(operator, shape):
    result = compare(operator, shape, CPU, LIMITS, rounds=2, compiled=False)
    assert {"fused", "eager"} <= result.implementations.keys() and not result.left_out


def test_the_speedup_is_over_the_fastest_baseline(monkeypatch):
    times = {"fused": 2.0, "eager": 9.0, "sdpa": 5.0}
    monkeypatch.setattr(
        "dgm_core.bench.compare.time_in_turns", lambda runs, _: {n: (times[n], 0) for n in runs}
    )
    result = compare("word_attention", [2, 5, 6, 3], CPU, LIMITS, compiled=False)
    assert (result.best_baseline, result.speedup) == ("sdpa", 2.5)


def test_a_wrong_kernel_is_not_timed(monkeypatch):
    right = ops.damsm_scores
    monkeypatch.setattr(
        ops, "damsm_scores", lambda *x, backend: right(*x) * (1 + (backend == "fused"))
    )
    with pytest.raises(InputError, match="disagree"):
        compare("damsm_scores", [3, 9, 8, 4], CPU, LIMITS, compiled=False)


def test_peak_memory_counts_what_is_held_at_once():
    def run():
        held = torch.empty(10**6)
        for _ in range(3):
            torch.empty(500_000)
        return held

    assert measure.peak_megabytes(run, CPU) == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize("text", ["5", "5,0", "5,x", "5,-1", "5,99999999999"])
def test_bad_shapes_are_refused(text):
    with pytest.raises(InputError, match="points,dimensions"):
        parse_shape("mmd2", text)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_command_prints_clean_json_and_draws(tmp_path, compiled):
    options = "--shape", "40,3", "--json", "--plot", tmp_path / "plot.png", "--device", "cpu"
    run = python(
        "-m", "dgm_core", "bench", "mmd2", *options, *([] if compiled else ["--no-compiled"])
    )
    assert run.returncode == 0, run.stderr
    (result,) = json.loads(run.stdout)["results"]
    assert {"fused", "eager"} <= result["implementations"].keys()
    assert ("compiled" in result["implementations"]) == compiled
    assert Image.open(tmp_path / "plot.png").width > 100
