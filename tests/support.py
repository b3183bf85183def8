"""Helpers that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dgm_core.ops.kernels import UNAVAILABLE

ROOT = Path(__file__).parent.parent
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 1e-2, torch.float16: 2e-3}

needs_kernels = pytest.mark.skipif(bool(UNAVAILABLE["cpu"]), reason=str(UNAVAILABLE["cpu"]))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def strided(tensor):
    """The same values at an offset, with gaps between them."""
    return torch.stack([tensor * torch.nan, tensor], -1)[..., 1]


def assert_relative(found, expected, tolerance=1e-4, floor=1e-30):
    """Pairs of tensors agree, relative to the larger of `floor` and the expected one's peak."""
    for ours, wanted in zip(found, expected, strict=True):
        assert ours.shape == wanted.shape
        ours, wanted = ours.detach().cpu().double(), wanted.detach().cpu().double()
        assert (ours - wanted).abs().max() <= tolerance * max(floor, wanted.abs().max())


def assert_close(found, expected, tolerance=1e-4):
    assert_relative(found, expected, tolerance, floor=1)


def with_gradients(function, inputs):
    """The outputs, then the inputs' gradients under fixed weights, exact in every dtype."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    weights = [output_gradient(output) for output in outputs]
    return *outputs, *torch.autograd.grad(outputs, inputs, weights)


def output_gradient(output):
    values = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(1)) / 8
    return torch.empty_like(output).copy_(values)


def fused_operators(work):
    """The names of this package's operators that `work()` runs."""
    with torch.autograd.profiler.profile() as profile:
        work()
    names = (event.name().partition("dgm_core::") for event in profile.kineto_results.events())
    return {name for _, ours, name in names if ours}


def pixel_difference(first, second):
    return np.abs(np.array(first, int) - np.array(second, int))


def doubles(*tensors):
    return [tensor.double() for tensor in tensors]


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
