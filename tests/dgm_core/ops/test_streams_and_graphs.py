"""Every operator against float64: plainly, on a side stream, and replayed from a CUDA graph.

It is small, so that `make gpu-check` can run it under compute-sanitizer.
"""

from functools import partial

import pytest
import torch

from dgm_core import ops
from tests.support import DEVICES, TOLERANCES, assert_relative, doubles, needs_gpu, needs_kernels

pytestmark = needs_kernels


def lengths(like):
    return torch.arange(3, device=like.device) * 2 + 1


def penalty(real, fake, weight, backend):
    mix = torch.linspace(0, 1, len(real), device=real.device)
    return ops.gradient_penalty(lambda x: (x * weight).square(), real, fake, mix, backend=backend)


def sums(a, b, values, backend):
    return ops.kernel_sums(
        a, b, values, [2.0, 4.0], derivative=1, leave_out_self=True, backend=backend
    )


def last(images):
    return images.permute(0, 3, 1, 2)


def norm(images, skip=None, *, layer, backend):
    """In training, with weights that differ by channel."""
    with torch.device(images.device):
        norm = layer(images.shape[3], backend=backend)
        norm.weight.data = torch.linspace(0.5, 2, images.shape[3])
        norm.bias.data = torch.linspace(-1, 1, images.shape[3])
    norm = norm.double() if images.dtype == torch.float64 else norm
    out = norm(last(images), skip if skip is None else last(skip))
    return out * torch.arange(out.shape[3], device=out.device).to(out.dtype)


def frozen(images, weight, skip, backend):
    layer = ops.FrozenConv3x3(weight, weight[:, 0, 0, 0] + 1 / 32, "relu", True, backend)
    return layer(last(images), last(skip))


CASES = {  # the operator, its inputs' shapes, and which inputs have gradients
    "word_attention": (
        lambda x, words, backend: ops.word_attention(x, words, lengths(x), backend=backend),
        [(3, 33, 9, 15), (3, 5, 33)],
        slice(None),
    ),
    "damsm_scores": (
        lambda x, words, backend: ops.damsm_scores(x, words, lengths(x), backend=backend),
        [(2, 37, 19), (3, 5, 19)],
        slice(None),
    ),
    "mmd2": (
        lambda x, y, backend: ops.mmd2(x, y + 1, 3.0, backend=backend),
        [(70, 9), (45, 9)],
        slice(None),
    ),
    "gated_norm": (
        lambda x, backend: norm(x, layer=ops.GatedBatchNorm, backend=backend),
        [(3, 9, 7, 24)],
        slice(None),
    ),
    "leaky norm": (
        lambda x, backend: norm(x, layer=partial(ops.LeakyBatchNorm, slope=0.2), backend=backend),
        [(3, 9, 7, 264)],
        slice(None),
    ),
    "norm and skip": (
        lambda x, skip, backend: norm(x, skip, layer=ops.LeakyBatchNorm, backend=backend),
        [(3, 9, 7, 12)] * 2,
        slice(None),
    ),
    "conv3x3": (
        lambda x, weight, backend: ops.conv3x3(last(x), weight, upsample=True, backend=backend),
        [(2, 5, 6, 8), (3, 8, 3, 3)],
        slice(None),
    ),
    "frozen conv3x3": (frozen, [(2, 5, 6, 8), (12, 8, 3, 3), (2, 10, 12, 12)], slice(0, 3, 2)),
    "kernel_sums": (sums, [(70, 9), (45, 9), (45, 3)], slice(0)),
    "gradient_penalty": (penalty, [(5, 301), (5, 301), (301,)], slice(2, None)),
}
CASES |= {  # shapes that take another path on a GPU
    name: (CASES[operator][0], shapes, CASES[operator][2])
    for name, operator, shapes in [
        ("word_attention, aligned", "word_attention", [(3, 40, 10, 20), (3, 5, 40)]),
        ("word_attention, wide", "word_attention", [(3, 84, 10, 20), (3, 20, 84)]),
        ("mmd2, products", "mmd2", [(70, 19), (45, 19)]),
        ("kernel_sums, products", "kernel_sums", [(70, 19), (45, 19), (45, 3)]),
    ]
}


def run(name, inputs, backend):
    operator, _, tracked = CASES[name]
    inputs = [tensor.detach() for tensor in inputs]
    leaves = [tensor.requires_grad_() for tensor in inputs[tracked]]
    output = operator(*inputs, backend)
    return [output.detach(), *(torch.autograd.grad(output.sum(), leaves) if leaves else ())]


def draw(name, dtype, device):
    """Quarters, which every dtype holds exactly."""
    return [(torch.randint(-4, 5, shape) / 4).to(device, dtype) for shape in CASES[name][1]]


def check(name, found, inputs):
    expected = run(name, doubles(*(tensor.cpu() for tensor in inputs)), "torch")
    assert_relative(found, expected, TOLERANCES[inputs[0].dtype])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_matches_float64(name, dtype, device):
    inputs = draw(name, dtype, device)
    check(name, run(name, inputs, "fused"), inputs)


@needs_gpu
@pytest.mark.parametrize("name", ["damsm_scores", "mmd2, products", "kernel_sums, products"])
def test_cuda_products_ignore_tf32_and_leave_it_on(name, monkeypatch):
    inputs = [torch.randn(shape, device="cuda") for shape in CASES[name][1]]
    square, exact = torch.randn(512, 512, device="cuda"), run(name, inputs, "fused")
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    rounded = square @ square
    assert all(map(torch.equal, run(name, inputs, "fused"), exact))
    assert torch.equal(square @ square, rounded)


@needs_gpu
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_on_a_cuda_side_stream(name, dtype):
    final, side = draw(name, dtype, "cuda"), torch.cuda.Stream()
    inputs = [torch.zeros_like(tensor) for tensor in final]
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)  # a kernel on another stream would meanwhile read zeros
        torch._foreach_copy_(inputs, final)
        found = run(name, inputs, "fused")
    side.synchronize()
    check(name, found, final)


@needs_gpu
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_replayed_from_a_cuda_graph(name, dtype):
    inputs, graph = draw(name, dtype, "cuda"), torch.cuda.CUDAGraph()
    run(name, inputs, "fused")
    with torch.cuda.graph(graph):
        found = run(name, inputs, "fused")
    for _ in range(2):
        torch._foreach_copy_(inputs, draw(name, dtype, "cuda"))
        graph.replay()
        check(name, found, inputs)
