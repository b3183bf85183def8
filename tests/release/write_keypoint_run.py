"""Writes an unfinished run on photos with keypoints, which release 0.3.0 could not.

Run it with a release's checkout on PYTHONPATH: python write_keypoint_run.py 0.4.0.tar.xz
"""

import json
from pathlib import Path

from PIL import Image
from write_files import archive, attngan

TRAINING = (
    "--preset tiny --seed 1 --device cpu --set damsm.steps=2 --set gan.discriminator_width=2 "
    "--set architecture.widths=[4,4,4,4,4,4,4] --set architecture.noise_size=4 "
    "--set architecture.embedding_size=4 --set architecture.code_size=4"
)


def write():
    Path("photos").mkdir()
    colours = ("red", "blue", "yellow")
    for colour in colours:
        Image.new("RGB", (8, 8), colour).save(f"photos/{colour}.png")
        Path(f"photos/{colour}.txt").write_text(f"a bird with a {colour} head")
    skeleton = {"keypoints": ["head", "tail"], "skeleton": [[1, 2]]}
    marks = {
        "categories": [
            {"id": k, "name": name, **skeleton} for k, name in enumerate(("tit", "jay"))
        ],
        "images": [{"id": k, "file_name": f"{colour}.png"} for k, colour in enumerate(colours)],
        "annotations": [
            {"image_id": k, "category_id": k % 2, "keypoints": [2, 3, 2, 6, 4 + k, 2]}
            for k in range(3)
        ],
    }
    Path("photos/keypoints.json").write_text(json.dumps(marks))
    attngan("prepare photos --out dataset")
    attngan(f"train dataset --out run --steps 3 {TRAINING}")
    Path("training.json").write_text(json.dumps(TRAINING.split()))


if __name__ == "__main__":
    archive(write)
