"""What DAMSM training and GAN training both work with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from attngan.data.batches import TrainingData
from attngan.models.backbones import Backbone
from attngan.models.image_encoder import ImageProjections
from attngan.models.model import Model
from dgm_core.devices import has_fast_bf16
from dgm_core.training.prefetch import Prefetcher


@dataclass(frozen=True)
class Context:
    """A run's model, frozen backbones, data, device and folder."""

    model: Model
    backbone: Backbone
    data: TrainingData
    device: torch.device
    folder: Path
    dino: Backbone | None = None
    """A second backbone for the discriminator."""
    captured: bool = False
    """Whether GAN steps are replayed from a CUDA graph. `data` then has a fixed width."""
    workers: int = 0
    """How many other processes load batches."""
    mixed_precision: bool = True

    @property
    def projections(self) -> ImageProjections:
        """DAMSM's image projections, which a model in training always has."""
        assert self.model.image_projections is not None
        return self.model.image_projections

    def prefetcher[Plan, Loaded](
        self, load: Callable[[int, Plan], Loaded]
    ) -> Prefetcher[Plan, Loaded]:
        """`load(step, plan)`, ahead of time if the run has workers."""
        return Prefetcher(load, self.workers, self.device.type == "cuda")

    def noise(self, rows: int) -> Tensor:
        """[rows, latent_size], standard normal."""
        return torch.randn(rows, self.model.architecture.latent_size, device=self.device)

    def autocast(self) -> torch.autocast:
        """bfloat16 on GPUs that have it. On the CPU, the fused convolution runs in float32."""
        enabled = self.mixed_precision and self.device.type == "cuda" and has_fast_bf16(self.device)
        return torch.autocast(self.device.type, torch.bfloat16, enabled)
