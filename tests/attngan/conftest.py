import os
import shutil
from dataclasses import replace

import pytest
import torch
from filelock import FileLock

from attngan import TextToImage
from attngan.data.prepare import prepare
from attngan.models import pretrained
from attngan.models.backbones import Dino
from attngan.training import publishing
from attngan.training.presets import REFINE, TINY
from attngan.training.run import train_attngan
from data_scripts.draw_toy_set import draw_toy_set


@pytest.fixture(scope="session")
def toy_run(toy_dataset, tmp_path_factory):
    """Trained once, however many pytest workers there are. Each has its own copy."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "toy-run"
    with FileLock(shared.with_suffix(".lock")):
        if not (shared / "model.safetensors").exists():
            train_attngan(toy_dataset, shared, TINY, seed=0, device="cpu")
    return shutil.copytree(shared, toy_dataset.with_name("run"))


@pytest.fixture(scope="session")
def parts_dataset(tmp_path_factory):
    """Toy birds with keypoints, class names and a colour for each part."""
    folder = tmp_path_factory.mktemp("parts")
    draw_toy_set(folder / "birds", parts=True)
    prepare(folder / "birds", folder / "prepared", report=lambda line: None)
    return folder / "prepared"


@pytest.fixture(scope="session")
def pipeline():
    return TextToImage.load(precision="fp32")


@pytest.fixture
def brief(monkeypatch):
    """The tiny preset with hardly any DAMSM or calibration, for tests of mechanics."""
    monkeypatch.setattr(publishing, "CALIBRATION_BATCHES", 1)
    return replace(TINY, damsm=replace(TINY.damsm, steps=2))


@pytest.fixture
def refining(brief, tmp_path, monkeypatch):
    """`brief` with all that `refine` adds, on a narrow DINO with random weights."""
    from timm.models import VisionTransformer

    def narrow(repository, size):
        torch.manual_seed(0)
        return VisionTransformer(size, embed_dim=16, num_heads=2).requires_grad_(False).eval()

    (weights := tmp_path / "weights").touch()
    monkeypatch.setattr(pretrained, "weights_file", lambda repository: weights)
    monkeypatch.setattr(pretrained, "vision_transformer", narrow)
    monkeypatch.setattr(Dino, "channels", (16,) * 4)
    gan = replace(brief.gan, losses=REFINE.gan.losses, frozen_norms=True)
    return replace(brief, gan=gan, pose=replace(brief.pose, dino_size=128, close_ups=True))
