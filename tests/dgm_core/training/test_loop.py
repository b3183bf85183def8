import json
import os
import signal
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from dgm_core.errors import InputError, TrainingInterrupted
from dgm_core.training import EMA, Budget, Learner, Run, Snapshot, claim_run, distributed, train


class Regression:
    name, device = "fit", torch.device("cpu")

    def __init__(self, before_step=lambda step: 1.0):
        torch.manual_seed(0)
        self.network, self.before_step, self.fractions = nn.Linear(3, 1), before_step, []
        self.optimizer = Learner(self.network.parameters(), 0.1)

    def parts(self):
        return {"network": self.network, "optimizer": self.optimizer}

    def step(self, position):
        self.fractions.append((position.fraction, position.furthest))
        factor = self.before_step(position.step) or 1.0
        loss = self.network(torch.randn(8, 3)).square().mean() * factor
        return {"error": self.optimizer.descend(loss)}

    def publish(self):
        return Snapshot({"score": torch.randn(5)[0].item()}, Image.new("RGB", (8, 8), "red"))


def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path_factory):
    unbroken = Regression()
    train(unbroken, Budget(steps=20), Run(tmp_path_factory.mktemp("unbroken"), 1))
    folder = tmp_path_factory.mktemp("broken")
    stopped = Regression(lambda step: step == 6 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(TrainingInterrupted, match="step 7"):
        train(stopped, Budget(steps=20), Run(folder, 1, 3))
    resumed = Regression()
    assert train(resumed, Budget(steps=20), Run(folder, 1)).step == 20
    assert torch.equal(resumed.network.weight, unbroken.network.weight)
    assert json.loads((folder / "losses.jsonl").read_text().splitlines()[-1])["step"] == 20


def test_a_larger_budget_extends_a_run_and_remembers_how_far_it_came(tmp_path):
    train(Regression(), Budget(steps=10), Run(tmp_path, 1))
    finished, extended = Regression(), Regression()
    train(finished, Budget(steps=10), Run(tmp_path, 1))
    train(extended, Budget(steps=40), Run(tmp_path, 1))
    assert (len(finished.fractions), len(extended.fractions)) == (0, 30)
    assert extended.fractions[0] == (0.25, 0.9)


def test_seconds_bound_a_run(tmp_path, monkeypatch):
    clock = []
    monkeypatch.setattr(time, "monotonic", lambda: float(len(clock)))
    assert train(Regression(clock.append), Budget(seconds=5.5), Run(tmp_path, 1)).step == 5


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(tmp_path):
    diverging = Regression(lambda step: step == 5 and torch.nan)
    with pytest.raises(InputError, match="error loss became nan"):
        train(diverging, Budget(steps=20), Run(tmp_path, 1, 4))
    restored = Regression()
    assert train(restored, Budget(steps=0), Run(tmp_path, 1)).step == 4
    assert restored.network.weight.isfinite().all()


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path):
    def fill(step):
        if step == 5:
            (tmp_path / "fit.checkpoint.partial").symlink_to("/dev/full")

    if not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")
    with pytest.raises(OSError, match=r"No space left.*fit\.checkpoint"):
        train(Regression(fill), Budget(steps=20), Run(tmp_path, 1, 4))
    assert train(Regression(), Budget(steps=0), Run(tmp_path, 1)).step == 4


def test_tensorboard_reads_losses_scores_and_samples(tmp_path):
    train(Regression(), Budget(steps=4), Run(tmp_path, 1, 2))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("fit/score")] == [2, 4]
    assert events.Scalars("fit/error")[-1].step == events.Images("fit/samples")[-1].step == 4


def test_a_run_in_memory_leaves_the_callers_random_state(tmp_path):
    task = Regression()
    before = torch.get_rng_state()
    assert train(task, Budget(steps=3), Run(None, 1)).step == 3
    assert torch.equal(before, torch.get_rng_state())


def test_run_folders_are_not_overwritten(tmp_path):
    with claim_run(tmp_path / "run", {"a": {"b": 1}}, 5), pytest.raises(InputError, match="in use"):
        claim_run(tmp_path / "run", {"a": {"b": 1}}, 5).__enter__()
    with pytest.raises(InputError, match=r"another a\.b and seed"):
        claim_run(tmp_path / "run", {"a": {"b": 2}}, 6).__enter__()
    with pytest.raises(InputError, match="not a run"):
        claim_run(tmp_path, {}, None).__enter__()


def test_the_average_forgets_its_start_and_measures_its_own_statistics():
    torch.manual_seed(0)
    live = nn.Sequential(nn.Linear(1, 1, bias=False), nn.BatchNorm1d(1))
    average = EMA(live, half_life_steps=1000)
    nn.init.constant_(live[0].weight, 3.0)
    for step in range(10):
        average.update(live, step)
    network = average.calibrated((torch.randn(500, 1) + 2,) for _ in range(4))
    assert network[0].weight.item() == pytest.approx(3.0)
    assert network[1].running_mean.item() == pytest.approx(6.0, abs=0.3)
    assert not network.training


@pytest.mark.parametrize(
    ("device", "given", "missing"),
    [
        ("cpu", [], "RANK, MASTER_ADDR"),
        ("cuda", ["RANK", "MASTER_ADDR", "MASTER_PORT"], "LOCAL_RANK"),
    ],
)
def test_a_half_set_launch_environment_is_named(monkeypatch, device, given, missing):
    monkeypatch.setattr(os, "environ", dict.fromkeys(["WORLD_SIZE", *given], "2"))
    monkeypatch.setattr(distributed, "resolve_device", torch.device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "init_process_group", pytest.fail)
    with pytest.raises(InputError, match=f"WORLD_SIZE is set without {missing}"):
        distributed.joined(device).__enter__()
