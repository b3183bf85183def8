import io
import json
import pickle
import tarfile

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
        elif isinstance(content, bytes):
            (folder / name).write_bytes(content)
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
        ("metadata.csv", "picture,text\na.jpg,one", "no file_name column"),
        ("metadata.csv", "file_name,words\na.jpg,one", "line 2 needs"),
        ("metadata.csv", "file_name,text\na.jpg,one, two", "line 2: too many cells"),
        ("metadata.csv", 'file_name,text\na.jpg,"one\nb.jpg,two', "line 3"),
        ("metadata.csv", "file_name,text\n../a.jpg,one", "inside its folder"),
        ("metadata.jsonl", "[1]", "line 1 is not a JSON object"),
        ("metadata.csv", "file_name,text,split\na.jpg,one,maybe", "train, val or test"),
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
    Image.fromarray(grey.astype(np.float32) / 255).save(source / "float.tiff")
    Image.fromarray(grey.astype(np.int32)).save(source / "wide.tiff")
    Image.fromarray(grey.astype(np.int32) * 70_000).save(source / "wider.tiff")
    upright.save(source / "web.jfif", "JPEG", quality=95)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for suffix in ("jpg", "png", "webp", "tiff"):
        upright.convert("RGB").rotate(90, expand=True).save(source / f"turned.{suffix}", exif=exif)
    make(source, {f"{path.stem}.txt": "a photo" for path in source.iterdir()})
    assert prepare(source, tmp_path / "out", lambda line: None) == {"train": 14, "test": 0}
    split = PreparedSplit(tmp_path / "out", "train")
    for index, entry in enumerate(split.entries()):
        pixels = split.pixels(index).astype(int)
        assert pixels.shape == (304, 456, 3), entry.name
        assert abs(pixels[:, :150] - 255).max() < 8 and abs(pixels[:, 310:] - 128).max() < 8, (
            entry.name
        )


PHOTOS = dict.fromkeys(["photos/a.jpg", "photos/b.jpg"])
IMAGES = [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}]


def coco_file(*pairs):
    notes = [{"image_id": IMAGES[k]["id"], "caption": text} for k, text in pairs]
    return json.dumps({"images": [IMAGES[k] for k, _ in pairs], "annotations": notes})


@pytest.mark.parametrize(
    "files",
    [
        {"text/a.txt": "one", "text/b.txt": "two", "test/filenames.pickle": pickle.dumps(["b"])},
        {
            "photos/A.caption": "one",
            "photos/b.jpg.txt": "two",
            "photos/b.txt": "not this",
            "test/filenames.pickle": pickle.dumps(["b"], 0).replace(b"\n", b"\r\n"),
        },
        {
            "labels/a.txt": "3 .5 .5 .2 .2",
            "captions/a.txt": "one",
            "b.txt": "two",
            "val.txt": "b.jpg",
        },
        {"captions.txt": "image,caption\na.jpg,one\nb.jpg,two", "my.testImages.txt": "b.jpg"},
        {"x.token.txt": "a.jpg#0\tone\nb.jpg#0\ttwo\n", "x.devImages.txt": "b.jpg\n"},
        {"results.csv": "image_name| comment| split\na.jpg| one| train\nb.jpg| two| Test"},
        {"train.tsv": "filepath\ttitle\n/old/photos/a.jpg\tone", "val.tsv": "image\ttext\nb\ttwo"},
        {"x/mine.json": coco_file((0, "one")), "x/captions_val.json": coco_file((1, "two"))},
        {
            "karpathy.json": json.dumps(
                {
                    "images": [
                        {"filename": "a.jpg", "split": "restval", "sentences": [{"raw": "one"}]},
                        {
                            "filepath": "photos",
                            "filename": "b.jpg",
                            "split": "val",
                            "sentences": [{"raw": "two"}],
                        },
                    ]
                }
            )
        },
        {
            "all.jsonl": '{"image": "a.jpg", "text": [NaN, "one"]}\n'
            '{"image": "b.jpg", "text": "two", "split": "validation"}'
        },
    ],
)
def test_each_layout_gives_the_same_captions_and_splits(tmp_path, files):
    found = captions_by_name(make(tmp_path, PHOTOS | files))
    assert found == {"train": {"photos/a.jpg": ("one",)}, "test": {"photos/b.jpg": ("two",)}}
    assert read_source(tmp_path).notes == ()


def test_photos_of_one_name_keep_their_own_captions_classes_and_splits(tmp_path):
    names = ["cats/images/1", "dogs/images/1", "more/test/dogs/images/1"]
    make(tmp_path / "set", {f"{name}.jpg": None for name in names[1:]})
    make(tmp_path / "set", {f"{name.replace('images', 'texts')}.txt": name for name in names[1:]})
    make(tmp_path / "elsewhere", {"images/1.jpg": None, "texts/1.txt": names[0]})
    (tmp_path / "set/cats").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/dogs/loop").symlink_to(tmp_path / "set")
    found = {f"{name}.jpg": (name,) for name in names}
    test = {f"{names[2]}.jpg": found.pop(f"{names[2]}.jpg")}
    assert captions_by_name(tmp_path / "set") == {"train": found, "test": test}
    assert [photo.label for photo in read_source(tmp_path / "set").splits["train"]] == [0, 1]
    make(tmp_path / "set", {"list.csv": "image,caption\n1.jpg,which"})
    with pytest.raises(InputError, match=r"line 2: 1\.jpg could be cats"):
        read_source(tmp_path / "set")


def test_whatever_is_left_out_is_named(tmp_path):
    files = {
        "photos/a.txt": "one",
        "lost.txt": "x",
        "c.heic": "",
        "c.txt": "x",
        "t.csv": "image,text\nd,y",
    }
    lines = []
    prepare(make(tmp_path / "set", PHOTOS | files), tmp_path / "out", lines.append)
    named = {line.partition(":")[0].split()[-1] for line in lines[:-1]}
    assert named == {"lost.txt", "c.heic", "d", "photos/b.jpg"}


def test_box_labels_are_not_captions(tmp_path):
    make(tmp_path / "set", PHOTOS | {f"labels/{n}.txt": "0 0.5 0.5 0.1 0.2\n" for n in "ab"})
    with pytest.raises(InputError, match="box labels"):
        prepare(tmp_path / "set", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_webdataset_shards(tmp_path):
    (tmp_path / "set").mkdir()
    Image.new("RGB", (8, 8), "blue").save(photo := io.BytesIO(), "PNG")
    members = {"0.txt": "café".encode(), "1.json": b'{"caption": "two"}', "2.txt": b""}
    with tarfile.open(tmp_path / "set/000.tar", "w") as shard:
        for name, content in (members | {f"{k}.png": photo.getvalue() for k in range(3)}).items():
            (member := tarfile.TarInfo(name)).size = len(content)
            shard.addfile(member, io.BytesIO(content))
    prepare(tmp_path / "set", tmp_path / "out", (lines := []).append)
    split = PreparedSplit(tmp_path / "out", "train")
    assert [entry.captions for entry in split.entries()] == [("café",), ("two",)]
    assert (split.pixels(1) == (0, 0, 255)).all() and "000.tar/2.png" in lines[0]


def test_folder_captions_and_a_test_share(tmp_path):
    make(
        tmp_path / "set",
        {f"{kind}/images/{k}.jpg": None for kind in ("01.Blue_Jay", "owl") for k in range(5)},
    )
    with pytest.raises(InputError, match="--folder-captions"):
        prepare(tmp_path / "set", tmp_path / "out")
    counts = prepare(tmp_path / "set", tmp_path / "out", test_share=0.2, folder_captions=True)
    test = PreparedSplit(tmp_path / "out", "test")
    assert counts == {"train": 8, "test": 2}
    assert [entry.captions for entry in test.entries()] == [("Blue Jay",), ("owl",)]


def test_keypoints_and_class_names(tmp_path):
    kind = {
        "id": 1,
        "name": "dog",
        "keypoints": ["Nose", "left_ear", "right_ear"],
        "skeleton": [[1, 2]],
    }
    marks = {
        "images": IMAGES,
        "categories": [kind | {"synonyms": {"face": ["nose", "ear"]}}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "keypoints": [2, 4, 2, 6, 1, 1, 0, 0, 0]},
            {"image_id": 7, "category_id": 1, "keypoints": [1, 1, 2, 2, 2, 2, 0, 0, 0]},
        ],
    }
    table = "file_name,text,class_name\na.jpg,one,pug\nb.jpg,two,collie"
    make(tmp_path / "set", PHOTOS | {"keypoints.json": json.dumps(marks), "metadata.csv": table})
    prepare(tmp_path / "set", tmp_path / "out", (lines := []).append)
    split = PreparedSplit(tmp_path / "out", "train")
    first, second = split.entries()
    assert (first.keypoints, first.class_name) == (((76, 152), (228, 38), None), "pug")
    assert not second.keypoints and "1 of the 2 training photos have no keypoints" in lines[0]
    assert split.skeleton.mirrored == [0, 2, 1] and split.skeleton.words["face"] == (0, 1)
    marks["annotations"][0]["keypoints"].pop()
    with pytest.raises(InputError, match="not 9 numbers"):
        read_source(make(tmp_path / "set", {"keypoints.json": json.dumps(marks)}))


def test_a_missing_photos_caption_never_goes_to_its_namesake(tmp_path):
    files = dict.fromkeys(["images/cats/2.jpg", "images/dogs/1.jpg"])
    files |= {"text/cats/1.txt": "a cat", "t.csv": "image,text\ncats/1.jpg,a cat\ncats/2.jpg,two"}
    found = captions_by_name(make(tmp_path, files))["train"]
    assert found == {"images/cats/2.jpg": ("two",), "images/dogs/1.jpg": ()}
    assert len(read_source(tmp_path).notes) == 2


def test_a_class_name_typed_in_several_ways_is_one_class(tmp_path):
    names = ["café crow", "CAFÉ Crow", "cafe\u0301 crow.", "jay"]
    table = "file_name,text,class_name\n" + "".join(f"{k}.jpg,x,{n}\n" for k, n in enumerate(names))
    make(tmp_path, {f"{k}.jpg": None for k in range(4)} | {"metadata.csv": table})
    assert [photo.label for photo in read_source(tmp_path).splits["train"]] == [0, 0, 0, 1]
