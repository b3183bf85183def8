import shutil
import subprocess
import sys

import pytest

from attngan import TextToImage
from tests.support import ROOT


@pytest.fixture(scope="session")
def address():
    """Of `attngan serve` with the bundled model."""
    command = [sys.executable, "-m", "attngan", "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.fixture(scope="session")
def unposed(tmp_path_factory):
    """A small model without keypoints, which knows red, blue and yellow birds."""
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(ROOT / "tests/release/0.3.0.tar.xz", folder)
    return TextToImage.load(folder / "model.safetensors")
