"""Save the pretrained networks in a folder, for a machine with no network."""

import argparse
from pathlib import Path

from safetensors.torch import save_file

from attngan.models import pretrained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"to name in {pretrained.FOLDER_VARIABLE}")
    parser.add_argument("--half", action="store_true", help="float16 filters: half the size")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for repository in pretrained.REPOSITORIES:
        weights = {
            name: tensor.half() if given.half and tensor.dim() > 1 else tensor
            for name, tensor in pretrained.read_weights(repository).items()
        }
        save_file(weights, path := given.folder / pretrained.file_name(repository))
        print(path)


if __name__ == "__main__":
    main()
