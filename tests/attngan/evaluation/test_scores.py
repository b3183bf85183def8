import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image

from attngan import TextToImage
from attngan.evaluation import scores
from attngan.evaluation.colour_swap import COLOURS, colour_masks
from attngan.evaluation.fid import frechet_distance


def test_frechet_distance_matches_scipys_matrix_root():
    torch.manual_seed(0)
    first, second = torch.randn(200, 6) @ torch.randn(6, 6), torch.randn(90, 6) + 1
    a, b = np.cov(first.numpy().T), np.cov(second.numpy().T)
    shift = (first.mean(0) - second.mean(0)).square().sum().item()
    expected = shift + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert frechet_distance(first, second) == pytest.approx(expected, rel=1e-5)
    assert frechet_distance(first[:4], first[:4]) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("colour", [*COLOURS, "green", "grey", "saddlebrown"])
def test_each_colour_counts_only_as_itself(colour):
    masks = colour_masks(Image.new("RGB", (1, 1), colour))
    assert masks.flatten().tolist() == [colour == name for name in COLOURS]


def test_evaluate_compares_samples_with_cached_photo_features(toy_dataset, toy_run, monkeypatch):
    counts = []

    def mean_colours(images, device):
        features = torch.tensor(np.array([np.mean(image, (0, 1)) for image in images]))
        counts.append(len(features))
        return features

    monkeypatch.setattr(scores, "inception_features", mean_colours)
    monkeypatch.setattr(scores, "colour_swap", lambda pipeline: None)
    pipeline = TextToImage.load(toy_run / "model.safetensors")
    first, second = (scores.evaluate(pipeline, toy_dataset, 30) for _ in range(2))
    assert first == second and first.fid > 0
    assert counts == [20, 30, 30]
