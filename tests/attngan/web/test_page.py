"""The playground in a browser, used as a person would."""

import base64
import io
import os
import shutil
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from attngan.limits import MAX_SEED
from attngan.pose.files import read_pose
from attngan.web.server import build_server, listen
from tests.support import pixel_difference

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="chromium is not on PATH, and CHROMIUM is not set"
)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=NO_NETWORK)


@pytest.fixture
def page(browser):
    """It must end with no script error, and no request to another host."""
    with browser.new_context(viewport={"width": 1200, "height": 1100}) as context:
        errors, requests = [], []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: requests.append(request.url))
        yield context.new_page()
    assert errors == []
    assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "data:"))] == []


@contextmanager
def serving(pipeline, port=0):
    with listen(port) as listener:
        server, port = build_server(pipeline), listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{port}", port
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def small(unposed):
    """The address of a quick server whose model has no keypoints."""
    with serving(unposed) as (address, _):
        yield address


def settled(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def visit(page, address, caption="a red bird", seed=7, **more):
    page.goto(f"{address}/#{urlencode({'caption': caption, 'seed': seed} | more)}")
    expect(page.get_by_label("Caption")).to_have_value(caption)
    settled(page)


def enter(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def sources(page, selector="#pictures .picture"):
    settled(page)
    return page.locator(selector).evaluate_all("images => images.map(image => image.src)")


def pictures(page):
    files = (base64.b64decode(source.partition(",")[2]) for source in sources(page))
    return [Image.open(io.BytesIO(file)) for file in files]


def assert_shows(page, result):
    for found, expected in zip(pictures(page), result.images, strict=True):
        assert pixel_difference(found, expected).max() <= 1


def keypoints(page, pipeline):
    """Those that the four pictures share, by name, as their files record them."""
    first, *others = (read_pose(picture, pipeline.model)[0] for picture in pictures(page))
    assert all(other.equal(first) for other in others)
    names = pipeline.model.generator.skeleton.keypoints
    return {name: (x, y) for name, (x, y, seen) in zip(names, first.tolist(), strict=True) if seen}


def test_a_first_visit_says_what_to_type_and_its_address_gives_the_same_pictures(page, address):
    page.goto(address)
    expect(page.locator("header")).to_contain_text("bird in English, by its parts and colours or")
    first = sources(page)
    assert len(set(first)) == 4
    page.get_by_role("button", name="a cardinal", exact=True).click()
    assert {picture.text["caption"] for picture in pictures(page)} == {"a cardinal"}
    page.go_back()
    expect(page.get_by_label("Caption")).not_to_have_value("a cardinal")
    assert sources(page) == first


def test_posing_the_bird(page, address, pipeline):
    visit(page, address, pose='{"keypoints": {"beak": [0.2, 0.3], "tail": [0.8, 0.6]}}')
    before, box = sources(page), page.locator("#chosen").bounding_box()
    page.get_by_role("button", name="tail", exact=True).hover()
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 0.9 * box["height"], steps=5)
    assert sources(page, "#chosen .picture") != before[:1]  # before the button is let go
    page.mouse.up()
    dragged = keypoints(page, pipeline)
    assert dragged["tail"] == pytest.approx((0.7, 0.9), abs=0.005)
    assert dragged["beak"] == pytest.approx((0.2, 0.3))

    enter(page, "Caption", "a blue bird")
    assert_shows(page, pipeline.generate("a blue bird", 4, 7, pose={"keypoints": dragged}))
    shown = sources(page)
    page.reload()
    assert sources(page) == shown

    page.get_by_role("button", name="beak", exact=True).press("Shift+ArrowUp")
    assert keypoints(page, pipeline)["tail"][1] == pytest.approx(dragged["tail"][1] - 0.02)
    page.go_back()
    expect(page.locator("#pictures .picture").last).to_have_attribute("src", shown[-1])


def test_picking_keeping_and_freeing_a_pose(page, address, pipeline):
    visit(page, address)
    own, keep = pipeline.generate("a red bird", 4, 7), page.get_by_label("Keep the pose")
    page.get_by_role("button", name="Choose seed 9").click()
    keep.check()
    assert_shows(page, pipeline.generate("a red bird", 4, 7, pose=own.samples[2].pose))
    page.get_by_role("button", name="More poses").click()
    settled(page)
    page.get_by_role("button", name="Pose 2").click()
    offered = pipeline.generate("a red bird", seed=7 + 4 + 6 + 1).samples[0].pose
    assert_shows(page, pipeline.generate("a red bird", 4, 7, pose=offered))
    keep.uncheck()
    assert_shows(page, own)


def test_a_word_lights_its_region_by_pointer_and_by_keys(page, address):
    visit(page, address)
    heat, red = page.locator("#chosen .heat"), page.get_by_role("radio", name="red", exact=True)
    expect(heat).to_be_hidden()
    red.hover()
    expect(page.locator(".heat:visible")).to_have_count(5)
    expect(page.locator("#peak")).to_contain_text("%")
    lit_by_red = heat.get_attribute("src")
    page.locator("h1").hover()
    expect(heat).to_be_hidden()

    red.check()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("radio", name="bird")).to_be_checked()
    expect(page.locator("#words label").last).to_have_css("outline-style", "solid")
    expect(heat).to_be_visible()
    assert heat.get_attribute("src") != lit_by_red


def test_downloads_have_different_names_and_text_stays_text(page, address, pipeline):
    def download(link):
        with page.expect_download() as started:
            link.click()
        return started.value.suggested_filename, Image.open(started.value.path())

    caption = '<b id="markup">a</b> ../red bird'
    visit(page, address, caption)
    links = page.locator("#pictures a")
    name, image = download(links.nth(1))
    assert pixel_difference(image, pipeline.generate(caption, seed=8).images[0]).max() <= 1
    assert "red-bird-seed8-" in name and name.removesuffix(".png").replace("-", "").isalnum()

    page.get_by_role("button", name="Enlarge").nth(1).click()
    expect(page.locator("dialog h2")).to_contain_text(caption)
    expect(page.locator("#markup")).to_have_count(0)
    assert page.locator("#stages img").first.bounding_box()["width"] > 512
    stages = dict(download(link) for link in page.locator("#stages a").all())
    assert [stage.width for stage in stages.values()] == [256, 128, 64]
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Pose 1").click()
    settled(page)
    reposed = links.nth(1).get_attribute("download")
    enter(page, "Caption", "a blue bird")
    settled(page)
    assert len({*stages, reposed, links.nth(1).get_attribute("download")}) == 5


def test_captions_that_need_a_message(page, address):
    visit(page, address, "a 🔴 bird")
    expect(page.locator("#notes")).to_contain_text("🔴")
    unknown = " ".join(f"zq{n}" for n in range(37))
    enter(page, "Caption", f"{unknown} {'red ' * 40}bird")
    expect(page.locator("#notes > *")).to_have_count(2)
    expect(page.get_by_text("kept the first 32 words")).to_be_visible()

    for caption, message in [
        ("一只红色的鸟", "Describe a bird in English"),
        ("", "the caption is empty. Describe a bird"),
        ("bird " * 120, "600 characters; the limit is 500"),
    ]:
        enter(page, "Caption", caption)
        expect(page.get_by_role("alert")).to_contain_text(message)
        expect(page.get_by_label("Caption")).to_have_value(caption)
        expect(page.locator("img:visible")).to_have_count(0)


def test_the_last_caption_wins_and_typing_is_left_alone(page, small, unposed):
    visit(page, small)
    held = []
    page.route("**/api/generate", lambda route: held.append(route), times=1)
    enter(page, "Caption", "a blue bird")
    enter(page, "Caption", "a yellow bird")
    page.get_by_label("Seed", exact=True).fill("123")
    expect(page.get_by_role("status")).to_have_text("Drawing…")
    expect(page.locator("#pictures .stale")).to_have_count(4)
    held[0].continue_()
    assert_shows(page, unposed.generate("a yellow bird", 4, 7))
    expect(page.get_by_label("Seed", exact=True)).to_have_value("123")


def test_seeds(page, small):
    def seeds():
        return [int(picture.text["seed"]) for picture in pictures(page)]

    visit(page, small)
    enter(page, "Seed", str(2**53 + 1))
    assert seeds() == [2**53 + k for k in (1, 2, 3, 4)]
    for seed in ("1.5", "-1", str(MAX_SEED + 1)):
        enter(page, "Seed", seed)
        expect(page.get_by_role("alert")).to_contain_text("a whole number from 0 to")
    page.get_by_role("button", name="New seed").click()
    assert seeds()[0] == int(page.get_by_label("Seed", exact=True).input_value())
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize(
    ("pose", "note"), [('{"keypoints": {"beak": [0, 0]}}', "takes no pose"), ('{"key', "damaged")]
)
def test_a_pose_that_cannot_be_used_is_left_out(page, small, unposed, pose, note):
    visit(page, small, pose=pose)
    assert_shows(page, unposed.generate("a red bird", 4, 7))
    expect(page.locator("#notes")).to_contain_text(note)
    expect(page.get_by_label("Keep the pose")).to_be_hidden()
    expect(page.get_by_text("Pick another pose")).to_be_hidden()


def test_a_restart_loses_nothing(page, unposed, pipeline):
    with serving(unposed) as (address, port):
        visit(page, address)
    page.get_by_role("radio", name="red").check()
    expect(page.locator("#chosen .heat")).to_be_visible()
    enter(page, "Caption", "a blue bird")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    with serving(unposed, port):
        page.get_by_role("button", name="Draw").click()
        assert_shows(page, unposed.generate("a blue bird", 4, 7))
    with serving(pipeline, port):  # another model, with other controls
        enter(page, "Seed", "8")
        expect(page.get_by_label("Keep the pose")).to_be_visible()
        assert_shows(page, pipeline.generate("a blue bird", 4, 8))


def test_seven_tabs_each_work(page, small):
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs:
        visit(tab, small)
    for seed, tab in enumerate(tabs):
        enter(tab, "Seed", str(seed))
    assert [pictures(tab)[0].text["seed"] for tab in tabs] == list("0123456")


def test_nothing_is_cut_off_on_a_phone(page, address):
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, address, "a small bird with a red head, black wings and a white belly", MAX_SEED)
    cut_off = """elements => elements
        .filter(e => e.checkVisibility() && (e.getBoundingClientRect().right > innerWidth
            || (e.matches("input, textarea") && e.scrollWidth + e.scrollHeight
                > e.clientWidth + e.clientHeight)))
        .map(e => e.outerHTML.slice(0, 80))"""
    assert page.locator("body *").evaluate_all(cut_off) == []
    expect(page.locator(".seed")).to_have_text([f"seed {n}" for n in (MAX_SEED, 0, 1, 2)])
    page.get_by_role("button", name="Enlarge").first.click()
    assert page.locator("dialog, dialog *").evaluate_all(cut_off) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_a_contrast_of_4_5_to_1(page, small, scheme):
    page.emulate_media(color_scheme=scheme)
    visit(page, small)
    colours = """elements => elements.map(e => {
        let back = e;
        while (getComputedStyle(back).backgroundColor.endsWith(", 0)")) back = back.parentNode;
        return [getComputedStyle(e).color, getComputedStyle(back).backgroundColor]
            .map(colour => colour.match(/\\d+/g).slice(0, 3).map(Number));
    })"""
    texts = page.locator("body :is(a, button, h1, h2, label, legend, p, span, textarea, #seed)")
    rgb = np.array(texts.evaluate_all(colours)) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    darker, lighter = np.sort(linear @ [0.2126, 0.7152, 0.0722]).T + 0.05
    assert (lighter / darker).min() >= 4.5
