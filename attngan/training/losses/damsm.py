"""DAMSM's matching losses (Xu et al., 2018, equations 7 to 14)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.models.image_encoder import ImageCodes
from attngan.models.text_encoder import TextCodes
from attngan.training.losses.base import Loss, Step
from dgm_core.ops import damsm_scores
from dgm_core.training.distributed import gather, largest, world_size

GAMMA3 = 10.0


def word_losses(image: ImageCodes, text: TextCodes, labels: Tensor) -> Tensor:
    """Each process scores its own images against the captions of all."""
    words = text.words
    if world_size() > 1:
        (width,) = largest([words.shape[1]])
        words = F.pad(words, (0, 0, 0, int(width) - words.shape[1]))
    scores = damsm_scores(image.regions, gather(words), gather(text.lengths))
    return _matching_losses(scores, labels)


def sentence_losses(image: ImageCodes, text: TextCodes, labels: Tensor) -> Tensor:
    """[2]: the losses of matching whole images with sentences, both ways. `labels` is [B]."""
    scores = F.normalize(image.image) @ gather(F.normalize(text.sentence)).T
    return _matching_losses(scores, labels)


def _matching_losses(scores: Tensor, labels: Tensor) -> Tensor:
    """−log P(caption | image) and −log P(image | caption). Classmates are not negatives."""
    scores, labels = gather(scores), gather(labels)
    own = torch.arange(len(labels), device=scores.device)
    classmates = (labels[:, None] == labels) & (own[:, None] != own)
    logits = (GAMMA3 * scores.float()).masked_fill(classmates, -torch.inf)
    return torch.stack([F.cross_entropy(logits, own), F.cross_entropy(logits.T, own)])


class DamsmLoss(Loss):
    """The word and sentence losses of the generated images, under the frozen DAMSM."""

    def __call__(self, step: Step) -> Tensor:
        context, rows = self.context, step.matched
        with context.autocast():
            features = step.fake.features or context.backbone(step.image)
        image = context.projections(features.regions[:rows].float(), features.pooled[:rows].float())
        text, labels = TextCodes(*(codes[:rows] for codes in step.text)), step.labels[:rows]
        words = word_losses(image, text, labels)
        return (words + sentence_losses(image, text, labels)).sum()
