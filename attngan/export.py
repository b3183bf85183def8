"""One ONNX file from tokens and noise to image, with the vocabulary in its metadata."""

import json
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from attngan.models.architecture import STAGE_SIZES
from attngan.models.blocks import fold_blocks
from attngan.models.model import Model
from attngan.models.text_encoder import LstmEncoder
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically


class _WholeModel(nn.Module):
    """From tokens and noise to the last stage's image."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        if not isinstance(encoder := model.prompt_encoder, LstmEncoder):
            raise InputError("only a model with the lstm text encoder can be exported")
        self.text_encoder, self.generator = encoder, model.generator
        self.noise_table, self.pose_library = model.noise_table or nn.Identity(), model.pose_library

    def forward(self, tokens: Tensor, noise: Tensor) -> Tensor:
        pose = None if self.pose_library is None else self.pose_library(tokens, noise)
        text = self.text_encoder(tokens, (tokens != 0).sum(1))
        output = self.generator(text, self.noise_table(noise), pose, STAGE_SIZES[-1:])
        image: Tensor = output.images[STAGE_SIZES[-1]]
        return image


def export_onnx(model: Model, path: Path) -> None:
    """Takes over `model`, whose generator is folded for inference."""
    if not find_spec("onnxscript"):
        raise InputError('export needs an extra: in the checkout, run pip install ".[export]"')
    architecture = model.architecture
    fold_blocks(model.generator)
    tokens = torch.ones(2, architecture.max_words, dtype=torch.int64)
    noise = torch.zeros(2, architecture.latent_size)
    with warnings.catch_warnings(action="ignore"):  # the exporter's are about its own internals
        program = torch.onnx.export(
            _WholeModel(model).eval(),
            (tokens, noise),
            input_names=["tokens", "noise"],
            output_names=["image"],
            dynamic_shapes=[{0: "batch"}, {0: torch.export.Dim.DYNAMIC}],
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # stack traces hold this machine's paths
        node.metadata_props.clear()
    program.model.metadata_props["vocabulary"] = json.dumps(model.vocabulary.words)
    program.model.metadata_props["tokenizer"] = model.vocabulary.tokenizer
    with replace_atomically(path) as stream:
        stream.write(program.model_proto.SerializeToString())
