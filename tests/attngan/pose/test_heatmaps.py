"""The fused pose maps against their reference in torch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from attngan.pose.heatmaps import Heatmaps
from attngan.pose.skeleton import Skeleton
from dgm_core.ops import using_backend
from tests.support import assert_close, doubles, fused_operators, needs_kernels, strided

pytestmark = needs_kernels
NAMES = ("nose", "left ear", "right ear", "tail")
BONES = (("nose", "left ear"), ("nose", "right ear"), ("nose", "tail"), ("left ear", "tail"))


def all_maps(heatmaps, keypoints, size, background):
    both = heatmaps(keypoints, size, background), heatmaps.fine(keypoints, size, background)
    return [heatmaps(keypoints, size), *both]


@given(st.integers(0, 9999), st.integers(1, 3), st.integers(1, 70), st.integers(0, len(BONES)))
def test_matches_float64_for_hidden_faint_and_outlying_keypoints(seed, batch, size, bones):
    torch.manual_seed(seed)
    heatmaps = Heatmaps(Skeleton(NAMES, BONES[:bones]))
    visible = torch.tensor([0, 0, 0.3, 1, 1])[torch.randint(5, (batch, 4, 1))]
    keypoints = torch.cat([1.6 * torch.rand(batch, 4, 2) - 0.3, visible], 2)
    background = torch.randn(batch, 5, 4, 4)
    found = all_maps(heatmaps, strided(keypoints), size, strided(background))
    keypoints, background = doubles(keypoints, background)
    # The hull is cut off at 1e-4, and rounding can put a value on either side of that.
    assert_close(found, all_maps(heatmaps.double(), keypoints, size, background), 2e-4)


def test_the_kernel_runs_unless_torch_or_a_gradient_is_asked_for():
    heatmaps, keypoints = Heatmaps(Skeleton(NAMES, BONES)), torch.rand(1, 4, 3)
    assert fused_operators(lambda: heatmaps(keypoints, 8)) == {"pose_maps"}
    with using_backend("torch"):
        assert not fused_operators(lambda: heatmaps(keypoints, 8))
    assert heatmaps(keypoints.requires_grad_(), 8).requires_grad


def test_inputs_that_do_not_fit_raise():
    heatmaps = Heatmaps(Skeleton(NAMES, BONES))
    for keypoints, background in [
        (torch.rand(1, 3, 3), None),
        (torch.rand(1, 4, 2), None),
        (torch.rand(1, 4, 3), torch.rand(2, 5, 4, 4)),
    ]:
        with pytest.raises(RuntimeError, match="pose_maps"):
            heatmaps(keypoints, 8, background)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
def test_a_wild_keypoint_leaves_other_images_alone(value):
    heatmaps, keypoints = Heatmaps(Skeleton(NAMES, BONES)), torch.rand(3, 4, 3)
    keypoints[::2, 0, :2] = value
    assert torch.equal(heatmaps(keypoints, 16)[1], heatmaps(keypoints[1:2], 16)[0])
