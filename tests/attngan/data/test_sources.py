import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from attngan.data.prepare import prepare
from attngan.data.prepared import PreparedSplit
from attngan.data.sources import read_source
from dgm_core.errors import InputError


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (8, 8)).save(folder / name)
        else:
            (folder / name).write_text(content, encoding="utf-8", newline="")
    return folder


def captions_by_name(source):
    splits = read_source(source).splits.items()
    return {split: {photo.name: photo.captions for photo in photos} for split, photos in splits}


def test_text_files_splits_and_classes(tmp_path):
    files = dict.fromkeys(
        ["cats/a.JPG", "cats/b.png", "dogs/c.webp", "test/cats/d.jpg", "cats/._a.jpg"]
    )
    files |= {"cats/a.txt": "one\n\ntwo", "dogs/c.webp.txt": "three", "test/cats/d.TXT": "four"}
    assert captions_by_name(make(tmp_path, files)) == {
        "train": {"cats/a.JPG": ("one", "two"), "cats/b.png": (), "dogs/c.webp": ("three",)},
        "test": {"test/cats/d.jpg": ("four",)},
    }
    assert [photo.label for photo in read_source(tmp_path).splits["train"]] == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", 'file_name,text\na.jpg,"one, two"\nx/b.jpg,three\na.jpg,four\n'),
        (
            "metadata.csv",
            "\ufeffPet\r\nCaption;File name\r\none, two;a.jpg\r\n;\r\nthree;x\\b.jpg\r\nfour;a.jpg",
        ),
        (
            "metadata.jsonl",
            '{"file_name": "a.jpg", "text": ["one, two", "four"]}\n\n'
            '{"file_name": "./x/b.jpg", "caption": "three"}',
        ),
    ],
)
def test_metadata_tables(tmp_path, name, content):
    make(tmp_path, {"a.jpg": None, "x/b.jpg": None, "unlisted.jpg": None, name: content})
    expected = {"a.jpg": ("one, two", "four"), "x/b.jpg": ("three",), "unlisted.jpg": ()}
    assert captions_by_name(tmp_path)["train"] == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metadata.csv", "image,text\na.jpg,one", "no file_name column"),
        ("metadata.csv", "file_name,words\na.jpg,one", "line 2 needs"),
        ("metadata.csv", "file_name,text\na.jpg,one, two", "line 2: too many cells"),
        ("metadata.csv", 'file_name,text\na.jpg,"one\nb.jpg,two', "line 3"),
        ("metadata.csv", "file_name,text\n../a.jpg,one", "inside its folder"),
        ("metadata.jsonl", "[1]", "line 1 is not a JSON object"),
        ("notes.md", "", "no captioned photos"),
    ],
)
def test_unclear_sources_are_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_source(make(tmp_path, {"a.jpg": None, name: content}))


def test_coco(tmp_path):
    content = {
        "images": [{"id": 9, "file_name": "a.jpg"}, {"id": 4, "file_name": "b.jpg"}],
        "annotations": [
            {"image_id": k, "caption": f"{c} \n"} for k, c in [(4, "x"), (9, "y"), (4, "z")]
        ],
    }
    for part in ("train2014", "val2014", "train2017"):
        make(tmp_path, {f"annotations/captions_{part}.json": json.dumps(content)})
    make(tmp_path, {"train2014/a.jpg": None, "val2014/a.jpg": None})
    expected = {"a.jpg": ("y",), "b.jpg": ("x", "z")}
    assert captions_by_name(tmp_path) == {"train": expected, "test": expected}


def test_every_kind_of_photo_comes_out_right(tmp_path):
    """Each is white on the left and mid-grey on the right, when shown."""
    grey = np.tile(np.repeat(np.array([255, 128], np.uint8), 30), (40, 1))
    upright, source = Image.fromarray(grey), tmp_path / "photos"
    source.mkdir()
    upright.save(source / "grey.png")
    upright.convert("CMYK").save(source / "cmyk.jpg", quality=95)
    upright.convert("P").save(source / "palette.gif")
    upright.resize((6, 4), Image.Resampling.NEAREST).save(source / "tiny.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(source / "deep.png")
    Image.fromarray(np.dstack([grey * 0, 255 - grey])).save(source / "alpha.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for suffix in ("jpg", "png", "webp", "tiff"):
        upright.convert("RGB").rotate(90, expand=True).save(source / f"turned.{suffix}", exif=exif)
    make(source, {f"{path.stem}.txt": "a photo" for path in source.iterdir()})
    assert prepare(source, tmp_path / "out", lambda line: None) == {"train": 10, "test": 0}
    split = PreparedSplit(tmp_path / "out", "train")
    for index, entry in enumerate(split.entries()):
        pixels = split.pixels(index).astype(int)
        assert pixels.shape == (304, 456, 3), entry.name
        assert abs(pixels[:, :150] - 255).max() < 8 and abs(pixels[:, 310:] - 128).max() < 8, (
            entry.name
        )
