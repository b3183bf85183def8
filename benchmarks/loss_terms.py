"""Short scores for models that each trained without one loss term. No test photo is used."""

import argparse
from itertools import cycle, islice
from pathlib import Path

import torch
from torch.nn import functional as F

from attngan import TextToImage
from attngan.evaluation import features, part_colours
from attngan.evaluation.part_finder import PartFinder
from attngan.evaluation.reference import reference_photos
from attngan.pose.files import read_pose
from attngan.pose.pose import background_means
from dgm_core.distances.gaussian import frechet_distance
from dgm_core.io.pictures import to_tensor

CPU = torch.device("cpu")
IMAGES, PHOTOS = 200, 1000


def scores(pipeline: TextToImage, dataset: Path, finder: PartFinder) -> dict[str, float]:
    """The distance on DINOv2, and a score for what each term is meant to improve."""
    network = {"dinov2": features.dinov2(CPU)}
    photos = reference_photos(dataset, "test")[1].first(PHOTOS)  # training photos
    captions = [caption for _, caption in islice(photos.captions(pipeline), IMAGES)]
    images = [sample.image for sample in pipeline.stream(captions, 1, 0)]
    drawn = features.extract_all(images, network, CPU)["dinov2"]
    found = {"DINOv2": frechet_distance(drawn, photos.features(network, CPU)["dinov2"])}

    trials = list(zip(cycle(part_colours.PHRASINGS), part_colours.requests(), strict=False))
    samples = list(part_colours.draw(pipeline, trials, 0))
    colours = part_colours.judge(finder, samples, trials)
    found |= {"both colours": colours.both, "attention": colours.attention or 0}

    images = [sample.image for sample in samples]
    poses = [read_pose(sample.pose, pipeline.model) for sample in samples if sample.pose]
    keypoints, background = map(torch.stack, zip(*poses, strict=True))
    offsets = (finder.keypoints(images) - keypoints)[..., :2].norm(dim=2)
    found["parts in place"] = float((offsets[keypoints[..., 2] > 0] < 0.1).float().mean())
    means = background_means(to_tensor(images), keypoints)
    found["background error"] = float(F.l1_loss(means, background[:, :3]))

    own = [photos.split.entry(index).class_name for index in photos.indices]
    names = sorted(set(own))
    members = F.one_hot(torch.tensor([names.index(name) for name in own])).float()
    real = F.normalize(photos.features(network, CPU)["dinov2"])
    named = pipeline.stream([pipeline.read(f"a {name}") for name in names], 1, 0)
    drawn = features.extract_all((sample.image for sample in named), network, CPU)["dinov2"]
    cosines = drawn @ F.normalize(members.T @ real).T
    found["class rank"] = float((cosines >= cosines.diag()[:, None]).sum(1).float().mean())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    given = parser.parse_args()
    training = reference_photos(given.dataset, "test")[1]
    assert training.split.skeleton is not None
    finder = PartFinder(training, training.split.skeleton, CPU)
    for model in given.models:
        found = scores(TextToImage.load(model), given.dataset, finder)
        print(model, *(f"{name} {value:.4g}" for name, value in found.items()), sep=" | ")


if __name__ == "__main__":
    main()
