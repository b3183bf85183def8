"""The MMD and DAMSM operators under torch's machinery."""

from functools import partial

import pytest
import torch

from dgm_core.ops import damsm_scores, mmd2
from tests.support import (
    DEVICES,
    TOLERANCES,
    assert_close,
    assert_relative,
    doubles,
    needs_kernels,
    with_gradients,
)

pytestmark = needs_kernels
LENGTHS = torch.tensor([4, 1, 3])
CASES = {
    "mmd2": (mmd2, [(9, 8), (7, 8)]),
    "damsm_scores": (partial(damsm_scores, lengths=LENGTHS), [(2, 6, 5), (3, 4, 5)]),
}


@pytest.fixture(params=CASES)
def case(request):
    torch.manual_seed(0)
    operator, shapes = CASES[request.param]
    return operator, [torch.randn(shape) for shape in shapes]


@pytest.mark.parametrize("device", DEVICES)
def test_opcheck(device):
    def tracked(*shape):
        return torch.randn(shape, device=device, requires_grad=True)

    sigmas, ops = torch.tensor([1.0, 3.0], device=device), torch.ops.dgm_core
    rows = torch.randn(4, 5, device=device)
    matched = tracked(2, 6, 5), tracked(3, 4, 5), LENGTHS.to(device), 4.0, 5.0
    for operator, arguments in [
        (ops.mmd2, (tracked(9, 8), 4, sigmas, 0, True, True, True)),
        (ops.kernel_sums, (rows, rows, rows, sigmas, 1, 1, True)),
        (ops.damsm_scores, matched),
        (ops.damsm_scores, (*matched, device == "cpu")),
        (ops.norm_penalties, (tracked(3, 7), 1.0, False)),
        (ops.mix_rows, (rows, rows + 1, rows[:, 0])),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_half_precision_and_autocast(case, dtype, backend):
    operator, inputs = case
    inputs = [tensor.to(dtype) for tensor in inputs]
    found = with_gradients(torch.autocast("cpu", dtype)(partial(operator, backend=backend)), inputs)
    assert [tensor.dtype for tensor in found] == [torch.float32, dtype, dtype]
    assert_relative(found, with_gradients(operator, doubles(*inputs)), TOLERANCES[dtype])


def test_compiles_as_one_graph(case):
    operator, inputs = case
    compiled = torch.compile(partial(operator, backend="fused"), fullgraph=True)
    assert_relative(with_gradients(compiled, inputs), with_gradients(operator, doubles(*inputs)))


def test_second_derivatives_and_transforms(case):
    operator, inputs = case

    def gradient(backend, *inputs):
        return torch.autograd.grad(
            operator(*inputs, backend=backend).square().sum(), inputs, create_graph=True
        )

    assert_close(
        with_gradients(partial(gradient, "fused"), inputs),
        with_gradients(partial(gradient, "torch"), doubles(*inputs)),
    )
    total = lambda *x, **options: operator(*x, **options).sum()  # noqa: E731
    tracked = inputs[0].clone().requires_grad_()
    assert_relative(
        [torch.func.grad(total)(*inputs)], torch.autograd.grad(total(tracked, inputs[1]), tracked)
    )
    with pytest.raises(ValueError, match="transforms"):
        torch.func.grad(partial(total, backend="fused"))(*inputs)
