"""A trained model, and the one safetensors file that stores it."""

from collections.abc import Container
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from attngan.models import language_model  # noqa: F401  (registers its text encoder)
from attngan.models.architecture import Architecture
from attngan.models.attn_generator import AttnGenerator
from attngan.models.generator import GENERATORS, Generator
from attngan.models.image_encoder import ImageProjections
from attngan.models.noise_table import NoiseTable
from attngan.models.text_encoder import TextEncoder, new_text_encoder
from attngan.pose.detector import KeypointDetector
from attngan.pose.library import PoseLibrary
from attngan.pose.pose import Pose
from attngan.pose.skeleton import Skeleton
from attngan.text.encoding import Caption, read_caption
from attngan.text.rephrasing import Rephraser
from attngan.text.tokenizer import TOKENIZERS
from attngan.text.vocabulary import Vocabulary
from dgm_core.io.model_file import ModelFormat, newer_release

FORMAT = ModelFormat("attngan", 3, "an attngan model")
BUNDLED_MODEL = Path(__file__).parent.parent / "weights" / "cub.safetensors"


@dataclass
class Model:
    """Everything that one model file holds."""

    architecture: Architecture
    vocabulary: Vocabulary
    text_encoder: TextEncoder
    """DAMSM's. The generator reads it too, unless it has its own."""
    generator: Generator
    image_projections: ImageProjections | None = None
    """Training and matching need them, and drawing does not."""
    noise_table: NoiseTable | None = None
    pose_library: PoseLibrary | None = None
    keypoint_detector: KeypointDetector | None = None
    trained_on: Tensor | None = None
    """The `fingerprints` of every photo that it has trained on. None if that is not known."""
    discriminator: str | None = None
    """The kind that it last trained against."""
    matching_size: int = 256
    """The size of the images that DAMSM trained on."""
    prompt_only: frozenset[str] = frozenset()
    """The words that the generator has learnt, and DAMSM has not."""

    @property
    def prompt_encoder(self) -> TextEncoder:
        """The text encoder that the generator reads."""
        return self.generator.text_encoder or self.text_encoder

    def read(self, text: str, without: Container[str] = ()) -> Caption:
        """`read_caption`, with this model's words, length and parts."""
        rephrase = None
        if skeleton := self.generator.skeleton:
            rows = self.pose_library.distinct_names if self.pose_library else ()
            names = [[self.vocabulary.words[k] for k in row] for row in rows]
            rephrase = Rephraser(self.vocabulary, skeleton.words, skeleton.subject, names)
        return read_caption(text, self.vocabulary, self.architecture.max_words, rephrase, without)

    def latents(self, noise: Tensor) -> Tensor:
        """What the generator draws from, given rows of standard normal noise."""
        return noise if self.noise_table is None else self.noise_table.forward(noise)

    def choose_pose(self, tokens: Tensor, noise: Tensor) -> Pose | None:
        """The poses that `noise` picks for the captions `tokens` [B, L], if the model takes any."""
        if self.pose_library is None:
            return None
        return self.pose_library.forward(tokens.to(noise.device, non_blocking=True), noise)

    def networks(self) -> nn.ModuleDict:
        """By their names in the model file."""
        networks = {
            "text_encoder": self.text_encoder,
            "generator": self.generator,
            "image_projections": self.image_projections,
            "poses": self.noise_table,
            "pose_library": self.pose_library,
            "keypoint_detector": self.keypoint_detector,
        }
        return nn.ModuleDict({name: part for name, part in networks.items() if part is not None})


def new_generator(
    architecture: Architecture, vocabulary: Vocabulary, skeleton: Skeleton | None = None
) -> Generator:
    """One of the kind that `architecture` names, with a pose input if `skeleton` is given."""
    generator = GENERATORS[architecture.generator](architecture)
    if skeleton and isinstance(generator, AttnGenerator):
        generator.take_poses(skeleton, vocabulary)
    return generator


def save_model(model: Model, path: Path, matrix_dtype: torch.dtype = torch.float32) -> None:
    """Matrices and filters are stored as `matrix_dtype`.

    Vectors (biases, batch-norm statistics) always keep their precision.
    """
    tensors = {
        name: tensor.to(matrix_dtype) if tensor.dim() > 1 and tensor.is_floating_point() else tensor
        for name, tensor in model.networks().state_dict().items()
    }
    if model.trained_on is not None:
        tensors["trained_on"] = model.trained_on
    description = {
        "architecture": asdict(model.architecture),
        "discriminator": model.discriminator,
        "tokenizer": model.vocabulary.tokenizer,
        "vocabulary": model.vocabulary.words,
        "skeleton": model.generator.skeleton and asdict(model.generator.skeleton),
        "detector_size": model.keypoint_detector and model.keypoint_detector.image_size,
        "matching_size": model.matching_size,
        "prompt_only": sorted(model.prompt_only),
    }
    FORMAT.write(path, tensors, description)


def model_file(given: str | PathLike[str] | None) -> Path:
    """The file that a user means: the bundled model for None and for "bundled"."""
    return BUNDLED_MODEL if given is None or str(given) == "bundled" else Path(given)


def load_model(path: Path) -> Model:
    """The model in `path`, in float32 on the CPU and in evaluation mode."""
    return FORMAT.read(path, lambda *content: _build(path, *content))


def _build(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    if description["tokenizer"] not in TOKENIZERS:
        raise newer_release(path)
    sizes: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description["architecture"].items()
    }
    vocabulary = Vocabulary(description["vocabulary"], description["tokenizer"])
    skeleton = Skeleton.from_json(fields) if (fields := description.get("skeleton")) else None
    trained_on = tensors.pop("trained_on", None)
    model = assemble_model(
        Architecture(**sizes), vocabulary, tensors, skeleton, description.get("detector_size")
    )
    return replace(
        model,
        trained_on=trained_on,
        discriminator=description.get("discriminator"),
        matching_size=int(description.get("matching_size", model.matching_size)),
        prompt_only=frozenset(description.get("prompt_only", ())),
    )


def assemble_model(
    architecture: Architecture,
    vocabulary: Vocabulary,
    tensors: dict[str, Tensor],
    skeleton: Skeleton | None = None,
    detector_size: int | None = None,
) -> Model:
    """The networks that `tensors` belong to, loaded with them, in evaluation mode."""
    text_encoder = new_text_encoder(architecture, vocabulary)
    generator = new_generator(architecture, vocabulary, skeleton)
    model = Model(architecture, vocabulary, text_encoder, generator)
    if "image_projections.image.weight" in tensors:
        model.image_projections = ImageProjections(
            tensors["image_projections.regions.weight"].shape[1],
            tensors["image_projections.image.weight"].shape[1],
            architecture.code_size,
        )
    if "poses.table" in tensors:
        rows = max(1, len(tensors["poses.table"]))
        model.noise_table = NoiseTable(torch.empty(rows, architecture.latent_size))
    if skeleton:
        prefix = "pose_library."
        tables = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        model.pose_library = PoseLibrary(skeleton, tables)
    if skeleton and "keypoint_detector.places.weight" in tensors:
        channels = [tensors[f"keypoint_detector.laterals.{k}.weight"].shape[1] for k in range(3)]
        model.keypoint_detector = KeypointDetector(
            channels, len(skeleton.keypoints), detector_size or 256
        )
    model.networks().eval().load_state_dict(tensors)
    return model
