"""Training on photos with keypoints."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from attngan import TextToImage
from attngan.data.batches import TrainingData
from attngan.data.prepare import prepare
from attngan.data.prepared import PreparedSplit
from attngan.data.prompts import PromptWriter, colour_value
from attngan.evaluation.colour_swap import COLOURS
from attngan.models.backbones import load_backbone
from attngan.models.model import load_model
from attngan.pose.skeleton import Skeleton
from attngan.training.presets import PAPER, TINY, Phase, Term
from attngan.training.run import train_attngan
from attngan.training.starting_point import add_prompt_words, new_model
from data_scripts import draw_toy_set
from dgm_core.errors import InputError
from dgm_core.io.pictures import to_tensor

CPU = torch.device("cpu")
PALETTE = torch.tensor([draw_toy_set.COLOURS[name] for name in COLOURS]) / 127.5 - 1


def colour_at(image, point):
    """The toy colour nearest to that of `image` [3, S, S] at `point`."""
    x, y = (int(share * image.shape[-1]) for share in point)
    return COLOURS[(PALETTE - image[:, y, x]).norm(dim=1).argmin()]


def logged_names(run):
    records = map(json.loads, (run / "losses.jsonl").read_text().splitlines())
    return {name for record in records for name in record}


@pytest.fixture(scope="module")
def data(parts_dataset):
    split = PreparedSplit(parts_dataset, "train")
    model = new_model(split, TINY)
    add_prompt_words(model, split, TINY)
    return TrainingData(split, model.vocabulary, 32, 0.0, 0, skeleton=split.skeleton)


@pytest.fixture(scope="module")
def run(parts_dataset):
    folder = parts_dataset.with_name("run")
    train_attngan(parts_dataset, folder, TINY, steps=500, seed=0, device="cpu")
    return folder


def test_keypoints_stay_on_their_parts_through_crops_and_flips(data):
    crown, flipped = data.skeleton.keypoints.index("crown"), set()
    images, pose = data.posed_crops(list(range(0, 80, 4)), 3).posed(data.skeleton)
    for index, image, keypoints in zip(range(0, 80, 4), images, pose.keypoints, strict=True):
        assert (
            f"{colour_at(image, keypoints[crown, :2])} crown" in data.split.entry(index).captions[0]
        )
        flipped.add(bool(keypoints[0, 0] < keypoints[-1, 0]))
    assert flipped == {True, False}


def test_prompts_ask_for_the_colours_that_their_words_say(data):
    writer, texts, asked = PromptWriter(data, 0.5, 0.3), [], set()
    for step in range(20):
        prompts = writer.prompts(data.batch(step, 8), step)
        assert prompts.recoloured == 4 and prompts.colours[:4].isnan().all()
        rows = [[data.vocabulary.words[k] for k in row if k] for row in prompts.tokens[0]]
        texts += map(" ".join, rows[:4])
        for row, part in (~prompts.colours[..., 0].isnan()).nonzero():
            words = [rows[row][k] for k in prompts.part_words[row, part].nonzero()]
            (naming,) = [word for word in words if word in data.skeleton.words]
            colour = " ".join(word for word in words if word != naming)
            assert part in data.skeleton.words[naming]
            assert prompts.colours[row, part].tolist() == pytest.approx(colour_value(colour))
            asked.add(colour)
    assert len(asked) > 30
    named = [text for text in texts if "finch" in text]
    alone = [text for text in named if "wings" not in text]
    assert 10 < len(alone) < 40 and 10 < len(named) - len(alone) < 40


def test_each_colour_lands_on_its_part_in_the_pose_given(run):
    pipeline = TextToImage.load(run / "model.safetensors")
    pose, right = pipeline.generate("a bird", seed=0).samples[0].pose, []
    for shift in range(5):
        colours = dict(zip(("crown", "belly", "left wing"), np.roll(COLOURS, shift), strict=False))
        caption = "a bird with a {} crown, a {} belly and {} wings".format(*colours.values())
        for image in to_tensor(pipeline.generate(caption, 2, shift, pose=pose).images):
            right += [colour_at(image, pose["keypoints"][part]) == c for part, c in colours.items()]
    assert np.mean(right) >= 0.9


def test_every_term_that_applies_is_logged(run):
    left_out = set(TINY.gan.losses) - logged_names(run)
    assert left_out == {"backdrop", "moment", "dino_moment", "paired_dino"}


def test_the_detector_finds_a_photos_pose(run, data):
    pipeline = TextToImage.load(run / "model.safetensors")
    photo = Image.fromarray(data.split.pixels(0))
    for image, side in ((photo, 1), (photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT), -1)):
        found = pipeline.generate("a bird", seed=0, pose=image).samples[0].pose["keypoints"]
        assert side * (found["beak"][0] - found["tail"][0]) > 0.3
        assert found["crown"][1] < found["belly"][1] - 0.1


def save_photos(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text("a bird")
    return folder


def test_prepare_marks_bare_photos_with_a_models_detector(run, data, tmp_path):
    photos = [Image.fromarray(data.split.pixels(index)) for index in range(0, 60, 10)]
    larger = [photo.resize((2 * photo.width, 2 * photo.height)) for photo in photos]
    source = save_photos(tmp_path / "photos", [*larger, Image.new("RGB", (99, 99))])
    lines = []
    prepare(source, tmp_path / "out", lines.append, detect_keypoints=run / "model.safetensors")
    split = PreparedSplit(tmp_path / "out", "train")
    *marked, blank = split.entries()
    assert split.skeleton == data.skeleton and not blank.keypoints
    assert "1 of the 7 training photos have no keypoints." in lines
    truth = [data.split.entry(index).keypoint_array(5) for index in range(0, 60, 10)]
    errors = np.stack([entry.keypoint_array(5) for entry in marked]) - truth
    assert np.median(np.linalg.norm(errors, axis=2)) < 0.05 * photos[0].height


def test_detecting_keypoints_is_refused_where_it_cannot_help(run, parts_dataset, tmp_path):
    blanks = save_photos(tmp_path / "photos", [Image.new("RGB", (99, 99))] * 3)
    for source, cause in ((blanks, "only 0 of 3"), (parts_dataset.with_name("birds"), "its own")):
        with pytest.raises(InputError, match=cause):
            prepare(source, tmp_path / "out", detect_keypoints=run / "model.safetensors")
    assert not (tmp_path / "out").exists()


def test_a_run_with_keypoints_resumes_to_the_same_weights(parts_dataset, tmp_path, brief):
    losses = brief.gan.losses | {"keypoint": Term(1.0)}
    gan = replace(brief.gan, phases=(Phase(0.0, 64, 4, 64),), decay_from=1, losses=losses)

    def weights(name, budgets):
        for steps in budgets:
            options = {"steps": steps, "seed": 0, "device": "cpu"}
            model = train_attngan(
                parts_dataset, tmp_path / name, replace(brief, gan=gan), **options
            )
        return load_file(model)

    unbroken, resumed = weights("unbroken", [4]), weights("resumed", [2, 4])
    assert all(torch.equal(resumed[name], tensor) for name, tensor in unbroken.items())


def test_init_crosses_between_data_with_and_without_keypoints(
    run, parts_dataset, toy_dataset, tmp_path, brief
):
    def train(dataset, name, init, preset=brief):
        return train_attngan(dataset, tmp_path / name, preset, steps=12, init=init, device="cpu")

    posed = load_model(run / "model.safetensors")
    tuned = load_model(train(toy_dataset, "tuned", run / "model.safetensors"))
    assert torch.equal(tuned.pose_library.keypoints, posed.pose_library.keypoints)
    assert not torch.equal(tuned.generator.stem[0].weight, posed.generator.stem[0].weight)
    assert "feathers" in tuned.vocabulary

    again = load_model(train(parts_dataset, "again", run / "model.safetensors"))
    assert again.vocabulary.words == posed.vocabulary.words
    change = again.generator.pose_encoder.fine.weight - posed.generator.pose_encoder.fine.weight
    assert 0 < change.abs().max() < 0.05

    plain = train(toy_dataset, "plain", None)
    deeper = replace(brief, pose=replace(brief.pose, extra_blocks=(0, 1, 0, 0, 0, 0)))
    grown = load_model(train(parts_dataset, "grown", plain, deeper))
    assert grown.generator.skeleton and grown.architecture.residual_blocks[1] == 1
    moved = grown.generator.stem[0].weight - load_model(plain).generator.stem[0].weight
    assert moved.abs().max() < 0.05


def test_refining_trains_on_close_ups_and_keeps_the_norms(run, parts_dataset, tmp_path, refining):
    start = run / "model.safetensors"
    model = train_attngan(
        parts_dataset, tmp_path / "run", refining, steps=3, init=start, device="cpu"
    )
    assert set(refining.gan.losses) - logged_names(tmp_path / "run") == {"backdrop"}
    before, after = (load_model(path).generator.state_dict() for path in (start, model))
    statistics = [name for name in before if "running_" in name]
    assert statistics and all(torch.equal(before[name], after[name]) for name in statistics)
    assert not torch.equal(before["stem.1.weight"], after["stem.1.weight"])


def test_a_new_generator_has_no_norms_to_freeze(toy_dataset, tmp_path, refining):
    model = train_attngan(toy_dataset, tmp_path / "run", refining, steps=1, device="cpu")
    assert load_model(model).generator.stem[1].running_mean.any()
    assert "paired_close_up" not in logged_names(tmp_path / "run")


def test_without_keypoints_only_fine_tuning_looks_through_dino(
    toy_dataset, tmp_path, brief, monkeypatch
):
    (weights := tmp_path / "weights").touch()
    monkeypatch.setattr("attngan.models.pretrained.weights_file", lambda name: weights)
    monkeypatch.setattr(
        "attngan.training.run._load_dino",
        lambda size, device: load_backbone("random", device) if size else None,
    )
    gan = replace(brief.gan, losses=brief.gan.losses | {"dino_moment": Term(1.0)})
    preset, model = replace(brief, gan=gan, pose=replace(brief.pose, dino_size=96)), None
    for name, expected in (("new", False), ("tuned", True)):
        model = train_attngan(
            toy_dataset, tmp_path / name, preset, steps=1, init=model, device="cpu"
        )
        assert ("dino_moment" in (tmp_path / name / "losses.jsonl").read_text()) == expected


def test_the_papers_recipe_ignores_keypoints(parts_dataset, tmp_path, brief):
    gan = replace(PAPER.gan, phases=(Phase(0.0, 256, 2),), discriminator_width=4)
    model = train_attngan(parts_dataset, tmp_path, replace(brief, gan=gan), steps=1, device="cpu")
    assert load_model(model).generator.skeleton is None


def test_a_misspelt_term_is_refused(parts_dataset, tmp_path, brief):
    gan = replace(brief.gan, losses=brief.gan.losses | {"pared": Term(1.0)})
    with pytest.raises(InputError, match=r"no loss term 'pared'.*paired"):
        train_attngan(parts_dataset, tmp_path / "run", replace(brief, gan=gan))
    assert not (tmp_path / "run").exists()


def test_keypoints_that_no_word_names_still_train(data):
    unnamed = copy.copy(data)
    unnamed.skeleton = Skeleton(tuple(f"point_{k}" for k in range(5)))
    prompts = PromptWriter(unnamed, 0.5, 1.0).prompts(data.batch(0, 8), 0)
    assert prompts.recoloured == 0 and not prompts.part_words.any()
