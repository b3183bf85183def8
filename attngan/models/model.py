"""A trained model, and the one safetensors file that stores it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from attngan.models.architecture import Architecture
from attngan.models.generator import Generator
from attngan.models.image_encoder import ImageProjections
from attngan.models.poses import Poses
from attngan.models.text_encoder import TextEncoder
from attngan.text.tokenizer import TOKENIZERS
from attngan.text.vocabulary import Vocabulary
from dgm_core.model_file import ModelFormat, newer_release
from dgm_core.ops import Backend

FORMAT = ModelFormat("attngan", 2, "an attngan model")
BUNDLED_MODEL = Path(__file__).parent.parent / "weights" / "cub.safetensors"


@dataclass
class Model:
    architecture: Architecture
    vocabulary: Vocabulary
    text_encoder: TextEncoder
    generator: Generator
    image_projections: ImageProjections | None = None
    """Only training needs them."""
    poses: Poses | None = None

    def latents(self, noise: Tensor) -> Tensor:
        """What the generator draws from, given rows of standard normal noise."""
        return noise if self.poses is None else self.poses.forward(noise)

    def networks(self) -> nn.ModuleDict:
        networks = nn.ModuleDict({"text_encoder": self.text_encoder, "generator": self.generator})
        if self.image_projections is not None:
            networks["image_projections"] = self.image_projections
        if self.poses is not None:
            networks["poses"] = self.poses
        return networks


def save_model(model: Model, path: Path, matrix_dtype: torch.dtype = torch.float32) -> None:
    """Vectors (biases, batch-norm statistics) always keep their precision."""
    tensors = {
        name: tensor.to(matrix_dtype) if tensor.dim() > 1 else tensor
        for name, tensor in model.networks().state_dict().items()
    }
    description = {
        "architecture": asdict(model.architecture),
        "tokenizer": model.vocabulary.tokenizer,
        "vocabulary": model.vocabulary.words,
    }
    FORMAT.write(path, tensors, description)


def load_model(path: Path, backend: Backend = "auto") -> Model:
    """The model in `path`, in float32 on the CPU and in evaluation mode."""
    return FORMAT.read(path, lambda *content: _build(path, backend, *content))


def _build(
    path: Path, backend: Backend, description: dict[str, Any], tensors: dict[str, Tensor]
) -> Model:
    if description["tokenizer"] not in TOKENIZERS:
        raise newer_release(path)
    sizes: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description["architecture"].items()
    }
    vocabulary = Vocabulary(description["vocabulary"], description["tokenizer"])
    return assemble_model(Architecture(**sizes), vocabulary, tensors, backend)


def assemble_model(
    architecture: Architecture,
    vocabulary: Vocabulary,
    tensors: dict[str, Tensor],
    backend: Backend = "auto",
) -> Model:
    text_encoder = TextEncoder(architecture, len(vocabulary))
    model = Model(architecture, vocabulary, text_encoder, Generator(architecture, backend))
    if "image_projections.image.weight" in tensors:
        model.image_projections = ImageProjections(
            tensors["image_projections.regions.weight"].shape[1],
            tensors["image_projections.image.weight"].shape[1],
            architecture.code_size,
        )
    if "poses.table" in tensors:
        size = architecture.noise_size + architecture.condition_size
        model.poses = Poses(torch.empty(max(1, len(tensors["poses.table"])), size))
    model.networks().eval().load_state_dict(tensors)
    return model
