import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from dgm_core.training import Learner, SoapLearner


def descend(learner, loss, steps):
    for _ in range(steps):
        last = learner.descend(loss())
        learner.after_step()
    return float(last)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_learns_faster_than_adam_from_batches_of_correlated_inputs(layout):
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(16, 16)).Q * torch.logspace(0, -2, 16)
    teacher, student = nn.Conv2d(16, 12, 3).requires_grad_(False), nn.Conv2d(16, 12, 3)

    def final_loss(kind):
        own = copy.deepcopy(student).to(memory_format=layout)

        def loss():
            images = F.conv2d(torch.randn(8, 16, 6, 6), mixing[..., None, None])
            return F.mse_loss(own(images), teacher(images))

        return descend(kind(own.parameters(), 3e-3, (0.5, 0.99)), loss, 300)

    assert final_loss(SoapLearner) < final_loss(Learner) / 2


def test_before_its_first_bases_it_is_adam():
    torch.manual_seed(0)
    network, rows, found = nn.Linear(600, 4), torch.randn(5, 600), []
    for kind in (Learner, SoapLearner):
        own = copy.deepcopy(network)
        learner = kind(own.parameters(), 1e-2)
        for _ in range(3):
            learner.descend(own(rows).square().mean())
        found.append(own.state_dict())
    torch.testing.assert_close(*found)


def test_a_restored_learner_goes_on_as_an_unbroken_one():
    torch.manual_seed(0)
    first, rows = nn.Linear(6, 4), torch.randn(9, 6)
    learner = SoapLearner(first.parameters(), 1e-2)
    descend(learner, lambda: first(rows).square().mean(), 5)
    second = copy.deepcopy(first)
    restored = SoapLearner(second.parameters(), 1e-2)
    restored.load_state_dict(copy.deepcopy(learner.state_dict()))
    descend(learner, lambda: first(rows).square().mean(), 5)
    descend(restored, lambda: second(rows).square().mean(), 5)
    assert torch.equal(first.weight, second.weight)


def test_a_weight_that_the_loss_stops_using_stays_still():
    layers, rows = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)]), torch.randn(4, 3)
    learner = SoapLearner(layers.parameters(), 1e-2)
    descend(learner, lambda: layers[1](layers[0](rows)).square().mean(), 2)
    before = copy.deepcopy(layers[1].state_dict())
    descend(learner, lambda: layers[0](rows).square().mean(), 3)
    torch.testing.assert_close(layers[1].state_dict(), before, rtol=0, atol=0)
