import base64
import io
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT, pixel_difference

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def address():
    command = [sys.executable, "-m", "attngan", "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(address):
    with httpx.Client(base_url=address, timeout=120, trust_env=False) as opened:
        yield opened


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2])))


def test_twenty_requests_at_once_each_get_their_own_image(client, pipeline):
    orders = [{"caption": f"a {('red', 'blue')[n % 2]} bird", "seed": n} for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda order: client.post("/api/generate", json=order), orders))
    for order, answer in zip(orders, answers, strict=True):
        (image,) = map(decoded, answer.json()["images"])
        expected = pipeline.generate(order["caption"], seed=order["seed"]).images[0]
        assert pixel_difference(image, expected).max() <= 1
        assert image.text["caption"] == order["caption"]


@pytest.mark.parametrize(
    ("order", "status", "message"),
    [
        ({"caption": "bird " * 101}, 422, "limit is 500"),
        ({"caption": "bird", "count": 17}, 422, "1 to 16"),
        ({"caption": "bird", "seed": -1}, 422, "seed"),
        ({"caption": "bird", "cuont": 2}, 422, "cuont"),
        ({"caption": "zzzqqq"}, 422, "knows no word"),
        ({"caption": "bird " * 14_000}, 413, "Content-Length"),
    ],
)
def test_bad_requests_are_refused_by_name(client, order, status, message):
    answer = client.post("/api/generate", json=order)
    assert answer.status_code == status and message in answer.json()["error"]


def test_it_answers_only_to_loopback_and_serves_no_file(address, client, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    assert address.startswith("http://127.0.0.1:")
    assert client.get("/", headers={"Host": "example.test"}).status_code == 400
    assert client.get(f"/gradio_api/file={tmp_path / 'private.txt'}").status_code == 404
    assert client.post("/gradio_api/upload", files={"files": b"x"}).status_code == 404


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH, and CHROMIUM is not set")
def test_the_page_in_a_browser(address, pipeline, tmp_path):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=NO_NETWORK)
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        images = page.locator("#images img")
        expect(images).to_have_count(4)

        caption = '<b id="markup">a</b> red zzzqqq bird'
        page.get_by_label("Seed", exact=True).fill("7")
        expect(page.get_by_label("Keep the seed")).to_be_checked()
        page.get_by_label("Caption", exact=True).fill(caption)
        page.get_by_role("button", name="Generate").click()
        expect(images.first).to_have_attribute("alt", caption)
        expect(page.get_by_label("What the model made")).to_have_value(re.compile("zzzqqq"))
        expect(page.locator("#markup")).to_have_count(0)
        expect(page.locator("#stages img")).to_have_count(3)

        with page.expect_download() as download:
            page.locator("#images a").nth(1).click()
        saved = Image.open(download.value.path())
        assert pixel_difference(saved, pipeline.generate(caption, seed=8).images[0]).max() <= 1

        maps = []
        for word in ("red", "bird"):
            page.get_by_role("radio", name=word, exact=True).check()
            expect(page.locator("#attention figcaption").first).to_contain_text(word)
            maps.append(decoded(page.locator("#attention img").first.get_attribute("src")))
        assert pixel_difference(*maps).mean() > 1

        page.get_by_label("Keep the seed").uncheck()
        page.get_by_role("button", name="a blue bird with a white belly").click()
        expect(images.first).to_have_attribute("alt", "a blue bird with a white belly")
        expect(page.get_by_label("Seed", exact=True)).not_to_have_value("7")
        assert [url for url in requests if not url.startswith((address, "data:", "blob:"))] == []
