import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest
from PIL import Image

from attngan.attention_figure import mean_attention
from attngan.text.vocabulary import Vocabulary
from attngan.web.guide import guide_for
from attngan.web.heat import legend
from tests.support import pixel_difference


def request(address, path, order=None, **headers):
    """The response, and its body."""
    with closing(HTTPConnection(address.removeprefix("http://"), timeout=120)) as connection:
        method, body = ("POST", json.dumps(order).encode()) if order else ("GET", None)
        connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
        response = connection.getresponse()
        return response, response.read()


def generate(address, **order):
    return json.loads(request(address, "/api/generate", order)[1])


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def test_twenty_requests_at_once_each_get_their_own_image(address, pipeline):
    orders = [{"caption": f"a {('red', 'blue')[n % 2]} bird", "seed": n} for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda order: generate(address, **order), orders))
    for order, answer in zip(orders, answers, strict=True):
        (image,) = map(decoded, answer["images"])
        expected = pipeline.generate(order["caption"], seed=order["seed"]).images[0]
        assert pixel_difference(image, expected).max() <= 1
        assert image.text["caption"] == order["caption"]


def test_a_pose_from_one_answer_holds_in_the_next(address, pipeline):
    (pose,) = generate(address, caption="a red bird", seed=1)["poses"]
    answer = generate(address, caption="a blakc bird", count=2, seed=str(2**53 + 1), pose=pose)
    expected = pipeline.generate("a black bird", 2, 2**53 + 1, pose=pose)
    assert answer["seed"] == 2**53 + 1 and answer["poses"] == [pose, pose]
    assert answer["words"] == ["a", "black", "bird"] and "blakc" in answer["notes"][0]
    for png, image in zip(answer["images"], expected.images, strict=True):
        assert pixel_difference(decoded(png), image).max() <= 1


def test_details_hold_the_stages_and_each_words_attention(address, pipeline):
    (details,) = generate(address, caption="a red bird", seed=3, details=True)["details"]
    (sample,) = pipeline.generate("a red bird", seed=3, attention=True).samples
    assert details["stages"].keys() == {"64", "128"}
    for size, png in details["stages"].items():
        assert pixel_difference(decoded(png), sample.stages[int(size)]).max() <= 1
    for word, weights in zip(details["attention"], mean_attention(sample), strict=True):
        found = np.array(decoded(word["map"])) / 255 * word["peak"]
        assert np.abs(found - weights.numpy()).max() <= word["peak"] / 255


def test_full_attention_on_black_is_far_brighter_than_none_on_white():
    def brightness(plumage):
        scale = legend().convert("RGBA")
        lit = Image.alpha_composite(Image.new("RGBA", scale.size, plumage), scale)
        return np.array(lit.convert("L"), int)[0]

    assert brightness("black")[-1] > brightness("white")[0] + 64
    assert (np.diff(brightness("black")[::15]) > 0).all()


def test_the_advice_and_examples_fit_the_vocabulary(pipeline, unposed):
    assert "species" in guide_for(pipeline.model.vocabulary).advice
    small = guide_for(unposed.model.vocabulary)
    assert small.examples == ["a blue bird"] and "species" not in small.advice
    other = guide_for(Vocabulary(["<end>", "a", "flower", "petals"]))
    assert other.examples == ["flower", "petals"] and "bird" not in other.advice


@pytest.mark.parametrize(
    ("order", "status", "message"),
    [
        ({"caption": "bird " * 101}, 422, "limit is 500"),
        ({"caption": "bird", "count": 17}, 422, "1 to 16"),
        ({"caption": "bird", "seed": -1}, 422, "seed"),
        ({"caption": "bird", "seed": "seven"}, 422, "seed: "),
        ({"caption": "bird", "cuont": 2}, 422, "cuont"),
        ({"caption": "zzzqqq"}, 422, "knows no word"),
        ({"caption": "bird", "pose": {"keypoints": {"fin": [0, 0]}}}, 422, "'fin'"),
        ({"caption": "bird " * 14_000}, 413, "Content-Length"),
    ],
)
def test_bad_requests_are_refused_by_name(address, order, status, message):
    response, body = request(address, "/api/generate", order)
    assert response.status == status and message in json.loads(body)["error"]


def test_it_answers_only_to_loopback_and_opens_no_file_by_request(address, tmp_path):
    assert address.startswith("http://127.0.0.1:")
    assert request(address, "/", Host="example.test")[0].status == 400
    assert "default-src 'self';" in request(address, "/")[0].headers["Content-Security-Policy"]
    assert request(address, "/static/../server.py")[0].status == 404
    (file := tmp_path / "pose.json").write_text('{"keypoints": {"beak": [0.5, 0.5]}}')
    assert generate(address, caption="bird", pose=str(file))["error"].startswith("pose: ")
