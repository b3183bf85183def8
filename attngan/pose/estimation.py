"""The pose in a photo, by the model's own keypoint detector."""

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


@torch.inference_mode()
def estimate_pose(photo: Image.Image, model: Model, name: str = "the photo") -> Pose:
    """The pose of the clearest subject in `photo`, framed as training frames it. It has one row."""
    if (detector := model.keypoint_detector) is None:
        raise InputError("this model has no keypoint detector: give the pose as JSON")
    device = detector.places.weight.device
    backbone = load_backbone(model.architecture.backbone, device)
    photo = photo.reduce(max(1, min(photo.size) // (3 * SIZE)))

    def detect(windows: list[tuple[np.ndarray, float]]) -> tuple[Tensor, Tensor, float, np.ndarray]:
        """The best window's image, keypoints and confidence, and its keypoints in the photo."""
        corners = np.array([[0, 0, 1], [*photo.size, 1]], np.float32)
        crops = [crop_around(photo, corners, zoom, shift, SIZE) for shift, zoom in windows]
        images = to_tensor([pixels for pixels, _ in crops]).to(device)
        places, visibility = detector(backbone(resize(images, detector.image_size)).maps)
        peaks = F.avg_pool2d(places.exp(), 3, 1, divisor_override=1).amax((2, 3))
        confidence = (peaks * visibility.sigmoid()).mean(1)
        best = int(confidence.argmax())
        keypoints = torch.cat([most_likely_places(places), (visibility > 0)[..., None]], 2)[best]
        start, end = crops[best][1][:, :2]
        found = keypoints[keypoints[:, 2] > 0, :2].cpu().numpy()
        return images[best], keypoints, float(confidence[best]), (found - start) / (end - start)

    extent = np.array(photo.size) / min(photo.size)
    image, keypoints, confidence, found = detect(
        [(shift, zoom) for zoom in SEARCH_ZOOMS for shift in _shifts(extent / zoom)]
    )
    for _ in range(2 if len(found) > 1 else 0):
        low, high = found.min(0) * extent, found.max(0) * extent
        zoom = float(np.clip(FRAME * (high - low).max(), 0.1, 1))
        image, keypoints, confidence, found = detect([((low + high - extent) / 2 / zoom, zoom)])
        if len(found) < 2:
            break
    if confidence < LEAST_CONFIDENCE:
        raise InputError(f"found no subject with the model's parts in {name}")
    return pose_of(image[None], (keypoints * keypoints[:, 2:])[None])


def _shifts(extent: np.ndarray) -> list[np.ndarray]:
    """The centres of unit squares that cover `extent`, overlapping by half, from its centre."""
    counts = np.minimum(np.ceil(2 * extent - 1.01), MOST_WINDOWS_A_SIDE).astype(int)
    across, down = (np.linspace(1 - e, e - 1, n) / 2 for e, n in zip(extent, counts, strict=True))
    return [np.array([x, y]) for x in across for y in down]
