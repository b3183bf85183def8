"""Between the user's units and the standardised ones that methods work in."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.errors import InputError

NEIGHBOUR, SUBSAMPLE = 8, 4096
FINEST, COARSEST = 0.002, 0.5


@dataclass(frozen=True)
class Scaling:
    """Images span [-1, 1].

    Tables have a `TableCoding`, except in version 1 of the model file. There, columns get mean 0
    and deviation 1, and constant ones are set aside.
    """

    offset: Tensor
    scale: Tensor
    """Both in float64, so that a large offset costs no digits."""

    @classmethod
    def of(cls, data: Tensor) -> "Scaling":
        """The scaling of a table [n, d] or of images [n, c, h, w]."""
        if data.dim() == 2:
            values = data.double()
            varies = (values != values[0]).any(0)
            offset, scale = values.mean(0).where(varies, values[0]), values.std(0) * varies
        else:
            low, high = data.min().double(), data.max().double()
            offset, scale = (high + low) / 2, (high - low) / 2
        if not scale.any():
            raise InputError("all values of the data are the same: there is nothing to learn")
        return cls(offset, scale)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value of images."""
        return float(self.offset - self.scale), float(self.offset + self.scale)

    def standardise(self, data: Tensor) -> Tensor:
        """`data` in standard units and float32. A table loses its constant columns."""
        if self.scale.dim():
            return ((data - self.offset) / self.scale)[:, self.scale > 0].float()
        return (data.float() - float(self.offset)) / float(self.scale)

    def restore(self, standard: Tensor) -> Tensor:
        """The inverse of `standardise`. Images are clipped to the data's range."""
        if not self.scale.dim():
            return standard.clamp(-1, 1) * float(self.scale) + float(self.offset)
        full = self.offset.new_zeros(len(standard), len(self.scale))
        full[:, self.scale > 0] = standard.double()
        return full * self.scale + self.offset


def resolution_of(standard: Tensor) -> Tensor:
    """The typical distance, along one axis, from an example to its eighth nearest neighbour."""
    rows = standard[torch.randperm(len(standard))[:SUBSAMPLE]].flatten(1)
    distances = torch.cdist(rows[:512], rows).kthvalue(min(NEIGHBOUR + 1, len(rows))).values
    return (distances.median() / math.sqrt(rows.shape[1])).clamp(FINEST, COARSEST)
