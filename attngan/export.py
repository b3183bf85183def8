"""One ONNX file from tokens and noise to image, with the vocabulary in its metadata."""

import json
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from attngan.models.architecture import STAGE_SIZES
from attngan.models.blocks import fold_blocks
from attngan.models.model import Model
from attngan.models.text_encoder import TextCodes
from dgm_core.errors import InputError
from dgm_core.files import replace_atomically


class _WholeModel(nn.Module):
    """Packed sequences do not export, so the LSTM's two directions run one after the other."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.embedding, self.generator = model.text_encoder.embedding, model.generator
        self.poses = model.poses or nn.Identity()
        lstm, weights = model.text_encoder.lstm, model.text_encoder.lstm.state_dict()
        self.directions = nn.ModuleList()
        for suffix in ("", "_reverse"):
            direction = nn.LSTM(lstm.input_size, lstm.hidden_size, batch_first=True)
            direction.load_state_dict({n: weights[n + suffix] for n in direction.state_dict()})
            self.directions.append(direction)

    def forward(self, tokens: Tensor, noise: Tensor) -> Tensor:
        lengths = (tokens != 0).sum(1)
        mirror = (lengths[:, None] - 1 - torch.arange(tokens.shape[1])).clamp(min=0)
        onward = self.directions[0](self.embedding(tokens))[0]
        backward = self.directions[1](self.embedding(tokens.gather(1, mirror)))[0]
        mirror = mirror[..., None].expand_as(onward)
        words = torch.cat([onward, backward.gather(1, mirror)], 2)
        sentence = torch.cat(
            [onward.gather(1, mirror[:, :1])[:, 0], words[:, 0, onward.shape[2] :]], 1
        )
        noise, size = self.poses(noise), self.generator.architecture.noise_size
        text = TextCodes(words, sentence, lengths)
        drawing = self.generator(text, noise[:, :size], noise[:, size:], STAGE_SIZES[-1:])
        image: Tensor = drawing.images[STAGE_SIZES[-1]]
        return image


def export_onnx(model: Model, path: Path) -> None:
    """Takes over `model`, whose generator is folded for inference."""
    if not find_spec("onnxscript"):
        raise InputError('export needs an extra: in the checkout, run pip install ".[export]"')
    architecture = model.architecture
    fold_blocks(model.generator)
    tokens = torch.ones(2, architecture.max_words, dtype=torch.int64)
    noise = torch.zeros(2, architecture.noise_size + architecture.condition_size)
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
