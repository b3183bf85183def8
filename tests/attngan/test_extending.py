"""Runs the plugins in docs/extending.md, and the pretrained text encoder."""

import json
import re
from dataclasses import replace

import pytest
from PIL import Image
from safetensors import safe_open

from attngan import TextToImage
from attngan.evaluation.colour_swap import COLOURS, colour_masks
from attngan.models.text_encoder import TEXT_ENCODERS
from attngan.training.presets import TINY
from attngan.training.run import train_attngan
from dgm_core.errors import InputError
from tests.support import ROOT, python

TEXT_ENCODER = """
from attngan.extend import TEXT_ENCODERS, TextCodes, TextEncoder

@TEXT_ENCODERS.register("bag")
class BagOfWords(TextEncoder):
    def __init__(self, architecture, vocabulary):
        super().__init__(architecture, vocabulary)
        self.table = nn.Embedding(len(vocabulary), architecture.code_size, padding_idx=0)

    def forward(self, tokens, lengths):
        words = self.table(tokens)
        return TextCodes(words, words.sum(1) / lengths[:, None], lengths)
"""
SETTINGS = """
damsm.steps = 2
architecture = {generator = "dcgan", text_encoder = "bag"}
gan = {discriminator = "patches", losses.smoothness.weight = 2}
"""


def test_plugins_train_resume_generate_and_evaluate(parts_dataset, tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "mine.py").write_text("\n".join([*blocks, TEXT_ENCODER]))
    (tmp_path / "mine.toml").write_text(SETTINGS)

    def attngan(*arguments):
        return python("-m", "attngan", *arguments, cwd=tmp_path, PYTHONPATH=str(ROOT))

    plugin, model = ("--plugin", "mine.py"), ("--model", "run/model.safetensors")
    train = "train", parts_dataset, "--out", "run", "--preset", "tiny", "--config", "mine.toml"
    assert "smoothness" in attngan(*train, *plugin, "--steps", 2).stderr
    assert "Resuming from step 2" in attngan(*train, *plugin, "--steps", 3).stderr
    with safe_open(tmp_path / model[1], "pt") as file:
        described, names = json.loads(file.metadata()["attngan"]), file.keys()
    kinds = described["architecture"] | described
    assert [kinds[k] for k in ("generator", "text_encoder", "discriminator")] == [
        "dcgan",
        "bag",
        "patches",
    ]
    assert {"generator.to_rgb.weight", "text_encoder.table.weight"} <= set(names)

    assert "no text encoder 'bag'" in attngan("generate", "a red bird", *model).stderr
    drawn = attngan("generate", "a red bird", *model, *plugin)
    assert Image.open(tmp_path / drawn.stdout.strip()).size == (256, 256)
    only = "--only", "r_precision", "--samples", 7, "--json"
    scores = json.loads(attngan("evaluate", parts_dataset, *model, *plugin, *only).stdout)
    assert scores["samples"] == 7 and "r_precision" in scores


@pytest.fixture
def pretrained():
    architecture = replace(TINY.architecture, text_encoder="pretrained")
    try:
        TEXT_ENCODERS["pretrained"].known_words(architecture)
    except InputError as error:
        pytest.skip(str(error))
    return architecture


def test_a_pretrained_encoder_reads_words_that_it_never_trained_on(
    toy_dataset, tmp_path, brief, pretrained
):
    preset = replace(brief, architecture=pretrained)
    pipeline = TextToImage.load(train_attngan(toy_dataset, tmp_path, preset, steps=2, device="cpu"))
    captions = [pipeline.read(f"a {word} bird") for word in ("huge", "large", "blue")]
    assert not captions[0].notes
    huge, large, blue = pipeline.encode(captions).words[:, 1]
    assert 0 < (huge - large).norm() < (huge - blue).norm()


@pytest.mark.slow
def test_a_pretrained_encoder_follows_synonyms(toy_dataset, tmp_path, pretrained):
    gan = replace(TINY.gan, phases=TINY.gan.phases[:1])
    preset = replace(TINY, architecture=pretrained, gan=gan)
    pipeline = TextToImage.load(
        train_attngan(toy_dataset, tmp_path, preset, steps=400, seed=0, device="cpu")
    )
    assert not re.search("big|huge|little|tiny", (toy_dataset / "train.jsonl").read_text())

    def area(size):
        images = pipeline.generate(f"a {size} red bird", 16, seed=0).images
        return sum(colour_masks(image)[COLOURS.index("red")].mean() for image in images) / 16

    areas = {size: area(size) for size in ("large", "big", "huge", "small", "little", "tiny")}
    middle = (areas["large"] + areas["small"]) / 2
    assert areas["large"] > 1.4 * areas["small"]
    assert min(areas["big"], areas["huge"]) > middle > max(areas["little"], areas["tiny"])
