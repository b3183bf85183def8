"""Moving smoothly from one caption and seed to another."""

import math
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from attngan.limits import MAX_FIGURE_IMAGES
from attngan.models.architecture import STAGE_SIZES
from attngan.pose.pose import blend_poses
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage
from dgm_core.batching import map_batches
from dgm_core.errors import InputError
from dgm_core.io.pictures import to_pictures


@torch.inference_mode()
def interpolate(
    pipeline: TextToImage, captions: tuple[Caption, Caption], seeds: tuple[int, int], frames: int
) -> list[Image.Image]:
    """The first and last frames are the images that `generate` gives for the two ends.

    Words of two captions do not pair up, so each level runs on both and its features are blended.
    Keypoints move in straight lines.
    """
    if not 2 <= frames <= MAX_FIGURE_IMAGES:
        raise InputError(f"an interpolation has 2 to {MAX_FIGURE_IMAGES:,} frames, not {frames}")
    text, ends = pipeline.encode(captions), pipeline.latents(seeds)
    poses = pipeline.model.choose_pose(pipeline.tokens(captions)[0], ends)

    @torch.inference_mode()
    def frame(shares: list[float]) -> Image.Image:
        (share,) = shares
        angle = share * math.pi / 2  # along a circle, which keeps the variance of independent noise
        noise = math.cos(angle) * ends[0] + math.sin(angle) * ends[1]
        noise = ends if seeds[0] == seeds[1] else noise.expand_as(ends)
        mixed = text._replace(sentence=_blend(text.sentence, share))
        pose = blend_poses(poses, share) if poses else None
        output = pipeline.draw(mixed, noise, pose, after_level=partial(_blend, share=share))
        return to_pictures(output.images[STAGE_SIZES[-1]][:1])[0]

    shares = torch.linspace(0, 1, frames).tolist()
    return list(map_batches(frame, shares, frames, 1, pipeline.device))


def _blend(pair: Tensor, share: float) -> Tensor:
    return torch.lerp(pair[0], pair[1], share).expand_as(pair)
