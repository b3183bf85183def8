import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dgm_core.ops import image_head
from tests.support import assert_close, doubles, needs_kernels, with_gradients

pytestmark = needs_kernels


def problem(batch, channels, half_height, half_width):
    torch.manual_seed(0)
    return (
        torch.randn(batch, channels, 2 * half_height, 2 * half_width),
        torch.randn(3, channels, 3, 3),
        torch.randn(batch, 3, half_height, half_width),
    )


def plain(features, weight, canvas):
    enlarged = F.interpolate(canvas, scale_factor=2, mode="bilinear")
    return F.conv2d(features, weight, padding=1) + enlarged


@given(st.tuples(*(st.integers(1, most) for most in (3, 40, 9, 9))), st.integers(1, 5))
def test_matches_float64_however_threads_share_the_rows(shape, threads):
    features, weight, canvas = inputs = problem(*shape)
    odd = features[:, :, 1:, 1:]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        found = [image_head(features, weight, canvas), image_head(odd, weight)]
    finally:
        torch.set_num_threads(before)
    assert_close(found, [plain(*doubles(*inputs)), F.conv2d(*doubles(odd, weight), padding=1)])


@pytest.mark.parametrize("scale", [1e-4, 0.1, 1e4])
def test_the_tanh_matches_float64_and_stays_in_range(scale):
    features, weight, canvas = problem(2, 5, 3, 7)
    inputs = scale * features, weight, scale * canvas
    found = image_head(*inputs, tanh=True)
    assert_close([found], [plain(*doubles(*inputs)).tanh()])
    assert found.abs().max() <= 1
    assert image_head(features * torch.nan, weight, tanh=True).isnan().all()


def test_gradients_reach_every_input():
    inputs = problem(2, 16, 5, 6)
    assert_close(with_gradients(image_head, inputs), with_gradients(plain, doubles(*inputs)))


def test_an_image_does_not_depend_on_its_neighbours_in_the_batch():
    features, weight, canvas = problem(3, 5, 3, 3)
    features[0] = features[2] = canvas[0] = canvas[2] = torch.nan
    alone = image_head(features[1:2], weight, canvas[1:2])
    assert torch.equal(image_head(features, weight, canvas)[1:2], alone)


def test_inputs_that_do_not_fit_raise():
    features, weight, canvas = problem(2, 4, 3, 3)
    for wrong in (weight[:, 1:], canvas), (weight, canvas[:1]), (weight, canvas.double()):
        with pytest.raises(RuntimeError):
            image_head(features, *wrong)
