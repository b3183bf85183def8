"""Each pixel attends to the words of its caption (Xu et al., 2018, equation 2)."""

from functools import partial
from typing import Any, Literal, overload

import torch
from torch import Tensor

from dgm_core.ops.autograd import differentiable_gradients, register, run_kernel
from dgm_core.ops.checks import checked_lengths
from dgm_core.ops.kernels import Backend, resolved, use_fused

MAX_CUDA_WORDS = 64
MAX_AUTO_WORD_VALUES = 2**15
"""With more values in a caption, the kernel's sums leave the cache and torch is as fast."""


@overload
def word_attention(
    features: Tensor,
    words: Tensor,
    lengths: Tensor,
    return_attention: Literal[False] = False,
    backend: Backend = "auto",
) -> Tensor: ...
@overload
def word_attention(
    features: Tensor,
    words: Tensor,
    lengths: Tensor,
    return_attention: Literal[True],
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]: ...
def word_attention(
    features: Tensor,
    words: Tensor,
    lengths: Tensor,
    return_attention: bool = False,
    backend: Backend = "auto",
) -> Tensor | tuple[Tensor, Tensor]:
    """At each pixel, the mean of its caption's words, weighted by softmax of their dot products.

    `features` is [B, C, H, W] and `words` [B, L, C], of which the first `lengths[b]` count.
    Returns [B, C, H, W] in the layout of `features` and, with `return_attention`, the weights
    [B, L, H, W].
    """
    device = features.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and features.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
        features, words = features.to(dtype), words.to(dtype)
    _check(features, words, lengths)
    lengths = checked_lengths("word_attention", lengths, words)
    too_long = features.is_cuda and words.shape[1] > MAX_CUDA_WORDS
    obstacle = f"the CUDA kernel takes at most {MAX_CUDA_WORDS} words" if too_long else None
    pays = resolved(backend) == "fused" or words.shape[1] * words.shape[2] <= MAX_AUTO_WORD_VALUES
    if use_fused("word_attention", backend, features, obstacle) and pays:
        context, weights = torch.ops.dgm_core.word_attention(
            features, words, lengths, return_attention
        )
    else:
        context, weights = reference(features, words, lengths)
    return (context, weights) if return_attention else context


def reference(features: Tensor, words: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """In plain torch: the context [B, C, H, W] and the weights [B, L, H, W]."""
    padding = (torch.arange(words.shape[1], device=words.device) >= lengths[:, None])[..., None]
    words = words.masked_fill(padding, 0)
    mask = torch.zeros_like(padding, dtype=words.dtype).masked_fill(padding, -torch.inf)
    weights = torch.baddbmm(mask, words, features.flatten(2)).softmax(1).to(words.dtype)
    context = (weights.mT @ words).mT if _is_channels_last(features) else words.mT @ weights
    return context.unflatten(2, features.shape[2:]), weights.unflatten(2, features.shape[2:])


def _is_channels_last(images: Tensor) -> bool:
    return images.shape[1] > 1 and images.stride(1) == 1


def _check(features: Tensor, words: Tensor, lengths: Tensor) -> None:
    shapes_fit = (
        (features.dim(), words.dim(), lengths.dim()) == (4, 3, 1)
        and features.shape[0] == words.shape[0] == lengths.shape[0]
        and features.shape[1] == words.shape[2] > 0
    )
    if not shapes_fit:
        raise ValueError(
            "word_attention needs features [B, C, H, W], words [B, L, C] and lengths [B], "
            f"not {list(features.shape)}, {list(words.shape)} and {list(lengths.shape)}"
        )
    if not features.is_floating_point() or (features.dtype, features.device) != (
        words.dtype,
        words.device,
    ):
        raise ValueError(
            "word_attention needs features and words of one floating dtype on one device, not "
            f"{features.dtype} on {features.device} and {words.dtype} on {words.device}"
        )


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, words: Tensor, lengths: Tensor, keep: bool) -> Any:
        ctx.save_for_backward(features, words, lengths)
        ctx.set_materialize_grads(False)
        ctx.has_weights = keep
        return run_kernel("word_attention", features, words, lengths, keep)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        features, words, lengths = ctx.saved_tensors
        of_context = torch.zeros_like(features) if gradients[0] is None else gradients[0]
        of_weights = gradients[1] if ctx.has_weights else None
        if torch.is_grad_enabled():
            found = differentiable_gradients(
                partial(reference, lengths=lengths), (features, words), (of_context, of_weights)
            )
        else:
            found = torch.ops.dgm_core.word_attention_backward(
                of_context, of_weights, features, words, lengths
            )
        return *found, None, None


def _new_like(features: Tensor) -> Tensor:
    batch, channels, height, width = features.shape
    if _is_channels_last(features):
        return features.new_empty(batch, height, width, channels).permute(0, 3, 1, 2)
    return features.new_empty(features.shape)


def _fake_forward(features: Tensor, words: Tensor, _: Tensor, keep: bool) -> tuple[Tensor, Tensor]:
    batch, _channels, height, width = features.shape
    return _new_like(features), features.new_empty(
        batch, words.shape[1] if keep else 0, height, width
    )


def _fake_backward(
    _context: Tensor, _weights: Tensor | None, features: Tensor, words: Tensor, _lengths: Tensor
) -> tuple[Tensor, Tensor]:
    return _new_like(features), words.new_empty(words.shape)


register("word_attention", _fake_forward, _Differentiated)
register("word_attention_backward", _fake_backward)
