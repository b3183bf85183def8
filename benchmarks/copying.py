"""Does a model copy its training photos? It draws each one's own caption, in its own pose."""

import argparse
from pathlib import Path

import torch
from torch.nn import functional as F

from attngan import TextToImage
from attngan.data.batches import TrainingData
from attngan.evaluation import features
from attngan.evaluation.reference import reference_photos
from attngan.pose.files import to_records
from dgm_core.io.pictures import to_pictures

CPU = torch.device("cpu")
DRAWN, COMPARED = 200, 2933


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", type=Path)
    given = parser.parse_args()
    pipeline = TextToImage.load(given.model)
    photos = reference_photos(given.dataset, "test")[1].first(COMPARED)
    split, indices = photos.split, photos.indices[:DRAWN]
    assert split.skeleton is not None
    data = TrainingData(split, pipeline.model.vocabulary, 32, 0, 0, skeleton=split.skeleton)
    crops, poses = data.posed_crops(indices, None).posed(split.skeleton)
    images = [
        pipeline.generate(split.entry(index).captions[0], seed=index, pose=pose).images[0]
        for index, pose in zip(indices, to_records(poses, split.skeleton), strict=True)
    ]
    network = {"dinov2": features.dinov2(CPU)}
    drawn, sources = (
        F.normalize(features.extract_all(pictures, network, CPU)["dinov2"])
        for pictures in (images, to_pictures(crops))
    )
    others = F.normalize(photos.features(network, CPU)["dinov2"])
    to_source = (drawn * sources).sum(1)
    to_neighbour = (sources @ others.T).fill_diagonal_(-1).amax(1)
    print(f"Cosine on DINOv2, image to its source photo: median {to_source.median():.2f}, ", end="")
    print(f"at most {to_source.max():.2f}")
    print(f"Source photo to its nearest other training photo: median {to_neighbour.median():.2f}")
    print(f"Images nearer than that other photo: {(to_source > to_neighbour).float().mean():.1%}")


if __name__ == "__main__":
    main()
