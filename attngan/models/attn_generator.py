"""The attentional generator: from noise and a caption's codes to 64, 128 and 256 px images."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.models.architecture import LEVEL_INPUT_SIZES, STAGE_SIZES, Architecture
from attngan.models.blocks import ConvBlock, ImageHead, ResidualBlock, Stem
from attngan.models.generator import GENERATORS, Generator, GeneratorOutput
from attngan.models.text_encoder import TextCodes, new_text_encoder
from attngan.pose.encoder import PoseEncoder
from attngan.pose.pose import Pose
from attngan.pose.skeleton import Skeleton
from attngan.text.vocabulary import Vocabulary
from dgm_core.ops import word_attention

POSED_STEM_VARIATION = 0.4
"""With a pose, the noise's variation over space is cut to this, and the pose sets the layout."""


class ConditioningAugmentation(nn.Module):
    """Samples the condition from a Gaussian that the sentence code predicts."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.linear = nn.Linear(architecture.code_size, 4 * architecture.condition_size)

    def forward(self, sentence: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From `sentence` [B, D] and `noise` [B, C]: the condition, its mean and log variance."""
        mean, log_variance = F.glu(self.linear(sentence)).float().chunk(2, 1)
        return mean + noise * (log_variance / 2).exp(), mean, log_variance


class Level(nn.Module):
    """Word attention (if `code_size` is given), residual blocks, then 2× upsampling."""

    def __init__(self, inputs: int, outputs: int, blocks: int, code_size: int | None) -> None:
        super().__init__()
        self.word_projection = nn.Linear(code_size, inputs, bias=False) if code_size else None
        channels = 2 * inputs if code_size else inputs
        self.residual = nn.Sequential(*(ResidualBlock(channels) for _ in range(blocks)))
        self.upsample = ConvBlock(channels, outputs, gated=True, upsample=True)

    def forward(
        self, features: Tensor, text: TextCodes, keep_attention: bool
    ) -> tuple[Tensor, Tensor | None]:
        """From `features` [B, C, S, S]: features at 2S, and if kept the weights [B, L, S, S]."""
        weights = None
        if self.word_projection is not None:
            inputs = features, self.word_projection(text.words).to(features.dtype), text.lengths
            if keep_attention:
                context, weights = word_attention(*inputs, True)
            else:
                context = word_attention(*inputs)
            features = torch.cat([features, context], 1)
        return self.upsample(self.residual(features)), weights


@GENERATORS.register("attngan")
class AttnGenerator(Generator):
    """The stacked generator of Xu et al. (2018), in which each pixel attends to the words."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        widths = architecture.widths
        self.conditioning = ConditioningAugmentation(architecture)
        inputs = architecture.condition_size + architecture.noise_size
        self.stem = Stem(inputs, widths[0] * LEVEL_INPUT_SIZES[0] ** 2)
        self.levels = nn.ModuleList()
        self.heads = nn.ModuleDict()
        self.noise_biases = nn.ModuleDict()
        for index, size in enumerate(LEVEL_INPUT_SIZES):
            if size >= max(architecture.stage_sizes):
                break
            code_size = architecture.code_size if size >= architecture.attention_from else None
            blocks = architecture.residual_blocks[index]
            self.levels.append(Level(widths[index], widths[index + 1], blocks, code_size))
            if 2 * size <= architecture.noise_until:
                bias = nn.Linear(architecture.noise_size, widths[index + 1], bias=False)
                self.noise_biases[str(2 * size)] = bias
            if 2 * size in architecture.stage_sizes:
                self.heads[str(2 * size)] = ImageHead(widths[index + 1])
        self.pose_encoder: PoseEncoder | None = None

    def take_poses(self, skeleton: Skeleton, vocabulary: Vocabulary) -> None:
        """Gain an untrained pose input, and an untrained text encoder of its own."""
        self.skeleton, self.pose_encoder = skeleton, PoseEncoder(self.architecture, skeleton)
        self.text_encoder = new_text_encoder(self.architecture, vocabulary)

    def initialise(self) -> None:
        """Orthogonal weights to train from. Additive stages start by adding nothing."""
        gains = {"noise_biases": 0.2, "pose_encoder.outputs": 0.5, "pose_encoder.captions": 0.2}
        for name, weight in self.named_parameters():
            later_head = name.startswith("heads.") and f".{STAGE_SIZES[0]}." not in name
            left = name.startswith("text_encoder") or (
                later_head and self.architecture.additive_stages
            )
            if weight.dim() > 1 and not left:
                gain = next((gain for start, gain in gains.items() if name.startswith(start)), 1)
                nn.init.orthogonal_(weight, gain)

    def forward(
        self,
        text: TextCodes,
        noise: Tensor,
        pose: Pose | None = None,
        sizes: Collection[int] = STAGE_SIZES,
        keep_attention: bool = False,
        after_level: Callable[[Tensor], Tensor] = lambda features: features,
    ) -> GeneratorOutput:
        """It skips any work that `sizes` do not need."""
        noise, condition_noise = noise.tensor_split([self.architecture.noise_size], 1)
        additive = self.architecture.additive_stages
        condition, mean, log_variance = self.conditioning(text.sentence, condition_noise)
        features = self.stem(torch.cat([condition, noise], 1))
        features = features.unflatten(1, (-1, LEVEL_INPUT_SIZES[0], LEVEL_INPUT_SIZES[0]))
        features = features.contiguous(memory_format=torch.channels_last)
        modulations = {}
        if self.pose_encoder is not None:
            modulations = self.pose_encoder(pose, text.sentence)
            overall = features.mean((2, 3), keepdim=True)
            features = overall + POSED_STEM_VARIATION * (features - overall)
            features = _modulated(features, *modulations[LEVEL_INPUT_SIZES[0]])
        images, attention, canvas = {}, {}, None
        for level in self.levels:
            features, weights = level(features, text, keep_attention)
            features = after_level(features)
            size = features.shape[-1]
            if str(size) in self.noise_biases:
                features = features + self.noise_biases[str(size)](noise)[..., None, None]
            if size in modulations:
                features = _modulated(features, *modulations[size])
            if weights is not None:
                attention[size] = weights
            if str(size) in self.heads and (size in sizes or additive or level is self.levels[-1]):
                last = size == max(sizes)
                canvas = self.heads[str(size)](features, canvas if additive else None, tanh=last)
                if size in sizes:
                    images[size] = canvas if last else canvas.tanh()
            if size == max(sizes):
                break
        if canvas is not None and max(sizes) not in images:  # a model with fewer stages
            images[max(sizes)] = F.interpolate(canvas, max(sizes), mode="bicubic").tanh()
        return GeneratorOutput(images, attention, mean, log_variance)


def _modulated(features: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
    return features + shift if scale is None else torch.addcmul(features + shift, features, scale)
