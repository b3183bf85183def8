from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from attngan.training.losses import moments
from attngan.training.losses.moments import MomentMatching, RunningGaussian, transport_matrix
from attngan.training.presets import Phase, Term
from attngan.training.run import train_attngan
from dgm_core.distances import frechet_distance


def correlated(count, size, seed):
    random = torch.Generator().manual_seed(seed)
    mixing = torch.randn(size, size, generator=random) / size**0.5 + torch.eye(size)
    return torch.randn(count, size, generator=random) @ mixing


def test_running_moments_are_exact_and_then_forget():
    rows, running = 100 + correlated(400, 5, 0), RunningGaussian(5, memory=400)
    for batch in rows.split(7):
        running.add(batch)
    assert torch.allclose(running.mean, rows.mean(0))
    assert torch.allclose(running.covariance, rows.T.cov(correction=0), atol=0.02)
    for batch in (-rows).repeat(10, 1).split(8):
        running.add(batch)
    assert torch.allclose(running.mean, -rows.mean(0), atol=0.2)


def test_the_transport_matrix_is_symmetric_and_gives_the_target():
    source, target = (correlated(200, 64, seed).T.cov() + 0.02 * torch.eye(64) for seed in (0, 1))
    matrix = transport_matrix(source, target)
    assert torch.allclose(matrix, matrix.T, atol=2e-3)
    assert torch.allclose(matrix @ source @ matrix, target, atol=2e-3)


def test_the_loss_is_the_frechet_distance_and_its_gradient_lowers_it(monkeypatch):
    monkeypatch.setattr(moments, "SHRINKAGE", 0)
    real = correlated(1000, 6, 0)
    fake = (0.2 + real + 0.6 * correlated(1000, 6, 1)).requires_grad_()
    matching, maps = MomentMatching([6]), ([real[..., None, None]], [fake[..., None, None]])
    matching(*maps)
    matching.renew()
    loss = matching(*maps)
    variance, distance = float(real.var(0).sum()), frechet_distance(real, fake.detach())
    assert loss.item() == pytest.approx(distance / variance, rel=0.01)
    (gradient,) = torch.autograd.grad(loss, fake)
    assert frechet_distance(real, fake.detach() - 500 * variance * gradient) < 1e-3 * distance


def test_it_moves_the_generator_and_resumes(toy_dataset, tmp_path, brief, monkeypatch):
    monkeypatch.setattr(moments, "LEAST_IMAGES", 4)

    def weights(name, weight, budgets, start=0):
        gan = replace(brief.gan, phases=(Phase(0.0, 64, 4, 64),), decay_from=1)
        gan = replace(gan, losses=gan.losses | {"moment": Term(weight, start)})
        for steps in budgets:
            preset, folder = replace(brief, gan=gan), tmp_path / name
            model = train_attngan(toy_dataset, folder, preset, steps=steps, seed=0, device="cpu")
        return load_file(model)["generator.heads.64.weight"]

    unbroken = weights("unbroken", 4.0, [4])
    assert torch.equal(weights("resumed", 4.0, [2, 4]), unbroken)
    assert not torch.equal(without := weights("without", 0.0, [4]), unbroken)
    assert torch.equal(weights("too early", 4.0, [4], start=4), without)
