import json
import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from attngan.data.batches import TrainingData
from attngan.data.photos import Photo, crop_region, stored_size
from attngan.data.prepare import STAGING_FOLDER, prepare
from attngan.data.prepared import PreparedSplit
from attngan.training.presets import TINY
from attngan.training.starting_point import new_model
from dgm_core.errors import InputError


@pytest.fixture
def source(toy_source, tmp_path):
    return shutil.copytree(toy_source, tmp_path / "birds")


@pytest.mark.parametrize(
    ("box", "region", "size"),
    [
        ((200, 100, 100, 60), (175, 55, 325, 205), (304, 304)),
        ((-20, 50, 300, 200), (0, 0, 355, 300), (359, 304)),
        (None, (50, 0, 650, 300), (608, 304)),
    ],
)
def test_the_crop(tmp_path, box, region, size):
    Image.new("L", (700, 300)).save(tmp_path / "a.png")
    assert crop_region(Photo("a", tmp_path / "a.png", ("a",), 0, box)) == region
    assert stored_size(region) == size


def test_bad_photos_are_named_and_never_shift_other_captions(source, tmp_path):
    images, text = source / "CUB_200_2011/images/001.small_red", source / "text/001.small_red"
    (images / "0001.jpg").unlink()
    (images / "0002.jpg").write_bytes((images / "0002.jpg").read_bytes()[:900])
    (text / "0003.txt").write_text("...\n")
    (text / "0004.txt").write_bytes("\ufeffjust one red caption\r\n\r\n".encode())
    Image.open(images / "0006.jpg").convert("L").save(images / "0006.jpg")
    lines = []
    assert prepare(source, tmp_path / "out", lines.append) == {"train": 77, "test": 20}
    skipped = sorted(line.split()[1] for line in lines if line.startswith("Skipped"))
    assert skipped == [f"001.small_red/000{number}:" for number in (1, 2, 3)]
    split = PreparedSplit(tmp_path / "out", "train")
    assert split.entry(0).captions == ("just one red caption",)
    for index, entry in enumerate(list(split.entries())[2:], 2):
        colour = entry.name.split("/")[0].split("_")[1]
        assert all(colour in caption for caption in entry.captions)
        assert (np.argmax(split.pixels(index)[152, 152]) == 2) or colour != "blue"


def test_the_disk_it_takes_is_announced_and_checked_first(source, tmp_path, monkeypatch):
    lines = []
    prepare(source, tmp_path / "out", lines.append)
    written = sum(path.stat().st_size for path in (tmp_path / "out").glob("*.pixels"))
    assert f"{written / 1e6:.1f} MB" in lines[0]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=written - 1))
    with pytest.raises(InputError, match="not enough disk"):
        prepare(source, tmp_path / "full", lines.append)
    assert not any((tmp_path / "full").iterdir())


def test_nothing_is_overwritten(source, toy_dataset):
    with pytest.raises(InputError, match="already holds"):
        prepare(source, toy_dataset)
    with pytest.raises(InputError, match="not empty"):
        prepare(source, source)


@pytest.mark.parametrize("name", ["train.jsonl", "test.pixels", "dataset.json.partial"])
def test_a_users_own_file_is_never_taken_for_a_leftover(source, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        prepare(source, out)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "mine")]


def test_a_second_prepare_into_one_folder_is_refused(source, tmp_path):
    def meanwhile(line):
        with pytest.raises(InputError, match="another attngan prepare"):
            prepare(source, tmp_path / "out")

    (tmp_path / "out" / STAGING_FOLDER).mkdir(parents=True)  # as a killed one leaves it
    (tmp_path / "out" / STAGING_FOLDER / "train.pixels").write_text("half")
    assert prepare(source, tmp_path / "out", meanwhile) == {"train": 80, "test": 20}
    assert len(PreparedSplit(tmp_path / "out", "train")) == 80
    assert len(list((tmp_path / "out").iterdir())) == 5


def test_a_missing_part_is_named(source, tmp_path):
    shutil.rmtree(source / "text")
    with pytest.raises(InputError, match="lacks text"):
        prepare(source, tmp_path / "out")


def test_code_in_a_pickle_is_not_run(source, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (source / "train/filenames.pickle").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="plain data"):
        prepare(source, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_damaged_and_newer_datasets_are_refused(toy_dataset, tmp_path):
    with pytest.raises(InputError, match="not a prepared dataset"):
        PreparedSplit(tmp_path, "train")
    index = json.loads((toy_dataset / "dataset.json").read_text())
    (tmp_path / "dataset.json").write_text(json.dumps(index))
    (tmp_path / "train.pixels").write_bytes(b"short")
    with pytest.raises(InputError, match=r"train\.jsonl is missing"):
        PreparedSplit(tmp_path, "train")
    (tmp_path / "train.jsonl").write_bytes((toy_dataset / "train.jsonl").read_bytes())
    with pytest.raises(InputError, match="cut short"):
        PreparedSplit(tmp_path, "train")
    (tmp_path / "dataset.json").write_text(json.dumps(index | {"format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        PreparedSplit(tmp_path, "train")


def test_batches_cover_each_epoch_and_mismatch_across_classes(toy_dataset):
    split = PreparedSplit(toy_dataset, "train")
    vocabulary = new_model(split, TINY).vocabulary
    data = TrainingData(split, vocabulary, max_words=18, fragment_share=0.0, seed=0)
    batches = [data.batch(step, 16) for step in range(5)]
    assert sorted(index for batch in batches for index in batch.indices) == list(range(80))
    for batch in batches:
        for index, own, other in zip(
            batch.indices, batch.captions[0], batch.mismatched[0], strict=True
        ):
            kind = split.entry(index).name[4:].split("/")[0].split("_")
            ids = {vocabulary.ids[word] for word in kind}
            assert ids <= set(own.tolist()) and not ids <= set(other.tolist())
    first, again, later = (data.images([0, 1], step, torch.device("cpu")) for step in (0, 0, 1))
    assert first.shape == (2, 3, 256, 256) and first.abs().max() <= 1
    assert torch.equal(first, again) and not torch.equal(first, later)
