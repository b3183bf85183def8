"""Release 0.3.0's dgm runs sample and resume as they did. `write_method_runs.py` wrote them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import dgm_core
from dgm_core.errors import InputError
from tests.release.write_method_runs import RUNS


@pytest.mark.parametrize("number", range(len(RUNS)), ids=[" ".join(run[:2]) for run in RUNS])
def test_a_run_samples_and_resumes_as_in_its_release(tmp_path, monkeypatch, number):
    shutil.unpack_archive(Path(__file__).with_name("0.3.0-methods.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    folder, method, data, settings, *expected = json.loads(Path("runs.json").read_text())[number]
    dgm_core.load(folder).save("again.safetensors")
    with pytest.raises(InputError, match=r"another setting\.preset"):
        dgm_core.fit(method, data, 0, steps=4, out=folder, preset="paper", **settings)
    dgm_core.fit(method, data, 0, steps=4, out=folder, **settings)
    for path, samples in zip(("again.safetensors", folder), expected, strict=True):
        found = dgm_core.load(path).sample(3, seed=0).float()
        torch.testing.assert_close(found, torch.tensor(samples), atol=0.02, rtol=1e-3)
