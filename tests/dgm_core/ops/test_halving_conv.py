from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgm_core.ops import halving_conv
from dgm_core.ops.halving_conv import reference
from tests.support import assert_close, doubles, needs_kernels, with_gradients

pytestmark = needs_kernels
fused = partial(halving_conv, backend="fused")


def problem(batch, inputs, outputs, half_height, half_width):
    torch.manual_seed(0)
    weight = torch.randn(outputs, inputs, 4, 4) / (16 * inputs) ** 0.5
    return torch.randn(batch, inputs, 2 * half_height, 2 * half_width), weight


def check(inputs):
    assert_close(with_gradients(fused, inputs), with_gradients(reference, doubles(*inputs)))


@given(st.tuples(*(st.integers(1, most) for most in (3, 40, 70, 15, 15))), st.booleans())
def test_matches_float64(shape, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    check([tensor.contiguous(memory_format=layout) for tensor in problem(*shape)])


@pytest.mark.parametrize("threads", [1, 3, 7])
@pytest.mark.parametrize("shape", [(2, 130, 200, 4, 4), (3, 8, 130, 40, 40)])
def test_matches_float64_however_threads_share_the_work(shape, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(problem(*shape))
    finally:
        torch.set_num_threads(before)


def test_an_image_does_not_depend_on_its_neighbours_in_the_batch():
    images, weight = problem(3, 3, 5, 9, 9)
    images[0] = images[2] = torch.nan
    assert torch.equal(fused(images, weight)[1:2], fused(images[1:2], weight))


def test_second_derivatives():
    def gradient(backend, images, weight):
        loss = halving_conv(images, weight, backend=backend).square().sum()
        return torch.autograd.grad(loss, images, create_graph=True)

    inputs = problem(2, 3, 4, 5, 6)
    assert_close(*(with_gradients(partial(gradient, b), inputs) for b in ("fused", "torch")))


def test_an_odd_side_runs_on_torch_or_is_refused():
    images, weight = problem(1, 4, 4, 5, 5)
    assert torch.equal(halving_conv(images[..., 1:], weight), reference(images[..., 1:], weight))
    with pytest.raises(Exception, match="a side is odd"):
        fused(images[..., 1:], weight)


def test_a_weight_that_does_not_fit_raises():
    images, weight = problem(1, 4, 4, 5, 5)
    for wrong in (weight[:, 1:], weight[..., 1:], weight.double()):
        with pytest.raises(RuntimeError):
            fused(images, wrong)
