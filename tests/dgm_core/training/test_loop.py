import json
import signal
import time

import pytest
import torch
from torch import nn

from dgm_core.errors import InputError, TrainingInterrupted
from dgm_core.training import Budget, WeightAverage, train


class Regression:
    name, device = "fit", torch.device("cpu")

    def __init__(self, before_step=lambda step: 1.0):
        torch.manual_seed(0)
        self.network, self.before_step, self.fractions = nn.Linear(3, 1), before_step, []
        self.optimizer = torch.optim.Adam(self.network.parameters(), 0.1)

    def parts(self):
        return {"network": self.network, "optimizer": self.optimizer}

    def step(self, step, fraction):
        self.fractions.append(fraction)
        loss = self.network(torch.randn(8, 3)).square().mean() * (self.before_step(step) or 1.0)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"error": loss.detach()}

    def publish(self, step):
        torch.randn(5)


def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path_factory):
    unbroken = Regression()
    train(unbroken, Budget(steps=20), tmp_path_factory.mktemp("unbroken"))
    folder = tmp_path_factory.mktemp("broken")
    stopped = Regression(lambda step: step == 6 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(TrainingInterrupted, match="step 7"):
        train(stopped, Budget(steps=20), folder, checkpoint_every=3)
    resumed = Regression()
    assert train(resumed, Budget(steps=20), folder).step == 20
    assert torch.equal(resumed.network.weight, unbroken.network.weight)
    assert json.loads((folder / "losses.jsonl").read_text().splitlines()[-1])["step"] == 20


def test_a_larger_budget_extends_a_run_without_turning_its_schedule_back(tmp_path):
    train(Regression(), Budget(steps=10), tmp_path)
    finished, extended = Regression(), Regression()
    train(finished, Budget(steps=10), tmp_path)
    train(extended, Budget(steps=40), tmp_path)
    assert (len(finished.fractions), len(extended.fractions)) == (0, 30)
    assert min(extended.fractions) == 0.9


def test_seconds_bound_a_run(tmp_path, monkeypatch):
    clock = []
    monkeypatch.setattr(time, "monotonic", lambda: float(len(clock)))
    assert train(Regression(clock.append), Budget(seconds=5.5), tmp_path).step == 5


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(tmp_path):
    diverging = Regression(lambda step: step == 5 and torch.nan)
    with pytest.raises(InputError, match="error loss became nan"):
        train(diverging, Budget(steps=20), tmp_path, checkpoint_every=4)
    restored = Regression()
    assert train(restored, Budget(steps=0), tmp_path).step == 4
    assert restored.network.weight.isfinite().all()


def test_the_average_forgets_its_start_and_measures_its_own_statistics():
    torch.manual_seed(0)
    live = nn.Sequential(nn.Linear(1, 1, bias=False), nn.BatchNorm1d(1))
    average = WeightAverage(live, half_life_steps=1000)
    nn.init.constant_(live[0].weight, 3.0)
    for step in range(10):
        average.update(live, step)
    network = average.calibrated((torch.randn(500, 1) + 2,) for _ in range(4))
    assert network[0].weight.item() == pytest.approx(3.0)
    assert network[1].running_mean.item() == pytest.approx(6.0, abs=0.3)
    assert not network.training
