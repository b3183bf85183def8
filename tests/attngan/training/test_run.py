import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from attngan import TextToImage
from attngan.data import classes
from attngan.data.prepare import prepare
from attngan.evaluation.colour_swap import colour_swap
from attngan.evaluation.reference import reference_photos
from attngan.models.model import load_model
from attngan.training.presets import PAPER, Phase
from attngan.training.run import train_attngan
from dgm_core.errors import InputError


def test_the_tiny_preset_learns_to_follow_captions(toy_run):
    pipeline = TextToImage.load(toy_run / "model.safetensors")
    swap = colour_swap(pipeline, ["a large {} bird", "the bird is {}"], seeds=4)
    assert swap.accuracy >= 0.9
    assert swap.centre_gain > max(0.15, 4 * swap.border_gain)
    assert Image.open(sorted((toy_run / "samples").iterdir())[-1]).width == 6 * 256


def test_a_killed_run_resumes_to_the_same_weights(toy_dataset, tmp_path, brief, capsys):
    def run(name, **options):
        return train_attngan(toy_dataset, tmp_path / name, brief, steps=6, device="cpu", **options)

    options = "--preset tiny --set damsm.steps=2 --steps 6 --seed 3 --checkpoint-every 2"
    command = [sys.executable, "-m", "attngan", "train", toy_dataset, "--device", "cpu"]
    with subprocess.Popen([*command, "--out", tmp_path / "broken", *options.split()]) as process:
        while process.poll() is None and not (tmp_path / "broken/gan.checkpoint").exists():
            time.sleep(0.01)
        process.kill()
    unbroken, resumed = load_file(run("unbroken", seed=3)), load_file(run("broken"))
    assert "Resuming from step" in capsys.readouterr().err
    assert all(torch.equal(resumed[name], tensor) for name, tensor in unbroken.items())


def test_the_papers_recipe_trains_every_stage(toy_dataset, tmp_path, brief):
    architecture = replace(brief.architecture, additive_stages=False, attention_from=64)
    gan = replace(PAPER.gan, phases=(Phase(0.0, 256, 2),), discriminator_width=4)
    preset = replace(brief, architecture=architecture, gan=gan)
    first, second = (
        load_file(train_attngan(toy_dataset, tmp_path, preset, steps=steps, seed=0, device="cpu"))
        for steps in (2, 4)
    )
    for name in first:
        if name.endswith("weight") and first[name].dim() > 1:
            assert torch.equal(first[name], second[name]) != name.startswith("generator"), name


def test_init_warms_new_discriminators_before_the_generator_moves(
    toy_dataset, toy_run, tmp_path, brief, capsys
):
    initial = toy_run / "model.safetensors"
    preset = replace(brief, gan=replace(brief.gan, warm_up_steps=100))
    name = "generator.heads.256.weight"
    for steps, moved in ((1, False), (3, True)):  # by then a tenth of the budget has passed
        model = train_attngan(
            toy_dataset, tmp_path, preset, steps=steps, init=initial, device="cpu"
        )
        assert torch.equal(load_file(model)[name], load_file(initial)[name]) != moved
        assert ("discriminator trains alone" in capsys.readouterr().err) != moved
    log = (tmp_path / "losses.jsonl").read_text().splitlines()
    assert {json.loads(line)["task"] for line in log} == {"gan"}


def test_damsm_can_be_reused_under_a_new_generator(toy_dataset, toy_run, tmp_path, brief):
    donor = toy_run / "model.safetensors"
    model = train_attngan(toy_dataset, tmp_path, brief, steps=1, damsm=donor, device="cpu")
    new, old = load_file(model), load_file(donor)
    for name in new:
        if name.endswith("weight"):
            assert torch.equal(new[name], old[name]) != name.startswith("generator"), name
    assert not (tmp_path / "damsm.checkpoint").exists()


def test_init_grows_the_vocabulary(toy_source, toy_run, tmp_path, brief):
    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(sorted(toy_source.rglob("0001.jpg"))):
        shutil.copy(photo, tmp_path / f"photos/{number}.jpg")
        (tmp_path / f"photos/{number}.txt").write_text("a crimson bird" if number < 2 else "a bird")
    prepare(tmp_path / "photos", tmp_path / "set", lambda line: None)
    initial = toy_run / "model.safetensors"
    tuned = train_attngan(
        tmp_path / "set", tmp_path / "run", brief, steps=2, init=initial, device="cpu"
    )
    assert load_model(tuned).vocabulary.words == (*load_model(initial).vocabulary.words, "crimson")
    assert '"damsm"' in (tmp_path / "run/losses.jsonl").read_text().splitlines()[0]


def test_a_finished_run_notices_other_pixels(toy_source, toy_dataset, tmp_path, brief):
    source = shutil.copytree(toy_source, tmp_path / "birds")
    Image.new("RGB", (160, 160)).save(next(source.rglob("0001.jpg")))
    prepare(source, tmp_path / "other", lambda line: None)
    train_attngan(toy_dataset, tmp_path / "run", brief, steps=1, device="cpu")
    with pytest.raises(InputError, match="another set of pixels"):
        train_attngan(tmp_path / "other", tmp_path / "run", brief, steps=1, device="cpu")


def test_validation_photos_are_those_that_the_model_never_saw(
    toy_dataset, toy_run, tmp_path, brief, monkeypatch
):
    monkeypatch.setattr(classes, "MIN_IMAGES_TO_HOLD_OUT", 0)
    preset, saw_all = replace(brief, validation_share=0.2), toy_run / "model.safetensors"

    def validation(name, **options):
        file = train_attngan(toy_dataset, tmp_path / name, preset, steps=1, device="cpu", **options)
        return reference_photos(toy_dataset, "validation", load_model(file))

    held_out, rest = validation("new")
    labels = [set(photos.split.labels[photos.indices]) for photos in (held_out, rest)]
    assert list(map(len, labels)) == [2, 8] and not labels[0] & labels[1]
    for name in ("init", "damsm"):
        with pytest.raises(InputError, match="trained on them all"):
            validation(name, **{name: saw_all})
        assert "validation_kid" not in (tmp_path / name / "losses.jsonl").read_text()
    with pytest.raises(InputError, match="does not record"):
        reference_photos(toy_dataset, "validation", replace(load_model(saw_all), trained_on=None))
