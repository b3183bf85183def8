import os
import shutil
from dataclasses import replace

import pytest
from filelock import FileLock

from attngan import TextToImage
from attngan.data.prepare import prepare
from attngan.training.presets import TINY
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
def brief():
    """The tiny preset with hardly any DAMSM, for tests of mechanics rather than learning."""
    return replace(TINY, damsm=replace(TINY.damsm, steps=2))
