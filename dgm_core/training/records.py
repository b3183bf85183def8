"""What a run leaves for its user to look at: a log, sample pictures and TensorBoard events."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from dgm_core.io.files import replace_atomically
from dgm_core.training.checkpoint import Position


@dataclass(frozen=True)
class Snapshot:
    """What a task shows at a checkpoint: scores by name, and a picture of samples."""

    scores: Mapping[str, float] = field(default_factory=dict)
    picture: Image.Image | None = None


class Records:
    """Each record is written at once, on this thread, so that a full disk is seen as such."""

    def __init__(self, folder: Path, task_name: str) -> None:
        self.folder, self.task_name = folder, task_name
        self.event_file = f"events.out.tfevents.{time.time_ns()}.{task_name}"

    def add_scalars(self, position: Position, scalars: Mapping[str, float]) -> None:
        """Append `scalars` to losses.jsonl and to TensorBoard."""
        from torch.utils.tensorboard.summary import scalar

        record = {"task": self.task_name, "step": position.step, "seconds": position.seconds}
        with (self.folder / "losses.jsonl").open("a") as log:
            print(json.dumps({**record, **scalars}), file=log)
        tagged = {f"{self.task_name}/{name}": value for name, value in scalars.items()}
        self._add_events(position, *(scalar(tag, value) for tag, value in tagged.items()))

    def add_snapshot(self, position: Position, snapshot: Snapshot) -> None:
        """Log the snapshot's scores, and save its picture under samples/."""
        from torch.utils.tensorboard.summary import image

        if snapshot.scores:
            self.add_scalars(position, snapshot.scores)
        if (picture := snapshot.picture) is not None:
            (self.folder / "samples").mkdir(exist_ok=True)
            with replace_atomically(self.folder / f"samples/step-{position.step:07d}.jpg") as file:
                picture.save(file, "JPEG", quality=85)
            pixels = np.asarray(picture.reduce(-(-picture.width // 800)))
            self._add_events(
                position, image(f"{self.task_name}/samples", pixels, dataformats="HWC")
            )

    def _add_events(self, position: Position, *summaries: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        (self.folder / "tensorboard").mkdir(exist_ok=True)
        with (self.folder / "tensorboard" / self.event_file).open("ab") as stream:
            for summary in summaries:
                event = Event(wall_time=time.time(), step=position.step, summary=summary)
                RecordWriter(stream).write(event.SerializeToString())
