import math

import pytest
import torch

import dgm_core
from dgm_core.errors import InputError
from dgm_core.methods import METHODS
from dgm_core.methods.ddpm import betas
from dgm_core.methods.denoising import Denoising, DenoisingSettings
from dgm_core.networks.tables import FourierFeatures, Generator


def built(name, preset="paper", shape=(2,)):
    torch.manual_seed(0)
    return METHODS[name](shape, METHODS[name].defaults(len(shape) > 1, preset))


def knowing_the_gaussian(method):
    """With the best estimates for data from N(0, I), which also record their noise levels."""
    seen = []

    def noise(noisy, sigma):
        seen.append(sigma)
        return sigma * noisy / (1 + sigma**2)

    method.denoiser.noise = noise
    method.denoiser.forward = lambda noisy, sigma: noisy - sigma * noise(noisy, sigma)
    return seen


@pytest.mark.parametrize(("preset", "schedule"), [("paper", "linear"), ("default", "cosine")])
def test_ddpm_takes_the_plain_error_in_the_noise_over_its_beta_schedule(preset, schedule):
    method, kept = built("ddpm", preset), (1 - betas(schedule)).cumprod(0)
    knowing_the_gaussian(method)
    # Given x_t, the noise has a variance of ᾱ_t.
    assert method.loss(torch.randn(100_000, 2)) == pytest.approx(kept.mean().item(), rel=0.02)
    assert method.sample(4000).std() == pytest.approx(1, abs=0.04)


def test_the_papers_ddpm_visits_all_its_thousand_steps():
    method, linear = built("ddpm"), betas("linear")
    assert (len(linear), linear[0], linear[-1]) == (1000, 1e-4, 0.02)
    assert torch.equal(method.falling_sigmas(), method.sigmas.flip(0))


def test_ncsn_takes_the_weighted_error_in_the_score_at_ten_levels():
    method = built("ncsn")
    seen, sigmas = knowing_the_gaussian(method), 2 * torch.logspace(0, -2, 10)
    expected = (1 / (1 + sigmas**2)).mean().item() / 2
    assert method.loss(torch.randn(100_000, 2)) == pytest.approx(expected, rel=0.02)
    torch.testing.assert_close(seen.pop().unique(), sigmas.flip(0))
    assert method.sample(2000).std() == pytest.approx(1, abs=0.06)
    torch.testing.assert_close(torch.stack(seen), sigmas.repeat_interleave(100))


@pytest.mark.parametrize(("preset", "expected"), [("paper", 10 * 0.25), ("default", 0)])
def test_the_papers_wgan_gp_penalises_slopes_below_one_too(preset, expected):
    method, rows = built("wgan-gp", preset), torch.randn(9, 2)
    method.critic.forward = lambda points: 0.5 * points[:, :1]
    assert method.critic_loss(rows, rows).item() == pytest.approx(expected, abs=1e-5)


def test_the_papers_wgan_clips_after_each_of_five_critic_steps():
    method = built("wgan")
    updates = [name for name, _ in method.losses(lambda: torch.randn(9, 2), 0.0)]
    assert updates == ["critic"] * 5 + ["generator"]
    largest = max(weight.abs().max().item() for weight in method.critic.parameters())
    assert largest == pytest.approx(0.01)


def test_the_papers_vae_has_bernoulli_pixels():
    method, white = built("vae", shape=(1, 8, 8)), torch.ones(3, 1, 8, 8)
    for weight in method.parameters():
        weight.data.zero_()  # so q is the prior, and each pixel is a fair coin
    assert next(method.losses(lambda: white, 0.0))[1].item() == pytest.approx(64 * math.log(2))


@pytest.mark.parametrize("shape", [(2,), (1, 4, 4)])
@pytest.mark.parametrize("name", METHODS)
def test_the_paper_preset_has_no_aids_and_its_model_loads(name, shape, tmp_path):
    torch.manual_seed(0)
    few = {"levels": 2} if name in ("ncsn", "ddpm") else {}
    model = dgm_core.fit(name, torch.randn(30, *shape), 0, steps=2, width=4, preset="paper", **few)
    parts = list(model.method.modules())
    assert not any(isinstance(part, Generator) for part in parts)
    assert not any(part.frequencies.numel() for part in parts if isinstance(part, FourierFeatures))
    assert not model.smoothing and getattr(model.scaling, "whitening", None) is None
    model.save(tmp_path / "model.safetensors")
    torch.testing.assert_close(dgm_core.load(tmp_path).sample(3, 0), model.sample(3, 0))


def test_a_users_own_denoising_method_needs_only_a_sampler(monkeypatch):
    class OneStep(Denoising):
        name, for_tables = "one-step", DenoisingSettings(steps=2, width=4)

        def sample(self, count):
            return self.denoiser(self.noise(count, *self.shape), self.falling_sigmas()[-1])

    monkeypatch.setitem(METHODS, OneStep.name, OneStep)
    assert dgm_core.fit("one-step", torch.randn(30, 2), 0).sample(3).shape == (3, 2)
    with pytest.raises(InputError, match="no paper preset"):
        dgm_core.fit("one-step", torch.randn(30, 2), preset="paper")


def test_a_run_keeps_its_preset_and_the_papers_has_no_average(tmp_path):
    dgm_core.fit("gan", "moons", 0, steps=3, out=tmp_path, preset="paper")
    parts = torch.load(tmp_path / "gan.checkpoint")["parts"]
    for name, weight in parts["method"].items():
        assert torch.equal(parts["average"][f"network.{name}"], weight)
    with pytest.raises(InputError, match="holds a run with another"):
        dgm_core.fit("gan", "moons", 0, steps=4, out=tmp_path)
