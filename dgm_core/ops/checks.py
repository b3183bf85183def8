"""Argument checks that operators share."""

import torch
from torch import Tensor


def check_floats(operator: str, *tensors: Tensor) -> None:
    """All are floating and on one device, and float64 is not mixed with less."""
    kinds = {(tensor.device, tensor.dtype == torch.float64) for tensor in tensors}
    if len(kinds) > 1 or not all(tensor.is_floating_point() for tensor in tensors):
        found = ", ".join(f"{tensor.dtype} on {tensor.device}" for tensor in tensors)
        raise ValueError(f"{operator} needs matching floating tensors on one device, not {found}")


def checked_lengths(operator: str, lengths: Tensor, words: Tensor) -> Tensor:
    """`lengths` as int64 on the device of `words` [B, L, D]."""
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise ValueError(f"{operator} needs integer lengths, not {lengths.dtype}")
    # Reading lengths from a GPU would stall it: there, a wrong one gives NaN instead.
    traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    readable = lengths.is_cpu and type(lengths) is Tensor and not traced
    if readable and not all(1 <= length <= words.shape[1] for length in lengths.tolist()):
        raise ValueError(f"{operator} needs lengths between 1 and {words.shape[1]}")
    return lengths.to(words.device, torch.int64, non_blocking=words.is_cuda)


def at_least_float32(tensor: Tensor) -> Tensor:
    """`tensor` in float32, unless it is float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def nan_unless_finite(points: Tensor) -> Tensor:
    """0, or NaN if a value is not finite. Added to a result, it shows that without a GPU stall."""
    return (points.detach() * 0).sum()
