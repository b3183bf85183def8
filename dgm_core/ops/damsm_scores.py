"""DAMSM's attention-driven match between every image and every caption (Xu et al., 2018)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dgm_core.ops.autograd import differentiable_gradients, register, run_kernel
from dgm_core.ops.checks import at_least_float32, check_floats, checked_lengths
from dgm_core.ops.kernels import Backend, resolved, use_fused

CUDA_TILE_FLOATS = 2**24
"""The CUDA kernel's working memory: `kTileFloats` in its source."""
MOST_KEPT_FLOATS = 8_000_000
"""What the CPU kernel keeps for backward: `kMostKeptFloats` in its source."""


def damsm_scores(
    regions: Tensor,
    words: Tensor,
    lengths: Tensor,
    gamma1: float = 4.0,
    gamma2: float = 5.0,
    backend: Backend = "auto",
) -> Tensor:
    """Scores [B, M] of images `regions` [B, R, D] against captions `words` [M, L, D].

    s = softmax over words of word·region; α = softmax over regions of γ1·s; c = Σ α·region;
    score = log Σ over the first `lengths[m]` words of exp(γ2·cos(c, word)).
    It is computed in at least float32.
    """
    shapes_fit = (
        (regions.dim(), words.dim(), lengths.dim()) == (3, 3, 1)
        and regions.shape[2] == words.shape[2] > 0
        and regions.shape[1] > 0
        and words.shape[0] == lengths.shape[0]
    )
    if not shapes_fit:
        raise ValueError(
            "damsm_scores needs regions [B, R, D], words [M, L, D] and lengths [M], "
            f"not {list(regions.shape)}, {list(words.shape)} and {list(lengths.shape)}"
        )
    check_floats("damsm_scores", regions, words)
    lengths = checked_lengths("damsm_scores", lengths, words)
    inputs = at_least_float32(regions), at_least_float32(words), lengths, gamma1, gamma2
    if use_fused("damsm_scores", backend, regions) and (
        resolved(backend) == "fused" or _pays(regions, words)
    ):
        tracked = torch.is_grad_enabled() and (regions.requires_grad or words.requires_grad)
        keep = tracked and regions.is_cpu
        scores: Tensor = torch.ops.dgm_core.damsm_scores(*inputs, keep)[0]
        return scores
    with torch.autocast(regions.device.type, enabled=False):
        return reference(*inputs)


def _pays(regions: Tensor, words: Tensor) -> bool:
    """The CPU kernel works with each image's R×R Gram matrix, which needs enough words to repay.

    The CUDA kernel repeats two products in backward, so it is chosen only to save memory: where
    torch would keep more than twice its working memory for backward.
    """
    images, count, size = regions.shape
    word_count = words.shape[0] * words.shape[1]
    if regions.is_cpu:
        return count <= 2 * size + 64 and count <= 2 * word_count
    return images * word_count * (count + size) > CUDA_TILE_FLOATS


def reference(
    regions: Tensor, words: Tensor, lengths: Tensor, gamma1: float, gamma2: float
) -> Tensor:
    """`damsm_scores` in plain torch."""
    captions, width, _ = words.shape
    padding = torch.arange(width, device=words.device) >= lengths[:, None]
    words = words.masked_fill(padding[..., None], 0)
    dots = (words.flatten(0, 1) @ regions.mT).unflatten(1, (captions, width))  # [B, M, L, R]
    shares = dots.masked_fill(padding[..., None], -torch.inf).softmax(2)
    contexts = (gamma1 * shares).softmax(3).flatten(1, 2) @ regions
    cosines = torch.cosine_similarity(contexts.unflatten(1, (captions, width)), words, dim=3)
    return (gamma2 * cosines).masked_fill(padding, -torch.inf).logsumexp(2)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, regions: Tensor, words: Tensor, lengths: Tensor, *options: float) -> Any:
        scores, kept = run_kernel("damsm_scores", regions, words, lengths, *options)
        ctx.save_for_backward(regions, words, lengths, kept)
        ctx.mark_non_differentiable(kept)
        ctx.set_materialize_grads(False)
        ctx.gammas = options[:2]
        return scores, kept

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        *inputs, lengths, kept = ctx.saved_tensors
        if gradients[0] is None:
            return (None,) * 6
        if torch.is_grad_enabled():
            exact = partial(reference, lengths=lengths, gamma1=ctx.gammas[0], gamma2=ctx.gammas[1])
            found = differentiable_gradients(lambda *x: [exact(*x)], inputs, gradients[:1])
        else:
            found = torch.ops.dgm_core.damsm_scores_backward(
                gradients[0], *inputs, lengths, kept, *ctx.gammas
            )
        return *found, None, None, None, None


def _fake_forward(
    regions: Tensor, words: Tensor, _: Tensor, _gamma1: float, _gamma2: float, keep: bool = False
) -> tuple[Tensor, Tensor]:
    (images, count, _size), (captions, width, _size) = regions.shape, words.shape
    floats = captions * width * 2 * count
    kept = torch.sym_min(images, MOST_KEPT_FLOATS // (floats + 1)) if keep else 0
    return regions.new_empty(images, captions), regions.new_empty(kept, floats)


def _fake_backward(
    _: Tensor, regions: Tensor, words: Tensor, *_rest: object
) -> tuple[Tensor, Tensor]:
    return regions.new_empty(regions.shape), words.new_empty(words.shape)


register("damsm_scores", _fake_forward, _Differentiated)
register("damsm_scores_backward", _fake_backward)
