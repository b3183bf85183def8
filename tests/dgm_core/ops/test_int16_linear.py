import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dgm_core.ops import Int16Linear, using_backend
from tests.support import (
    assert_relative,
    doubles,
    fused_operators,
    needs_kernels,
    strided,
    with_gradients,
)

pytestmark = needs_kernels
fused = using_backend("fused")


@given(rows=st.integers(1, 15), inputs=st.integers(1, 400), outputs=st.integers(1, 50))
def test_matches_float64_better_than_bfloat16_does(rows, inputs, outputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs), torch.randn(outputs)
    values = strided(torch.randn(2, rows, inputs))
    exact = with_gradients(lambda x: F.linear(x, *doubles(weight, bias)), doubles(values))
    found = with_gradients(fused(Int16Linear(weight, bias)), [values])
    assert_relative(found, exact, 1e-3, floor=inputs**0.5)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_matches_float64_on_the_rows_that_come_nearest_to_overflow(scale):
    weight = torch.cat([torch.ones(1, 4096), -torch.ones(1, 4096), torch.eye(1, 4096)])
    values = scale * torch.cat([weight, torch.zeros(1, 4096)])
    found = fused(Int16Linear(weight, torch.zeros(3)))(values)
    assert_relative(found[:3], values[:3].double() @ weight.double().T, 1e-3, floor=0)
    assert not found[3].any()


@pytest.mark.parametrize("fault", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row(fault):
    values = torch.ones(3, 21)
    values[1, 19] = fault
    found = fused(Int16Linear(torch.ones(5, 21), torch.zeros(5)))(values)
    assert found.isfinite().sum(1).tolist() == [5, 0, 5]


def test_only_the_kernel_rounds():
    layer, values = Int16Linear(torch.randn(5, 70), torch.randn(5)), torch.randn(3, 70)
    assert "int16_linear" in fused_operators(lambda: fused(layer)(values))
    with using_backend("torch"):
        assert torch.equal(layer(values), F.linear(values, layer.weight, layer.bias))
    assert fused(layer)(values[:0]).shape == (0, 5)
    with pytest.raises(RuntimeError):
        fused(layer)(values[:, 1:])
