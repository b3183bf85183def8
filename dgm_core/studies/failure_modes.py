"""Three known failures, each beside a method that avoids it: as published, and with the aids."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.data.dataset import Data
from dgm_core.data.toy import MIXTURES, Mixture, toy_set
from dgm_core.io.plotting import panels
from dgm_core.methods import Preset, titled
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
    figure, grid = panels(3, 4, 2.9, 3.0)
    for row, failure in zip(grid, (mode_collapse, blur, wrong_weights), strict=True):
        findings |= failure(options, steps, row[:2], "paper")
        findings |= failure(options, steps, row[2:], "default")
    return findings, figure


def mode_collapse(options: StudyOptions, steps: int, pair: Any, preset: Preset) -> dict[str, float]:
    """The modes that a GAN and a WGAN-GP find. Each is drawn on one of the `pair` of axes."""
    findings: dict[str, float] = {}
    for axes, method in zip(pair, ("gan", "wgan-gp"), strict=True):
        settings: dict[str, Any] = {"preset": preset, "batch_size": 128}
        if preset == "paper":  # momentum, which the first GAN had, sets off the collapse
            settings |= {"learning_rate": 2e-3, "betas": (0.9, 0.999)}
        if preset == "paper" and method == "wgan-gp":
            settings["penalty_weight"] = 0.1  # as in its authors' code for toy sets
        samples = _fit_and_draw(axes, method, toy_set("8-gaussians"), options, steps, settings)
        found = int((MIXTURES["8-gaussians"].shares_in(samples) > 0.02).sum())
        findings[f"{titled(method, preset)}: modes found, of 8"] = found
        axes.set_title(f"{titled(method, preset)}\n{found} of 8 modes")
    return findings


def blur(options: StudyOptions, steps: int, pair: Any, preset: Preset) -> dict[str, float]:
    """The share of grey pixels in a VAE's and a WAE's samples of black and white digits."""
    findings, digits = {}, _two_tone_digits()
    for axes, method in zip(pair, ("vae", "wae"), strict=True):
        settings: dict[str, Any] = {"preset": preset, "latent_size": 8, "batch_size": 64}
        if preset == "paper" and method == "vae":
            settings["pixel_deviation"] = 1.0  # the usual N(x, I), whose cost is the WAE's
        samples = _fit_and_draw(axes, method, digits, options, steps, settings)
        grey = float(((samples - 0.5).abs() < 0.4).float().mean())
        findings[f"{titled(method, preset)}: grey pixels"] = grey
        axes.set_title(f"{titled(method, preset)}\n{grey:.0%} grey pixels")
    return findings


def wrong_weights(options: StudyOptions, steps: int, pair: Any, preset: Preset) -> dict[str, float]:
    """How far the modes' shares are off, under score matching and under NCSN."""
    findings, true_shares = {}, LIGHT_MIDDLE.shares
    steps *= 5 if preset == "paper" else 1  # plain networks are slow to learn narrow modes
    with seeded(options.seed):
        rows = LIGHT_MIDDLE.sample(5000)
    for axes, method in zip(pair, ("score-matching", "ncsn"), strict=True):
        samples = _fit_and_draw(axes, method, rows, options, steps, {"preset": preset})
        shares, name = LIGHT_MIDDLE.shares_in(samples), titled(method, preset)
        findings[f"{name}: largest error in a share"] = float((shares - true_shares).abs().max())
        axes.set_title(f"{name}\n{_percents(shares)} of {_percents(true_shares)}")
    return findings


def _fit_and_draw(
    axes: Any,
    method: str,
    data: Tensor,
    options: StudyOptions,
    steps: int,
    settings: dict[str, Any],
) -> Tensor:
    model = fit(method, data, options.seed, steps=steps, device=options.device, **settings)
    samples = model.sample(SAMPLES, options.seed)
    draw_samples(axes, samples, Data(data))
    return samples


def _percents(shares: Tensor) -> str:
    return ":".join(f"{100 * share:.0f}" for share in shares.tolist())
