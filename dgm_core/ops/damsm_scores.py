"""DAMSM's attention-driven match between every image and every caption."""

import torch
from torch import Tensor


def damsm_scores(
    regions: Tensor, words: Tensor, lengths: Tensor, gamma1: float = 4.0, gamma2: float = 5.0
) -> Tensor:
    """Scores [B, M] of images `regions` [B, R, D] against captions `words` [M, L, D].

    s = softmax over words of word·region; α = softmax over regions of γ1·s; c = Σ α·region;
    score = log Σ over the first `lengths[m]` words of exp(γ2·cos(c, word)).
    """
    captions, width, _ = words.shape
    padding = torch.arange(width, device=words.device) >= lengths[:, None]
    words = words.masked_fill(padding[..., None], 0)
    dots = (words.flatten(0, 1) @ regions.mT).unflatten(1, (captions, width))  # [B, M, L, R]
    shares = dots.masked_fill(padding[..., None], -torch.inf).softmax(2)
    contexts = (gamma1 * shares).softmax(3).flatten(1, 2) @ regions
    cosines = torch.cosine_similarity(contexts.unflatten(1, (captions, width)), words, dim=3)
    return (gamma2 * cosines).masked_fill(padding, -torch.inf).logsumexp(2)
