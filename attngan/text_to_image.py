"""Generating images from captions."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, islice
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from attngan.limits import MAX_IMAGES, MAX_SEED
from attngan.models.architecture import STAGE_SIZES
from attngan.models.attn_generator import AttnGenerator
from attngan.models.blocks import fold_blocks
from attngan.models.generator import GeneratorOutput
from attngan.models.model import Model, load_model, model_file
from attngan.models.text_encoder import TextCodes
from attngan.pose.files import PoseSource, read_pose
from attngan.pose.pose import Pose
from attngan.samples import Drawn, Result, Sample, fetch_samples
from attngan.text.encoding import Caption, Tokens, tokens_of
from dgm_core.batching import batches_of, map_batches, overlapped
from dgm_core.capture import Replays
from dgm_core.devices import Precision, has_fast_bf16, resolve_device
from dgm_core.errors import InputError
from dgm_core.io.files import sha256_of
from dgm_core.io.pictures import to_bytes
from dgm_core.memory import expect_large_blocks
from dgm_core.ops import Backend, using_backend
from dgm_core.ops.kernels import UNAVAILABLE, resolved
from dgm_core.randomness import random_seed

if TYPE_CHECKING:
    from attngan.matching import Matcher

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 4, 64
MAX_REPLAYED_BATCH = 16
"""Up to this size, launching a batch takes longer than a GPU takes to draw it."""
SCORED_AT_ONCE = 16

GivenPose = tuple[Tensor, Tensor | None] | None
Inputs = tuple[Tokens, Tensor, GivenPose]
"""Of one batch: its captions, its noise, and any pose that replaces the chosen ones."""


class TextToImage:
    """A model made ready to draw. Make one with `load`."""

    cuda_graph = False
    """Set it to have a GPU replay small batches from CUDA graphs, once their size recurs."""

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
        self.backend, self._replays = backend, Replays[Inputs, Drawn]()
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
        return self.model.read(text)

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
        sizes = STAGE_SIZES if stages or attention else STAGE_SIZES[-1:]
        start = partial(self._start, truncation, sizes, attention, given)
        total = len(captions) * drawn
        if self.device.type == "cuda" and total > size:
            batches = overlapped(map(start, batches_of(jobs, size)))
        else:
            batches = map_batches(lambda batch: start(batch)(), jobs, total, size, self.device)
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

    def encode(self, captions: Iterable[Caption]) -> TextCodes:
        """The codes that the generator reads."""
        return self.encode_tokens(*self.tokens(captions))

    @torch.inference_mode()
    def encode_tokens(self, tokens: Tensor, lengths: Tensor) -> TextCodes:
        """The same from `tokens`' result."""
        with _without_tf32(self.device):
            return self.model.prompt_encoder.forward(tokens, lengths)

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

    @torch.inference_mode()
    def _start(
        self,
        truncation: float,
        sizes: tuple[int, ...],
        attention: bool,
        given: GivenPose,
        jobs: list[tuple[int, Caption]],
    ) -> Callable[[], list[Sample]]:
        """Have the device draw a batch of seeds and captions. Calling the result waits for it."""
        model, (seeds, captions) = self.model, zip(*jobs, strict=True)
        replayed = (
            self.cuda_graph
            and self.device.type == "cuda"
            and len(jobs) <= MAX_REPLAYED_BATCH
            and type(model.generator) is AttnGenerator
            and model.prompt_encoder.capturable
        )
        tokens = tokens_of(captions, model.vocabulary, replayed * model.architecture.max_words)
        inputs: Inputs = tokens, truncation * self.noise(seeds), given
        work = partial(self._draw_batch, sizes, attention)
        if not replayed:
            return fetch_samples(work(inputs), jobs, model.generator.skeleton)
        inputs = tree_map_only(Tensor, lambda part: part.to(self.device, non_blocking=True), inputs)
        key = len(jobs), sizes, attention, given and given[1] is None, self.bf16, self.backend
        with torch.cuda.device(self.device):
            return fetch_samples(self._replays(key, work, inputs), jobs, model.generator.skeleton)

    def _draw_batch(self, sizes: tuple[int, ...], attention: bool, inputs: Inputs) -> Drawn:
        tokens, noise, given = inputs
        latents = self.model.latents(noise.to(self.device, non_blocking=True))
        pose = self.model.choose_pose(tokens.ids, latents)
        if pose is not None and given is not None:
            pose = Pose(
                *(
                    old if new is None else new.to(old).expand_as(old)
                    for old, new in zip(pose, given, strict=True)
                )
            )
        output = self.draw(self.encode_tokens(*tokens), latents, pose, sizes, attention)
        pixels = {size: to_bytes(images) for size, images in output.images.items()}
        return Drawn(pixels, dict(output.attention), pose)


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
