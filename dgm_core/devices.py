"""Choosing the device and the precision that networks run at."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from dgm_core.errors import InputError

Precision = Literal["auto", "fp32", "bf16"]


def resolve_device(name: str | torch.device) -> torch.device:
    """The named device, checked to exist. "auto" is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"unknown device {name!r}: use cpu, cuda, cuda:N, mps or auto") from None
    if device.type != "cpu":
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        same_kind = accelerator is not None and accelerator.type == device.type
        if not same_kind or (device.index or 0) >= torch.accelerator.device_count():
            raise InputError(f"device {device} is not available on this machine")
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bfloat16 natively."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def timed_convolutions() -> Iterator[None]:
    """Shapes repeat in training, so it pays cuDNN to time its algorithms."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
