import json
import shutil

import pytest
from PIL import Image


@pytest.fixture
def model(toy_run):
    return "--model", toy_run / "model.safetensors"


@pytest.fixture
def red_photo(toy_source, tmp_path):
    return shutil.copy(next(toy_source.glob("**/*red*/0001.jpg")), tmp_path / "red.jpg")


def test_score_ranks_the_captions_and_draws_their_words(attngan, model, red_photo):
    captions = "a blue bird", "a red qqqq bird", "a white bird"
    status, output = attngan("score", red_photo, *captions, *model, "--picture", "words.png")
    assert status == 0 and output.out.splitlines()[0].split("\t")[1] == "a red qqqq bird"
    assert output.err == "caption 2: dropped the unknown word 'qqqq'\n"
    picture = Image.open("words.png")
    assert picture.width == 3 * 256 and picture.height > 3 * 256
    assert "already exists" in attngan("score", red_photo, "bird", "--picture", "words.png")[0]
    assert "not a readable image" in attngan("score", model[1], "a bird", *model)[0]


def test_search_lists_the_best_and_names_what_it_cannot_read(attngan, model, red_photo, tmp_path):
    Image.new("RGB", (900, 300), "blue").save("blue.png")
    (tmp_path / "broken.jpg").write_bytes(red_photo.read_bytes()[:300])
    status, output = attngan("search", "a red bird", ".", *model, "--json")
    assert status == 0 and "broken.jpg is not a readable image" in output.err
    assert [match["path"] for match in json.loads(output.out)] == ["red.jpg", "blue.png"]


def test_best_of_writes_only_the_kept_images(attngan, model):
    _, output = attngan("generate", "a red bird", "-n", 2, "--best-of", 5, "--seed", 0, *model)
    seeds = {int(Image.open(path).text["seed"]) for path in output.out.splitlines()}
    assert len(seeds) == 2 and seeds < set(range(5))
