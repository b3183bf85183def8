"""An exponential moving average (EMA) of a network's weights."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

WARM_UP_SHARE = 0.05
"""The half-life never exceeds this share of the steps so far, so random first weights fade."""


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    """All that `network` holds."""
    return [module for module in network.modules() if isinstance(module, _BatchNorm)]


class EMA[Network: nn.Module](nn.Module):
    """A frozen copy of `live`, as `network`, whose weights follow it with this half-life."""

    def __init__(self, live: Network, half_life_steps: float) -> None:
        super().__init__()
        self.network: Network = copy.deepcopy(live).requires_grad_(False).eval()
        self.half_life_steps = half_life_steps

    @torch.no_grad()
    def update(self, live: Network, step: int) -> None:
        """Move the average towards `live`, after training step number `step`."""
        half_life = min(self.half_life_steps, WARM_UP_SHARE * (step + 1))
        torch._foreach_lerp_(
            list(self.network.parameters()), list(live.parameters()), 1 - 0.5 ** (1 / half_life)
        )

    @torch.no_grad()
    def calibrated(self, inputs: Iterable[tuple[Any, ...]]) -> Network:
        """The averaged network, with batch-norm statistics measured on its own activations."""
        for norm in batch_norms(self.network):
            norm.reset_running_stats()
            norm.momentum = None
        self.network.train()
        for arguments in inputs:
            self.network(*arguments)
        return self.network.eval()
