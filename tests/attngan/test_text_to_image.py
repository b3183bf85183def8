import numpy as np
import pytest
import torch

from attngan import TextToImage
from attngan.evaluation.colour_swap import COLOURS, colour_masks, colour_swap
from attngan.models.model import BUNDLED_MODEL
from dgm_core.errors import InputError
from tests.support import pixel_difference, python

CAPTIONS = ["a red bird", "this small yellow bird has black wings, a black crown and a short beak"]
PLACES = ("crown", "forehead"), ("left wing", "right wing"), ("belly", "breast")


def test_an_image_follows_from_its_caption_and_seed_alone(pipeline):
    together = pipeline.generate(CAPTIONS, count=3, seed=10).images
    assert [(image.size, image.mode) for image in together] == [((256, 256), "RGB")] * 6
    for k, image in enumerate(together):
        assert (
            pixel_difference(
                image, pipeline.generate(CAPTIONS[k // 3], seed=10 + k).images[0]
            ).max()
            <= 1
        )
    assert pixel_difference(together[0], together[1]).mean() > 5


def test_batches_drawn_at_once_give_the_same_samples(pipeline, two_threads):
    for k, sample in enumerate(pipeline.generate(CAPTIONS, count=3, seed=10).samples):
        (alone,) = pipeline.generate(CAPTIONS[k // 3], seed=10 + k).samples
        assert (sample.seed, sample.pose) == (alone.seed, alone.pose)
        assert pixel_difference(sample.image, alone.image).max() <= 1


def test_backends_and_precisions_agree(pipeline):
    expected = pipeline.generate(CAPTIONS, seed=0).images
    plain = TextToImage.load(backend="torch", precision="fp32")
    assert pixel_difference(plain.generate(CAPTIONS, seed=0).images, expected).max() <= 1
    half = TextToImage.load(precision="bf16").generate(CAPTIONS, seed=0).images
    assert 0 < pixel_difference(half, expected).mean() < 3


def test_the_callers_random_state_is_left_alone():
    before = torch.get_rng_state()
    result = TextToImage.load().generate("a blue bird")
    assert torch.equal(torch.get_rng_state(), before)
    assert result.samples[0].seed == result.seed


def test_stages_attention_and_notes(pipeline):
    result = pipeline.generate(["a red qqqq bird", CAPTIONS[1]], seed=0, attention=True)
    sample = result.samples[0]
    assert result.notes == ["dropped the unknown word 'qqqq'"]
    assert {size: image.width for size, image in sample.stages.items()} == {
        64: 64,
        128: 128,
        256: 256,
    }
    assert {128, 256} <= set(sample.attention)
    for size, weights in sample.attention.items():  # so padding got none
        torch.testing.assert_close(weights.sum(0), torch.ones(size // 2, size // 2))
    assert (
        pixel_difference(sample.image, pipeline.generate(CAPTIONS[0], seed=0).images[0]).max() <= 1
    )


def test_no_noise_means_one_image(pipeline):
    assert pixel_difference(*pipeline.generate(CAPTIONS[0], 2, 0, truncation=0).images).max() <= 1


@pytest.mark.parametrize(
    "options",
    [{"count": 0}, {"count": 10**9}, {"seed": -1}, {"truncation": float("nan")}, {"captions": []}],
)
def test_bad_arguments_are_refused(pipeline, options):
    with pytest.raises(InputError):
        pipeline.generate(**{"captions": CAPTIONS} | options)


def test_the_bundled_model_is_small_and_colours_the_bird(pipeline):
    assert BUNDLED_MODEL.stat().st_size <= 20_000_000
    swap = colour_swap(pipeline, seeds=4)
    assert swap.accuracy >= 0.9
    assert swap.centre_gain > 3 * swap.border_gain


def colour_at(sample, *keypoints):
    """The commonest of COLOURS around the first of `keypoints` that the sample's pose shows."""
    points = sample.pose["keypoints"]
    point = next(points[name] for name in keypoints if name in points)
    centre = np.mean(list(points.values()), 0)
    x, y = (256 * (0.93 * np.array(point) + 0.07 * centre)).astype(int)
    counts = colour_masks(sample.image)[:, y - 4 : y + 5, x - 4 : x + 5].sum((1, 2))
    return COLOURS[counts.argmax()] if counts.any() else None


def test_the_bundled_model_puts_each_colour_on_its_part(pipeline):
    right = []
    for head, wings, belly in (("red", "black", "white"), ("blue", "yellow", "red")):
        caption = f"this small bird has a {head} head, {wings} wings and a {belly} belly"
        for sample in pipeline.generate(caption, 8, seed=0, truncation=0.5).samples:
            found = [colour_at(sample, *names) for names in PLACES]
            right += map(str.__eq__, (head, wings, belly), map(str, found))
    assert np.mean(right) >= 0.8


def test_typos_in_the_training_captions_are_corrected_too(pipeline):
    assert pipeline.read("a yelow bird").notes == ("read 'yelow' as 'yellow'",)


@pytest.mark.parametrize("caption", ["a penguin", "a dog", "a photo of a dog"])
def test_a_caption_with_no_known_subject_is_refused(pipeline, caption):
    with pytest.raises(InputError, match="no word that says what to draw"):
        pipeline.generate(caption)


def test_full_precision_on_a_gpu_leaves_the_callers_cudnn_settings_alone():
    code = """
import torch
from attngan.text_to_image import _without_tf32
cudnn = torch.backends.cudnn
torch.backends.fp32_precision, cudnn.deterministic = "tf32", True
with _without_tf32(torch.device("cuda")):
    print(cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.deterministic)
print(cudnn.conv.fp32_precision, cudnn.deterministic)
"""
    assert python("-c", code).stdout == "ieee ieee True\ntf32 True\n"
