"""Each term against a value worked out by hand."""

import math
from types import SimpleNamespace

import pytest
import torch

from attngan.data.prompts import Prompts
from attngan.models.augmentation import Augmentation
from attngan.models.backbones import Features, RandomBackbone
from attngan.models.discriminators import (
    DiscriminatorSetup,
    Observation,
    PaperDiscriminator,
    ProjectedDiscriminator,
)
from attngan.models.generator import GeneratorOutput
from attngan.models.heads import Logits
from attngan.pose.pose import pose_of
from attngan.pose.skeleton import Skeleton
from attngan.training.losses import LOSSES, Step
from attngan.training.losses.classes import Prototypes
from attngan.training.losses.parts import COLOUR_TOLERANCE

SKELETON = Skeleton(("head", "tail"))
KEYPOINTS = torch.tensor([[[0.35, 0.5, 1], [0.65, 0.5, 1]]])
GREY = torch.zeros(1, 3, 128, 128)


def loss(name, images, *, photos=GREY, attention=None, moments=(None, None), **fields):
    output = GeneratorOutput({images.shape[-1]: images}, attention, *moments)
    fields = {"real": None, "fake": None, "pose": pose_of(GREY, KEYPOINTS)} | fields
    context = SimpleNamespace(device="cpu", data=SimpleNamespace(skeleton=SKELETON))
    return float(LOSSES[name](context, None)(Step(0, photos, None, None, output, **fields)))


def painted(value, left, right):
    images = GREY.clone()
    images[..., 56:72, left:right] = value
    return images


@pytest.mark.parametrize("turns", range(4))
def test_a_line_costs_most_at_an_edge(turns):
    def with_line(column):
        images = torch.zeros(2, 3, 64, 64)
        images[..., column] = -1
        return images.rot90(turns, (2, 3))

    assert loss("edge", with_line(0)) > 10 * loss("edge", with_line(30))
    assert loss("edge", torch.ones(2, 3, 64, 64)) == 0


def test_kl():
    mean, log_variance = torch.tensor([1.0, -2.0]), torch.tensor([0.5, -1.0])
    normal = torch.distributions.Normal
    exact = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), normal(0, 1))
    assert loss("kl", GREY, moments=(mean, log_variance)) == pytest.approx(exact.mean())


def test_discriminators_ignore_recoloured_rows():
    hinge, paper = (
        kind(DiscriminatorSetup(8, 4, RandomBackbone()))
        for kind in (ProjectedDiscriminator, PaperDiscriminator)
    )
    sure = torch.full((2, 1), 20.0)
    fake = Logits(-sure, -sure, None)
    assert hinge.head_loss(Logits(sure, sure, -sure), fake, 2) == 0
    assert paper.head_loss(Logits(sure, sure, sure), fake, 2) == pytest.approx(20 / 3)
    last_fools = Logits(*[torch.tensor([[-20.0], [20.0]])] * 2, None)
    assert [hinge.head_loss(Logits(sure, sure, -sure), last_fools, n) for n in (1, 2)] == [0, 7]


def test_the_background_loss_ignores_the_subject():
    assert loss("background", painted(1, 40, 88)) < 0.01
    assert loss("background", GREY + 0.5) == pytest.approx(0.5)


def test_paired_features_count_on_the_subject_alone():
    def seen(images):
        return Observation(
            [], Features([images + torch.tensor([1.0, 0, 0])[:, None, None]]), None, KEYPOINTS
        )

    corner = GREY.clone()
    corner[:, 1, :20, :20] = 5
    assert loss("paired", GREY, real=seen(GREY), fake=seen(corner)) < 1e-3
    assert loss("paired", GREY, real=seen(GREY), fake=seen(GREY - 1)) == pytest.approx(1)


def test_a_part_takes_the_colour_asked_for_or_else_the_photos():
    asked = torch.tensor([[[1.0, 1, 1], [math.nan] * 3]])
    prompts = Prompts(None, 1, asked, torch.tensor([[2.0, 0.1]]), *[None] * 4)
    photos, both = painted(-1, 40, 88), painted(1, 40, 50) + painted(-1, 78, 88)
    assert loss("part_colour", both, photos=photos, prompts=prompts) == 0
    expected = (2 + 0.1) * (1 - COLOUR_TOLERANCE) / 2
    assert loss("part_colour", GREY, photos=photos, prompts=prompts) == pytest.approx(expected)


def test_attention_is_drawn_to_a_parts_own_words():
    prompts = Prompts(None, 0, None, None, torch.tensor([[[1.0, 0, 0], [0, 0, 0]]]), *[None] * 3)
    weights = torch.tensor([0.25, 0.7, 0.05]).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    found = loss("attention", GREY, attention={16: weights}, prompts=prompts)
    assert found == pytest.approx(math.log(4), abs=1e-3)


@pytest.mark.parametrize(("size", "view_size"), [(256, 224), (64, 128), (256, 64), (128, 128)])
def test_augmentation_moves_keypoints_with_the_pixels(size, view_size):
    torch.manual_seed(size + view_size)
    images = torch.zeros(1, 3, size, size)
    images[..., size // 2 : size // 2 + 4, size // 4 : size // 4 + 4] = 1
    keypoints = torch.tensor([[[0.25 + 2 / size, 0.5 + 2 / size, 1]]])
    augmentation = Augmentation.random(images, view_size)
    bright = (augmentation.of_images(images)[0, 0] > 0.45).nonzero().float().mean(0).flip(0)
    moved = augmentation.of_keypoints(keypoints)[0, 0, :2] * view_size
    assert moved.tolist() == pytest.approx((bright + 0.5).tolist(), abs=0.6)


def test_prototypes_are_class_means_about_the_mean_of_all():
    features, labels = torch.randn(12, 5, generator=torch.manual_seed(0)) + 9, torch.arange(12) % 3
    prototypes = Prototypes(4, 5)
    for rows in torch.arange(12).split(5):
        prototypes.add(features[rows], labels[rows])
    centred = features - features.mean(0)
    means = torch.stack([centred[labels == label].mean(0) for label in range(3)])
    expected = torch.cosine_similarity(centred[:, None], means, dim=2)
    torch.testing.assert_close(prototypes(features)[:, :3], expected, atol=1e-4, rtol=0)
    assert not prototypes(features)[:, 3].any()
