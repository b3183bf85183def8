"""A trained model, and the one safetensors file that stores it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from attngan.models.architecture import Architecture
from attngan.models.generator import Generator
from attngan.models.image_encoder import ImageProjections
from attngan.models.text_encoder import TextEncoder
from attngan.text.tokenizer import TOKENIZERS
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError
from dgm_core.files import replace_atomically
from dgm_core.ops import Backend

METADATA_KEY, FORMAT_VERSION = "attngan", 1
BUNDLED_MODEL = Path(__file__).parent.parent / "weights" / "cub.safetensors"


@dataclass
class Model:
    architecture: Architecture
    vocabulary: Vocabulary
    text_encoder: TextEncoder
    generator: Generator
    image_projections: ImageProjections | None = None
    """Only training needs them."""

    def networks(self) -> nn.ModuleDict:
        networks = nn.ModuleDict({"text_encoder": self.text_encoder, "generator": self.generator})
        if self.image_projections is not None:
            networks["image_projections"] = self.image_projections
        return networks


def save_model(model: Model, path: Path, matrix_dtype: torch.dtype = torch.float32) -> None:
    """Vectors (biases, batch-norm statistics) always keep their precision."""
    tensors = {
        name: tensor.to("cpu", matrix_dtype if tensor.dim() > 1 else tensor.dtype).contiguous()
        for name, tensor in model.networks().state_dict().items()
    }
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": asdict(model.architecture),
        "tokenizer": model.vocabulary.tokenizer,
        "vocabulary": model.vocabulary.words,
    }
    with replace_atomically(path) as stream:
        stream.write(save(tensors, {METADATA_KEY: json.dumps(description)}))


def load_model(path: Path, backend: Backend = "auto") -> Model:
    """The model in `path`, in float32 on the CPU and in evaluation mode."""
    if not path.is_file():
        raise InputError(f"there is no model file at {path}")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if METADATA_KEY not in metadata:
                raise InputError(f"{path} is a safetensors file, but not an attngan model")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is cut short or is not a model file ({error})") from error
    try:
        with torch.random.fork_rng([]):  # building layers draws from the caller's random state
            return _build(metadata[METADATA_KEY], tensors, path, backend)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its weights and description disagree") from error


def _build(metadata: str, tensors: dict[str, Tensor], path: Path, backend: Backend) -> Model:
    description = json.loads(metadata)
    if description["format_version"] > FORMAT_VERSION or description["tokenizer"] not in TOKENIZERS:
        raise InputError(f"{path} was written by a newer release: upgrade attngan to use it")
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
    model.networks().eval().load_state_dict(tensors)
    return model
