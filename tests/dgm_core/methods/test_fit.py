import json

import pytest
import torch
from sklearn.datasets import load_wine

import dgm_core
from dgm_core.data.scaling import Scaling
from dgm_core.data.toy import Mixture
from dgm_core.errors import InputError
from dgm_core.networks.tables import Generator
from dgm_core.suite.memorisation import nearest_row_ratio
from tests.support import DEVICES

MIXTURE = Mixture(torch.tensor([[5000.0, -40.0], [5300.0, 160.0]]), 20.0, (3, 1))
VARIANTS = [(name, {}) for name in dgm_core.METHODS] + [
    ("f-gan", {"divergence": "jensen-shannon"}),
    ("wae", {"penalty": "adversarial"}),
]


@pytest.fixture(scope="module")
def table():
    torch.manual_seed(0)
    return MIXTURE.sample(1500)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("method", "settings"), VARIANTS, ids=str)
def test_a_short_run_finds_both_modes(table, method, settings, device):
    """`python -m benchmarks.mixtures` holds the defaults to harder cases."""
    quick = {
        "steps": 400,
        "width": 48,
        "batch_size": 128,
        "learning_rate": 6e-3,
    }
    samples = dgm_core.fit(method, table, 0, device=device, **quick, **settings).sample(1000, 0)
    shares = MIXTURE.shares_in(samples)
    assert shares.sum() > 0.7 and shares.min() > 0.1
    assert "score-matching" in method or shares[0] / shares.sum() == pytest.approx(0.75, abs=0.1)
    assert torch.cdist(samples.double(), table.double()).amin(1).median() > 0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", [name for name in dgm_core.METHODS if name != "score-matching"])
def test_images_of_odd_size_train_save_and_load(method, device, tmp_path):
    images = torch.randint(10, 200, (20, 3, 9, 13), dtype=torch.uint8)
    few = {"levels": 3} if method in ("ncsn", "ddpm") else {}
    model = dgm_core.fit(method, images, 0, steps=2, width=4, batch_size=4, device=device, **few)
    model.save(tmp_path / "model.safetensors")
    samples = dgm_core.load(tmp_path, device).sample(3, seed=1)
    assert samples.shape == (3, 3, 9, 13) and 10 <= samples.min() <= samples.max() <= 199
    assert torch.allclose(samples, model.sample(3, seed=1), atol=1e-2)


def test_exact_score_matching_names_the_sliced_form_before_making_a_folder(tmp_path):
    with pytest.raises(InputError, match="use sliced-score-matching"):
        dgm_core.fit("score-matching", torch.rand(9, 1, 28, 28), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "shape", "setting"),
    [
        ("wgan", (2,), "penalty_weight"),
        ("vae", (2,), "pixel_deviation"),
        ("gan", (1, 8, 8), "instance_noise"),
        ("wgan-gp", (1, 8, 8), "codes"),
        ("gmmn", (1, 8, 8), "codes"),
        ("ddpm", (2,), "latent_size"),
        ("vae", (1, 8, 8), "max_passes"),
    ],
)
def test_a_setting_without_effect_is_refused(method, shape, setting):
    with pytest.raises(InputError, match=f"{method} does not use {setting}"):
        dgm_core.fit(method, torch.rand(9, *shape), **{setting: 1})


def test_gmmn_takes_a_number_of_codes(table):
    assert len(dgm_core.fit("gmmn", table, steps=1, codes=3).method.generator.centres) == 3


def test_a_seed_fixes_the_result_and_leaves_the_callers_random_state(table):
    before = torch.get_rng_state()
    first, second, other = (
        dgm_core.fit("gan", table, seed, steps=5).sample(9, 2) for seed in (1, 1, 2)
    )
    assert torch.equal(first, second) and not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_huge_offsets_and_constant_columns_come_back_exactly():
    data = torch.randn(500, 3, dtype=torch.float64) * torch.tensor([1e-3, 0, 1]) + 1e9
    samples = dgm_core.fit("gmmn", data, 0, steps=200, batch_size=128).sample(2000, 0)
    assert samples.dtype == torch.float64 and (samples[:, 1] == 1e9).all()
    assert torch.allclose(samples.std(0), data.std(0), rtol=0.2)


def test_an_interrupted_run_resumes_to_the_same_model(table, tmp_path, monkeypatch):
    def run(name):
        return dgm_core.fit(
            "sobolev-gan", table, 0, steps=6, out=tmp_path / name, checkpoint_every=4
        )

    unbroken, step = run("unbroken"), dgm_core.suite.fitting.MethodTask.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            dgm_core.suite.fitting.MethodTask, "step", lambda t, p: 1 / (p.step - 5) and step(t, p)
        )
        run("broken")
    assert torch.equal(run("broken").sample(9, 0), unbroken.sample(9, 0))


def test_an_outlier_code_gives_no_samples():
    torch.manual_seed(0)
    generator = Generator(2, 16)
    generator.centres.data[7] = 10
    assert generator(5000).abs().max() > 30
    generator.prune_outlier_codes(torch.randn(1000, 2))
    assert generator(5000).abs().max() < 4


def test_only_autoencoders_encode(table):
    model = dgm_core.fit("vae", table, 0, steps=200)
    assert model.encode(table).shape == (1500, 2) and model.manifold(5).shape == (25, 2)
    assert (model.reconstruct(table) - table).norm(dim=1).median() < 40
    with pytest.raises(InputError, match="not an autoencoder"):
        dgm_core.fit("gan", table, 0, steps=1).encode(table)


def test_the_nearest_row_ratio_tells_copies_from_new_rows(tmp_path):
    torch.manual_seed(0)
    training, fresh = torch.randn(2, 400, 6)
    assert nearest_row_ratio(fresh, training) == pytest.approx(1, abs=0.08)
    assert nearest_row_ratio(training + 0.01 * fresh, training) < 0.05
    model = dgm_core.fit("gmmn", training, 0, steps=2, out=tmp_path)
    logged = json.loads((tmp_path / "losses.jsonl").read_text().splitlines()[-1])
    expected = nearest_row_ratio(model.sample(500, 0), training)
    assert logged["nearest_row_ratio"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("method", "budget"),
    [("ddpm", {}), ("ncsn", {"steps": 10**6}), ("sliced-score-matching", {"minutes": 60})],
)
def test_no_budget_makes_a_method_copy_a_small_table(method, budget, caplog):
    wine = torch.tensor(load_wine().data)
    held_out, training = wine[::5], wine[torch.arange(len(wine)) % 5 > 0]
    samples = dgm_core.fit(method, training, 0, **budget).sample(1000, 0)
    scale = Scaling.of(training).standardise
    of_samples, of_held_out = (
        torch.cdist(scale(rows), scale(training)).amin(1) for rows in (samples, held_out)
    )
    assert of_samples.median() > 0.9 * of_held_out.median()
    assert (of_samples < of_held_out.min()).float().mean() < 0.1
    assert nearest_row_ratio(scale(samples), scale(training)) > 0.97
    assert ("raise the setting max_passes" in caplog.text) == bool(budget)


def test_smoothing_moves_samples_off_rows_that_a_model_has_learnt(tmp_path):
    torch.manual_seed(0)
    rows, ratios = torch.randn(20, 4), {}
    for smoothing in (False, True):
        settings = {"max_passes": 0, "batch_size": 128, "smoothing": smoothing}
        dgm_core.fit("gmmn", rows, 0, steps=300, **settings).save(tmp_path / "model.safetensors")
        ratios[smoothing] = nearest_row_ratio(dgm_core.load(tmp_path).sample(2000, 0), rows)
    assert ratios[False] < 0.8 and ratios[True] == pytest.approx(1, abs=0.06)


def test_a_diverging_sampler_gives_a_message_and_no_nan(table):
    model = dgm_core.fit("score-matching", table, 0, steps=1)
    model.method.step_size.fill_(100)
    with pytest.raises(InputError, match="diverges"):
        model.sample(5, 0)
