"""Keypoints for photos that have none, from a model's detector."""

import math
from dataclasses import replace
from pathlib import Path

from PIL import Image

from attngan.data.photos import Photo, Rectangle, stored_pixels, stored_size
from attngan.models.model import load_model
from attngan.pose.estimation import PoseEstimator
from attngan.pose.skeleton import Skeleton
from dgm_core.errors import InputError
from dgm_core.io.pictures import UNREADABLE
from dgm_core.io.progress import track

ZOOMS = (1.0,)
"""Training sees a photo's whole short side, so a much smaller subject is of no use to it."""
LEAST_SHARE = 0.5


def with_detected_keypoints(
    crops: list[tuple[Photo, Rectangle]], model_file: Path
) -> tuple[list[tuple[Photo, Rectangle]], Skeleton]:
    """`crops` with the keypoints that the model finds in them, and its skeleton."""
    model = load_model(model_file)
    estimator, skeleton = PoseEstimator(model), model.generator.skeleton
    assert skeleton is not None

    def marked(photo: Photo, region: Rectangle) -> Photo:
        try:
            image = Image.frombytes("RGB", stored_size(region), stored_pixels(photo, region))
        except UNREADABLE:  # it is named when the dataset is written
            return photo
        if (found := estimator.find(image, ZOOMS)) is None:
            return photo
        left, top, right, bottom = region
        points = (found.places * (right - left, bottom - top) + (left, top)).tolist()
        return replace(photo, keypoints=tuple(None if math.isnan(x) else (x, y) for x, y in points))

    crops = [(marked(*crop), crop[1]) for crop in track(crops, "keypoints", len(crops))]
    if (count := sum(any(photo.keypoints) for photo, _ in crops)) < LEAST_SHARE * len(crops):
        raise InputError(
            f"the model finds its subject in only {count:,} of {len(crops):,} training photos: "
            "prepare them without detecting keypoints"
        )
    return crops, skeleton
