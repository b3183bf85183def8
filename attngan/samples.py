"""What generation returns, and bringing it from the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only

from attngan.models.architecture import STAGE_SIZES
from attngan.pose.files import PoseRecord, to_records
from attngan.pose.pose import Pose
from attngan.pose.skeleton import Skeleton
from attngan.text.encoding import Caption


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


class Drawn(NamedTuple):
    """A batch on the device. Both dictionaries are by stage size."""

    pixels: dict[int, Tensor]
    """[B, size, size, 3] bytes."""
    attention: dict[int, Tensor]
    pose: Pose | None


def fetch_samples(
    drawn: Drawn, jobs: list[tuple[int, Caption]], skeleton: Skeleton | None
) -> Callable[[], list[Sample]]:
    """Start copying `drawn`, which has a row for each seed and caption, to the host.

    Calling the result, on any thread, waits for the copy.
    """
    device = drawn.pixels[STAGE_SIZES[-1]].device
    queued = device.type == "cuda"
    here: Drawn = tree_map_only(Tensor, lambda part: part.to("cpu", non_blocking=queued), drawn)
    arrival = torch.cuda.current_stream(device).record_event() if queued else None

    def samples() -> list[Sample]:
        if arrival:
            arrival.synchronize()
        records = to_records(here.pose, skeleton) if here.pose and skeleton else None
        pixels = {size: batch.numpy() for size, batch in here.pixels.items()}
        weights = {
            size: maps.to(torch.float32, copy=queued) for size, maps in here.attention.items()
        }
        return [
            Sample(
                caption,
                seed,
                {size: Image.fromarray(batch[row]) for size, batch in pixels.items()},
                {size: maps[row, : len(caption.words)] for size, maps in weights.items()},
                records[row] if records else None,
            )
            for row, (seed, caption) in enumerate(jobs)
        ]

    return samples
