"""Three known failures, each beside a method that avoids it, on the same data and steps."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.data.dataset import Data
from dgm_core.data.toy import MIXTURES, Mixture, toy_set
from dgm_core.io.plotting import panels
from dgm_core.randomness import seeded
from dgm_core.studies.base import Outcome, StudyOptions
from dgm_core.suite.figures import draw_samples
from dgm_core.suite.fitting import fit

SAMPLES = 2000
LIGHT_MIDDLE = Mixture(torch.tensor([[-3.0, -3], [0, 0], [3, 3]]), 0.2, (0.45, 0.1, 0.45))


def _two_tone_digits() -> Tensor:
    """scikit-learn's small digits at 16 px, in pure black and white, so that any grey is blur."""
    from sklearn.datasets import load_digits

    digits = torch.from_numpy(load_digits().images)[:, None]
    return F.pad((F.interpolate(digits, 14, mode="bicubic") > 7).float(), (1, 1, 1, 1))


def failure_modes(options: StudyOptions, steps: int = 1000) -> Outcome:
    """Show mode collapse, blur and wrong mode weights, training each method for `steps`."""
    findings: dict[str, float] = {}
    figure, grid = panels(2, 3, 3.6, 3.6)

    def show(axes: Any, method: str, data: Tensor, **settings: Any) -> Tensor:
        model = fit(method, data, options.seed, steps=steps, device=options.device, **settings)
        samples = model.sample(SAMPLES, options.seed)
        draw_samples(axes, samples, Data(data))
        return samples

    for axes, method in zip(grid[:, 0], ("gan", "wgan-gp"), strict=True):
        # As first published: the defaults' codes and noise are there to prevent this failure.
        samples = show(
            axes, method, toy_set("8-gaussians"), instance_noise=False, codes=1, batch_size=128
        )
        found = int((MIXTURES["8-gaussians"].shares_in(samples) > 0.02).sum())
        findings[f"{method}: modes found, of 8"] = found
        axes.set_title(f"{method}: {found} of 8 modes")
    autoencoders: dict[str, dict[str, float]] = {
        "vae": {"pixel_deviation": 1.0},  # the usual likelihood, N(x, I)
        "wae": {},
    }
    digits = _two_tone_digits()
    for axes, (method, own) in zip(grid[:, 1], autoencoders.items(), strict=True):
        samples = show(axes, method, digits, latents="prior", latent_size=8, batch_size=64, **own)
        grey = float(((samples - 0.5).abs() < 0.4).float().mean())
        findings[f"{method}: grey pixels"] = grey
        axes.set_title(f"{method}: {grey:.0%} grey pixels")
    with seeded(options.seed):
        mixture, rows = LIGHT_MIDDLE, LIGHT_MIDDLE.sample(5000)
    for axes, method in zip(grid[:, 2], ("score-matching", "ncsn"), strict=True):
        shares = mixture.shares_in(show(axes, method, rows))
        findings[f"{method}: largest error in a share"] = float(
            (shares - mixture.shares).abs().max()
        )
        axes.set_title(f"{method}: {_percents(shares)}\nof {_percents(mixture.shares)}")
    return findings, figure


def _percents(shares: Tensor) -> str:
    return ", ".join(f"{share:.0%}" for share in shares.tolist())
