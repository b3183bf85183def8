"""The generative methods, one file each, in the order of the distance that they minimise."""

# ruff: noqa: F401, I001
from dgm_core.methods import vae, gan, f_gan  # f-divergences
from dgm_core.methods import gmmn, mmd_gan, sobolev_gan  # integral probability metrics
from dgm_core.methods import wgan, wgan_gp, wae  # Wasserstein distances
from dgm_core.methods import score_matching, sliced_score_matching, ncsn, ddpm  # Fisher divergence
from dgm_core.methods.base import (
    METHODS,
    Draw,
    Losses,
    Method,
    Preset,
    Settings,
    method_named,
    titled,
)

__all__ = ["METHODS", "Draw", "Losses", "Method", "Preset", "Settings", "method_named", "titled"]
