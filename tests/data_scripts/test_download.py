import hashlib
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from attngan.data.cub import read_cub
from data_scripts.download import CAPTIONS, PHOTOS, DownloadError, coco, download, fetch
from tests.support import python


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.files.get(self.path)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.starts.append(start)
        if content is None or start >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.cut_at])

    def log_message(self, *arguments):
        pass


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def server(toy_source, monkeypatch):
    def under(pattern, prefix=""):
        paths = toy_source.glob(pattern)
        return {prefix + p.relative_to(toy_source).as_posix(): p.read_bytes() for p in paths}

    photos = io.BytesIO()
    with tarfile.open(fileobj=photos, mode="w:gz") as archive:
        archive.add(toy_source / "CUB_200_2011", "CUB_200_2011")
    captions = under("*/*.pickle", "birds/") | {"birds/text.zip": zipped(under("text/*/*"))}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {"/photos": photos.getvalue(), "/captions": zipped(captions)}
        server.starts, server.cut_at, server.ranges = [], None, True
        url, digest = f"http://127.0.0.1:{server.server_port}", hashlib.md5(photos.getvalue())
        server.photos = replace(PHOTOS, url=f"{url}/photos", md5=digest.hexdigest())
        server.captions = replace(CAPTIONS, url=f"{url}/captions")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_result_is_ready_to_prepare_and_is_fetched_once(server, tmp_path):
    for _ in range(2):
        download([server.captions, server.photos], tmp_path)
    photos = read_cub(tmp_path).splits["train"]
    assert len(photos) == 80 and all(
        photo.captions and Path(photo.path).exists() for photo in photos
    )
    assert server.starts == [0, 0]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_connection_resumes(server, tmp_path, ranges):
    server.cut_at, server.ranges = 1000, ranges
    with pytest.raises(DownloadError, match="again to resume"):
        fetch(server.photos, tmp_path)
    server.cut_at = None
    assert fetch(server.photos, tmp_path).read_bytes() == server.files["/photos"]
    assert server.starts == [0, 1000 * ranges]


def test_a_download_that_was_whole_but_unchecked_is_kept(server, tmp_path):
    (tmp_path / f"{PHOTOS.name}.partial").write_bytes(server.files["/photos"])
    assert fetch(server.photos, tmp_path).read_bytes() == server.files["/photos"]


@pytest.mark.parametrize("name", ["photos", "captions"])
def test_a_corrupt_download_is_discarded(server, tmp_path, name):
    content = server.files[f"/{name}"]
    server.files[f"/{name}"] = content[:200] + bytes([content[200] ^ 1]) + content[201:]
    with pytest.raises(DownloadError, match="checksum"):
        fetch(getattr(server, name), tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_dead_link_names_a_manual_route_that_works(server, tmp_path):
    content = server.files.pop("/photos")
    with pytest.raises(DownloadError, match=f"404.*save it as {tmp_path / PHOTOS.name}"):
        fetch(server.photos, tmp_path)
    (tmp_path / PHOTOS.name).write_bytes(content)
    assert fetch(server.photos, tmp_path).exists()


def test_the_script_fetches_coco_from_a_mirror(server, tmp_path):
    server.files = {f"/{a.name}": zipped({f"{a.name[:-4]}/file": b"x"}) for a in coco(2017)}
    mirror = f"http://127.0.0.1:{server.server_port}"
    run = python("data_scripts/download.py", "coco2017", tmp_path, "--mirror", mirror)
    assert run.returncode == 0, run.stderr
    assert len(list(tmp_path.glob("*/file"))) == 3
