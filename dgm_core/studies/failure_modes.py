"""Three known failures, each beside a method that avoids it, on the same data and steps."""

from typing import Any

import torch
from torch import Tensor

from dgm_core.data.dataset import Data
from dgm_core.data.toy import MIXTURES, toy_set
from dgm_core.figures import draw_samples
from dgm_core.fitting import fit
from dgm_core.plotting import panels
from dgm_core.randomness import seeded
from dgm_core.studies.lab import Lab, Outcome

SAMPLES, SIDE = 2000, 8


def _speckled_bars(count: int) -> Tensor:
    """Black and white images with more detail than a small latent can hold."""
    bars = (torch.rand(count, 1, SIDE // 2, 1) < 0.3) ^ (torch.rand(count, 1, 1, SIDE // 2) < 0.3)
    return bars.repeat_interleave(2, 2).repeat_interleave(2, 3).float()


def failure_modes(lab: Lab, steps: int = 1500) -> Outcome:
    findings: dict[str, float] = {}
    figure, grid = panels(2, 3, 3.6, 3.6)

    def show(axes: Any, method: str, data: Tensor, **settings: Any) -> Tensor:
        model = fit(
            method, data, lab.seed, steps=steps, device=lab.device, backend=lab.backend, **settings
        )
        samples = model.sample(SAMPLES, lab.seed)
        draw_samples(axes, samples, Data(data))
        return samples

    for axes, method in zip(grid[:, 0], ("gan", "wgan-gp"), strict=True):
        # As first published: the defaults' codes and noise are there to prevent this failure.
        samples = show(axes, method, toy_set("25-gaussians"), instance_noise=False, codes=1)
        found = int((MIXTURES["25-gaussians"].shares_in(samples) > 0.004).sum())
        findings[f"{method}: modes found, of 25"] = found
        axes.set_title(f"{method}: {found} of 25 modes")
    with seeded(lab.seed):
        bars = _speckled_bars(5000)
    for axes, method in zip(grid[:, 1], ("vae", "wae"), strict=True):
        samples = show(axes, method, bars, latents="prior", latent_size=8, width=16, batch_size=64)
        findings[f"{method}: grey pixels"] = grey = float(
            ((samples - 0.5).abs() < 0.4).float().mean()
        )
        axes.set_title(f"{method}: {grey:.0%} grey pixels")
    mixture = MIXTURES["unequal-gaussians"]
    for axes, method in zip(grid[:, 2], ("score-matching", "ncsn"), strict=True):
        shares = mixture.shares_in(show(axes, method, toy_set("unequal-gaussians")))
        findings[f"{method}: largest error in a share"] = float(
            (shares - mixture.shares).abs().max()
        )
        axes.set_title(f"{method}: {_percents(shares)}\nof {_percents(mixture.shares)}")
    return findings, figure


def _percents(shares: Tensor) -> str:
    return ", ".join(f"{share:.0%}" for share in shares.tolist())
