import copy

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dgm_core.ops import GatedBatchNorm
from tests.support import assert_close, needs_kernels, output_gradient

pytestmark = needs_kernels


def results(network, norm, images):
    images = images.clone().requires_grad_()
    network(images.flip(0) * 2)
    output = network(images)
    gradients = torch.autograd.grad(output, [images, *norm.parameters()], output_gradient(output))
    return output, *gradients, norm.running_mean, norm.running_var


@given(
    st.tuples(st.integers(2, 4), st.integers(1, 40), st.integers(2, 9), st.integers(2, 9)),
    st.sampled_from([0.1, None]),
    st.sampled_from([0.0, 30.0]),
)
def test_matches_float64(shape, momentum, offset):
    torch.manual_seed(0)
    images = torch.randn(shape[0], 2 * shape[1], *shape[2:]) + offset
    fused = GatedBatchNorm(2 * shape[1], "fused")
    plain = nn.BatchNorm2d(2 * shape[1], momentum=momentum).double()
    fused.momentum = momentum
    for parameter in fused.parameters():
        nn.init.normal_(parameter)
    plain.load_state_dict(copy.deepcopy(fused.state_dict()))
    exact = results(nn.Sequential(plain, nn.GLU(1)), plain, images.double())
    assert_close(results(fused, fused, images), exact)


def test_second_derivatives():
    images = torch.randn(3, 4, 5, 5, generator=torch.manual_seed(0)).requires_grad_()
    found = []
    for backend in ("fused", "torch"):
        loss = GatedBatchNorm(4, backend)(images).square().sum()
        (first,) = torch.autograd.grad(loss, images, create_graph=True)
        found.append(torch.autograd.grad(first.square().sum(), images))
    assert_close(*found)
