"""Networks for standardised rows [n, d]."""

import math

import torch
from torch import Tensor, nn

CODES, PROBES, MOST_STRAYS = 256, 9, 0.1
CENTRE_GAIN = 4.0
"""Adam moves every weight at one pace, and the centres have the furthest to go."""


def mlp(
    inputs: int, outputs: int, width: int, depth: int = 3, smooth: bool = True
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for layer in range(depth):
        layers += [
            nn.Linear(width if layer else inputs, width),
            nn.SiLU() if smooth else nn.LeakyReLU(0.2),
        ]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class Generator(nn.Module):
    """Its latent is a Gaussian and one of many codes, each with a learned centre and spread.

    A continuous map of a Gaussian alone would have to leave bridges between separate modes.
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
    def drop_strays(self, rows: Tensor) -> None:
        """Stop using codes that lie further from `rows` than any row does from the others.

        A code that leaves the data can be out of the critic's sight, and never come back. If
        many have, training failed, and that is left to show.
        """
        rows, codes = rows.unique(dim=0), torch.arange(len(self.in_use), device=rows.device)
        loneliest = torch.cdist(rows, rows).fill_diagonal_(torch.inf).amin(1).max()
        gaps = torch.cdist(self._draw(codes.repeat(PROBES)), rows).amin(1).view(PROBES, -1)
        strays = gaps.median(0).values > 2 * loneliest
        if strays.float().mean() < MOST_STRAYS:
            kept = codes[~strays]
            self.in_use = kept[torch.randint_like(codes, len(kept))].where(strays, codes)

    def _draw(self, codes: Tensor) -> Tensor:
        centres, noise = CENTRE_GAIN * self.centres[codes], torch.randn_like(self.centres[codes])
        bent: Tensor = noise + self.bend(torch.cat([centres, noise], 1))
        return centres + (CENTRE_GAIN * self.spreads[codes]).exp() * bent


class Waves(nn.Module):
    """A row, and sinusoids of it at many scales, each faded as Gaussian blur would fade it.

    A plain network is slow to resolve narrow modes.
    """

    frequencies: Tensor

    def __init__(self, size: int, count: int = 64, highest: float = 64.0) -> None:
        super().__init__()
        directions = nn.functional.normalize(torch.randn(size, count), dim=0)
        self.register_buffer("frequencies", directions * torch.logspace(0, 1, count, highest))
        self.size = size + 2 * count

    def forward(self, rows: Tensor, blur: Tensor | float) -> Tensor:
        angles = rows @ self.frequencies
        fade = (-0.5 * blur**2 * self.frequencies.square().sum(0)).exp()
        return torch.cat([rows, fade * angles.sin(), fade * angles.cos()], 1)


class Critic(nn.Module):
    def __init__(self, size: int, outputs: int, width: int) -> None:
        super().__init__()
        self.blur = 0.0
        self.waves = Waves(size)
        self.body = mlp(self.waves.size, outputs, width, depth=2, smooth=False)

    def forward(self, rows: Tensor) -> Tensor:
        values: Tensor = self.body(self.waves(rows, self.blur))
        return values


class Conditioned(nn.Module):
    """From blurred rows and features of their noise level to rows."""

    def __init__(self, size: int, conditions: int, width: int) -> None:
        super().__init__()
        self.waves = Waves(size, count=24, highest=16.0)
        self.body = mlp(self.waves.size + conditions, size, width)

    def forward(self, rows: Tensor, conditions: Tensor, blur: Tensor) -> Tensor:
        values: Tensor = self.body(torch.cat([self.waves(rows, blur), conditions], 1))
        return values
