"""Other runtimes on the package's own ONNX export. They need `pip install ".[runtimes]"`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from attngan import TextToImage
from dgm_core.batching import batches_of
from dgm_core.io.pictures import to_pictures

Graph = Callable[[dict[str, np.ndarray]], np.ndarray]

# Each would otherwise report to its maker when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def onnx_runtime(path: Path) -> Graph:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def open_vino(path: Path, batch: int, precision: str | None = None) -> Graph:
    """Compiled for one batch size. Its default precision is bf16 where the CPU has that."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({port: [batch, port.partial_shape[1].get_length()] for port in model.inputs})
    settings = {"INFERENCE_NUM_THREADS": str(torch.get_num_threads())}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    compiled = core.compile_model(model, "CPU", settings)
    return lambda inputs: compiled(inputs, share_outputs=True)[0]


def generate(
    graph: Graph, batch: int, pipeline: TextToImage, captions: list[str]
) -> list[Image.Image]:
    """The images of `pipeline.generate(captions, seed=0)`, drawn by `graph`, `batch` at a time."""
    images = []
    for rows in batches_of(range(len(captions)), batch):
        tokens = pipeline.tokens(pipeline.read(captions[row]) for row in rows)[0]
        tokens = F.pad(tokens, (0, pipeline.model.architecture.max_words - tokens.shape[1]))
        drawn = graph({"tokens": tokens.numpy(), "noise": pipeline.noise(rows).numpy()})
        images += to_pictures(torch.from_numpy(drawn))
    return images
