"""Models before and after fine-tuning, against photos of the same subjects, on DINOv2."""

import argparse
from itertools import islice
from pathlib import Path

import torch
from torch.nn import functional as F

from attngan import TextToImage
from attngan.evaluation import features
from attngan.evaluation.reference import Photos, reference_photos
from dgm_core.distances.gaussian import frechet_distance

CPU = torch.device("cpu")
IMAGES = 450


def scores(pipeline: TextToImage, photos: Photos) -> tuple[float, float]:
    """The distance to `photos`, and how often an image is nearest to its own class's mean."""
    network = {"dinov2": features.dinov2(CPU)}
    real = photos.features(network, CPU)["dinov2"]
    labels = torch.from_numpy(photos.split.labels[photos.indices]).unique(return_inverse=True)[1]
    places, captions = zip(*islice(photos.captions(pipeline), IMAGES), strict=True)
    images = (sample.image for sample in pipeline.stream(list(captions), 1, 0))
    drawn = features.extract_all(images, network, CPU)["dinov2"]
    means = F.normalize(F.one_hot(labels).float().T @ F.normalize(real))
    right = (drawn @ means.T).argmax(1) == labels[list(places)]
    return frechet_distance(drawn, real), float(right.float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="prepared with --test-share")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--training", action="store_true", help="for choosing settings")
    given = parser.parse_args()
    photos = reference_photos(given.dataset, "test")[given.training]
    for model in given.models:
        distance, right = scores(TextToImage.load(model), photos)
        print(f"{model}: distance {distance:.0f}, own class {right:.0%}")


if __name__ == "__main__":
    main()
