"""Writes one small file of each stored format, with what the writing release makes of it.

Run it with a release's checkout on PYTHONPATH: python write_files.py 0.3.0.tar.xz
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
from PIL import Image

TRAINING = (
    "--preset tiny --seed 1 --device cpu --set damsm.steps=2 --set gan.damsm_weight=0.3 "
    "--set gan.moment_weight=1 --set gan.discriminator_width=2 --set poses.variety=0.5 "
    "--set architecture.widths=[4,4,4,4,4,4,4] --set architecture.noise_size=4"
)


def attngan(command):
    subprocess.run([sys.executable, "-m", "attngan", *command.split()], check=True)


def write():
    from attngan.models.poses import Poses

    import dgm_core
    from attngan import TextToImage
    from attngan.models.model import load_model, save_model
    from dgm_core.training import Position
    from dgm_core.training.checkpoint import save_checkpoint
    from dgm_core.transport import fit_transport_map

    Path("photos").mkdir()
    for colour in ("red", "blue", "yellow"):
        Image.new("RGB", (8, 8), colour).save(f"photos/{colour}.png")
        Path(f"photos/{colour}.txt").write_text(f"a {colour} bird")
    attngan("prepare photos --out dataset")
    attngan(f"train dataset --out run --steps 3 {TRAINING}")
    Path("training.json").write_text(json.dumps(TRAINING.split()))

    torch.manual_seed(0)
    model = load_model(Path("run/model.safetensors"))
    model.poses = Poses(torch.randn(5, 20))
    save_model(model, Path("model.safetensors"))
    save_checkpoint(Path("run/poses.checkpoint"), {"poses": model.poses}, Position(3))
    image = TextToImage.load("model.safetensors").generate("a red bird", seed=5).images[0]
    image.save("model.png")

    method = dgm_core.fit("vae", 10 + torch.randn(100, 2), seed=0, steps=5, width=8)
    method.save("method.safetensors")
    transport = fit_transport_map(lambda x: -(x - 3).square().sum(1), dim=14, seed=0, steps=5)
    transport.save("transport.safetensors")
    samples = {"method": method.sample(4, seed=0), "transport": transport.sample(4, seed=0)}
    Path("samples.json").write_text(json.dumps({k: v.tolist() for k, v in samples.items()}))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def archive(write):
    with tarfile.open(sys.argv[1], "w:xz") as packed, tempfile.TemporaryDirectory() as folder:
        with chdir(folder):
            write()
        for path in sorted(Path(folder).rglob("*")):
            name = path.relative_to(folder)
            if path.is_file() and not {"photos", "tensorboard", "samples"} & set(name.parts):
                packed.add(path, name, filter=anonymous)


if __name__ == "__main__":
    archive(write)
