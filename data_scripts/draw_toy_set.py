"""Draw a small set of captioned cartoon birds in CUB's layout.

Usage: python data_scripts/draw_toy_set.py data/toy-birds [--parts]
"""

import argparse
import pickle
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = {
    "red": (215, 35, 35),
    "yellow": (240, 210, 40),
    "blue": (40, 80, 215),
    "black": (20, 20, 20),
    "white": (245, 245, 245),
}
RADII = {"small": 30, "large": 44}
PHRASINGS = (
    "a {size} {colour} bird",
    "this bird is {colour} and {size} with a short beak",
    "a {size} bird with a {colour} belly and {colour} wings",
    "the {size} bird has {colour} feathers",
)
SIDE = 160
TEST_EVERY = 5
PARTS = ("beak", "crown", "belly", "left wing", "tail")
PART_PHRASINGS = (
    "a bird with a {crown} crown, a {belly} belly and {wings} wings",
    "this {size} bird has wings that are {wings} and a {belly} belly",
    "{wings} wings and a {crown} crown",
)

Point = tuple[float, float]


def draw_bird(
    colours: dict[str, str], size: str, chance: random.Random
) -> tuple[Image.Image, list[Point]]:
    """A bird with `colours` on its crown, belly and wings, and the places of its PARTS."""
    green = chance.randint(110, 150)
    image = Image.new("RGB", (SIDE, SIDE), (green - 30, green, green - 40))
    x, y = (SIDE // 2 + chance.randint(-10, 10) for _ in range(2))
    r, fill, draw = RADII[size], COLOURS[colours["belly"]], ImageDraw.Draw(image)
    head_x, head_y = x + 0.8 * r, y - 0.7 * r
    draw.polygon([(x, y), (x - 1.5 * r, y - r / 2), (x - 1.5 * r, y + r / 4)], fill)
    draw.ellipse((x - r, y - 0.75 * r, x + r, y + 0.75 * r), fill)
    draw.ellipse((x - r, y - 0.75 * r, x + 0.3 * r, y), COLOURS[colours["wings"]])
    beak = [(head_x, head_y - r / 4), (head_x + 0.8 * r, head_y), (head_x, head_y + r / 4)]
    draw.polygon(beak, (225, 130, 30))
    draw.circle((head_x, head_y), 0.45 * r, COLOURS[colours["crown"]])
    draw.circle((head_x + r / 8, head_y - r / 8), 2, (120, 120, 120))
    head = [(head_x + 0.6 * r, head_y), (head_x, head_y - 0.25 * r)]
    return image, [*head, (x, y + 0.5 * r), (x - 0.35 * r, y - 0.4 * r), (x - 1.4 * r, y - r / 8)]


def draw_toy_set(
    folder: Path, images_per_class: int = 10, seed: int = 0, parts: bool = False
) -> None:
    """With `parts`, each part has a colour of its own, and there are keypoints and class names."""
    chance = random.Random(seed)
    tables = folder / "CUB_200_2011"
    splits: dict[str, list[str]] = {"train": [], "test": []}
    rows: list[tuple[str, str, int]] = []
    locations = []
    kinds = [(colour, size) for colour in COLOURS for size in RADII]
    for label, (colour, size) in enumerate(kinds, 1):
        species = f"{label:03d}.{size}_{colour}"
        (tables / "images" / species).mkdir(parents=True)
        (folder / "text" / species).mkdir(parents=True)
        for number in range(1, images_per_class + 1):
            name = f"{species}/{number:04d}"
            colours = {
                part: chance.choice(list(COLOURS)) if parts and part != "belly" else colour
                for part in ("crown", "belly", "wings")
            }
            image, places = draw_bird(colours, size, chance)
            image.save(tables / "images" / f"{name}.jpg", quality=92)
            phrasings = PART_PHRASINGS if parts else PHRASINGS
            captions = (text.format(size=size, colour=colour, **colours) for text in phrasings)
            locations += [f"{len(rows) + 1} {k} {x} {y} 1" for k, (x, y) in enumerate(places, 1)]
            (folder / "text" / f"{name}.txt").write_text("\n".join(captions) + "\n")
            splits["train" if number % TEST_EVERY else "test"].append(name)
            rows.append((f"{name}.jpg", "25.0 25.0 110.0 110.0", label))
    for column, table in enumerate(("images", "bounding_boxes", "image_class_labels")):
        lines = (f"{key} {row[column]}\n" for key, row in enumerate(rows, 1))
        (tables / f"{table}.txt").write_text("".join(lines))
    if parts:
        (tables / "parts").mkdir()
        for table, entries in {
            "parts/parts": [f"{number} {part}" for number, part in enumerate(PARTS, 1)],
            "parts/part_locs": locations,
            "classes": [
                f"{k} {k:03d}.{size}_{hue}_finch" for k, (hue, size) in enumerate(kinds, 1)
            ],
        }.items():
            (tables / f"{table}.txt").write_text("\n".join(entries) + "\n")
    for split, names in splits.items():
        (folder / split).mkdir()
        (folder / split / "filenames.pickle").write_bytes(pickle.dumps(names, protocol=2))


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw captioned cartoon birds in CUB's layout.")
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--images-per-class", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parts", action="store_true", help="colour and mark each part")
    arguments = parser.parse_args()
    if arguments.folder.is_dir() and any(arguments.folder.iterdir()):
        sys.exit(f"error: {arguments.folder} is not empty")
    draw_toy_set(arguments.folder, arguments.images_per_class, arguments.seed, arguments.parts)


if __name__ == "__main__":
    main()
