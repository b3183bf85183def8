from pathlib import Path

import pytest
import torch

from tests.support import ROOT, TORCHRUN, assert_relative, python

WORKER = Path(__file__).with_name("distributed_worker.py")


@pytest.fixture(scope="module")
def results(toy_dataset, parts_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("distributed")
    for launcher in ([], TORCHRUN):
        run = python(*launcher, WORKER, toy_dataset, parts_dataset, out, PYTHONPATH=str(ROOT))
        assert run.returncode == 0, run.stderr
    return [torch.load(out / f"{name}.pt") for name in ("0-of-1", "0-of-2", "1-of-2")]


def test_two_processes_find_the_gradients_of_the_joined_batch(results):
    alone, *ranks = results
    for rank in ranks:
        assert_relative(rank["gradients"], alone["gradients"], 1e-3)


def test_processes_stay_in_step_and_resume(results):
    _, first, second = results
    assert torch.equal(first["unbroken"], second["unbroken"])
    assert torch.equal(first["resumed"], second["resumed"])
    assert torch.equal(first["resumed"], first["unbroken"])
