"""Reading CUB-200-2011 with its captions and AttnGAN's split, as they are published."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from attngan.data.photos import Keypoints, Photo, Source
from attngan.data.pickles import load_plain_pickle
from attngan.pose.skeleton import Skeleton, part_name
from dgm_core.errors import InputError
from dgm_core.io.files import read_lines

SPLITS = ("train", "test")
REQUIRED = (
    "CUB_200_2011/images",
    "CUB_200_2011/images.txt",
    "CUB_200_2011/bounding_boxes.txt",
    "CUB_200_2011/image_class_labels.txt",
    "text",
    *(f"{split}/filenames.pickle" for split in SPLITS),
)

# CUB marks the parts, but says neither how they join nor what captions call them.
BONES = (
    "beak-forehead forehead-crown crown-nape nape-back back-tail beak-throat throat-breast "
    "breast-belly belly-tail belly-leg beak-eye crown-eye throat-eye nape-throat nape-wing "
    "back-wing breast-wing tail-wing"
)
_HEAD, _TRUNK = ("crown", "forehead", "nape", "eye"), ("back", "breast", "belly")
SYNONYMS = {
    word: parts
    for words, parts in {
        "bird": (*_HEAD, *_TRUNK, "throat", "wing", "tail"),
        "body": _TRUNK,
        "head": _HEAD,
        "face": ("forehead", "eye"),
        "cheek cheeks": ("eye",),
        "eye eyes": (),  # too small for the colour around their keypoint to be their own
        "cap crest": ("crown",),
        "neck": ("nape", "throat"),
        "bill": ("beak",),
        "chest": ("breast",),
        "abdomen stomach underbelly tummy": ("belly",),
        "underside underparts": ("breast", "belly"),
        "coverts primaries secondaries": ("wing",),
        "rectrices retrices": ("tail",),
        "feet tarsus": ("leg",),
    }.items()
    for word in words.split()
}


def is_cub(source: Path) -> bool:
    """Also true of parts of it, so that `read_cub` can say what is missing."""
    signs = ("CUB_200_2011", "bounding_boxes.txt", "text/001.Black_footed_Albatross")
    return any((source / name).exists() for name in signs)


def read_cub(source: Path) -> Source:
    """The photos of each split. One whose caption file is missing gets no captions."""
    if missing := [name for name in REQUIRED if not (source / name).exists()]:
        raise InputError(f"{source} is not in CUB's layout: it lacks {', '.join(missing)}")
    tables = source / "CUB_200_2011"
    files = _read_table(tables / "images.txt")
    boxes = _read_table(tables / "bounding_boxes.txt")
    labels = _read_table(tables / "image_class_labels.txt")
    classes = _read_table(tables / "classes.txt") if (tables / "classes.txt").exists() else {}
    skeleton, keypoints = _read_parts(tables / "parts")
    ids = {str(PurePosixPath(file).with_suffix("")): key for key, file in files.items()}

    def photo(name: str) -> Photo:
        try:
            key = ids[name]
            x, y, width, height = map(float, boxes[key].split())
            label = int(labels[key])
        except (KeyError, ValueError):
            raise InputError(f"the tables in {tables} lack a valid row for {name}") from None
        caption_file = source / "text" / f"{name}.txt"
        captions = str(caption_file) if caption_file.exists() else ()
        return Photo(
            name,
            str(tables / "images" / files[key]),
            captions,
            label,
            (x, y, width, height),
            keypoints.get(key, ()),
            classes.get(labels[key], "").rpartition(".")[2].replace("_", " ").lower(),
        )

    splits = {
        split: [photo(name) for name in load_plain_pickle(source / split / "filenames.pickle")]
        for split in SPLITS
    }
    return Source(splits, skeleton)


def _read_parts(folder: Path) -> tuple[Skeleton | None, dict[str, Keypoints]]:
    """The skeleton, and each image's keypoints by its id. Some copies of CUB have neither."""
    if not (locations := folder / "part_locs.txt").exists():
        return None, {}
    names = _read_table(folder / "parts.txt")
    found: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for number, line in read_lines(locations).items():
        try:
            image, part, x, y, visible = line.split()
            if float(visible):
                found[image][names[part]] = float(x), float(y)
        except (KeyError, ValueError):
            raise InputError(f"{locations} line {number} is not: image part x y visible") from None
    keypoints = tuple(names.values())
    parts, joined = set(map(part_name, keypoints)), BONES.split()
    pairs = ((a, b) for a in keypoints for b in keypoints)
    skeleton = Skeleton(
        keypoints,
        tuple((a, b) for a, b in pairs if f"{part_name(a)}-{part_name(b)}" in joined),
        {word: tuple(p for p in meant if p in parts) for word, meant in SYNONYMS.items()},
    )
    return skeleton, {image: tuple(map(points.get, keypoints)) for image, points in found.items()}


def _read_table(path: Path) -> dict[str, str]:
    """Each row's first column, mapped to the rest of the row."""
    rows = (line.split(maxsplit=1) for line in read_lines(path).values())
    return {row[0]: row[-1] for row in rows}
