"""What the page and the API share: one model, drawing for one request at a time."""

import base64
import io
import threading

from PIL import Image

from attngan.image_folder import provenance
from attngan.limits import MAX_SERVED_CHARACTERS, MAX_SERVED_IMAGES
from attngan.text_to_image import Result, Sample, TextToImage
from dgm_core.errors import InputError


class Service:
    def __init__(self, pipeline: TextToImage) -> None:
        self.pipeline, self.lock = pipeline, threading.Lock()

    def generate(self, caption: str, count: int, seed: int | None, details: bool = False) -> Result:
        """`details` adds the earlier stages and the attention."""
        if len(caption) > MAX_SERVED_CHARACTERS:
            raise InputError(
                f"the caption has {len(caption):,} characters; the limit is {MAX_SERVED_CHARACTERS}"
            )
        if not 1 <= count <= MAX_SERVED_IMAGES:
            raise InputError(f"one request makes 1 to {MAX_SERVED_IMAGES} images, not {count}")
        with self.lock:  # each call already uses every core
            return self.pipeline.generate(caption, count, seed, attention=details)

    def png(self, picture: Image.Image, sample: Sample) -> str:
        """In base 64, recording the caption, seed and model."""
        stream, record = io.BytesIO(), provenance(sample, self.pipeline.name)
        picture.save(stream, "PNG", pnginfo=record, compress_level=1)
        return base64.b64encode(stream.getvalue()).decode()
