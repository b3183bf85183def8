"""What a generator is: a network from a caption's codes and noise to images."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from torch import Tensor, nn

from attngan.models.architecture import STAGE_SIZES, Architecture
from attngan.models.text_encoder import TextCodes, TextEncoder
from attngan.pose.pose import Pose
from attngan.pose.skeleton import Skeleton
from attngan.registry import Registry


class GeneratorOutput(NamedTuple):
    """What a generator returns. Only `images` is required."""

    images: dict[int, Tensor]
    """By size: [B, 3, size, size] in [-1, 1]."""
    attention: Mapping[int, Tensor] = {}
    """By the size of the stage it feeds: word weights [B, L, size / 2, size / 2]."""
    mean: Tensor | None = None
    """[B, condition_size]: with `log_variance`, the conditioning augmentation's Gaussian."""
    log_variance: Tensor | None = None


class Generator(nn.Module):
    """A subclass makes its layers in `__init__`, from `architecture`, and defines `forward`."""

    skeleton: Skeleton | None
    """Of the poses that it reads, if it reads any."""
    text_encoder: TextEncoder | None
    """Its own, if it trains one. Otherwise it reads DAMSM's codes."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, self.skeleton, self.text_encoder = architecture, None, None

    def initialise(self) -> None:
        """Set the weights to train from. Loading a model does not call this."""

    def forward(
        self,
        text: TextCodes,
        noise: Tensor,
        pose: Pose | None = None,
        sizes: Collection[int] = STAGE_SIZES,
        keep_attention: bool = False,
        after_level: Callable[[Tensor], Tensor] = lambda features: features,
    ) -> GeneratorOutput:
        """Draw an image at each of `sizes`, from `noise` [B, architecture.latent_size].

        `pose` is given if it has a skeleton. `keep_attention` asks for the attention weights.
        `after_level` should be applied to its feature maps: interpolation blends them there.
        """
        raise NotImplementedError


GENERATORS = Registry[Generator]("generator")
