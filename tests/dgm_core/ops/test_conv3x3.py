from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgm_core.ops import FrozenConv3x3, conv3x3
from dgm_core.ops.conv3x3 import reference
from dgm_core.ops.cuda_conv3x3 import convolve, cudnn_filter
from tests.support import assert_close, doubles, needs_kernels, with_gradients

pytestmark = needs_kernels
SHAPES = st.tuples(*(st.integers(1, most) for most in (3, 40, 70, 25, 25)))


def problem(batch, inputs, outputs, height, width):
    torch.manual_seed(0)
    weight = torch.randn(outputs, inputs, 3, 3) / (9 * inputs) ** 0.5
    return torch.randn(batch, inputs, height, width), weight


def check_trainable(shape, upsample):
    inputs = problem(*shape)
    found = with_gradients(partial(conv3x3, upsample=upsample, backend="fused"), inputs)
    assert_close(found, with_gradients(partial(reference, upsample=upsample), doubles(*inputs)))


@given(SHAPES, st.booleans())
def test_matches_float64(shape, upsample):
    check_trainable(shape, upsample)


@pytest.mark.parametrize("threads", [1, 3, 7])
@pytest.mark.parametrize("shape", [(2, 130, 200, 4, 4), (3, 8, 130, 40, 40)])
def test_matches_float64_however_threads_share_the_work(shape, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check_trainable(shape, upsample=False)
    finally:
        torch.set_num_threads(before)


@given(SHAPES, st.booleans(), st.sampled_from(["none", "relu", "glu"]), st.booleans())
def test_frozen_matches_float64(shape, upsample, activation, with_skip):
    images, weight = problem(*shape)
    weight = torch.cat([weight, -weight.flip(2)]) if activation == "glu" else weight
    bias = torch.randn(len(weight))
    skip = torch.randn(shape[0], shape[2], *(side << upsample for side in shape[3:]))
    found = FrozenConv3x3(weight, bias, activation, upsample, "fused")(
        images, skip if with_skip else None
    )
    exact = reference(*doubles(images, weight, bias, skip * with_skip), activation, upsample)
    assert_close([found], [exact])


@pytest.mark.parametrize("activation", ["none", "relu", "glu"])
@pytest.mark.parametrize("upsample", [False, True])
def test_frozen_passes_gradients_to_its_input_and_skip(activation, upsample):
    images, weight = problem(2, 5, 6, 7, 3)
    layers = [
        FrozenConv3x3(weight, torch.ones(6), activation, upsample, b) for b in ("auto", "torch")
    ]
    inputs = images, torch.randn_like(layers[0](images))
    assert_close(*(with_gradients(layer, inputs) for layer in layers))


def test_an_image_does_not_depend_on_its_neighbours_in_the_batch():
    images, weight = problem(3, 3, 5, 9, 9)
    images[0] = images[2] = torch.nan
    assert torch.equal(conv3x3(images, weight)[1:2], conv3x3(images[1:2], weight))


def test_second_derivatives():
    def gradient(backend, images, weight):
        loss = conv3x3(images, weight, upsample=True, backend=backend).square().sum()
        return torch.autograd.grad(loss, images, create_graph=True)

    inputs = problem(2, 3, 4, 5, 6)
    assert_close(*(with_gradients(partial(gradient, b), inputs) for b in ("fused", "torch")))


def test_a_weight_that_does_not_fit_raises():
    images, weight = problem(1, 4, 4, 5, 5)
    for wrong in (weight[:, 1:], weight[..., 1:], weight.double()):
        with pytest.raises(RuntimeError):
            conv3x3(images, wrong, backend="fused")


@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize("outputs", [3, 10])
def test_the_forms_for_cudnn_are_the_same_convolution(upsample, outputs):
    torch.manual_seed(0)
    inputs = doubles(torch.randn(2, 5, 4, 7), torch.randn(outputs, 5, 3, 3))

    def for_cudnn(images, weight):
        return convolve(images, cudnn_filter(weight, upsample, images.dtype), upsample, outputs)

    expected = with_gradients(lambda *x: reference(*x, upsample=upsample), inputs)
    assert_close(with_gradients(for_cudnn, inputs), expected, 1e-12)
