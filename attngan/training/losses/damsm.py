"""AttnGAN's objectives (Xu et al., 2018, equations 3 to 14)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.models.discriminators import Logits
from attngan.models.image_encoder import ImageCodes
from attngan.models.text_encoder import TextCodes
from dgm_core.ops import Backend, damsm_scores
from dgm_core.training.distributed import gather, largest, world_size

GAMMA3 = 10.0


def word_losses(
    image: ImageCodes, text: TextCodes, labels: Tensor, backend: Backend = "auto"
) -> Tensor:
    """Each process scores its own images against the captions of all."""
    words = text.words
    if world_size() > 1:
        (width,) = largest([words.shape[1]])
        words = F.pad(words, (0, 0, 0, int(width) - words.shape[1]))
    scores = damsm_scores(image.regions, gather(words), gather(text.lengths), backend=backend)
    return _matching_losses(scores, labels)


def sentence_losses(image: ImageCodes, text: TextCodes, labels: Tensor) -> Tensor:
    scores = F.normalize(image.image) @ gather(F.normalize(text.sentence)).T
    return _matching_losses(scores, labels)


def _matching_losses(scores: Tensor, labels: Tensor) -> Tensor:
    """−log P(caption | image) and −log P(image | caption). Classmates are not negatives."""
    scores, labels = gather(scores), gather(labels)
    own = torch.arange(len(labels), device=scores.device)
    classmates = (labels[:, None] == labels) & (own[:, None] != own)
    logits = (GAMMA3 * scores.float()).masked_fill(classmates, -torch.inf)
    return torch.stack([F.cross_entropy(logits, own), F.cross_entropy(logits.T, own)])


def kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) ‖ N(0, I)), averaged over dimensions."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2


def backdrop_loss(first: Tensor, second: Tensor) -> Tensor:
    """How much the outer eighth differs between images with one noise and different captions.

    Without it, a colour word tints the whole picture, and all seeds share one background.
    """
    difference = F.avg_pool2d(first - second, first.shape[-1] // 16).abs()
    inner = difference[..., 2:-2, 2:-2]
    return (difference.sum() - inner.sum()) / (difference.numel() - inner.numel())


def edge_loss(images: Tensor) -> Tensor:
    """How much the outer three rings of pixels differ. Heads on crops miss a line drawn there."""
    strips = images[..., :3], images[..., -3:], images.mT[..., :3], images.mT[..., -3:]
    return torch.stack(strips).diff().square().mean()


def discriminator_loss(real: Logits, fake: Logits, hinge: bool) -> Tensor:
    def cost(margin: Tensor) -> Tensor:
        return (F.relu(1 - margin) if hinge else F.softplus(-margin)).float().mean()

    assert real.mismatched is not None
    accepted = cost(real.unconditional) + cost(real.conditional)
    rejected = cost(-fake.unconditional) + cost(-fake.conditional) + cost(-real.mismatched)
    return accepted / 2 + rejected / 3


def generator_loss(fake: Logits, hinge: bool) -> Tensor:
    if hinge:
        return -(fake.unconditional + fake.conditional).float().mean() / 2
    return (F.softplus(-fake.unconditional) + F.softplus(-fake.conditional)).float().mean()
