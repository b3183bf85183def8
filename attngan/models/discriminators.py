"""Discriminators. Each owns what it looks at, and its adversarial loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from attngan.models.architecture import STAGE_SIZES
from attngan.models.augmentation import Augmentation, resize
from attngan.models.backbones import Backbone, Dino, Features
from attngan.models.heads import (
    FeatureHead,
    Logits,
    PaperHead,
    feature_head_inputs,
    feature_heads,
    resized_pose_maps,
)
from attngan.pose.close_ups import CloseUps
from attngan.pose.heatmaps import Heatmaps
from attngan.pose.skeleton import Skeleton
from attngan.registry import Registry

POSE_MAP_SIZE = 28


class Observation(NamedTuple):
    """What a discriminator sees of a batch of images."""

    inputs: list[Tensor]
    """One for each head."""
    features: Features | None = None
    """The backbone's, where the heads needed them. Other losses then share them."""
    dino_features: Features | None = None
    keypoints: Tensor | None = None
    """[B, K, 3], in the crop that the backbones saw."""
    pose_maps: Tensor | None = None
    close_up: "Observation | None" = None
    """DINO's features of a small crop, and the keypoints in it."""

    def detach(self) -> "Observation":
        """Only what the heads read, cut off from the generator's gradient."""
        return Observation([tensor.detach() for tensor in self.inputs], pose_maps=self.pose_maps)


class DiscriminatorSetup(NamedTuple):
    """What a discriminator may be built from."""

    width: int
    """The setting `gan.discriminator_width`."""
    code_size: int
    """Of the sentence codes."""
    backbone: Backbone
    dino: Backbone | None = None
    skeleton: Skeleton | None = None
    close_ups: bool = False
    """The setting `pose.close_ups`."""


class Discriminator:
    """Heads that score images alone and with their caption (Xu et al., 2018, equations 4, 5).

    A subclass sets `heads`. By default each sees the last stage's pixels, under the hinge loss.
    """

    heads: nn.ModuleList

    def __init__(self, setup: DiscriminatorSetup) -> None:
        raise NotImplementedError

    def observe(
        self, photos: Tensor, stages: dict[int, Tensor], keypoints: Tensor | None, view_size: int
    ) -> tuple[Observation, Observation]:
        """What it sees of `photos` [B, 3, S, S], and of the generator's images by size.

        `keypoints` [B, K, 3] are those of both, and `view_size` is the phase's.
        """
        images, count = stages[max(stages)], len(self.heads)
        return Observation([resize(photos, images.shape[-1])] * count), Observation(
            [images] * count
        )

    def cost(self, margin: Tensor) -> Tensor:
        """The discriminator's, for each of some logits that should be high."""
        return F.relu(1 - margin)

    def generator_cost(self, logits: Tensor) -> Tensor:
        """The generator's, for each logit of its images."""
        return -logits / 2

    def loss(
        self, real: Observation, fake: Observation, sentence: Tensor, wrong: Tensor, matched: int
    ) -> Tensor:
        """`sentence` [B, D] describes all photos but only the first `matched` generated images.

        `wrong` [B, D] describes other classes. The other generated images are recoloured, and are
        left out, or the heads would learn to reject any colouring that no photo has.
        """
        with parametrize.cached():
            pairs = self._paired_logits(real, fake, sentence, wrong)
        return torch.stack([self.head_loss(*pair, matched) for pair in pairs]).sum()

    def head_loss(self, real: Logits, fake: Logits, matched: int) -> Tensor:
        """The mean cost of accepting photos, plus that of rejecting images and mismatches."""
        assert real.mismatched is not None
        accepted = real.unconditional, real.conditional
        rejected = -fake.unconditional[:matched], -fake.conditional[:matched], -real.mismatched
        first, second = (
            torch.stack([self.cost(margin).float().mean() for margin in margins]).mean()
            for margins in (accepted, rejected)
        )
        return first + second

    def generator_loss(self, fake: Observation, sentence: Tensor, matched: int) -> Tensor:
        """The generator's cost, summed over the heads. The arguments are as for `loss`."""
        costs = [
            self.generator_cost(logits).float().mean()
            for head in self._logits(fake, sentence)
            for logits in (head.unconditional, head.conditional[:matched])
        ]
        return torch.stack(costs).sum()

    def _paired_logits(
        self, real: Observation, fake: Observation, sentence: Tensor, wrong: Tensor
    ) -> list[tuple[Logits, Logits]]:
        on_real, on_fake = self._logits(real, sentence, wrong), self._logits(fake, sentence)
        return list(zip(on_real, on_fake, strict=True))

    def _logits(
        self, seen: Observation, sentence: Tensor, wrong: Tensor | None = None
    ) -> list[Logits]:
        return [
            head(inputs, sentence, wrong, seen.pose_maps)
            for head, inputs in zip(self.heads, seen.inputs, strict=True)
        ]


DISCRIMINATORS = Registry[Discriminator]("discriminator")


@DISCRIMINATORS.register("paper")
class PaperDiscriminator(Discriminator):
    """One network for each stage's pixels, with cross-entropy."""

    def __init__(self, setup: DiscriminatorSetup) -> None:
        self.heads = nn.ModuleList(
            PaperHead(size, setup.width, setup.code_size) for size in STAGE_SIZES
        )

    def observe(
        self, photos: Tensor, stages: dict[int, Tensor], keypoints: Tensor | None, view_size: int
    ) -> tuple[Observation, Observation]:
        real = Observation([resize(photos, size) for size in STAGE_SIZES])
        return real, Observation([stages[size] for size in STAGE_SIZES])

    def cost(self, margin: Tensor) -> Tensor:
        return F.softplus(-margin)

    def generator_cost(self, logits: Tensor) -> Tensor:
        return self.cost(logits)


@DISCRIMINATORS.register("features")
class ProjectedDiscriminator(Discriminator):
    """Small heads on frozen features, as in Projected GAN (Sauer et al., 2021), with hinge loss.

    Given a skeleton, the heads on coarse maps also see where the parts should be. With
    close-ups, three more look through DINO at one part.
    """

    def __init__(self, setup: DiscriminatorSetup) -> None:
        width, code_size, backbone, dino, skeleton, close_ups = setup
        self.close_ups = close_ups and dino is not None and skeleton is not None
        self.backbone, self.dino = backbone, dino
        self.heatmaps = Heatmaps(skeleton) if skeleton else None
        pose_channels = self.heatmaps.channels if self.heatmaps else 0
        self.heads = nn.ModuleList(
            feature_heads(backbone.channels, width, code_size, pose_channels)
        )
        token_sizes = dino.channels[:-1] if dino else ()
        self.heads += (FeatureHead(n, 0, width, code_size, pose_channels) for n in token_sizes)
        if self.close_ups:
            self.heads += (FeatureHead(n, 0, width, code_size) for n in token_sizes)

    def observe(
        self, photos: Tensor, stages: dict[int, Tensor], keypoints: Tensor | None, view_size: int
    ) -> tuple[Observation, Observation]:
        images = stages[max(stages)]
        augmentation, pose_maps = Augmentation.random(images, view_size), None
        if keypoints is not None and self.heatmaps is not None:
            keypoints = augmentation.of_keypoints(keypoints)
            pose_maps = self.heatmaps.to(keypoints.device)(keypoints, POSE_MAP_SIZE)
        crops = CloseUps.random(keypoints) if self.close_ups and keypoints is not None else None

        def look(batch: Tensor) -> Observation:
            view = augmentation.of_images(batch)
            features, tokens = self.backbone(view), self.dino(view) if self.dino else None
            inputs = feature_head_inputs(view, features.maps) + (tokens.maps[:-1] if tokens else [])
            close_up = None
            if crops and self.dino and keypoints is not None:
                near = self.dino(crops.of_images(view, Dino.CLOSE_UP_SIZE), close_up=True)
                close_up = Observation(near.maps[:-1], None, near, crops.of_keypoints(keypoints))
                inputs += close_up.inputs
            return Observation(inputs, features, tokens, keypoints, pose_maps, close_up)

        return look(resize(photos, images.shape[-1])), look(images)

    def _paired_logits(
        self, real: Observation, fake: Observation, sentence: Tensor, wrong: Tensor
    ) -> list[tuple[Logits, Logits]]:
        """One pass serves both batches, since these heads score each image on its own."""
        inputs = [torch.cat(pair) for pair in zip(real.inputs, fake.inputs, strict=True)]
        maps = [seen.pose_maps for seen in (real, fake) if seen.pose_maps is not None]
        both = Observation(inputs, pose_maps=torch.cat(maps) if maps else None)
        pairs = []
        for logits in self._logits(both, sentence.repeat(2, 1), wrong.repeat(2, 1)):
            on_real, on_fake = zip(*(t.chunk(2) for t in logits if t is not None), strict=True)
            pairs.append((Logits(*on_real), Logits(*on_fake)))
        return pairs

    def _logits(
        self, seen: Observation, sentence: Tensor, wrong: Tensor | None = None
    ) -> list[Logits]:
        found, resized = [], {}
        for head, inputs in zip(self.heads, seen.inputs, strict=True):
            maps, size = seen.pose_maps, inputs.shape[-1]
            if maps is not None and isinstance(head, FeatureHead) and head.pose_input is not None:
                if size not in resized:  # several heads share a size
                    resized[size] = resized_pose_maps(maps, inputs.shape[2:])
                maps = resized[size]
            found.append(head(inputs, sentence, wrong, maps))
        return found
