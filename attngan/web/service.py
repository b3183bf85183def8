"""The API's answers. Each follows from its request and the model alone, so nothing is kept."""

import base64
import hashlib
import io
import json
from dataclasses import asdict
from typing import Annotated, Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel, BeforeValidator, ConfigDict

from attngan.attention_figure import mean_attention
from attngan.image_folder import SLUG_LENGTH, provenance
from attngan.limits import MAX_SEED, MAX_SERVED_CHARACTERS, MAX_SERVED_IMAGES
from attngan.samples import Sample
from attngan.text_to_image import TextToImage
from attngan.web.guide import guide_for
from attngan.web.heat import heat_layer, legend
from dgm_core.errors import InputError
from dgm_core.io.png import write_png


def _from_digits(seed: Any) -> Any:
    """JavaScript rounds numbers past 2⁵³, so a seed may come as text."""
    return int(seed) if isinstance(seed, str) and seed.isdecimal() else seed


class Order(BaseModel):
    """The body of a request to `/api/generate`."""

    model_config = ConfigDict(extra="forbid", strict=True)
    caption: str
    count: int = 1
    seed: Annotated[int | None, BeforeValidator(_from_digits)] = None
    pose: dict[str, Any] | None = None
    """Never a string, which the pipeline would open as a path."""
    details: bool = False


class Service:
    """Answers the API's requests with one model, which they take turns on."""

    def __init__(self, pipeline: TextToImage) -> None:
        self.pipeline, self.guide = pipeline, guide_for(pipeline.model.vocabulary)

    def describe(self) -> dict[str, Any]:
        """The answer to `/api/model`."""
        skeleton = self.pipeline.model.generator.skeleton
        return asdict(self.guide) | {
            "model": self.pipeline.name,
            "skeleton": skeleton and {"keypoints": skeleton.keypoints, "bones": skeleton.bones},
            "max_characters": MAX_SERVED_CHARACTERS,
            "max_seed": str(MAX_SEED),
            "legend": _png(legend()),
        }

    def generate(self, order: Order) -> dict[str, Any]:
        """The answer to `/api/generate`."""
        self._check(order)
        result = self.pipeline.generate(
            order.caption, order.count, order.seed, attention=order.details, pose=order.pose
        )
        samples = result.samples
        answer = {
            "seed": result.seed,
            "words": samples[0].caption.words,
            "notes": result.notes,
            "images": [_png(s.image, provenance(s, self.pipeline.name)) for s in samples],
            "poses": [sample.pose for sample in samples],
            "model": self.pipeline.name,
        }
        return answer | ({"details": list(map(self._details, samples))} if order.details else {})

    def _check(self, order: Order) -> None:
        if (length := len(order.caption)) > MAX_SERVED_CHARACTERS:
            raise InputError(
                f"the caption has {length:,} characters; the limit is {MAX_SERVED_CHARACTERS}"
            )
        if not 1 <= order.count <= MAX_SERVED_IMAGES:
            raise InputError(
                f"one request makes 1 to {MAX_SERVED_IMAGES} images, not {order.count}"
            )
        try:
            self.pipeline.read(order.caption)
        except InputError as error:
            fault = error if order.caption.strip() else "the caption is empty"
            raise InputError(f"{fault}. {self.guide.advice}") from None

    def _details(self, sample: Sample) -> dict[str, Any]:
        record = provenance(sample, self.pipeline.name)
        layers = map(heat_layer, mean_attention(sample)) if sample.attention else ()
        return {
            "name": self._file_stem(sample),
            "stages": {
                size: _png(picture, record)
                for size, picture in sample.stages.items()
                if picture is not sample.image
            },
            "attention": [{"map": _png(layer), "peak": peak} for layer, peak in layers],
        }

    def _file_stem(self, sample: Sample) -> str:
        """Only the vocabulary's words. The digest tells poses, long captions and models apart."""
        source = json.dumps([sample.caption.words, sample.pose, self.pipeline.name])
        slug = "-".join(sample.caption.words)[:SLUG_LENGTH].strip("-")
        return f"{slug}-seed{sample.seed}-{hashlib.sha256(source.encode()).hexdigest()[:6]}"


def _png(picture: Image.Image, record: PngInfo | None = None) -> str:
    """In base 64."""
    stream = io.BytesIO()
    write_png(picture, stream, record)
    return base64.b64encode(stream.getvalue()).decode()
