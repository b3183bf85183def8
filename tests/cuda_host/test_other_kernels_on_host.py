"""The real CUDA kernel bodies of the MMD, DAMSM and the gradient penalty, on the host."""

import pytest
import torch

from dgm_core.ops import damsm_scores, kernel_sums, mmd2
from dgm_core.ops.gradient_penalty import norm_penalties
from dgm_core.ops.kernel_sums import KERNELS
from tests.cuda_host.harness import MEMORY, RACES, run_on_files
from tests.support import assert_close, assert_relative, doubles, output_gradient, with_gradients


@pytest.fixture
def run(host_program, tmp_path):
    torch.manual_seed(0)

    def on_host(sanitizers, name, settings, **tensors):
        command = [*host_program("other_kernels", sanitizers), name]
        return run_on_files(command, tmp_path, {"settings": torch.tensor(settings), **tensors})

    return on_host


def run_sums(run, sanitizers, kernel, a, b, values, skip, derivative, split, slices):
    """Also returns the bandwidths that it used."""
    sigmas = None if kernel in ("energy", "polynomial") else [2.0, 5.0]
    sizes = len(a), len(b), a.shape[1], skip, derivative, values.shape[1], split, slices
    files = run(
        sanitizers,
        "kernel_sums",
        [KERNELS.index(kernel), len(sigmas or []), *sizes],
        a=a,
        b=b,
        values=values,
        bandwidths=torch.tensor(sigmas or []),
        result=torch.zeros(slices, len(a), values.shape[1]),
        totals=torch.zeros(-(-len(a) // 64) * slices, dtype=torch.float64),
    )
    return files["totals"].sum(), files["result"].sum(0), sigmas


@pytest.mark.parametrize(
    ("sanitizers", "kernel", "size", "unbiased", "slices"),
    [
        *((MEMORY, kernel, 19, True, 2) for kernel in KERNELS),
        (MEMORY, "energy", 1, False, 1),
        (RACES, "gaussian", 17, False, 1),
    ],
)
def test_mmd2(run, sanitizers, kernel, size, unbiased, slices):
    offset = 1000 * (kernel != "polynomial")
    x, y = torch.randn(70, size) + offset, torch.randn(61, size) + 1 + offset
    points = torch.cat([x, y])
    *found, sigmas = run_sums(
        run, sanitizers, kernel, points, points, points, unbiased, 1, 70, slices
    )
    value, *gradients = with_gradients(lambda *z: mmd2(*z, sigmas, kernel, unbiased), doubles(x, y))
    assert_relative([found[0], found[1] * output_gradient(value)], [value, torch.cat(gradients)])


@pytest.mark.parametrize("derivative", range(3))
def test_kernel_sums(run, derivative):
    inputs = torch.randn(5, 3), torch.randn(131, 3), torch.randn(131, 18)
    _, found, sigmas = run_sums(
        run, MEMORY, "inverse_multiquadric", *inputs, True, derivative, 0, 2
    )
    assert_relative(
        [found], [kernel_sums(*doubles(*inputs), sigmas, "inverse_multiquadric", derivative, True)]
    )


@pytest.mark.parametrize(
    ("sanitizers", "regions", "size", "width", "blocks"),
    [(MEMORY, 1, 4, 1, 1), (MEMORY, 131, 9, 26, 3), (MEMORY, 7, 130, 5, 4), (RACES, 34, 33, 9, 1)],
)
def test_damsm_scores(run, sanitizers, regions, size, width, blocks):
    codes, words = torch.randn(2, regions, size), torch.randn(2, width, size) * 2 / size**0.5
    lengths, blank = torch.tensor([width, 1]), torch.full((2, 2), torch.nan)
    words[1, 1:] = torch.nan
    files = run(
        sanitizers,
        "damsm_scores",
        [2, regions, size, 2, width, blocks],
        regions=codes,
        words=words,
        lengths=lengths,
        scores=blank,
        gradient=output_gradient(blank),
        of_regions=torch.zeros_like(codes),
        of_words=torch.zeros_like(words),
    )
    exact = with_gradients(lambda *x: damsm_scores(*x, lengths), doubles(codes, words))
    assert_relative([files[name] for name in ("scores", "of_regions", "of_words")], exact)


@pytest.mark.parametrize(
    ("sanitizers", "width", "one_sided"),
    [(MEMORY, 1, True), (MEMORY, 2051, False), (RACES, 300, False)],
)
def test_gradient_penalty(run, sanitizers, width, one_sided):
    (real, fake), mix = torch.randn(2, 3, width), torch.rand(3)
    real[1] = 0
    blanks = dict.fromkeys(["mixed", "gradient"], real * torch.nan)
    blanks |= dict.fromkeys(["penalties", "slopes"], mix * torch.nan)
    files = run(
        sanitizers,
        "gradient_penalty",
        [3, width, one_sided],
        real=real,
        fake=fake,
        mix=mix,
        **blanks,
    )
    tracked = real.double().requires_grad_()
    penalties = norm_penalties(tracked, 1.0, one_sided)
    exact = fake.lerp(real, mix[:, None]), penalties, *torch.autograd.grad(penalties.sum(), tracked)
    assert_close([files[name] for name in ("mixed", "penalties", "gradient")], exact, 1e-5)
