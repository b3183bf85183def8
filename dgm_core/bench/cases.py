"""For each operator: its inputs, its baselines, and the work that it cannot avoid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core import ops
from dgm_core.ops.gradient_penalty import norm_penalties


@dataclass(frozen=True)
class Case:
    """One operator at one shape, with the arithmetic and memory traffic that it needs."""

    title: str
    implementations: dict[str, Callable[[], Tensor]]
    """Forward passes. One is named "fused" and one "eager"."""
    tracked: Sequence[Tensor]
    """What the backward pass differentiates in."""
    flops: float
    bytes_moved: float
    tolerance: float = 1e-3


def _standard_implementations(
    operator: Callable[..., Tensor], *inputs: object
) -> dict[str, Callable[[], Tensor]]:
    def eager(*inputs: object) -> Tensor:
        return operator(*inputs, backend="torch")

    compiled = torch.compile(eager, fullgraph=True, dynamic=False)
    return {
        "fused": partial(operator, *inputs, backend="fused"),
        "eager": partial(eager, *inputs),
        "compiled": partial(compiled, *inputs),
    }


def _caption_lengths(count: int, width: int, full: bool) -> Tensor:
    """At 18 words, from 10 up with a mean of 14.9. CUB's, cut at 18, have a mean of 14.4."""
    spread = torch.linspace(
        1.15 * width, width if full else 0.55 * width, count, dtype=torch.float32
    )
    return spread.round().clamp(1, width).long()


def word_attention(shape: Sequence[int], channels_last: bool, full: bool) -> Case:
    """Against eager, compiled and SDPA."""
    batch, channels, side, width = shape
    layout = torch.channels_last if channels_last else torch.contiguous_format
    features = torch.randn(batch, channels, side, side).contiguous(memory_format=layout)
    words, lengths = (
        torch.randn(batch, width, channels) / channels**0.5,
        _caption_lengths(batch, width, full),
    )

    def sdpa() -> Tensor:
        real = torch.arange(width, device=lengths.device) < lengths[:, None]
        pixels, keys = features.flatten(2).mT.contiguous()[:, None], words[:, None]
        context = F.scaled_dot_product_attention(pixels, keys, keys, real[:, None, None], scale=1.0)
        return context[:, 0].mT.view_as(features)

    return Case(
        f"{batch}×{channels}×{side}×{side}, {width} words",
        _standard_implementations(ops.word_attention, features, words, lengths) | {"sdpa": sdpa},
        [features, words],
        flops=2 * 6 * int(lengths.sum()) * channels * side**2,
        bytes_moved=5 * features.nbytes,
    )


def gated_norm(shape: Sequence[int], channels_last: bool, full: bool) -> Case:
    """Batch norm and a GLU, in training. The kernels are for channels-last images."""
    batch, channels, side = shape
    images = torch.randn(batch, side, side, 2 * channels).permute(0, 3, 1, 2)
    fused, eager = (ops.GatedBatchNorm(2 * channels, kind).float() for kind in ("fused", "torch"))
    norms: dict[str, Callable[..., Tensor]] = {"fused": fused, "eager": eager}
    norms["compiled"] = torch.compile(eager, dynamic=False)
    implementations: dict[str, Callable[[], Tensor]] = {
        name: partial(norm, images) for name, norm in norms.items()
    }
    title = f"{batch}×{2 * channels}×{side}×{side}"
    return Case(title, implementations, [images], 0, 6.5 * images.nbytes)


def damsm_scores(shape: Sequence[int], channels_last: bool, full: bool) -> Case:
    """Every image of a batch against every caption."""
    batch, count, size, width = shape
    regions, words = torch.randn(batch, count, size), torch.randn(batch, width, size) / size**0.5
    lengths = _caption_lengths(batch, width, full)
    return Case(
        f"{batch}×{batch}, {count} regions, D {size}, {width} words",
        _standard_implementations(ops.damsm_scores, regions, words, lengths),
        [regions, words],
        flops=2 * 3 * batch * int(lengths.sum()) * count * (size + min(size, count / 2)),
        bytes_moved=3 * (regions.nbytes + words.nbytes),
    )


def mmd2(shape: Sequence[int], channels_last: bool, full: bool) -> Case:
    """Under five Gaussian bandwidths, against PyKeOps too if it is installed."""
    count, size = shape
    x, y = torch.randn(count, size), torch.randn(count, size) + 0.5
    sigmas = (2 * size) ** 0.5 * torch.tensor([0.25, 0.5, 1, 2, 4])
    implementations = _standard_implementations(ops.mmd2, x, y, sigmas)
    if find_spec("pykeops"):
        implementations["pykeops"] = partial(_keops_mmd2, x, y, sigmas)
    flops = 2 * 3 * size * (2 * count) ** 2 / 2
    return Case(f"{count} + {count} points, d {size}", implementations, [x, y], flops, 4 * x.nbytes)


def _keops_mmd2(x: Tensor, y: Tensor, sigmas: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    def total(a: Tensor, b: Tensor) -> Any:
        squares = LazyTensor(a[:, None]).sqdist(LazyTensor(b[None]))
        return (squares * LazyTensor(-0.5 / sigmas**2)).exp().sum(-1).sum(1).sum()

    n = len(x)
    within = total(x, x) + total(y, y) - 2 * n * len(sigmas)
    value: Tensor = within / (n * (n - 1)) - 2 * total(x, y) / n**2
    return value


def gradient_penalty(shape: Sequence[int], channels_last: bool, full: bool) -> Case:
    """The whole step, on a DCGAN critic."""
    batch, side, width = shape
    layers: list[nn.Module] = []
    inputs, size, products = 3, side, 0
    while size > 4:
        outputs, size = width << len(layers) // 2, size // 2
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
        inputs, products = outputs, products + 16 * inputs * outputs * size**2
    layout = torch.channels_last if channels_last else torch.contiguous_format
    critic = nn.Sequential(*layers, nn.Conv2d(inputs, 1, size))
    critic.to(memory_format=layout)
    real, fake = (
        torch.randn(batch, 3, side, side).contiguous(memory_format=layout) for _ in range(2)
    )
    mix = torch.rand(batch)

    def traceable() -> Tensor:  # torch.compile refuses the usual form's double backward
        points = torch.lerp(fake, real, mix.view(-1, 1, 1, 1))
        return norm_penalties(torch.func.grad(lambda x: critic(x).sum())(points), 1.0, False).mean()

    step = partial(ops.gradient_penalty, critic, real, fake, mix)
    return Case(
        f"whole step, {batch}×3×{side}×{side}, width {width}",
        {
            "fused": partial(step, backend="fused"),
            "eager": partial(step, backend="torch"),
            "compiled": torch.compile(traceable, fullgraph=True, dynamic=False),
        },
        [weight for weight in critic.parameters() if weight.dim() > 1],
        flops=2 * 4 * batch * products,
        bytes_moved=4 * real.nbytes,
        tolerance=2e-2,  # rounding flips a few units across their kink
    )


def penalty_kernel(shape: Sequence[int], channels_last: bool, full: bool) -> Case:
    """The interpolation, norm, penalty and backward, without a critic."""
    (real, fake, gradient), mix = torch.randn(3, *shape), torch.rand(shape[0])
    gradient = gradient.clone()

    def fused() -> Tensor:
        torch.ops.dgm_core.mix_rows(real, fake, mix)
        penalties: Tensor = torch.ops.dgm_core.norm_penalties(gradient, 1.0, False)[0]
        return penalties.mean()

    def eager() -> tuple[Tensor, Tensor]:
        return torch.lerp(fake, real, mix[:, None]), norm_penalties(gradient, 1.0, False).mean()

    compiled = torch.compile(eager, fullgraph=True, dynamic=False)
    implementations = {
        "fused": fused,
        "eager": lambda: eager()[1],
        "compiled": lambda: compiled()[1],
    }
    return Case(
        f"kernel alone, {shape[0]}×{shape[1]}",
        implementations,
        [gradient],
        7 * real.numel(),
        6 * real.nbytes,
    )


@dataclass(frozen=True)
class Operator:
    """`build` makes a case from the sizes, `channels_last` and `full` (no padded captions)."""

    build: Callable[[Sequence[int], bool, bool], Case]
    shape_meaning: str
    presets: tuple[str, ...]
    has_bf16: bool = False
    """Whether a GPU works on bfloat16 as it is. The others widen it first."""


OPERATORS = {
    "word_attention": Operator(
        word_attention, "batch,channels,side,words", ("20,32,128,18",), True
    ),
    "gated_norm": Operator(gated_norm, "batch,outputs,side", ("8,32,128",), True),
    "damsm_scores": Operator(damsm_scores, "batch,regions,size,words", ("48,289,256,18",)),
    "mmd2": Operator(mmd2, "points,dimensions", ("4096,64", "64,784")),
    "gradient_penalty": Operator(gradient_penalty, "batch,side,width", ("32,64,64",)),
    "penalty_kernel": Operator(penalty_kernel, "batch,values", ("32,12288",)),
}
