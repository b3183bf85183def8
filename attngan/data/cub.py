"""Reading CUB-200-2011 with its captions and AttnGAN's split, as they are published."""

from pathlib import Path, PurePosixPath

from attngan.data.photos import Photo
from attngan.data.pickles import load_plain_pickle
from dgm_core.errors import InputError
from dgm_core.files import read_lines

SPLITS = ("train", "test")
REQUIRED = (
    "CUB_200_2011/images",
    "CUB_200_2011/images.txt",
    "CUB_200_2011/bounding_boxes.txt",
    "CUB_200_2011/image_class_labels.txt",
    "text",
    *(f"{split}/filenames.pickle" for split in SPLITS),
)


def is_cub(source: Path) -> bool:
    """Also true of parts of it, so that `read_cub` can say what is missing."""
    return any(
        (source / name).exists() for name in ("CUB_200_2011", "bounding_boxes.txt", REQUIRED[-1])
    )


def read_cub(source: Path) -> dict[str, list[Photo]]:
    """The photos of each split. One whose caption file is missing gets no captions."""
    if missing := [name for name in REQUIRED if not (source / name).exists()]:
        raise InputError(f"{source} is not in CUB's layout: it lacks {', '.join(missing)}")
    tables = source / "CUB_200_2011"
    files = _read_table(tables / "images.txt")
    boxes = _read_table(tables / "bounding_boxes.txt")
    labels = _read_table(tables / "image_class_labels.txt")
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
            name, str(tables / "images" / files[key]), captions, label, (x, y, width, height)
        )

    return {
        split: [photo(name) for name in load_plain_pickle(source / split / "filenames.pickle")]
        for split in SPLITS
    }


def _read_table(path: Path) -> dict[str, str]:
    """Each row's first column, mapped to the rest of the row."""
    rows = (line.split(maxsplit=1) for line in read_lines(path).values())
    return {row[0]: row[-1] for row in rows}
