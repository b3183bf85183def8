"""Fused operators, each with a plain-torch reference that is also its fallback."""

from dgm_core.ops.conv2d import Conv2d
from dgm_core.ops.conv3x3 import FrozenConv3x3, conv3x3
from dgm_core.ops.damsm_scores import damsm_scores
from dgm_core.ops.frozen_linear import FrozenLinear
from dgm_core.ops.gated_norm import GatedBatchNorm, LeakyBatchNorm
from dgm_core.ops.gradient_penalty import gradient_penalty
from dgm_core.ops.halving_conv import halving_conv
from dgm_core.ops.image_head import image_head
from dgm_core.ops.int16_linear import Int16Linear
from dgm_core.ops.kernel_sums import kernel_sums
from dgm_core.ops.kernels import Backend, kernel_report, using_backend
from dgm_core.ops.mmd2 import mmd2
from dgm_core.ops.resampling import average_pool, bilinear_upsample
from dgm_core.ops.word_attention import word_attention

__all__ = [
    "Backend",
    "Conv2d",
    "FrozenConv3x3",
    "FrozenLinear",
    "GatedBatchNorm",
    "Int16Linear",
    "LeakyBatchNorm",
    "average_pool",
    "bilinear_upsample",
    "conv3x3",
    "damsm_scores",
    "gradient_penalty",
    "halving_conv",
    "image_head",
    "kernel_report",
    "kernel_sums",
    "mmd2",
    "using_backend",
    "word_attention",
]
