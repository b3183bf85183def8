"""What release 0.3.0 stored opens whole. `write_files.py` wrote the archive with that release."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import dgm_core
from attngan import TextToImage
from attngan.data.prepared import PreparedSplit
from dgm_core.transport import TransportMap
from tests.support import ROOT, pixel_difference, python


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.3.0.tar.xz"), tmp_path)
    return tmp_path


def test_a_model_with_a_noise_table_draws_the_same_image(stored):
    sample = (
        TextToImage.load(stored / "model.safetensors").generate("a red bird", seed=5).samples[0]
    )
    assert pixel_difference(sample.image, Image.open(stored / "model.png")).max() <= 1
    assert sample.pose is None


def test_a_prepared_dataset(stored):
    split = PreparedSplit(stored / "dataset", "train")
    assert [entry.captions for entry in split.entries()][:2] == [("a blue bird",), ("a red bird",)]
    assert (split.pixels(1) == (255, 0, 0)).all() and split.skeleton is None


def test_its_own_command_resumes_a_run_and_another_is_refused(stored):
    def train(*options):
        given = json.loads((stored / "training.json").read_text())
        command = "-m", "attngan", "train", "dataset", "--out", "run", "--steps", 4
        return python(*command, *given, *options, cwd=stored, PYTHONPATH=str(ROOT))

    assert "another preset.gan.losses.damsm.weight" in train("--set", "gan.damsm_weight=9").stderr
    before = torch.load(stored / "run/gan.checkpoint")["parts"]
    run = train()
    assert run.returncode == 0 and "Resuming from step 3 of gan" in run.stderr, run.stderr
    after = torch.load(stored / "run/gan.checkpoint")["parts"]
    assert after.keys() == before.keys()
    assert after["generator_optimizer"]["state"][0]["step"] == 4
    name = "stem.0.weight"
    assert 0 < (after["generator"][name] - before["generator"][name]).abs().max() < 0.01
    tables = [
        load_file(stored / f)["poses.table"] for f in ("run/model.safetensors", "model.safetensors")
    ]
    assert torch.equal(tables[0], tables[1].half())


def test_a_method_and_a_transport_map_give_the_same_samples(stored):
    expected = json.loads((stored / "samples.json").read_text())
    for name, load in (("method", dgm_core.load), ("transport", TransportMap.load)):
        found = load(stored / f"{name}.safetensors").sample(4, seed=0)
        torch.testing.assert_close(found.float(), torch.tensor(expected[name]), atol=1e-4, rtol=0)
