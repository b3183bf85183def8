"""Writing samples as numbered PNG files, without touching any file that is already there."""

import json
import re
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from attngan.attention_figure import attention_figure
from attngan.pose.files import PNG_FIELD
from attngan.samples import Sample
from dgm_core.io.png import write_png

DIGITS = 6
SLUG_LENGTH = 48


def provenance(sample: Sample, model_name: str) -> PngInfo:
    """The PNG text fields that give the image again: caption, seed, model and any pose."""
    record = PngInfo()
    for key, value in {
        "caption": sample.caption.text,
        "seed": sample.seed,
        "model": model_name,
    }.items():
        record.add_text(key, str(value).encode(errors="replace").decode())
    if sample.pose:
        record.add_text(PNG_FIELD, json.dumps(sample.pose))
    return record


class ImageFolder:
    """Numbers go on from the highest in `folder`. With `stages`, earlier stages are kept too."""

    def __init__(self, folder: Path, model_name: str, stages: bool = False) -> None:
        self.folder, self.model_name, self.stages = folder, model_name, stages
        folder.mkdir(parents=True, exist_ok=True)
        numbers = (re.match(rf"(\d{{{DIGITS}}})-", path.name) for path in folder.iterdir())
        self.next_number = max((int(match[1]) + 1 for match in numbers if match), default=0)

    def add(self, sample: Sample) -> list[Path]:
        """Write the image, and its stages and attention figure if wanted. Returns the files."""
        pictures = {"": sample.image}
        if self.stages:
            pictures |= {f"-{n}px": p for n, p in sample.stages.items() if p is not sample.image}
        if sample.attention:
            pictures["-attention"] = attention_figure(sample)
        slug = re.sub("[^a-z0-9]+", "-", " ".join(sample.caption.words))[:SLUG_LENGTH].strip("-")
        while True:
            stem = f"{self.next_number:0{DIGITS}d}-{slug}"
            self.next_number += 1
            try:
                return [
                    self._write(self.folder / f"{stem}{suffix}.png", picture, sample)
                    for suffix, picture in pictures.items()
                ]
            except FileExistsError:  # another process took this number
                continue

    def _write(self, path: Path, picture: Image.Image, sample: Sample) -> Path:
        record = provenance(sample, self.model_name)
        stream = path.open("xb")
        try:
            with stream:
                write_png(picture, stream, record)
        except BaseException:  # a full disk or Ctrl-C leaves no half-written image
            path.unlink(missing_ok=True)
            raise
        return path
