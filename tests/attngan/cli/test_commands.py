import io
import sys

import pytest
from PIL import Image

from attngan.models.model import BUNDLED_MODEL
from benchmarks.plain_torch import PlainGenerator, PlainTextEncoder, save_as_authors
from tests.support import python


def test_images_are_numbered_recorded_and_never_overwritten(attngan, tmp_path):
    (tmp_path / "more.txt").write_text("../../a yelloww bird\n")
    status, output = attngan(
        "generate", "a red bird", "--captions", "more.txt", "-n", 2, "--seed", 5
    )
    assert status == 0
    assert "more.txt line 1: read 'yelloww' as 'yellow'" in output.err
    first = {path: path.read_bytes() for path in sorted((tmp_path / "images").iterdir())}
    assert [tmp_path / line for line in output.out.splitlines()] == list(first)
    records = [Image.open(path).text for path in first]
    assert [record["seed"] for record in records] == ["5", "6", "7", "8"]
    assert [record["caption"] for record in records[1:3]] == ["a red bird", "../../a yelloww bird"]
    assert records[0]["model"].startswith("cub.safetensors sha256:")

    _, output = attngan("generate", "a red bird")
    newest = sorted((tmp_path / "images").iterdir())[-1]
    assert newest not in first and all(path.read_bytes() == old for path, old in first.items())
    assert output.err == f"seed {Image.open(newest).text['seed']}\n"


def test_stages_and_attention(attngan, tmp_path):
    attngan("generate", "a small red bird with black wings", "--stages", "--attention")
    widths = sorted(Image.open(path).width for path in (tmp_path / "images").iterdir())
    assert widths == [64, 128, 256, 6 * 256]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate"], "give a caption"),
        (["generate", "a red bird", "qqqq zzzz"], "caption 2: the model knows no word"),
        (["generate", "a bird", "-n", 10**12], "100,000"),
        (["generate", "--captions", "absent.txt"], "absent.txt"),
        (["generate", "--captions", BUNDLED_MODEL], "not text"),
        (["generate", "a bird", "--model", "absent"], "no model file"),
        (["generate", "a bird", "--model", "cut"], "cut short"),
        (["generate", "a bird", "--out", "cut/inside"], "Not a directory"),
        (["generate", "a bird", "--device", "cuda:99"], "not available"),
        (["generate", "a bird", "--device", "gpu"], "unknown device"),
        (["generate", "a bird", "-n", 3, "--best-of", 2], "best 3 cannot be kept of only 2"),
        (["generate", "a bird", "--best-of", 10**6], "100,000"),
        (["score", "cut", "a bird", "--picture", "cut"], "must end in"),
        (["evaluate", ".", "--images", "absent"], "not a folder"),
        (["explore", "swap", "a red bird"], "braces"),
        (["explore", "swap", "a {red,blue} bird", "--out", "cut"], "must end in"),
        (["explore", "map", "a bird", "-n", 10**6], "2,500"),
        (["export", "--out", "cut"], "already exists"),
        (["prepare", ".", "--out", "new"], "no captioned photos"),
        (["train", ".", "--out", "new"], "not a prepared dataset"),
        (["train", ".", "--out", "new", "--minutes", 1, "--steps", 1], "not both"),
        (["train", ".", "--out", "new", "--minutes", "nan"], "minutes"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(attngan, tmp_path, arguments, cause):
    (tmp_path / "cut").write_bytes(BUNDLED_MODEL.read_bytes()[:100_000])
    message, _ = attngan(*arguments)
    assert message.startswith("error: ") and cause in message and "\n" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["cut"]


def test_captions_from_standard_input(attngan, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a red bird\r\n\r\na qqqq bird"))
    )
    status, output = attngan("generate", "--captions", "-", "--seed", 0)
    assert (status, len(output.out.splitlines())) == (0, 2)
    assert output.err == "standard input line 3: dropped the unknown word 'qqqq'\n"


@pytest.mark.parametrize(
    ("arguments", "width", "frames"),
    [
        (["swap", "a {red,blue} bird", "--rows", 1], 512, 1),
        (["interpolate", "a red bird", "--frames", 3], 768, 1),
        (["interpolate", "a red bird", "a blue bird", "--frames", 3, "--out", "x.gif"], 256, 4),
        (["map", "a {red,blue} bird", "-n", 7], 3 * 96, 1),
    ],
)
def test_explore(attngan, arguments, width, frames):
    picture = Image.open(attngan("explore", *arguments)[1].out.strip())
    assert (picture.width, picture.n_frames) == (width, frames)
    assert "already exists" in attngan("explore", *arguments)[0]


def test_prepare_train_generate(attngan, toy_source, tmp_path):
    assert "80 train and 20 test" in attngan("prepare", toy_source, "--out", "set")[1].out
    status, output = attngan("train", "set", "--out", "run", "--preset", "tiny", "--steps", 2)
    assert status == 0 and "left" in output.err
    assert attngan("generate", "a red bird", "--model", output.out.strip())[0] == 0
    assert len(list((tmp_path / "images").iterdir())) == 1


def test_import_then_generate(attngan, tmp_path):
    files = save_as_authors(
        tmp_path, PlainGenerator(2, 8), PlainTextEncoder(2, 8), ["<end>", "bird"]
    )
    options = "--generator", files[0], "--text-encoder", files[1], "--vocabulary", files[2]
    assert attngan("import", *options, "--out", "model")[0] == 0
    assert "already exists" in attngan("import", *options, "--out", "model")[0]
    assert attngan("generate", "bird", "--model", "model", "--attention")[0] == 0


def test_generate_leaves_heavy_packages_unimported(tmp_path):
    run = python("-X", "importtime", "-m", "attngan", "generate", "a bird", "--out", tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "torch" in imported
    assert not imported & {"torchvision", "torch._dynamo", "sympy", "scipy", "huggingface_hub"}
