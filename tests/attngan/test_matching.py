from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageDraw

from attngan import Matcher, TextToImage
from attngan.data.prepared import PreparedSplit
from attngan.evaluation.colour_swap import COLOURS
from attngan.models.model import load_model
from attngan.training.run import train_attngan
from data_scripts import draw_toy_set
from dgm_core.errors import InputError
from dgm_core.ops.kernels import resolved
from tests.support import pixel_difference


@pytest.fixture(scope="module")
def matcher(toy_run):
    return Matcher.load(toy_run / "model.safetensors")


def test_unseen_photos_match_their_own_colour_best(matcher, toy_dataset):
    split = PreparedSplit(toy_dataset, "test")
    photos = [Image.fromarray(split.pixels(index)) for index in range(len(split))]
    captions = [f"a {size} {colour} bird" for size in draw_toy_set.RADII for colour in COLOURS]
    best = [captions[k].split()[2] for k in matcher.score(photos, captions).argmax(1)]
    right = [colour in e.captions[0] for colour, e in zip(best, split.entries(), strict=True)]
    assert sum(right) >= 0.9 * len(right)


def test_a_score_does_not_depend_on_the_other_images_and_captions(matcher, tmp_path):
    images = [Image.new("RGB", (70, 90), colour) for colour in COLOURS * 4]
    together = matcher.score(images, ["a large blue bird with feathers", "red"])
    images[18].convert("RGBA").save(tmp_path / "alone.png")
    assert together.shape == (20, 2) and together.abs().max() <= 1
    torch.testing.assert_close(matcher.score(tmp_path / "alone.png", "red")[0, 0], together[18, 1])


@pytest.mark.parametrize("left", [10, 150])
def test_a_colour_word_matches_where_its_colour_is(matcher, toy_dataset, left):
    image = Image.new("RGB", (256, 256), tuple(PreparedSplit(toy_dataset, "test").pixels(0)[0, 0]))
    ImageDraw.Draw(image).ellipse((left, 80, left + 96, 176), draw_toy_set.COLOURS["red"])
    red = matcher.word_maps(image, matcher.read("a red bird"))[1]
    assert (red[:, : red.shape[1] // 2].sum() > 0.5) == (left < 128)


def test_best_of_keeps_the_best_of_each_caption_under_their_own_seeds(toy_run):
    pipeline, captions = TextToImage.load(toy_run / "model.safetensors"), ["a red bird", "white"]
    drawn = pipeline.generate(captions, 18, seed=3).samples
    kept = pipeline.generate(captions, 2, seed=3, best_of=18).samples
    for number, caption in enumerate(captions):
        own = drawn[18 * number : 18 * number + 18]
        order = pipeline.matcher.score([s.image for s in own], caption)[:, 0].topk(2).indices
        for sample, place in zip(kept[2 * number :], order, strict=False):
            assert sample.seed == own[place].seed
            assert pixel_difference(sample.image, own[place].image).max() <= 1


def test_damsm_reads_class_names_but_not_words_that_it_never_saw(parts_dataset, tmp_path, brief):
    matcher = Matcher.load(train_attngan(parts_dataset, tmp_path, brief, steps=1, device="cpu"))
    assert "emerald" in matcher.model.vocabulary
    assert matcher.model.matching_size == brief.damsm.image_size
    caption = matcher.read("emerald finch")
    assert caption.words == ("finch",) and "'emerald'" in caption.notes[0]
    with pytest.raises(InputError, match="knows no word"):
        matcher.read("emerald")


def test_the_backend_reaches_the_matcher(toy_run, matcher, monkeypatch):
    image = Image.new("RGB", (64, 64), "red")
    expected, seen = matcher.score(image, "a red bird"), []
    plain = TextToImage.load(toy_run / "model.safetensors", backend="torch").matcher
    plain.backbone.register_forward_hook(lambda *_: seen.append(resolved("auto")))
    monkeypatch.setattr(torch.ops.dgm_core, "damsm_scores", None, raising=False)
    torch.testing.assert_close(plain.score(image, "a red bird"), expected)
    assert seen == ["torch"]


def test_search_on_several_threads_gives_each_file_its_score(matcher, tmp_path, two_threads):
    for colour in COLOURS:
        Image.new("RGB", (70, 90), colour).save(tmp_path / f"{colour}.png")
    for name in "abc":
        (tmp_path / f"{name}.png").write_text("broken")
    scores, paths = zip(*matcher.search("a red bird", tmp_path), strict=True)
    assert len(paths) == len(COLOURS)
    torch.testing.assert_close(torch.tensor(scores), matcher.score(paths, "a red bird")[:, 0])


def test_a_model_without_an_image_encoder_is_refused(toy_run):
    model = replace(load_model(toy_run / "model.safetensors"), image_projections=None)
    with pytest.raises(InputError, match="lacks DAMSM's image encoder"):
        Matcher(model, torch.device("cpu"))
