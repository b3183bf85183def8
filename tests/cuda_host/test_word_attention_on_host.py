"""The real CUDA kernel bodies and their launch code, on the host."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from dgm_core.ops.word_attention import reference
from tests.cuda_host.harness import MEMORY, RACES, run_on_files
from tests.support import TOLERANCES, assert_close, doubles, output_gradient, with_gradients

DTYPES = [torch.float32, torch.bfloat16, torch.float16]  # in the order of dgm::Dtype
ON_TENSOR_CORES = [
    (MEMORY, torch.bfloat16, 48, 148, 18, 2, True, (0, 0)),
    (MEMORY, torch.float16, 4, 4, 1, 1, True, (4, 8)),
    (MEMORY, torch.float16, 84, 36, 32, 1, False, (0, 0)),
    (RACES, torch.bfloat16, 20, 72, 9, 1, True, (0, 0)),
]


def run_kernels(
    command,
    folder,
    features,
    words,
    lengths,
    slices,
    channels_last,
    with_weights,
    gaps=(0, 0),
    tensor_cores=False,
):
    """`gaps` are the unused elements before and after each line of an image."""
    batch, channels, _, pixels = features.shape
    width = words.shape[1]
    weights = features.new_full((batch, width * with_weights, 1, pixels), torch.nan)
    sizes = [batch, channels, pixels, width, slices]
    images = {
        "features": features,
        "context": features * torch.nan,
        "weights": weights,
        "context_gradient": output_gradient(features),
        "weights_gradient": output_gradient(weights),
        "features_gradient": features * torch.nan,
    }

    def in_layout(name, image):
        return image.transpose(1, 3) if channels_last and "weights" not in name else image

    files = {
        "settings": torch.tensor(
            [DTYPES.index(features.dtype), *sizes, channels_last, *gaps, tensor_cores]
        ),
        "words": words.float(),
        "lengths": lengths,
        "words_gradient": torch.zeros(batch, slices, width, channels),
        **{name: F.pad(in_layout(name, x), gaps, value=torch.nan) for name, x in images.items()},
    }
    files = run_on_files(command, folder, files)

    def read(name):
        before, image, after = files[name].tensor_split(
            [gaps[0], files[name].shape[3] - gaps[1]], 3
        )
        assert before.isnan().all() and after.isnan().all()
        return in_layout(name, image)

    outputs = [read("context"), *([read("weights")] if with_weights else [])]
    return *outputs, read("features_gradient"), files["words_gradient"].sum(1)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("sanitizers", "dtype", "channels", "pixels", "width", "slices", "with_weights", "gaps"),
    [
        (MEMORY, torch.float32, 1, 1, 1, 1, True, (0, 0)),
        (MEMORY, torch.float32, 32, 300, 18, 2, False, (0, 0)),
        (MEMORY, torch.float32, 48, 129, 12, 1, True, (0, 0)),
        (MEMORY, torch.float32, 70, 63, 32, 1, True, (0, 0)),
        (MEMORY, torch.float32, 5, 200, 33, 2, False, (0, 0)),
        (MEMORY, torch.float32, 33, 65, 64, 1, True, (0, 0)),
        (MEMORY, torch.bfloat16, 37, 131, 18, 1, True, (0, 0)),
        (MEMORY, torch.float16, 37, 131, 50, 2, True, (0, 0)),
        (RACES, torch.float32, 40, 140, 9, 1, True, (0, 0)),
        (RACES, torch.float32, 40, 70, 40, 1, False, (0, 0)),
        # 16 bytes at a time in both layouts: dense, and a slice.
        (MEMORY, torch.bfloat16, 40, 136, 18, 1, True, (0, 0)),
        (MEMORY, torch.float16, 8, 72, 35, 2, True, (8, 16)),
        (RACES, torch.float32, 36, 68, 33, 1, True, (4, 0)),
        # The start, the stride or the length of a line rules that out. UBSan checks alignment.
        (MEMORY, torch.bfloat16, 8, 16, 3, 1, True, (4, 4)),
        (MEMORY, torch.float32, 8, 16, 3, 1, True, (0, 2)),
        (MEMORY, torch.float32, 7, 15, 3, 1, True, (0, 1)),
        *ON_TENSOR_CORES,
    ],
)
def test_matches_float64(
    host_program,
    tmp_path,
    sanitizers,
    dtype,
    channels,
    pixels,
    width,
    slices,
    with_weights,
    gaps,
    channels_last,
):
    torch.manual_seed(0)
    features = torch.randn(2, channels, 1, pixels).to(dtype)
    words = (torch.randn(2, width, channels) * 2 / channels**0.5).to(dtype)
    lengths = torch.tensor([(width + 1) // 2, width])
    words[0, lengths[0] :] = torch.nan
    command = host_program("word_attention", sanitizers)
    case = sanitizers, dtype, channels, pixels, width, slices, with_weights, gaps
    options = slices, channels_last, with_weights, gaps, case in ON_TENSOR_CORES
    found = run_kernels(command, tmp_path, features, words, lengths, *options)
    exact = partial(reference, lengths=lengths)
    expected = with_gradients(lambda *x: exact(*x)[: 1 + with_weights], doubles(features, words))
    assert_close(found, expected, TOLERANCES[dtype])


def test_a_length_out_of_range_gives_nan_and_reads_nothing(host_program, tmp_path):
    inputs = torch.randn(3, 4, 1, 9), torch.randn(3, 5, 4), torch.tensor([0, 5, 2**32 + 1])
    context, *_ = run_kernels(
        host_program("word_attention", MEMORY), tmp_path, *inputs, 1, False, True
    )
    assert context[[0, 2]].isnan().all()
    assert context[1].isfinite().all()
