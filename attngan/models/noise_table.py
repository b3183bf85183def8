"""The noise at which a generator draws best. Model files of version 2 can hold a table of it."""

import math

import torch
from torch import Tensor, nn

SPREAD = 0.3
"""The share of its own deviation that noise keeps around its row."""


class NoiseTable(nn.Module):
    """Rows of noise, best first."""

    table: Tensor
    edges: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table.float())
        shares = torch.arange(1, len(table), dtype=torch.float64) / len(table)
        edges = math.sqrt(2) * shares.erfinv()
        self.register_buffer("edges", edges.float().to(table.device), persistent=False)

    def forward(self, noise: Tensor) -> Tensor:
        """Moves each row near one of the table's, which the size of its first value picks.

        Standard normal noise picks all rows equally often, and truncated noise the better ones.
        """
        ranks = (noise[:, :1].abs() > self.edges).sum(1)
        return math.sqrt(1 - SPREAD**2) * self.table[ranks] + SPREAD * noise
