import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from dgm_core.ops import damsm_scores
from dgm_core.ops.damsm_scores import CUDA_TILE_FLOATS, MOST_KEPT_FLOATS, _pays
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


def problem(images=2, regions=7, size=5, captions=3, width=4):
    torch.manual_seed(0)
    lengths = torch.randint(1, width + 1, (captions,))
    words = torch.randn(captions, width, size) * 2 / size**0.5
    return torch.randn(images, regions, size) + 0.3, words, lengths


def by_definition(regions, words, lengths, gamma1=4.0, gamma2=5.0):
    def score(image, real):
        context = (gamma1 * (real @ image.T).softmax(0)).softmax(1) @ image
        return (gamma2 * torch.cosine_similarity(context, real)).logsumexp(0)

    captions = [caption[:length] for caption, length in zip(words, lengths, strict=True)]
    return torch.stack([torch.stack([score(image, c) for c in captions]) for image in regions])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["fused", "torch"])
@given(
    shape=st.tuples(*(st.integers(*ends) for ends in [(1, 3), (1, 80), (4, 40), (1, 14), (1, 30)])),
    gammas=st.sampled_from([(4.0, 5.0), (-2.0, 1.0), (0.0, 10.0)]),
)
@example(shape=(1, 340, 330, 2, 130), gammas=(4.0, 5.0))
def test_matches_float64(device, backend, shape, gammas):
    *inputs, lengths = problem(*shape)
    exact = with_gradients(lambda *x: by_definition(*x, lengths, *gammas), doubles(*inputs))
    inputs[1][torch.arange(shape[4]) >= lengths[:, None]] = torch.nan
    inputs = [strided(tensor.to(device)) for tensor in inputs]
    found = with_gradients(lambda *x: damsm_scores(*x, lengths, *gammas, backend), inputs)
    assert_relative(found, exact, floor=0.01)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("blank", [slice(None), slice(3)], ids=["all regions", "some regions"])
def test_matches_float64_on_regions_of_zeros(device, blank):
    regions, words, lengths = problem()
    regions[0, blank] = 0
    exact = with_gradients(lambda *x: by_definition(*x, lengths), doubles(regions, words))
    inputs = [regions.to(device), words.to(device)]
    assert_relative(
        with_gradients(lambda *x: damsm_scores(*x, lengths, 4, 5, "fused"), inputs), exact
    )


def test_matches_float64_where_only_some_images_are_kept():
    *inputs, lengths = problem(26, 330, 4, 4, 125)
    scores, kept = torch.ops.dgm_core.damsm_scores(*inputs, lengths, 4.0, 5.0, True)
    assert len(kept) == 24 and kept.numel() <= MOST_KEPT_FLOATS
    exact = with_gradients(lambda *x: by_definition(*x, lengths), doubles(*inputs))
    assert_relative(
        with_gradients(lambda *x: damsm_scores(*x, lengths, 4, 5, "fused"), inputs), exact
    )
    assert_relative([damsm_scores(*inputs, lengths, backend="fused")], [scores])


@needs_gpu
def test_matches_float64_over_several_cuda_tiles():
    *inputs, lengths = (tensor.cuda() for tensor in problem(47, 289, 256, 49, 18))
    found = with_gradients(lambda *x: damsm_scores(*x, lengths, backend="fused"), inputs)
    assert_relative(found, with_gradients(lambda *x: damsm_scores(*x, lengths), doubles(*inputs)))


@needs_gpu
def test_a_cuda_length_out_of_range_scores_nan():
    regions, words, _ = (tensor.cuda() for tensor in problem())
    scores = damsm_scores(regions, words, torch.tensor([0, 2, 5]).cuda(), backend="fused")
    assert scores.isnan().tolist() == [[True, False, True]] * 2


@pytest.mark.parametrize(("batch", "chosen"), [(41, False), (42, True)])
def test_off_the_cpu_auto_takes_the_kernel_only_to_save_memory(batch, chosen):
    with FakeTensorMode():
        regions, words = (torch.empty(batch, n, 256, requires_grad=True) for n in (289, 18))
        kept = {}
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: kept.setdefault(x.untyped_storage(), x), lambda x: x
        ):
            damsm_scores(regions, words, torch.full((batch,), 18), backend="torch")
    assert _pays(regions.to("meta"), words.to("meta")) == chosen
    assert not chosen or sum(storage.nbytes() for storage in kept) > 2 * 4 * CUDA_TILE_FLOATS


@pytest.mark.parametrize("device", DEVICES)
def test_a_blank_image_and_a_large_gamma_stay_finite(device):
    regions, words, lengths = (tensor.to(device) for tensor in problem())
    regions[0] = 0
    found = with_gradients(
        lambda *x: damsm_scores(*x, lengths, 500, 500, "fused"), [regions, words]
    )
    assert all(tensor.isfinite().all() for tensor in found)
    assert_close(found[:1], [by_definition(*doubles(regions, words), lengths, 500, 500)])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda r, w, n: (r[0], w, n),
        lambda r, w, n: (r, w[..., 1:], n),
        lambda r, w, n: (r, w, n[1:]),
        lambda r, w, n: (r, w.double(), n),
        lambda r, w, n: (r, w, n * 0),
        lambda r, w, n: (r, w, n + 4),
    ],
)
def test_bad_arguments_raise(spoil):
    arguments = spoil(*problem())
    with pytest.raises(ValueError, match="damsm_scores"):
        damsm_scores(*arguments)
    with pytest.raises(RuntimeError):
        torch.ops.dgm_core.damsm_scores(*arguments, 4.0, 5.0)
