import copy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from dgm_core.ops import Conv2d, average_pool, bilinear_upsample
from tests.support import (
    assert_close,
    assert_relative,
    doubles,
    fused_operators,
    needs_kernels,
    output_gradient,
    with_gradients,
)

pytestmark = needs_kernels


def results(layer, images, order=1):
    tracked = [images.detach().requires_grad_(), *layer.parameters()]
    output = layer(tracked[0]).mul_(2)  # in place, as activations often are
    found = output, *torch.autograd.grad(output, tracked, output_gradient(output), order > 1)
    for _ in range(order - 1):
        total = sum(tensor.square().mean() for tensor in found)
        found = torch.autograd.grad(total, tracked, create_graph=True)
    return found


def layers(*sizes, **options):
    torch.manual_seed(0)
    ours, exact = Conv2d(*sizes, **options), nn.Conv2d(*sizes, **options).double()
    exact.load_state_dict(ours.state_dict())
    return ours, exact


def check(images, *sizes, **options):
    ours, exact = layers(images.shape[1], *sizes, **options)
    assert_close(results(ours, images), results(exact, images.double()))


@given(
    st.tuples(*(st.integers(1, most) for most in (3, 4, 20, 37))),
    st.tuples(st.integers(8, 70), st.integers(1, 7), st.integers(1, 4), st.integers(0, 4)),
    st.booleans(),
)
def test_from_few_channels_matches_float64(shape, sizes, bias):
    short = max(0, sizes[1] - 2 * sizes[3] - min(shape[2:]))
    check(torch.randn(*shape[:2], shape[2] + short, shape[3] + short), *sizes, bias=bias)


KINDS = {
    "from thin": ((3, 3, 13, 9), (20, 7, 2, 3), "thin_conv"),
    "to thin": ((3, 19, 13, 9), (3, 3, 1, 1), "thin_conv_input_gradient"),
    "3×3": ((3, 9, 13, 9), (11, 3, 1, 1), "conv3x3"),
    "halving": ((3, 9, 18, 14), (11, 4, 2, 1), "halving_conv"),
    "3×3, streamed": ((2, 131, 13, 7), (150, 3, 1, 1), "conv3x3"),
    "halving, streamed": ((3, 163, 18, 10), (170, 4, 2, 1), "halving_conv"),
    "3×3, a large filter and many tiles": ((2, 131, 33, 30), (100, 3, 1, 1), "conv3x3"),
}


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kernel_matches_float64_however_threads_share_the_work(kind, threads):
    shape, sizes, operator = KINDS[kind]
    ours, exact = layers(shape[1], *sizes)
    images, before = torch.randn(shape), torch.get_num_threads()
    expected = results(exact, images.double())
    torch.set_num_threads(threads)
    try:
        assert_close(results(ours, images), expected)
    finally:
        torch.set_num_threads(before)
    assert fused_operators(lambda: ours(images)) == {operator}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("kind", list(KINDS)[:4])
def test_the_weights_gradient_has_its_layout(kind, layout):
    shape, sizes, _ = KINDS[kind]
    layer = layers(shape[1], *sizes)[0].to(memory_format=layout)
    assert results(layer, torch.randn(shape))[2].stride() == layer.weight.stride()


@pytest.mark.parametrize("kind", list(KINDS)[:4])
def test_third_derivatives_match_float64(kind):
    shape, sizes, _ = KINDS[kind]
    (ours, exact), images = layers(shape[1], *sizes), torch.randn(shape)
    assert_relative(results(ours, images, 3), results(exact, images.double(), 3))


@pytest.mark.parametrize(
    "options",
    [
        {"dilation": 2},
        {"groups": 2},
        {"stride": (1, 2)},
        {"padding": (1, 0)},
        {"padding": "same"},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 1)},
    ],
)
def test_other_geometries_are_torchs_own(options):
    ours, exact = layers(4, 8, **{"kernel_size": 3, "padding": 1} | options)
    images = torch.randn(2, 4, 13, 13)
    assert torch.equal(ours(images), copy.deepcopy(exact).float()(images))


@pytest.mark.parametrize("kind", list(KINDS)[:2])
def test_an_image_does_not_depend_on_its_neighbours_in_the_batch(kind):
    shape, sizes, _ = KINDS[kind]
    layer, images = layers(shape[1], *sizes)[0], torch.randn(shape)
    images[0] = images[2] = torch.nan
    assert torch.equal(layer(images)[1:2], layer(images[1:2]))
    assert layer(images[:0]).shape == (0, *layer(images).shape[1:])


@pytest.mark.parametrize("shape", [(1, 2, 9, 9), (1, 3, 4, 9), (1, 3, 9, 0)])
def test_images_that_do_not_fit_raise(shape):
    with pytest.raises(RuntimeError, match="thin_conv"):
        Conv2d(3, 8, 5)(torch.randn(shape))


@pytest.mark.parametrize("factor", [1, 2, 7])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_average_pool_matches_float64(channels, factor):
    images = torch.randn(2, 15, 23, channels).permute(0, 3, 1, 2)
    found = with_gradients(lambda x: average_pool(x, factor), [images])
    assert_close(found, with_gradients(lambda x: F.avg_pool2d(x, factor), doubles(images)))


@pytest.mark.parametrize("shape", [(2, 3, 16, 16), (1, 3, 1, 1), (3, 4, 5, 9), (1, 7, 4, 3)])
def test_bilinear_upsample_matches_float64(shape):
    torch.manual_seed(0)
    images = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    plain = partial(F.interpolate, scale_factor=2, mode="bilinear")
    assert_close(
        with_gradients(bilinear_upsample, [images]), with_gradients(plain, doubles(images))
    )
