import json

import onnxruntime
import pytest
import torch

from attngan.export import export_onnx
from attngan.models.model import BUNDLED_MODEL, load_model
from benchmarks import runtimes
from dgm_core.io.pictures import to_pictures
from tests.support import ROOT, pixel_difference

CAPTIONS = ["a red bird", "bird", "this small bird is blue with a white belly"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    export_onnx(load_model(BUNDLED_MODEL), path := tmp_path_factory.mktemp("onnx") / "model.onnx")
    return path


def test_onnxruntime_gives_the_same_pixels_at_any_batch_size(pipeline, exported):
    assert str(ROOT).encode() not in exported.read_bytes()
    session = onnxruntime.InferenceSession(exported)
    words = json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"])
    width = session.get_inputs()[0].shape[1]
    for count in (1, 3):
        rows = [[words.index(word) for word in text.split()] for text in CAPTIONS[:count]]
        tokens = [row + [0] * (width - len(row)) for row in rows]
        (images,) = session.run(
            None, {"tokens": tokens, "noise": pipeline.noise(range(count)).numpy()}
        )
        expected = pipeline.generate(CAPTIONS[:count], seed=0).images
        assert pixel_difference(to_pictures(torch.from_numpy(images)), expected).max() <= 1


def test_openvino_gives_them_too_for_captions_of_several_lengths(pipeline, exported):
    pytest.importorskip("openvino", reason="it is in the runtimes extra")
    found = runtimes.generate(runtimes.open_vino(exported, 3, "f32"), 3, pipeline, CAPTIONS)
    assert pixel_difference(found, pipeline.generate(CAPTIONS, seed=0).images).max() <= 1
