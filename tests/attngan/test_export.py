import json

import onnxruntime
import torch

from attngan.export import export_onnx
from attngan.models.model import BUNDLED_MODEL, load_model
from dgm_core.io.pictures import to_pictures
from tests.support import ROOT, pixel_difference


def test_onnxruntime_gives_the_same_pixels_at_any_batch_size(pipeline, tmp_path):
    export_onnx(load_model(BUNDLED_MODEL), tmp_path / "model.onnx")
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    words = json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"])
    width = session.get_inputs()[0].shape[1]
    captions = ["a red bird", "bird", "this small bird is blue with a white belly"]
    for count in (1, 3):
        rows = [[words.index(word) for word in text.split()] for text in captions[:count]]
        tokens = [row + [0] * (width - len(row)) for row in rows]
        (images,) = session.run(
            None, {"tokens": tokens, "noise": pipeline.noise(range(count)).numpy()}
        )
        expected = pipeline.generate(captions[:count], seed=0).images
        assert pixel_difference(to_pictures(torch.from_numpy(images)), expected).max() <= 1
