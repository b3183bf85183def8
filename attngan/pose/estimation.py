"""The pose in a photo, by the model's own keypoint detector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from attngan.models.architecture import STAGE_SIZES
from attngan.models.augmentation import resize
from attngan.models.backbones import load_backbone
from attngan.models.model import Model
from attngan.pose.detector import most_likely_places
from attngan.pose.framing import crop_around
from attngan.pose.pose import Pose, pose_of
from dgm_core.errors import InputError
from dgm_core.io.pictures import to_tensor

SIZE = STAGE_SIZES[-1]
SEARCH_ZOOMS, MOST_WINDOWS_A_SIDE = (1.0, 0.6, 0.35), 7
FRAME = 1.7
"""A training crop's side, in spans of its keypoints."""
LEAST_CONFIDENCE = 0.4


class Detection(NamedTuple):
    """A subject in a photo."""

    image: Tensor
    """[3, S, S]: the square around it."""
    keypoints: Tensor
    """[K, 3], in that square."""
    places: np.ndarray
    """[K, 2]: the same as shares of the photo's width and height, or NaN where hidden."""
    confidence: float


class PoseEstimator:
    """A model's keypoint detector, with the backbone that it reads."""

    def __init__(self, model: Model) -> None:
        if model.keypoint_detector is None:
            raise InputError("this model has no keypoint detector")
        self.detector = model.keypoint_detector
        self.device = self.detector.places.weight.device
        self.backbone = load_backbone(model.architecture.backbone, self.device)

    def find(self, photo: Image.Image, zooms: Sequence[float] = SEARCH_ZOOMS) -> Detection | None:
        """The clearest subject, if any, in squares of `zooms` times the photo's short side."""
        photo = photo.reduce(max(1, min(photo.size) // (3 * SIZE)))
        extent = np.array(photo.size) / min(photo.size)
        best = self._best(photo, [(shift, z) for z in zooms for shift in _shifts(extent / z)])
        for _ in range(2):
            if len(found := best.places[~np.isnan(best.places[:, 0])]) < 2:
                break
            low, high = found.min(0) * extent, found.max(0) * extent
            zoom = float(np.clip(FRAME * (high - low).max(), 0.1, 1))
            best = self._best(photo, [((low + high - extent) / 2 / zoom, zoom)])
        return best if best.confidence >= LEAST_CONFIDENCE else None

    @torch.inference_mode()
    def _best(self, photo: Image.Image, windows: list[tuple[np.ndarray, float]]) -> Detection:
        corners = np.array([[0, 0, 1], [*photo.size, 1]], np.float32)
        crops = [crop_around(photo, corners, zoom, shift, SIZE) for shift, zoom in windows]
        images = to_tensor([pixels for pixels, _ in crops]).to(self.device)
        features = self.backbone(resize(images, self.detector.image_size))
        places, visibility = self.detector(features.maps)
        peaks = F.avg_pool2d(places.exp(), 3, 1, divisor_override=1).amax((2, 3))
        confidence = (peaks * visibility.sigmoid()).mean(1)
        best = int(confidence.argmax())
        keypoints = torch.cat([most_likely_places(places), (visibility > 0)[..., None]], 2)[best]
        (start, end), points = crops[best][1][:, :2], keypoints.cpu().numpy()
        in_photo = np.where(points[:, 2:] > 0, (points[:, :2] - start) / (end - start), np.nan)
        return Detection(images[best], keypoints, in_photo, float(confidence[best]))


@torch.inference_mode()
def estimate_pose(photo: Image.Image, model: Model, name: str = "the photo") -> Pose:
    """The pose of the clearest subject in `photo`, framed as training frames it. It has one row."""
    if model.keypoint_detector is None:
        raise InputError("this model has no keypoint detector: give the pose as JSON")
    if (found := PoseEstimator(model).find(photo)) is None:
        raise InputError(f"found no subject with the model's parts in {name}")
    return pose_of(found.image[None], (found.keypoints * found.keypoints[:, 2:])[None])


def _shifts(extent: np.ndarray) -> list[np.ndarray]:
    """The centres of unit squares that cover `extent`, overlapping by half, from its centre."""
    counts = np.minimum(np.ceil(2 * extent - 1.01), MOST_WINDOWS_A_SIDE).astype(int)
    across, down = (np.linspace(1 - e, e - 1, n) / 2 for e, n in zip(extent, counts, strict=True))
    return [np.array([x, y]) for x in across for y in down]
