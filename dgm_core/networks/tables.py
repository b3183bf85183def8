"""Networks for standardised rows [n, d]."""

import math

import torch
from torch import Tensor, nn

CODES, PROBES, MAX_OUTLIER_SHARE, MIN_LATENT_SIZE = 256, 9, 0.1, 8
CENTRE_GAIN = 4.0
"""Adam moves every weight at one pace, and the centres have the furthest to go."""


def mlp(
    inputs: int, outputs: int, width: int, depth: int = 3, smooth: bool = True
) -> nn.Sequential:
    """From [n, inputs] to [n, outputs], by `depth` hidden layers: SiLU if `smooth`, else leaky."""
    layers: list[nn.Module] = []
    for layer in range(depth):
        layers += [
            nn.Linear(width if layer else inputs, width),
            nn.SiLU() if smooth else nn.LeakyReLU(0.2),
        ]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class Generator(nn.Module):
    """From a count to rows [count, size], with a mixture as its latent (Gurumurthy et al., 2017).

    The latent is a Gaussian and one of `codes` discrete codes, each with a learned centre and
    spread. A continuous map of a Gaussian alone would have to leave bridges between separate modes.
    """

    in_use: Tensor

    def __init__(self, size: int, width: int, codes: int = CODES) -> None:
        super().__init__()
        self.centres = nn.Parameter(0.5 * torch.randn(codes, size) / CENTRE_GAIN)
        self.spreads = nn.Parameter(torch.full((codes, size), math.log(0.1) / CENTRE_GAIN))
        self.register_buffer("in_use", torch.arange(codes))
        self.bend = mlp(2 * size, size, width // 2, depth=2)

    def forward(self, count: int) -> Tensor:
        places = torch.randint(len(self.in_use), (count,), device=self.in_use.device)
        return self._draw(self.in_use[places])

    @torch.no_grad()
    def prune_outlier_codes(self, rows: Tensor) -> None:
        """Stop using codes twice as far from `rows` [n, size] as any row is from the others.

        A code that leaves the data can get no gradient from the critic, and never come back. If
        many have, training failed, and that is left to show.
        """
        rows, codes = rows.unique(dim=0), torch.arange(len(self.in_use), device=rows.device)
        largest_gap = torch.cdist(rows, rows).fill_diagonal_(torch.inf).amin(1).max()
        gaps = torch.cdist(self._draw(codes.repeat(PROBES)), rows).amin(1).view(PROBES, -1)
        outliers = gaps.median(0).values > 2 * largest_gap
        if outliers.float().mean() < MAX_OUTLIER_SHARE:
            kept = codes[~outliers]
            self.in_use = kept[torch.randint_like(codes, len(kept))].where(outliers, codes)

    def _draw(self, codes: Tensor) -> Tensor:
        centres, noise = CENTRE_GAIN * self.centres[codes], torch.randn_like(self.centres[codes])
        bent: Tensor = noise + self.bend(torch.cat([centres, noise], 1))
        return centres + (CENTRE_GAIN * self.spreads[codes]).exp() * bent


class PlainGenerator(nn.Module):
    """From a count to rows [count, size]: an MLP of a Gaussian latent."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.latent_size = max(size, MIN_LATENT_SIZE)
        self.body = mlp(self.latent_size, size, width, smooth=False)

    def forward(self, count: int) -> Tensor:
        device = next(self.parameters()).device
        rows: Tensor = self.body(torch.randn(count, self.latent_size, device=device))
        return rows


class FourierFeatures(nn.Module):
    """Random Fourier features (Tancik et al., 2020), without which narrow modes are slow to learn.

    It maps rows [n, size] to the rows and `count` sines and cosines of them, [n, size + 2·count].
    Each frequency is damped as Gaussian noise of deviation `noise_level` would damp it on average.
    """

    frequencies: Tensor

    def __init__(self, size: int, count: int = 64, highest: float = 64.0) -> None:
        super().__init__()
        directions = nn.functional.normalize(torch.randn(size, count), dim=0)
        self.register_buffer("frequencies", directions * torch.logspace(0, 1, count, highest))
        self.size = size + 2 * count

    def forward(self, rows: Tensor, noise_level: Tensor | float) -> Tensor:
        angles = rows @ self.frequencies
        fade = (-0.5 * noise_level**2 * self.frequencies.square().sum(0)).exp()
        return torch.cat([rows, fade * angles.sin(), fade * angles.cos()], 1)


class Critic(nn.Module):
    """From rows [n, size] to [n, outputs]: an MLP, on Fourier features unless `plain`.

    Its owner sets `noise_level` to the deviation of the instance noise.
    """

    def __init__(self, size: int, outputs: int, width: int, plain: bool = False) -> None:
        super().__init__()
        self.noise_level = 0.0
        self.waves = FourierFeatures(size, 0 if plain else 64)  # the name in model files
        self.body = mlp(self.waves.size, outputs, width, depth=3 if plain else 2, smooth=False)

    def forward(self, rows: Tensor) -> Tensor:
        values: Tensor = self.body(self.waves(rows, self.noise_level))
        return values


class NoiseConditionalMlp(nn.Module):
    """From noisy rows [n, size] and features [n, conditions] of their noise level to rows."""

    def __init__(self, size: int, conditions: int, width: int, waves: int = 24) -> None:
        super().__init__()
        self.waves = FourierFeatures(size, waves, highest=16.0)  # the name in model files
        self.body = mlp(self.waves.size + conditions, size, width)

    def forward(self, rows: Tensor, conditions: Tensor, noise_level: Tensor) -> Tensor:
        values: Tensor = self.body(torch.cat([self.waves(rows, noise_level), conditions], 1))
        return values
