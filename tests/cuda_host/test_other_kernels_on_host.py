"""The real CUDA code of the MMD, DAMSM, the gradient penalty and the norm, on the host."""

import pytest
import torch

from dgm_core.ops import damsm_scores, kernel_sums
from dgm_core.ops.gated_norm import activated
from dgm_core.ops.gradient_penalty import norm_penalties
from dgm_core.ops.kernel_sums import KERNELS
from tests.cuda_host.harness import MEMORY, RACES, run_on_files
from tests.dgm_core.ops.test_mmd2 import bandwidths_for, samples, terms
from tests.support import (
    TOLERANCES,
    assert_close,
    assert_relative,
    doubles,
    output_gradient,
    with_gradients,
)


@pytest.fixture
def run(host_program, tmp_path):
    torch.manual_seed(0)

    def on_host(sanitizers, name, settings, **tensors):
        command = [*host_program("other_kernels", sanitizers), name]
        return run_on_files(command, tmp_path, {"settings": torch.tensor(settings), **tensors})

    return on_host


def run_sums(run, sanitizers, kernel, sigmas, a, b, values, skip, derivative, **options):
    """Up to 16 dimensions the work is cut into `slices`, and beyond that into tiles of `side`."""
    split, tracked = options.get("split", 0), options.get("tracked", (True, True))
    slices, side = options.get("slices", 1), options.get("side", 2048)
    sizes = len(a), len(b), a.shape[1], skip, derivative, values.shape[1], split, slices
    files = run(
        sanitizers,
        "kernel_sums",
        [KERNELS.index(kernel), len(sigmas or []), *sizes, *tracked, side],
        a=a,
        b=b,
        values=values,
        bandwidths=torch.tensor(sigmas or []),
        result=torch.zeros(slices, len(a) * any(tracked), values.shape[1]),
        totals=torch.zeros(len(a), dtype=torch.float64),
    )
    return files["totals"].sum(), files["result"].sum(0) if any(tracked) else None


def check_mmd2(run, sanitizers, kernel, sigmas, x, y, unbiased, tracked=(True, True), **options):
    points = [torch.cat([x, y])] * 3
    options |= {"split": len(x), "tracked": tracked}
    total, gradient = run_sums(run, sanitizers, kernel, sigmas, *points, unbiased, 1, **options)
    value, *gradients = with_gradients(
        lambda *z: terms(*z, sigmas, kernel, unbiased).sum(), doubles(x, y)
    )
    assert_relative([total], [value])
    if any(tracked):
        expected = torch.cat([part * flag for part, flag in zip(gradients, tracked, strict=True)])
        assert_relative([gradient * output_gradient(value)], [expected])


@pytest.mark.parametrize(
    ("sanitizers", "kernel", "size", "unbiased", "slices"),
    [
        *((MEMORY, kernel, 13, True, 2) for kernel in KERNELS),
        (MEMORY, "energy", 1, False, 1),
        (RACES, "gaussian", 16, False, 1),
    ],
)
def test_mmd2_in_few_dimensions(run, sanitizers, kernel, size, unbiased, slices):
    inputs = samples(70, 61, size, 1000 * (kernel != "polynomial"))
    sigmas = bandwidths_for(kernel, size)
    check_mmd2(run, sanitizers, kernel, sigmas, *inputs, unbiased, slices=slices)


@pytest.mark.parametrize(
    ("kernel", "shape", "unbiased", "tracked", "side"),
    [
        *((kernel, (7, 4, 19), True, (True, True), 5) for kernel in KERNELS),
        ("polynomial", (3, 2, 20), False, (True, False), 2),
        ("energy", (1, 3, 17), False, (False, True), 2),
        ("gaussian", (3, 2, 131), True, (True, False), 2048),
        ("gaussian", (3, 2, 17), False, (False, False), 2048),
    ],
)
def test_mmd2_in_tiles(run, kernel, shape, unbiased, tracked, side):
    inputs = samples(*shape, 1000 * (kernel != "polynomial"))
    sigmas = bandwidths_for(kernel, shape[2])
    check_mmd2(run, MEMORY, kernel, sigmas, *inputs, unbiased, tracked, side=side)


@pytest.mark.parametrize(
    ("sanitizers", "kernel", "shape", "clusters", "side"),
    [(MEMORY, "energy", (7, 5, 35), 3, 4), (RACES, "gaussian", (3, 34, 17), 30, 2048)],
)
def test_mmd2_in_tiles_on_tight_clusters_and_duplicates(
    run, sanitizers, kernel, shape, clusters, side
):
    centres = 100 * torch.randn(clusters, shape[2])
    x, y = (0.01 * z + centres[torch.arange(len(z)) % clusters] for z in samples(*shape))
    y[0] = x[0]
    sigmas = [0.05] if kernel == "gaussian" else None
    check_mmd2(run, sanitizers, kernel, sigmas, x, y, False, side=side)


@pytest.mark.parametrize("outlier", [1e9, 1e25])
def test_in_tiles_an_outlier_costs_the_other_pairs_no_digits(run, outlier):
    x, y = samples(3, 4, 17)
    x[0, 0] = outlier
    points = [torch.cat([x, y])] * 3
    total, _ = run_sums(run, MEMORY, "gaussian", [3.0], *points, True, 1, split=3)
    assert_relative([total], [terms(*doubles(x, y), [3.0], "gaussian", True).sum()])


@pytest.mark.parametrize("derivative", range(3))
@pytest.mark.parametrize(
    ("shape", "options"),
    [((5, 131, 3), {"slices": 2}), ((5, 8, 17), {"side": 3})],
    ids=["few dimensions", "tiles"],
)
def test_kernel_sums(run, derivative, shape, options):
    inputs, kernel = (*samples(*shape), torch.randn(shape[1], 18)), "inverse_multiquadric"
    _, found = run_sums(run, MEMORY, kernel, [2.0, 5.0], *inputs, True, derivative, **options)
    assert_relative([found], [kernel_sums(*doubles(*inputs), [2.0, 5.0], kernel, derivative, True)])


def test_kernel_sums_in_a_tile_wider_than_a_block(run):
    (a, b), values = samples(2, 131, 17, 1000), torch.randn(131, 1)
    b[130] = a[1] + 0.01
    _, found = run_sums(run, MEMORY, "energy", None, a, b, values, False, 2)
    assert_relative([found], [kernel_sums(*doubles(a, b, values), None, "energy", 2)])


def run_damsm(run, sanitizers, regions, words, lengths, tile_floats, gammas=(4, 5)):
    """The scores, both gradients, and the bytes of scratch memory that backward took."""
    blank = torch.full((len(regions), len(words)), torch.nan)
    files = run(
        sanitizers,
        "damsm_scores",
        [*regions.shape, *words.shape[:2], tile_floats, *gammas],
        regions=regions,
        words=words,
        lengths=lengths,
        scores=blank,
        gradient=output_gradient(blank),
        of_regions=torch.zeros_like(regions),
        of_words=torch.zeros_like(words),
        bytes=torch.tensor([0]),
    )
    return [files[name] for name in ("scores", "of_regions", "of_words", "bytes")]


@pytest.mark.parametrize(
    ("sanitizers", "images", "regions", "size", "lengths", "tile_floats"),
    [
        (MEMORY, 2, 1, 4, [1, 1], 1),
        (MEMORY, 2, 131, 9, [26, 1], 2**24),
        (MEMORY, 2, 7, 130, [5, 1], 2**24),
        (MEMORY, 1, 515, 515, [2], 2**24),
        (MEMORY, 3, 5, 7, [2, 3, 1], 500),  # tiles of 2 × 2, and what is left over
        (RACES, 2, 34, 33, [9, 1], 2**24),
    ],
)
def test_damsm_scores(run, sanitizers, images, regions, size, lengths, tile_floats):
    codes = torch.randn(images, regions, size)
    words, lengths = torch.randn(len(lengths), max(lengths), size), torch.tensor(lengths)
    words = words * 2 / size**0.5
    words[torch.arange(words.shape[1]) >= lengths[:, None]] = torch.nan
    *found, used = run_damsm(run, sanitizers, codes, words, lengths, tile_floats)
    exact = with_gradients(lambda *x: damsm_scores(*x, lengths), doubles(codes, words))
    assert_relative(found, exact)
    one_pair = words.shape[1] * (3 * (regions + 3) + size + 8)
    assert used <= words.nbytes + 4 * max(tile_floats, one_pair)


@pytest.mark.parametrize("gammas", [(-2, 1), (500, 500)])
def test_damsm_scores_with_a_blank_image_and_other_gammas(run, gammas):
    codes, words, lengths = torch.randn(2, 7, 5), torch.randn(2, 3, 5), torch.tensor([3, 2])
    codes[0] = 0
    *found, _ = run_damsm(run, MEMORY, codes, words, lengths, 2**24, gammas)
    exact = with_gradients(lambda *x: damsm_scores(*x, lengths, *gammas), doubles(codes, words))
    assert_relative(found, exact)
    assert_relative([found[1][1]], [exact[1][1]])  # the blank image's gradient dwarfs the other's


def test_a_caption_length_out_of_range_scores_nan_and_spoils_no_other(run):
    codes, words, lengths = (
        torch.randn(1, 3, 5),
        torch.randn(3, 2, 5),
        torch.tensor([0, 2, 2**32 + 1]),
    )
    scores, of_regions, of_words, _ = run_damsm(run, MEMORY, codes, words, lengths, 2**24)
    assert scores[:, [0, 2]].isnan().all()
    assert_relative([scores[:, 1:2]], [damsm_scores(*doubles(codes, words[1:2]), lengths[1:2])])
    assert of_regions.isfinite().all() and not of_words[[0, 2]].any()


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


@pytest.mark.parametrize(
    ("sanitizers", "dtype", "rows", "width", "kind"),
    [
        (MEMORY, torch.float32, 700, 24, "gate"),
        (MEMORY, torch.float32, 2, 4, "skip"),
        (MEMORY, torch.float32, 61, 268, "leak"),
        (MEMORY, torch.bfloat16, 90, 96, "gate"),
        (MEMORY, torch.float16, 90, 12, "skip"),
        (MEMORY, torch.float32, 33, 20, "bias gate skip"),
        (MEMORY, torch.bfloat16, 33, 20, "bias skip leak"),
        (RACES, torch.float32, 50, 40, "gate"),
    ],
)
def test_gated_norm(host_program, tmp_path, sanitizers, dtype, rows, width, kind):
    torch.manual_seed(0)
    gated, normed, slope = "gate" in kind, "bias" not in kind, 0.2 if "leak" in kind else 1
    channels = width << gated
    images = (torch.randn(rows, channels, 1, 1) + 30 * normed).to(dtype)
    skip = torch.randn(rows, width, 1, 1).to(dtype) if "skip" in kind else None
    weight, bias = torch.randn(2, channels)

    def exact(x, weight, bias):
        y = torch.batch_norm(x, weight, bias, None, None, True, 0, 1e-5, False)
        y = y if normed else x + bias[:, None, None] + 0 * y
        return activated(y, skip, gated, slope)

    expected = with_gradients(exact, doubles(images, weight, bias))
    settings = [list(TOLERANCES).index(dtype), rows, width, gated, int(10 * slope), normed]
    files = {
        "settings": torch.tensor(settings),
        "input": images,
        "skip": torch.empty(0) if skip is None else skip,
        "gradient": output_gradient(expected[0]).to(dtype),
        "output": expected[0].detach().to(dtype) * torch.nan,
        "of_input": images * torch.nan,
        "vectors": torch.stack([weight, bias, *[bias * torch.nan] * 4]),
    }
    files = run_on_files(
        [*host_program("other_kernels", sanitizers), "gated_norm"], tmp_path, files
    )
    found = [files["output"], files["of_input"], *files["vectors"][4:], *files["vectors"][2:4]]
    moments = torch.var_mean(images.double(), (0, 2, 3), correction=0)[::-1]
    count = None if normed else 1
    assert_close(found[:count], [*expected, *moments][:count], TOLERANCES[dtype])
