from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

from dgm_core.ops import word_attention
from tests.support import (
    DEVICES,
    TOLERANCES,
    assert_close,
    doubles,
    needs_kernels,
    with_gradients,
)

pytestmark = needs_kernels
LAYOUTS = {
    "planar": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "slice": lambda x: torch.cat([x, x], 1).to(memory_format=torch.channels_last)[:, x.shape[1] :],
    "transposed": lambda x: x.mT.contiguous().mT,
    "every other": lambda x: x.repeat_interleave(2, 3)[..., ::2],
}


def problem(batch=3, channels=10, height=5, width=7, words=6, seed=0):
    torch.manual_seed(seed)
    lengths = torch.randint(1, words + 1, (batch,))
    lengths[0] = words
    codes = torch.randn(batch, words, channels) * 2 / channels**0.5
    return torch.randn(batch, channels, height, width), codes, lengths


def by_definition(features, words, lengths):
    weights = features.new_zeros(len(words), words.shape[1], *features.shape[2:])
    for row, length in enumerate(lengths.tolist()):
        scores = torch.einsum("chw,lc->lhw", features[row], words[row, :length])
        weights[row, :length] = scores.softmax(0)
    return torch.einsum("blhw,blc->bchw", weights, words), weights


def attend(lengths, backend="fused", weights=True):
    return partial(word_attention, lengths=lengths, return_attention=weights, backend=backend)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TOLERANCES)
@given(
    shape=st.tuples(*(st.integers(1, most) for most in (3, 70, 19, 23, 64))),
    layout=st.sampled_from(sorted(LAYOUTS)),
    weights=st.booleans(),
)
def test_matches_float64(device, dtype, shape, layout, weights):
    features, words, lengths = problem(*shape)
    inputs = LAYOUTS[layout](features.to(device, dtype)), words.to(device, dtype)
    found = with_gradients(attend(lengths, weights=weights), inputs)
    exact = with_gradients(lambda *x: by_definition(*x, lengths)[: 1 + weights], doubles(*inputs))
    assert all(tensor.dtype == dtype for tensor in found)
    assert_close(found, exact, TOLERANCES[dtype])


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_padding_is_never_read_and_long_captions_work(backend):
    *inputs, lengths = problem(words=150)
    exact = with_gradients(partial(by_definition, lengths=lengths), doubles(*inputs))
    inputs[1][torch.arange(150) >= lengths[:, None]] = torch.nan
    assert_close(with_gradients(attend(lengths, backend), inputs), exact)


def test_huge_scores_stay_finite_and_nan_is_not_hidden():
    features, words, lengths = problem()
    assert_close(
        attend(lengths)(features * 1e6, words), by_definition(features * 1e6, words, lengths)
    )
    features[0, 0, 0, 0] = torch.nan
    assert attend(lengths)(features, words)[0].isnan().any(1).sum() == 1


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("layout", ["planar", "channels-last"])
def test_layout_is_kept(backend, layout):
    features, words, lengths = problem()
    features = LAYOUTS[layout](features)
    assert word_attention(features, words, lengths, backend=backend).stride() == features.stride()


@pytest.mark.parametrize("layout", ["planar", "channels-last", "slice"])
def test_features_are_not_copied(layout):
    features, words, lengths = problem(height=20, width=20)
    features = LAYOUTS[layout](features)
    with torch.profiler.profile(record_shapes=True) as profile:
        context, _ = torch.ops.dgm_core.word_attention(features, words, lengths, False)
        torch.ops.dgm_core.word_attention_backward(context, None, features, words, lengths)
    copied = [event.input_shapes[0] for event in profile.events() if event.name == "aten::copy_"]
    assert list(features.shape) not in copied
    assert any(event.name == "dgm_core::word_attention" for event in profile.events())


@pytest.mark.parametrize("shape", [(0, 4, 3, 3), (2, 4, 0, 3)])
def test_empty_inputs(shape):
    inputs = torch.randn(shape), torch.randn(shape[0], 2, 4)
    context, _, of_features, of_words = with_gradients(attend(torch.ones(shape[0]).long()), inputs)
    assert context.shape == of_features.shape == shape
    assert not of_words.any()


def test_a_summed_loss_gives_a_broadcast_gradient():
    *inputs, lengths = problem()
    results = [
        with_gradients(lambda *x, b=backend: attend(lengths, b)(*x)[0].sum(), inputs)
        for backend in ("fused", "torch")
    ]
    assert_close(*results)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", ["planar", "channels-last", "transposed"])
@pytest.mark.parametrize("weights", [False, True])
def test_opcheck(device, layout, weights):
    features, words, lengths = (tensor.to(device) for tensor in problem())
    arguments = LAYOUTS[layout](features).requires_grad_(), words.requires_grad_(), lengths, weights
    results = torch.library.opcheck(torch.ops.dgm_core.word_attention.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
def test_autocast(device):
    features, words, lengths = (tensor.to(device) for tensor in problem())
    with torch.autocast(device, torch.bfloat16):
        found = with_gradients(attend(lengths), [features, words.bfloat16()])
    assert [tensor.dtype for tensor in found[:3]] == [torch.bfloat16] * 2 + [torch.float32]
    assert_close(found, with_gradients(attend(lengths), [features, words]), 3e-2)


@pytest.mark.parametrize("device", DEVICES)
def test_compiles_as_one_graph(device):
    *inputs, lengths = (tensor.to(device) for tensor in problem())
    inputs[0] = LAYOUTS["channels-last"](inputs[0])

    def model(features, words):
        return word_attention(features * 2, words, lengths, backend="fused") + features

    compiled = torch.compile(model, fullgraph=True)
    assert_close(with_gradients(compiled, inputs), with_gradients(model, inputs))


def test_second_derivatives():
    features, words, lengths = problem()

    def gradient(backend, features, words):
        words = words + features.mean((2, 3))[:, None]
        context = word_attention(features, words, lengths, backend=backend)
        return torch.autograd.grad(context.square().sum(), features, create_graph=True)

    assert_close(
        *(with_gradients(partial(gradient, b), [features, words]) for b in ("fused", "torch"))
    )


def test_transforms_are_right_or_raise():
    features, words, lengths = problem()

    def tangent(function):
        return torch.func.jvp(lambda x: function(x, words)[0], (features,), (features,))

    assert_close(tangent(attend(lengths, "auto")), tangent(partial(by_definition, lengths=lengths)))
    with pytest.raises(ValueError, match="transforms"):
        tangent(attend(lengths))
    with pytest.raises(RuntimeError):
        tangent(lambda *x: torch.ops.dgm_core.word_attention(*x, lengths, False))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        dual = forward_ad.make_dual(features, features)
        torch.ops.dgm_core.word_attention(dual, words, lengths, False)


def test_float64_falls_back_unless_fused_is_demanded():
    features, words, lengths = problem()
    inputs = doubles(features, words)
    assert_close(attend(lengths, "auto")(*inputs), by_definition(*inputs, lengths), 1e-12)
    with pytest.raises(ValueError, match="float64"):
        attend(lengths)(*inputs)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, w, n: (x[0], w, n),
        lambda x, w, n: (x, w[..., 1:], n),
        lambda x, w, n: (x, w[1:], n),
        lambda x, w, n: (x, w, n[1:]),
        lambda x, w, n: (x, w.half(), n),
        lambda x, w, n: (x, w, n.float()),
        lambda x, w, n: (x, w, n * 0),
        lambda x, w, n: (x, w, n + 1),
    ],
)
def test_bad_arguments_raise(spoil):
    arguments = spoil(*problem())
    for backend in ("fused", "torch"):
        with pytest.raises(ValueError, match="word_attention"):
            word_attention(*arguments, backend=backend)
    with pytest.raises(RuntimeError, match="word_attention"):
        torch.ops.dgm_core.word_attention(*arguments, False)
