import copy

import pytest
import torch
from torch.nn import functional as F

from dgm_core.ops import FrozenLinear
from tests.support import TOLERANCES, assert_close, doubles, strided, with_gradients


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_agrees_with_float64_whatever_rows_follow_the_first(dtype):
    torch.manual_seed(0)
    weight, bias = (torch.randn(51, 37) / 6).to(dtype), torch.randn(51).to(dtype)
    layer = FrozenLinear(weight, bias)
    for shape in [(3, 65, 37), (1, 37), (37,), (2, 3, 5, 37)]:
        rows = strided(torch.randn(shape).to(dtype))
        exact = with_gradients(lambda x: F.linear(x, *doubles(weight, bias)), doubles(rows))
        assert_close(with_gradients(layer, [rows]), exact, TOLERANCES[dtype])


def test_it_can_be_copied_and_converted_after_use():
    layer, rows = FrozenLinear(torch.randn(5, 7), torch.randn(5)), torch.randn(3, 7)
    expected = layer(rows)
    assert torch.equal(copy.deepcopy(layer)(rows), expected)
    assert_close([layer.bfloat16()(rows.bfloat16())], [expected], 3e-2)
    assert layer(rows[:0].bfloat16()).shape == (0, 5)
