import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch.distributions import Distribution

from attngan.data.prepare import prepare
from data_scripts.draw_toy_set import draw_toy_set

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its maker

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def validated_distributions():
    """`torch.compile` turns the checks off for the whole process, and so for later tests."""
    Distribution.set_default_validate_args(True)


@pytest.fixture(scope="session")
def toy_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy") / "birds"
    draw_toy_set(folder)
    return folder


@pytest.fixture(scope="session")
def toy_dataset(toy_source):
    folder = toy_source.with_name("prepared")
    prepare(toy_source, folder, report=lambda line: None)
    return folder


@pytest.fixture(scope="session")
def original_format():
    """Files written, and results computed, by the authors' code. They are not in the repository."""
    default = ROOT.parent / "shared/data/original-format"
    folder = Path(os.environ.get("ATTNGAN_ORIGINAL_FORMAT", default))
    if not folder.is_dir():
        pytest.skip("ATTNGAN_ORIGINAL_FORMAT does not name the authors' reference files")
    return folder


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
