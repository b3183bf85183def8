"""`dgm posterior FILE.py`."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dgm_core.cli import main
from dgm_core.transport import TransportMap

MODEL = """
from torch.distributions import LogNormal, Normal, constraints

from neighbouring_data import CENTRE

names = ["level", "rate $"]
support = {"rate $": constraints.positive}


def log_density(points):
    return Normal(CENTRE, 2).log_prob(points[:, 0]) + LogNormal(0, 0.5).log_prob(points[:, 1])


if __name__ == "__main__":
    raise SystemExit("not this")
"""


@pytest.fixture
def posterior(tmp_path, monkeypatch, capsys):
    """Runs the command on a file with this code. Returns its output, and its complaint."""
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    Path("models/neighbouring_data.py").write_text("CENTRE = 7.0\n")

    def run(code, arguments="models/mine.py"):
        Path("models/mine.py").write_text(code)
        monkeypatch.setattr(sys, "argv", ["dgm", "posterior", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return capsys.readouterr().out, stop.value.code

    return run


def test_a_file_gets_a_map_a_report_samples_and_a_corner_plot(posterior):
    text, complaint = posterior(MODEL)
    assert not complaint and "| passed" in text and "| rate $" in text
    run = Path("posterior-mine-0")
    report = json.loads((run / "report.json").read_text())
    assert report["log evidence"] == pytest.approx(0, abs=0.01) and "Pareto k" in report
    assert report["parameters"]["level"]["95%"] == pytest.approx(7 + 2 * 1.645, abs=0.1)
    assert (run / "samples.csv").read_text().startswith("level,rate $\n")
    samples = np.loadtxt(run / "samples.csv", delimiter=",", skiprows=1)
    assert np.log(samples[:, 1]).std() == pytest.approx(0.5, rel=0.05)
    assert TransportMap.load(run).names == ("level", "rate $")
    both = Image.open(run / "posterior.png").tobytes()
    text, complaint = posterior(MODEL, "models/mine.py --json --plot level")
    assert json.loads(text)["parameters"] == report["parameters"] and not complaint
    assert Image.open(run / "posterior.png").tobytes() != both


def test_a_failed_map_gets_its_report_but_no_samples_and_an_error(posterior):
    text, complaint = posterior(MODEL, "models/mine.py --method svgd --steps 2 --out run --json")
    assert json.loads(text)["check"] == "failed" and "the mean of level is off" in complaint
    assert Path("run/posterior.png").exists() and not Path("run/samples.csv").exists()


@pytest.mark.parametrize(
    ("code", "arguments", "message"),
    [
        ("", "absent.py", "there is no file absent.py"),
        ("", "bananas", "a .py file or gaussians, banana"),
        ("", "banana --plot x", "--plot belongs"),
        (MODEL, "models/mine.py --plot levle", "no parameter levle"),
        ("dim = 2", None, "must define log_density"),
        ("dim = 2\ndef log_density(x:", None, "line 2: SyntaxError"),
        ("\nimport no_such_module", None, "line 2: ModuleNotFoundError"),
        ("dim = 2\ndef log_density(x):\n    return x[:, 5]", None, "line 3: IndexError"),
        ("dim = 2\ndef log_density(x):\n    return x @ x", None, "line 3: log_density fails on"),
        ("dim = 2\nlog_density = 4", None, "must be a function"),
        ("dim = 2.5\nlog_density = abs", None, "whole number"),
        ("dim = 2\nlog_density = abs", None, "must map [3, 2] to [3]"),
        ("names = 'ab'\nlog_density = abs", None, "2 different strings"),
        (MODEL.replace("support =", "unused ="), None, "give support="),
    ],
)
def test_a_bad_file_gets_one_line(posterior, code, arguments, message):
    _, complaint = posterior(code, f"{arguments or 'models/mine.py'} --out run")
    assert message in complaint and "\n" not in complaint and not Path("run").exists()
