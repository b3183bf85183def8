import importlib
from functools import partial

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from dgm_core.ops import kernel_sums, mmd2, using_backend
from dgm_core.ops.kernel_sums import KERNELS
from tests.support import (
    DEVICES,
    assert_close,
    assert_relative,
    doubles,
    needs_gpu,
    needs_kernels,
    strided,
    with_gradients,
)

pytestmark = needs_kernels


def samples(n, m, size, offset=0.0):
    torch.manual_seed(0)
    return torch.randn(n, size) + offset, 1.3 * torch.randn(m, size) + 0.5 + offset


def bandwidths_for(kernel, size):
    return None if kernel in ("energy", "polynomial") else [0.3 * size**0.5, 2 * size**0.5]


def argument(a, b, kernel):
    return a @ b.T if kernel == "polynomial" else (a[:, None] - b).square().sum(2)


def profile(t, kernel, sigmas, size):
    if kernel == "polynomial":
        return (t / size + 1) ** 3
    if kernel == "energy":
        return -torch.where(t > 0, t.clamp(min=1e-300).sqrt(), 0)
    formula = {
        "gaussian": lambda u: (-u / 2).exp(),
        "rational_quadratic": lambda u: 1 / (1 + u / 2),
        "inverse_multiquadric": lambda u: (1 + u).rsqrt(),
    }[kernel]
    return sum(formula(t / sigma**2) for sigma in sigmas)


def terms(x, y, sigmas, kernel, unbiased):
    def mean(a, b, skip):
        matrix = profile(argument(a, b, kernel), kernel, sigmas, a.shape[1])
        return matrix[~torch.eye(len(a), dtype=torch.bool)].mean() if skip else matrix.mean()

    return torch.stack([mean(x, x, unbiased), mean(y, y, unbiased), -2 * mean(x, y, False)])


def check(x, y, sigmas, kernel, unbiased, backend="fused"):
    options = sigmas, kernel, unbiased
    value, *gradients = with_gradients(lambda *z: mmd2(*z, *options, backend), [x, y])
    exact = [tensor.cpu().double() for tensor in (x, y)]
    expected, *expected_gradients = with_gradients(lambda *z: terms(*z, *options).sum(), exact)
    assert abs(value.item() - expected) <= 1e-5 * terms(*exact, *options).abs().max()
    assert_relative([torch.cat(gradients)], [torch.cat(expected_gradients)])


@pytest.mark.parametrize("device", DEVICES)
@given(
    shape=st.tuples(st.integers(2, 200), st.integers(2, 200), st.integers(1, 40)),
    kernel=st.sampled_from(KERNELS),
    unbiased=st.booleans(),
    offset=st.sampled_from([0.0, 1000.0]),
)
@example(shape=(5, 7, 20_000), kernel="gaussian", unbiased=True, offset=1000.0)
@example(shape=(700, 500, 1), kernel="energy", unbiased=False, offset=0.0)
def test_matches_float64(device, shape, kernel, unbiased, offset):
    x, y = (strided(z.to(device)) for z in samples(*shape, offset * (kernel != "polynomial")))
    check(x, y, bandwidths_for(kernel, shape[2]), kernel, unbiased)


@pytest.mark.parametrize("kernel", ["gaussian", "energy"])
@pytest.mark.parametrize("size", [2, 24])
@pytest.mark.parametrize("device", DEVICES)
def test_matches_float64_on_tight_clusters_and_duplicates(kernel, size, device):
    x, y = (0.01 * z + 100 * (torch.arange(len(z)) % 3)[:, None] for z in samples(150, 130, size))
    x[3] = y[0] = x[0]
    check(x.to(device), y.to(device), [0.03] if kernel == "gaussian" else None, kernel, False)


@needs_gpu
@pytest.mark.parametrize("kernel", ["gaussian", "polynomial"])
def test_matches_float64_over_several_cuda_tiles(kernel):
    x, y = (z.cuda() for z in samples(4101, 2051, 33))
    options = bandwidths_for(kernel, 33), kernel
    for operator, inputs in [
        (lambda *z: with_gradients(lambda *w: mmd2(*w, *options), z), (x, y)),
        (lambda *z: [kernel_sums(*z, *options, 1, True)], (x, y, y[:, :3])),
    ]:
        with using_backend("fused"):
            found = operator(*inputs)
        assert_relative(found, operator(*doubles(*inputs)))


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_matches_float64_however_threads_share_the_work(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(*samples(500, 390, 8), [3.0], "gaussian", True)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("pairs", [100, 10**6])
def test_the_fallback_whole_and_in_chunks(kernel, unbiased, pairs, monkeypatch):
    monkeypatch.setattr(importlib.import_module("dgm_core.ops.kernel_sums"), "PAIRS_AT_ONCE", pairs)
    inputs = samples(21, 17, 9, 1000.0 * (kernel != "polynomial"))
    check(*inputs, bandwidths_for(kernel, 9), kernel, unbiased, "torch")


@pytest.mark.parametrize("size", [3, 12, 20])
@pytest.mark.parametrize("tracked", [0, 1])
@pytest.mark.parametrize("device", DEVICES)
def test_the_gradient_of_one_sample_alone(size, tracked, device):
    inputs = [z.to(device) for z in samples(300, 200, size)]
    inputs[tracked].requires_grad_()
    assert_relative(
        *(
            torch.autograd.grad(mmd2(*inputs, backend=b), inputs[tracked])
            for b in ("fused", "torch")
        )
    )


def test_default_bandwidths_follow_the_median_distance():
    x, y = samples(20, 30, 4)
    median = torch.pdist(torch.cat([x, y])).median().item()
    sigmas = [median * factor for factor in (0.25, 0.5, 1, 2, 4)]
    assert_close(
        with_gradients(mmd2, [x, y]), with_gradients(partial(mmd2, bandwidths=sigmas), [x, y]), 1e-6
    )
    assert mmd2(torch.ones(5, 2), torch.ones(4, 2)) == pytest.approx(0, abs=1e-6)


def test_learned_bandwidths_get_their_gradient():
    x, y = samples(9, 8, 3)
    found = with_gradients(lambda sigmas: mmd2(x, y, sigmas), [torch.tensor([0.7, 2.0])])
    exact = with_gradients(
        lambda s: terms(*doubles(x, y), s, "gaussian", True).sum(),
        [torch.tensor([0.7, 2.0]).double()],
    )
    assert_close(found, exact, 1e-5)


@pytest.mark.parametrize("size", [2, 12, 20])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fault", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("device", DEVICES)
def test_nan_and_infinity_are_not_hidden(size, kernel, fault, backend, device):
    x, y = (z.to(device) for z in samples(9, 8, size))
    x[4, 1] = fault
    assert mmd2(x, y, kernel=kernel, backend=backend).isnan()
    assert kernel_sums(y, x, x.new_ones(9, 1), kernel=kernel, backend=backend).isnan().all()


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("size", [2, 12, 20])
@pytest.mark.parametrize("device", DEVICES)
def test_one_outlier_costs_the_other_pairs_no_digits(size, backend, device):
    x, y = samples(60, 50, size)
    x[0, 0] = 1e9
    exact = terms(*doubles(x, y), [3.0], "gaussian", True).sum().item()
    found = mmd2(x.to(device), y.to(device), 3.0, backend=backend)
    assert found.item() == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["fused", "torch"])
@given(
    shape=st.tuples(st.integers(1, 300), st.integers(2, 120), st.integers(5, 20)),
    width=st.integers(1, 40),
    kernel=st.sampled_from(KERNELS),
    derivative=st.integers(0, 2),
    skip=st.booleans(),
)
def test_kernel_sums_matches_float64(device, backend, shape, width, kernel, derivative, skip):
    (a, b), values, sigmas = (
        samples(*shape),
        torch.randn(shape[1], width),
        bandwidths_for(kernel, shape[2]),
    )
    t = argument(*doubles(a, b), kernel).requires_grad_()
    matrix = profile(t, kernel, sigmas, shape[2])
    for _ in range(derivative):
        (matrix,) = torch.autograd.grad(matrix.sum(), t, create_graph=True)
    matrix = matrix * (1 - skip * torch.eye(*shape[:2]))
    found = kernel_sums(
        a.to(device), b.to(device), values.to(device), sigmas, kernel, derivative, skip, backend
    )
    assert_relative([found], [matrix @ values.double()], floor=0.1 * matrix.abs().max())


@pytest.mark.parametrize(
    "options",
    [
        {"x": torch.ones(3)},
        {"x": torch.ones(3, 5)},
        {"x": torch.ones(1, 2)},
        {"x": torch.ones(3, 2).long()},
        {"x": torch.ones(3, 2).double()},
        {"kernel": "laplace"},
        {"bandwidths": []},
        {"bandwidths": [1, 0]},
        {"bandwidths": torch.tensor(-1.0)},
        {"bandwidths": 1, "kernel": "energy"},
    ],
)
def test_bad_arguments_raise(options):
    with pytest.raises(ValueError, match=r"mmd2|bandwidths"):
        mmd2(**{"x": torch.ones(3, 2), "y": torch.ones(3, 2)} | options)
