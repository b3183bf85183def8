"""Download a captioned dataset, ready for `attngan prepare`.

Usage: python data_scripts/download.py cub data/birds

It needs only the standard library. Run it again to resume.
"""

import argparse
import hashlib
import http.client
import sys
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path

CHUNK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Archive:
    name: str
    url: str
    page: str
    """Where a person can get it with a browser."""
    md5: str | None
    """None: a zip file with no published digest, checked by the CRC of each member."""


PHOTOS = Archive(
    "CUB_200_2011.tgz",
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    "https://data.caltech.edu/records/65de6-vp158",
    "97eceeb196236b17998738112f37df78",
)
CAPTIONS = Archive(
    "birds.zip",
    "https://drive.usercontent.google.com/download"
    "?id=1O_LtUP9sch09QH3s_EBAgLEctBQ5JBSJ&export=download&confirm=t",
    'https://github.com/taoxugit/AttnGAN (the "birds" link under "Data")',
    None,
)


def coco(year: int) -> list[Archive]:
    paths = f"annotations/annotations_trainval{year}", f"zips/val{year}", f"zips/train{year}"
    page = "https://cocodataset.org/#download"
    return [
        Archive(f"{Path(path).name}.zip", f"http://images.cocodataset.org/{path}.zip", page, None)
        for path in paths
    ]


DATASETS = {"cub": [CAPTIONS, PHOTOS], "coco2014": coco(2014), "coco2017": coco(2017)}


class DownloadError(Exception):
    pass


def fetch(archive: Archive, folder: Path) -> Path:
    """The verified archive in `folder`: the one already there, or a download."""
    path = folder / archive.name
    manual_route = f"get {archive.name} from {archive.page}, save it as {path} and run this again"
    if path.exists():
        if not is_intact(archive, path):
            raise DownloadError(f"{path} fails its checksum. Delete it, or {manual_route}.")
        return path
    partial = path.with_name(path.name + ".partial")
    try:
        resume_download(archive.url, partial)
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(
            f"could not download {archive.name} ({error}). Run this again to resume, "
            f"or {manual_route}."
        ) from error
    if not is_intact(archive, partial):
        partial.unlink()
        raise DownloadError(
            f"the download of {archive.name} fails its checksum. Try again, or {manual_route}."
        )
    return partial.replace(path)


def resume_download(url: str, path: Path) -> None:
    have = path.stat().st_size if path.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to fetch
            return
        raise
    with (
        response,
        path.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file,
    ):
        total = file.tell() + int(response.headers.get("Content-Length", 0))
        while chunk := response.read(CHUNK_BYTES):
            file.write(chunk)
            if sys.stderr.isatty():
                print(f"{file.tell() >> 20} of {total >> 20} MiB", end="\r", file=sys.stderr)
        if file.tell() < total:
            raise OSError(f"the connection closed after {file.tell():,} of {total:,} bytes")


def is_intact(archive: Archive, path: Path) -> bool:
    if archive.md5:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "md5").hexdigest() == archive.md5
    try:
        with zipfile.ZipFile(path) as content:
            return content.testzip() is None
    except (zipfile.BadZipFile, zlib.error):
        return False


def unpack_captions(path: Path, folder: Path) -> None:
    """The archive holds a folder `birds`, in which the captions may be a second zip file."""
    with zipfile.ZipFile(path) as content:
        for member in content.infolist():
            if member.filename.startswith("birds/") and not member.is_dir():
                member.filename = member.filename.removeprefix("birds/")
                content.extract(member, folder)
    if (folder / "text.zip").exists():
        with zipfile.ZipFile(folder / "text.zip") as content:
            content.extractall(folder, [n for n in content.namelist() if n.startswith("text/")])


def unpack(path: Path, folder: Path) -> None:
    if path.name == CAPTIONS.name:
        unpack_captions(path, folder)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path) as content:
            content.extractall(folder)
    else:
        with tarfile.open(path) as tar:
            tar.extractall(folder, filter="data")


def download(archives: Sequence[Archive], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for archive in archives:
        print(f"Fetching {archive.name}", flush=True)
        unpack(fetch(archive, folder), folder)
    print(f"Done. Next: attngan prepare {folder} --out DATASET")


def main() -> None:
    parser = argparse.ArgumentParser(description="Download a captioned dataset.")
    parser.add_argument("dataset", choices=DATASETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mirror", metavar="URL", help="a folder that serves the same archives")
    arguments = parser.parse_args()
    archives = DATASETS[arguments.dataset]
    if arguments.mirror:
        archives = [replace(a, url=f"{arguments.mirror.rstrip('/')}/{a.name}") for a in archives]
    try:
        download(archives, arguments.folder)
    except (DownloadError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
