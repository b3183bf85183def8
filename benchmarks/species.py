"""Does a class's name draw that class? The nearest mean of training photos on DINOv2 decides."""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan import TextToImage
from attngan.evaluation import features
from attngan.evaluation.reference import reference_photos

CPU = torch.device("cpu")
IMAGES_A_CLASS, PHOTOS, HELD_OUT = 4, 2933, 600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", type=Path)
    given = parser.parse_args()
    photos = reference_photos(given.dataset, "test")[1].first(PHOTOS)
    own_names = [photos.split.entry(index).class_name for index in photos.indices]
    names = sorted(set(own_names))
    labels = torch.tensor([names.index(name) for name in own_names])
    network = {"dinov2": features.dinov2(CPU)}
    real = F.normalize(photos.features(network, CPU)["dinov2"])
    means = F.normalize(F.one_hot(labels[HELD_OUT:], len(names)).float().T @ real[HELD_OUT:])

    def report(title: str, found: Tensor, wanted: Tensor) -> None:
        hits = ((found @ means.T).topk(5).indices == wanted[:, None]).float().mean(0)
        print(f"{title}: its class is first for {hits[0]:.0%}, in the top 5 for {hits.sum():.0%}")

    pipeline = TextToImage.load(given.model)
    samples = pipeline.stream([pipeline.read(f"a {name}") for name in names], IMAGES_A_CLASS, 0)
    drawn = features.extract_all((sample.image for sample in samples), network, CPU)["dinov2"]
    report("Images", drawn, torch.arange(len(names)).repeat_interleave(IMAGES_A_CLASS))
    report("Photos", real[:HELD_OUT], labels[:HELD_OUT])


if __name__ == "__main__":
    main()
