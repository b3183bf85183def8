from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import scipy.spatial
import torch
from PIL import Image
from sklearn.neighbors import NearestNeighbors
from torchmetrics.image import fid, inception, kid

from attngan import TextToImage
from attngan.data.prepared import PreparedSplit
from attngan.evaluation import features, metrics, report, scores
from attngan.evaluation.ablation import UniformAttention
from attngan.evaluation.colour_swap import COLOURS, colour_masks
from attngan.evaluation.intervals import jackknife, wilson
from attngan.evaluation.reference import reference_photos
from dgm_core.distances.gaussian import frechet_distance
from dgm_core.errors import InputError


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return torch.randn(200, 6) @ torch.randn(6, 6), torch.randn(200, 6) + 1


def test_distances_match_torchmetrics(rows):
    moments = [moment for x in rows for moment in (x.double().mean(0), x.double().T.cov())]
    assert frechet_distance(*rows) == pytest.approx(fid._compute_fid(*moments).item(), rel=1e-6)
    assert frechet_distance(rows[0][:4], rows[0][:4]) == pytest.approx(0, abs=1e-4)
    assert metrics.kernel_distance(*rows) == pytest.approx(kid.poly_mmd(*rows).item(), rel=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_the_inception_score_matches_torchmetrics(rows):
    theirs = inception.InceptionScore(torch.nn.Identity(), splits=1)
    theirs.update(rows[0])
    assert metrics.inception_score(rows[0], 1) == pytest.approx(
        theirs.compute()[0].item(), rel=1e-5
    )


def test_precision_and_recall_tell_bad_samples_from_missing_ones(rows):
    near = rows[1]
    both = torch.cat([near[:100] + 1e-3, near[100:] + 50])
    assert metrics.covered_share(both, near) == 0.5
    radii = NearestNeighbors(n_neighbors=3).fit(near).kneighbors()[0][:, -1]
    inside = (scipy.spatial.distance.cdist(rows[0], near) <= radii).any(1)
    assert metrics.covered_share(rows[0], near) == pytest.approx(inside.mean())


def test_r_precision_is_one_for_matches_and_chance_for_noise():
    torch.manual_seed(0)
    codes, noise = torch.nn.functional.normalize(torch.randn(2, 3000, 16), dim=2)
    labels = torch.arange(3000) % 30
    assert (
        metrics.r_precision(codes[labels], codes[labels], labels) == 1
    )  # classmates are no rivals
    assert metrics.r_precision(noise, codes, labels) == pytest.approx(0.01, abs=0.006)


def test_uniform_attention_weighs_words_alike():
    (sample,) = UniformAttention.load().generate("a red bird", seed=0, attention=True).samples
    assert all(torch.allclose(maps, torch.tensor(1 / 3)) for maps in sample.attention.values())


@pytest.mark.parametrize("colour", [*COLOURS, "green", "grey", "saddlebrown"])
def test_each_colour_counts_only_as_itself(colour):
    masks = colour_masks(Image.new("RGB", (1, 1), colour))
    assert masks.flatten().tolist() == [colour == name for name in COLOURS]


@pytest.fixture
def images_seen(monkeypatch):
    """Puts thumbnails in place of the networks, which would need a download."""
    seen = []

    def thumbnails(images):
        seen.extend(images)
        return torch.tensor(np.array([image.resize((2, 2)) for image in images])).flatten(1) / 64

    for network in ("inception", "dinov2"):
        monkeypatch.setattr(features, network, lambda device: thumbnails)
    monkeypatch.setattr(scores, "POOLED", 8)
    return seen


def test_evaluate_gives_every_score_and_caches_the_photos(toy_dataset, toy_run, images_seen):
    pipeline = TextToImage.load(toy_run / "model.safetensors")
    names = set(scores.PROTOCOLS) - {"colour_swap", "part_colours"}
    first = scores.evaluate(pipeline, toy_dataset, 30, names)
    images_seen.clear()
    assert scores.evaluate(pipeline, toy_dataset, 30, names) == first
    assert len(images_seen) == 2 * 30 + 4  # and one photo of each split, to check each network
    assert set(first.generated) == set(first.real) == names
    assert first.generated["fid"] > first.real["fid"] > 0
    with pytest.raises(InputError, match="no score fdi"):
        scores.evaluate(pipeline, toy_dataset, 30, ["fdi"])


def test_a_folder_of_the_test_photos_scores_zero(toy_dataset, tmp_path, images_seen):
    split = PreparedSplit(toy_dataset, "test")
    for index in range(len(split)):
        Image.fromarray(split.pixels(index)).save(tmp_path / f"{index}.bmp")
    found = scores.evaluate_folder(tmp_path, toy_dataset, 1000, torch.device("cpu"))
    assert found.generated["fid"] == pytest.approx(0, abs=1e-5)
    assert (found.generated["precision"], found.generated["recall"], found.samples) == (1, 1, 20)


def test_the_cache_notices_another_network(toy_dataset):
    photos, _ = reference_photos(toy_dataset, "test")
    for scale in (1, 2):
        extractor = {"inception": lambda images, scale=scale: scale * torch.ones(len(images), 3)}
        assert (photos.features(extractor, torch.device("cpu"))["inception"] == scale).all()


def test_the_jackknife_covers_the_mean_score_as_often_as_it_says():
    torch.manual_seed(0)
    photos = torch.randn(300, 4)

    def score(images):
        return frechet_distance(images, photos)

    samples = 0.7 * torch.randn(200, 150, 4) + 0.5
    values = [score(images) for images in samples]
    spans = [jackknife(score, *pair) for pair in zip(samples, values, strict=True)]
    assert 0.9 <= np.mean([low < np.mean(values) < high for low, high in spans]) <= 0.99
    assert jackknife(score, samples[0, :19], 1.0) is None
    assert wilson(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)


def test_a_seed_has_its_own_images(toy_dataset, toy_run, images_seen):
    pipeline = TextToImage.load(toy_run / "model.safetensors")
    first, second = (scores.evaluate(pipeline, toy_dataset, 20, ["fid"], seed=k) for k in (0, 1))
    assert first.generated != second.generated and first.real == second.real
    low, high = second.intervals["fid"]
    record = report.as_record(second)
    assert low < record["fid"] < high
    assert (record["model"], record["dataset"], record["seed"]) == (
        pipeline.name,
        str(toy_dataset),
        1,
    )
    assert record["version"] == version("attngan")


def test_folders_are_ranked_by_one_damsm(toy_dataset, toy_run, tmp_path, images_seen):
    judge, split = (
        TextToImage.load(toy_run / "model.safetensors"),
        PreparedSplit(toy_dataset, "test"),
    )
    for name, shift in (("wrong", 7), ("none", None), ("right", 0)):
        (tmp_path / name).mkdir()
        for index in range(len(split)):
            Image.fromarray(split.pixels(index)).save(tmp_path / name / f"{index}.bmp")
            if shift is not None:
                caption = split.entry((index + shift) % len(split)).captions[0]
                (tmp_path / name / f"{index}.txt").write_text(caption, encoding="utf-16")
    options = 100, torch.device("cpu"), ["kid", "r_precision"]
    results = report.ranked(
        [
            scores.evaluate_folder(tmp_path / name, toy_dataset, *options, judge=judge)
            for name in ("none", "wrong", "right")
        ]
    )
    assert [Path(found.folder).name for found in results] == ["right", "wrong", "none"]
    assert results[0].generated["r_precision"] > results[1].generated["r_precision"] + 0.3
    text = report.as_text(results)
    assert f"3: {tmp_path / 'none'}" in text and text.endswith(judge.name)
    assert "real photos" in text
    assert "real photos" not in report.as_text([replace(results[0], real={}, real_samples=0)])
