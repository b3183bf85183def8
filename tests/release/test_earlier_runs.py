"""Runs that release 0.4.0 began. `write_keypoint_run.py` wrote the archive with that release."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from attngan.training import upgrades
from attngan.training.presets import FAST, TINY
from attngan.training.run import train_attngan
from dgm_core.errors import InputError
from dgm_core.io.files import sha256_of
from dgm_core.settings import differences, merged, override, read_changes


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.4.0.tar.xz"), tmp_path)
    return tmp_path


@pytest.fixture
def preset(stored):
    options = json.loads((stored / "training.json").read_text())
    return override(TINY, read_changes(None, [option for option in options if "=" in option]))


def test_a_run_with_keypoints_resumes(stored, preset):
    before = torch.load(stored / "run/gan.checkpoint")["parts"]
    train_attngan(stored / "dataset", stored / "run", preset, steps=4, device="cpu")
    after = torch.load(stored / "run/gan.checkpoint")["parts"]
    assert after.keys() == before.keys() and after["generator_optimizer"]["state"][0]["step"] == 4
    name = "text_encoder.embedding.weight"
    assert 0 < (after["generator"][name] - before["generator"][name]).abs().max() < 0.02


def test_a_run_from_the_bundled_model_resumes_once_that_is_replaced(stored, preset, monkeypatch):
    bundled = shutil.copy(stored / "run/model.safetensors", stored / "bundled.safetensors")
    monkeypatch.setattr(upgrades, "BUNDLED_MODEL", bundled)

    def train(name, steps):
        options = {"steps": steps, "init": bundled, "seed": 0, "device": "cpu"}
        return train_attngan(stored / "dataset", stored / name, preset, **options)

    newer = train("tuned", 2)
    shutil.copytree(stored / "tuned", stored / "control")
    expected, earlier = load_file(train("control", 3)), sha256_of(bundled)
    shutil.copy(newer, bundled)
    with pytest.raises(InputError, match="another initial model"):
        train("tuned", 3)
    monkeypatch.setattr(upgrades, "EARLIER_BUNDLED_MODELS", {earlier})
    found = load_file(train("tuned", 3))
    assert all(torch.equal(found[name], tensor) for name, tensor in expected.items())


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
@pytest.mark.parametrize("changes", [{}, {"gan": {"generator_learning_rate": 1e-3}}])
def test_a_run_of_the_fast_preset_keeps_its_settings(release, changes):
    """The file holds `asdict(FAST)` as each release gives it."""
    presets = json.loads(Path(__file__).with_name("fast_presets.json").read_text())
    stored = {"preset": merged(presets[release], changes)}
    today = upgrades.as_earlier_preset(override(FAST, changes), stored)
    current = json.loads(json.dumps({"preset": asdict(today)}))
    assert not differences(current, upgrades.upgraded_run(stored, current))
    other = upgrades.as_earlier_preset(override(FAST, {"gan": {"decay_from": 0.1}}), stored)
    assert other.gan.decay_from == 0.1


def test_a_run_from_before_the_optimizer_setting_resumes_with_adam(stored, preset):
    """Releases 0.5 and 0.6 wrote today's files, less the settings that came later."""
    folders, options = (stored / "dataset", stored / "newer"), {"seed": 0, "device": "cpu"}
    train_attngan(*folders, preset, steps=1, **options)
    settings = json.loads((stored / "newer/run.json").read_text())
    del settings["preset"]["gan"]["optimizer"], settings["preset"]["gan"]["frozen_norms"]
    del settings["preset"]["pose"]["close_ups"]
    (stored / "newer/run.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match=r"another preset\.gan\.optimizer"):
        train_attngan(
            *folders, override(preset, {"gan": {"optimizer": "soap"}}), steps=2, **options
        )
    train_attngan(*folders, preset, steps=2, **options)
    parts = torch.load(stored / "newer/gan.checkpoint")["parts"]
    assert parts["generator_optimizer"]["state"][0]["step"] == 2
