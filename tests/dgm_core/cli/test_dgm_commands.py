import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from dgm_core.cli import main
from dgm_core.distances import frechet_distance
from dgm_core.training import position_in
from tests.dgm_core.data.tables import patient_table
from tests.support import ROOT, TORCHRUN, python


@pytest.fixture
def dgm(tmp_path, monkeypatch, capsys):
    """Runs a command in this process. Returns standard output, or with `fails` its complaint."""
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal([100, -5], [10, 0.1], (300, 2))
    np.savetxt("table.csv", rows, delimiter=",", header="height,mass", comments="")

    def run(command, fails=False):
        monkeypatch.setattr(sys, "argv", ["dgm", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        return stop.value.code if fails else capsys.readouterr().out

    return run


def test_train_sample_encode_and_measure(dgm):
    dgm("train vae --data table.csv --out run --steps 100 --set width=16 --seed 0")
    dgm("sample run -n 400 --out samples.csv --seed 0")
    assert Path("samples.csv").read_text().startswith("height,mass\n")
    means = np.loadtxt("samples.csv", delimiter=",", skiprows=1).mean(0)
    assert means == pytest.approx([100, -5], rel=0.03)
    dgm("encode run --data table.csv --out codes.npy")
    dgm("encode run --data table.csv --out again.npy --reconstruct")
    assert np.load("again.npy").mean(0) == pytest.approx([100, -5], rel=0.03)
    dgm("manifold run --out manifold.png")
    assert np.load("codes.npy").shape == (300, 2) and Image.open("manifold.png").width > 100
    found = json.loads(dgm("distance table.csv samples.csv --json"))
    assert list(found) == ["mmd2", "mmd-p-value", "wasserstein", "sliced-wasserstein"]
    assert found["sliced-wasserstein"] < found["wasserstein"] < 5
    assert "already exists" in dgm("sample run --out samples.csv", fails=True)
    assert "one call makes" in dgm("sample run -n 99999999999 --out more.npy", fails=True)
    assert "setting.width" in dgm("train vae --data table.csv --out run --steps 100", fails=True)


PLUGIN = """
import torch
from dgm_core.methods import Method, Settings

class Mean(Method[Settings], name="mean"):
    for_tables = for_images = Settings(steps=5)

    def build(self):
        self.centre = torch.nn.Linear(1, self.shape[0])

    def losses(self, draw, progress):
        yield "centre", (draw() - self.sample(1)).square().mean()

    def sample(self, count):
        return self.centre(torch.zeros(count, 1))
"""


def test_a_plugin_trains_and_is_needed_to_sample(dgm):
    Path("mean.py").write_text(PLUGIN)

    def in_new_process(command):
        return python("-m", "dgm_core", *command.split(), cwd=Path.cwd(), PYTHONPATH=str(ROOT))

    trained = in_new_process(
        "train mean --plugin mean.py --data table.csv --out run --set smoothing=false"
    )
    assert trained.returncode == 0, trained.stderr
    assert "mean" in dgm("sample run --out a.npy", fails=True)
    in_new_process("sample run -n 3 --plugin mean.py --out a.npy")
    assert np.load("a.npy").shape == (3, 2) and not np.ptp(np.load("a.npy"), axis=0).any()


def test_compare_scores_training_data_best(dgm):
    data, mixture, *others = json.loads(dgm("compare gmmn gan --steps 5 --seed 0 --json"))
    assert [row["method"] for row in others] == ["gmmn", "gmmn (paper)", "gan", "gan (paper)"]
    assert data["modes"] == mixture["modes"] == "8/8" and mixture["method"] == "gaussian-mixture"
    assert all(row["detection_auc"] == pytest.approx(0.5, abs=0.05) for row in (data, mixture))
    assert all(row["detection_auc"] > 0.8 for row in others)
    assert all(row["sliced_w2"] > data["sliced_w2"] and row["in_a_mode"] < 0.5 for row in others)
    assert data["nearest_row_ratio"] < 0.01 and all(row["nearest_row_ratio"] > 1 for row in others)
    assert Image.open("comparison/comparison.png").width > 600


def test_compare_keeps_earlier_rows_and_holds_all_to_one_budget(dgm):
    def compare(arguments, fails=False):
        return dgm(f"compare {arguments} --data table.csv --preset default --seed 0 --json", fails)

    compare("gmmn --steps 2")
    assert [row["method"] for row in json.loads(compare("gan --steps 4"))] == [
        "data",
        "gaussian-mixture",
        "gmmn",
        "gan",
    ]
    assert [position_in(Path("comparison", name), name).step for name in ("gmmn", "gan")] == [4, 4]
    assert "gmmn" in Path("comparison/comparison.md").read_text()
    for budget in ("--steps 3", "--minutes 0.000001"):
        assert "over this budget" in compare(f"vae {budget}", fails=True)


def test_a_models_samples_are_read_back_whatever_its_columns_are_called(dgm):
    rows = np.random.default_rng(0).normal(size=(50, 2))
    np.savetxt("doses.csv", rows, delimiter=",", header="-10,20", comments="")
    assert "--header" in dgm("train vae --data doses.csv --out run", fails=True)
    dgm("train vae --data doses.csv --out run --steps 2 --header")
    dgm("sample run -n 30 --out samples.csv")
    dgm("encode run --data samples.csv --out codes.npy")
    assert np.load("codes.npy").shape == (30, 2)
    found = json.loads(dgm("distance doses.csv samples.csv --header --kind frechet --json"))
    samples = np.loadtxt("samples.csv", delimiter=",", skiprows=1)
    assert found["frechet"] == pytest.approx(frechet_distance(*map(torch.tensor, (rows, samples))))


def test_a_real_table_goes_through_every_command(dgm, caplog):
    patients = patient_table(120)
    patients.to_excel("patients.xlsx", index=False)
    dgm("train vae --data patients.xlsx --out run --steps 20 --set width=8 --seed 0")
    assert "identifiers: 'patient_id', 'name'" in caplog.text
    for name in ("samples.csv", "samples.parquet"):
        dgm(f"sample run -n 200 --out {name} --seed 0")
    written = pd.read_csv("samples.csv")
    assert list(written) == list(patients)[2:] and written["smoker"].dtype == bool
    assert set(written["ward"].dropna()) == {"'+icu", "day care", "général"}
    same = json.loads(dgm("distance samples.parquet samples.csv --kind wasserstein --json"))
    assert same["wasserstein"] == pytest.approx(0, abs=1e-6)
    assert json.loads(dgm("distance patients.xlsx samples.csv --json"))["wasserstein"] > 0
    for name in ("patients.xlsx", "samples.csv"):
        dgm(f"encode run --data {name} --reconstruct --out again-{name}.csv")
        assert list(pd.read_csv(f"again-{name}.csv")) == list(written)
    rows = json.loads(dgm("compare vae --data patients.xlsx --preset paper --steps 2 --json"))
    assert [row["method"] for row in rows] == ["data", "gaussian-mixture", "vae (paper)"]


def test_posterior_and_study_write_figures_and_clean_json(dgm):
    report = json.loads(dgm("posterior linear --dim 30 --out run --json"))
    assert report["mean error"] < 0.05 and report["effective sample size"] > 3000
    assert json.loads(dgm("study disjoint-supports --json"))["kl, greatest"] == "inf"
    assert Path("run/posterior.png").exists() and Path("disjoint-supports.png").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train wgan_gp --data moons --out run", "choose from vae"),
        ("train gan --data moon --out run", "built-in set"),
        ("train gan --data moons --out run --set widht=3", "did you mean width"),
        ("train gan --data moons --out run --set seed=3", "no setting seed"),
        ("train gan --data moons --out run --device cuda:99", "not available"),
        ("train gan --data table.csv --out run --column hieght=category", "no column 'hieght'"),
        ("train gan --data table.csv --out run --column height=label", "not 'label'"),
        ("sample table.csv --out a.csv", "not a model file"),
        ("distance table.csv moons", "are not"),
        ("posterior banana --noise 1", "elliptic"),
    ],
)
def test_bad_input_gets_one_line(dgm, command, message):
    complaint = dgm(command, fails=True)
    assert message in complaint and "\n" not in complaint and not Path("run").exists()


def test_methods_train_under_torchrun(tmp_path):
    options = ["--data", "8-gaussians", "--out", tmp_path, "--steps", 5, "--device", "cpu"]
    run = python(*TORCHRUN, "-m", "dgm_core", "train", "sobolev-gan", *options)
    assert run.returncode == 0, run.stderr
    assert json.loads((tmp_path / "losses.jsonl").read_text().splitlines()[-1])["step"] == 5
