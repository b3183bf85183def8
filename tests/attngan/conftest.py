from dataclasses import replace

import pytest

from attngan import TextToImage
from attngan.training.presets import TINY
from attngan.training.run import train_attngan


@pytest.fixture(scope="session")
def toy_run(toy_dataset):
    folder = toy_dataset.with_name("run")
    train_attngan(toy_dataset, folder, TINY, seed=0, device="cpu")
    return folder


@pytest.fixture(scope="session")
def pipeline():
    return TextToImage.load(precision="fp32")


@pytest.fixture
def brief():
    """The tiny preset with hardly any DAMSM, for tests of mechanics rather than learning."""
    return replace(TINY, damsm=replace(TINY.damsm, steps=2))
