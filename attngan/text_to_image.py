"""Generating images from captions."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import torch
from PIL import Image
from torch import Tensor

from attngan.limits import MAX_IMAGES, MAX_SEED
from attngan.models.architecture import STAGE_SIZES
from attngan.models.blocks import fold_blocks
from attngan.models.generator import GeneratorOutput
from attngan.models.model import Model, load_model, model_file
from attngan.models.text_encoder import TextCodes
from attngan.pose.files import PoseRecord, PoseSource, read_pose, to_records
from attngan.pose.pose import Pose
from attngan.text.encoding import Caption, read_caption, tokens_of
from dgm_core.batching import batches_of, map_batches
from dgm_core.devices import Precision, has_fast_bf16, resolve_device
from dgm_core.errors import InputError
from dgm_core.io.files import sha256_of
from dgm_core.io.pictures import to_pictures
from dgm_core.memory import expect_large_blocks
from dgm_core.ops import Backend, using_backend
from dgm_core.ops.kernels import UNAVAILABLE, resolved
from dgm_core.randomness import random_seed

if TYPE_CHECKING:
    from attngan.matching import Matcher

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 4, 64
SCORED_AT_ONCE = 16


@dataclass(frozen=True)
class Sample:
    """One generated image, and how it came about."""

    caption: Caption
    seed: int
    """This caption with this seed, alone, gives this image again."""
    stages: dict[int, Image.Image]
    """By size. The 64 and 128 px ones are there if asked for."""
    attention: dict[int, Tensor]
    """If asked for: by stage size, each word's weight at each pixel [words, size / 2, size / 2]."""
    pose: PoseRecord | None = None
    """If the model takes poses. Pass it as `pose=` to keep it under another caption or seed."""

    @property
    def image(self) -> Image.Image:
        """The final one, at 256 px."""
        return self.stages[STAGE_SIZES[-1]]


@dataclass(frozen=True)
class Result:
    """The samples of one call, and its first seed."""

    samples: list[Sample]
    seed: int

    @property
    def images(self) -> list[Image.Image]:
        """Caption by caption."""
        return [sample.image for sample in self.samples]

    @property
    def notes(self) -> list[str]:
        """Each word that was changed or dropped, and each truncation."""
        return list(dict.fromkeys(note for sample in self.samples for note in sample.caption.notes))


class TextToImage:
    """A model made ready to draw. Make one with `load`."""

    def __init__(
        self,
        model: Model,
        name: str,
        device: torch.device,
        bf16: bool = False,
        backend: Backend = "auto",
    ) -> None:
        """Takes over `model`, whose generator is folded for inference. See `load`."""
        self.model, self.name, self.device, self.bf16 = model, name, device, bf16
        self.backend = backend
        model.networks().requires_grad_(False).eval()
        fold_blocks(model.generator)
        model.networks().to(device)
        expect_large_blocks()

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        precision: Precision = "auto",
    ) -> Self:
        """Load a model file, or with no `path` the bundled bird model."""
        file = model_file(path)
        target = resolve_device(device)
        backend = resolved(backend)
        bf16 = _uses_bf16(precision, target, backend)
        model = load_model(file)
        return cls(model, f"{file.name} sha256:{sha256_of(file)[:16]}", target, bf16, backend)

    def read(self, text: str) -> Caption:
        """The caption as this model reads it. Raises InputError if it knows none of the words."""
        return read_caption(text, self.model.vocabulary, self.model.architecture.max_words)

    def generate(
        self,
        captions: str | Iterable[str],
        count: int = 1,
        seed: int | None = None,
        *,
        truncation: float = 1.0,
        stages: bool = False,
        attention: bool = False,
        pose: PoseSource | None = None,
        best_of: int | None = None,
    ) -> Result:
        """`count` images of each caption. Image k of the call uses `seed` + k.

        `pose` is a sample's `pose`, or an image or the path of one, or the path of a JSON file.
        Without it, each seed picks a pose that suits its caption.
        With `best_of`, it draws that many of each caption, and keeps the `count` that match best.
        """
        texts = [captions] if isinstance(captions, str) else captions
        seed = random_seed() if seed is None else seed
        samples = self.stream(
            [self.read(text) for text in texts],
            count,
            seed,
            truncation=truncation,
            stages=stages,
            attention=attention,
            pose=pose,
            best_of=best_of,
        )
        return Result(list(samples), seed)

    def stream(
        self,
        captions: list[Caption],
        count: int,
        seed: int,
        *,
        truncation: float = 1.0,
        stages: bool = False,
        attention: bool = False,
        pose: PoseSource | None = None,
        best_of: int | None = None,
    ) -> Iterator[Sample]:
        """As `generate`, for captions from `read`, but holding only a few batches at a time."""
        if not captions:
            raise InputError("give at least one caption")
        drawn = count if best_of is None else best_of
        if count < 1 or drawn > MAX_IMAGES // len(captions):
            total = (count if count < 1 else drawn) * len(captions)
            raise InputError(f"one call makes 1 to {MAX_IMAGES:,} images, not {total:,}")
        if drawn < count:
            raise InputError(f"the best {count} cannot be kept of only {drawn} images")
        if not 0 <= seed <= MAX_SEED:
            raise InputError(f"the seed must be between 0 and {MAX_SEED}, not {seed}")
        if not 0 <= truncation <= 2:
            raise InputError(f"the truncation must be between 0 and 2, not {truncation}")
        given = None if pose is None else read_pose(pose, self.model)
        jobs = enumerate((caption for caption in captions for _ in range(drawn)), seed)
        size = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        work = partial(
            self._samples,
            truncation=truncation,
            stages=stages or attention,
            attention=attention,
            given=given,
        )
        batches = map_batches(work, jobs, len(captions) * drawn, size, self.device)
        samples = chain.from_iterable(batches)
        if best_of is None:
            return samples
        wanted = [self.matcher.read(caption.text) for caption in captions]
        return (
            sample for text in wanted for sample in self._best(islice(samples, drawn), text, count)
        )

    @cached_property
    def matcher(self) -> "Matcher":
        """The model's DAMSM, which scores images against captions."""
        from attngan.matching import Matcher  # slow to import

        return Matcher(self.model, self.device, self.backend)

    def tokens(self, captions: Iterable[Caption]) -> tuple[Tensor, Tensor]:
        """Word ids [B, L], padded with zeros, and lengths [B]."""
        return tokens_of(captions, self.model.vocabulary)

    @torch.inference_mode()
    def encode(self, captions: Iterable[Caption]) -> TextCodes:
        """The codes that the generator reads."""
        with _without_tf32(self.device):
            return self.model.prompt_encoder.forward(*self.tokens(captions))

    def noise(self, seeds: Iterable[int]) -> Tensor:
        """A row for each seed: the generator's noise, then the condition's. Drawn on the CPU."""
        size = self.model.architecture.latent_size
        sources = (torch.Generator().manual_seed(seed) for seed in seeds)
        return torch.stack([torch.randn(size, generator=s, dtype=torch.float32) for s in sources])

    def latents(self, seeds: Iterable[int], truncation: float = 1.0) -> Tensor:
        """Each seed's noise, as the generator gets it."""
        return self.model.latents(truncation * self.noise(seeds).to(self.device))

    @torch.inference_mode()
    def draw(
        self,
        text: TextCodes,
        latents: Tensor,
        pose: Pose | None = None,
        sizes: Collection[int] = STAGE_SIZES[-1:],
        keep_attention: bool = False,
        after_level: Callable[[Tensor], Tensor] = lambda features: features,
    ) -> GeneratorOutput:
        """Run the generator at this object's precision."""
        with (
            torch.autocast(self.device.type, torch.bfloat16, self.bf16),
            _without_tf32(self.device),
            using_backend(self.backend),
        ):
            return self.model.generator.forward(
                text, latents.to(self.device), pose, sizes, keep_attention, after_level
            )

    def _best(self, samples: Iterator[Sample], caption: Caption, count: int) -> list[Sample]:
        scored = (
            pair
            for batch in batches_of(samples, SCORED_AT_ONCE)
            for pair in zip(
                self.matcher.score([s.image for s in batch], caption), batch, strict=True
            )
        )
        return [sample for _, sample in heapq.nlargest(count, scored, lambda pair: float(pair[0]))]

    def _samples(
        self,
        jobs: list[tuple[int, Caption]],
        truncation: float,
        stages: bool,
        attention: bool,
        given: tuple[Tensor, Tensor | None] | None,
    ) -> list[Sample]:
        captions = [caption for _, caption in jobs]
        latents = self.latents((seed for seed, _ in jobs), truncation)
        pose = self.model.choose_pose(self.tokens(captions)[0], latents)
        if pose is not None and given is not None:
            pose = Pose(
                *(
                    old if new is None else new.to(old).expand_as(old)
                    for old, new in zip(pose, given, strict=True)
                )
            )
        skeleton = self.model.generator.skeleton
        records = to_records(pose, skeleton) if pose and skeleton else None
        sizes = STAGE_SIZES if stages else STAGE_SIZES[-1:]
        output = self.draw(self.encode(captions), latents, pose, sizes, keep_attention=attention)
        pictures = {size: to_pictures(images) for size, images in output.images.items()}
        weights = {size: maps.float().cpu() for size, maps in output.attention.items()}
        return [
            Sample(
                caption,
                seed,
                {size: batch[row] for size, batch in pictures.items()},
                {size: maps[row, : len(caption.words)] for size, maps in weights.items()},
                records[row] if records else None,
            )
            for row, (seed, caption) in enumerate(jobs)
        ]


@contextmanager
def _without_tf32(device: torch.device) -> Iterator[None]:
    """By default cuDNN rounds float32 to 10 bits, and devices would not agree."""
    cudnn: Any = torch.backends.cudnn
    before = [(op, op.fp32_precision) for op in (cudnn.conv, cudnn.rnn) if device.type == "cuda"]
    try:
        for operation, _ in before:
            operation.fp32_precision = "ieee"
        yield
    finally:
        for operation, precision in before:
            operation.fp32_precision = precision


def _uses_bf16(precision: Precision, device: torch.device, backend: Backend) -> bool:
    if precision not in ("auto", "fp32", "bf16"):
        raise InputError(f"precision must be auto, fp32 or bf16, not {precision!r}")
    if precision != "auto":
        return precision == "bf16"
    # The fused float32 convolution does at most a quarter of the multiplications of bfloat16's.
    fused_on_cpu = device.type == "cpu" and resolved(backend) != "torch" and not UNAVAILABLE["cpu"]
    return has_fast_bf16(device) and not fused_on_cpu
