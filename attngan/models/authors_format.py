"""Reading the files of the authors' release (github.com/taoxugit/AttnGAN) as a model."""

import re
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from attngan.data.pickles import load_plain_pickle, refuse_failed_download
from attngan.models.architecture import LEVEL_INPUT_SIZES, STAGE_SIZES, Architecture
from attngan.models.legacy_weights import load_legacy_weights
from attngan.models.model import Model, assemble_model
from attngan.text.tokenizer import AUTHORS_TOKENIZER
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError

MAX_WORDS = 64
"""The weights do not record a limit, and the authors' code generates from whole captions."""

# Applied in order, each to the result of the ones before.
GENERATOR_NAMES = (
    (r"^ca_net\.fc", "conditioning.linear"),
    (r"^h_net1\.fc", "stem"),
    *((rf"^h_net1\.upsample{level + 1}", f"levels.{level}.upsample") for level in range(4)),
    (r"^h_net2", "levels.4"),
    (r"^h_net3", "levels.5"),
    (r"att\.conv_context", "word_projection"),
    (r"upsample\.1", "upsample"),
    (r"upsample\.2", "upsample.norm"),
    (r"block\.0", "first"),
    (r"block\.1", "first.norm"),
    (r"block\.3", "second"),
    (r"block\.4", "second.norm"),
    (r"^img_net1\.img\.0", "heads.64"),
    (r"^img_net2\.img\.0", "heads.128"),
    (r"^img_net3?\.img\.0", "heads.256"),
)
TEXT_ENCODER_NAMES = ((r"^encoder", "embedding"), (r"^rnn", "lstm"))
IMAGE_ENCODER_NAMES = ((r"^emb_features", "regions"), (r"^emb_cnn_code", "image"))


def import_model(
    generator: Path, text_encoder: Path, vocabulary: Path, image_encoder: Path | None = None
) -> Model:
    """All sizes are read from the weights. No code in any of the files is run."""
    tensors = _read_weights(generator, "generator", GENERATOR_NAMES, "conditioning.linear.weight")
    tensors |= _read_weights(text_encoder, "text_encoder", TEXT_ENCODER_NAMES, "embedding.weight")
    if image_encoder:
        found = _read_weights(image_encoder, "image_projections", IMAGE_ENCODER_NAMES, "image.bias")
        tensors |= {k: v for k, v in found.items() if k.split(".")[1] in ("regions", "image")}

    words, counts = _read_vocabulary(vocabulary)
    embedding = tensors["text_encoder.embedding.weight"]
    if len(words) != len(embedding):
        raise InputError(
            f"{vocabulary} has {len(words):,} words, but {text_encoder} was trained "
            f"with {len(embedding):,}: they come from different runs"
        )
    order = [0, *sorted(range(1, len(words)), key=lambda index: -counts[index])]
    tensors["text_encoder.embedding.weight"] = embedding[order]
    known = Vocabulary([words[index] for index in order], AUTHORS_TOKENIZER)
    try:
        return assemble_model(_architecture(tensors), known, tensors)
    except (LookupError, RuntimeError) as error:
        raise InputError(f"{generator} and its encoders do not make one AttnGAN") from error


def _read_weights(
    path: Path, network: str, names: tuple[tuple[str, str], ...], telltale: str
) -> dict[str, Tensor]:
    with path.open("rb") as stream:
        try:
            if stream.peek(2).startswith(b"PK"):  # a zip archive
                state = dict(torch.load(stream, map_location="cpu", weights_only=True))
            else:
                state = dict(load_legacy_weights(stream))
        except Exception as error:
            refuse_failed_download(path)
            raise InputError(f"{path} is not a PyTorch file of weights alone") from error
    # A training checkpoint holds the weights under some key, beside optimisers and counters.
    for weights in (state, *(inner for inner in state.values() if isinstance(inner, dict))):
        tensors = {}
        for key, tensor in weights.items():
            name = str(key).removeprefix("module.")
            for pattern, replacement in names:
                name = re.sub(pattern, replacement, name)
            if isinstance(tensor, Tensor):
                one_by_one = tensor.shape[2:] == (1, 1)  # such convolutions are linear layers here
                tensors[f"{network}.{name}"] = tensor.flatten(1) if one_by_one else tensor
        if f"{network}.{telltale}" in tensors:
            return tensors
    raise InputError(f"{path} does not hold the authors' {network.replace('_', ' ')}")


def _read_vocabulary(path: Path) -> tuple[list[str], Counter[int]]:
    """The words by id, and how often each id occurs in the training captions."""
    content = load_plain_pickle(path)
    try:
        captions, _, by_id, _ = content
        words = [str(by_id[index]) for index in range(len(by_id))]
        return words, Counter(token for caption in captions for token in caption)
    except (TypeError, ValueError, LookupError):
        raise InputError(f"{path} is not the authors' captions.pickle") from None


def _architecture(tensors: dict[str, Tensor]) -> Architecture:
    levels = range(len(LEVEL_INPUT_SIZES))
    stage_sizes = tuple(n for n in STAGE_SIZES if f"generator.heads.{n}.weight" in tensors)
    last = LEVEL_INPUT_SIZES.index(stage_sizes[-1] // 2)  # widths past the last stage are unused
    filters = [tensors[f"generator.levels.{min(level, last)}.upsample.weight"] for level in levels]
    conditioning = tensors["generator.conditioning.linear.weight"]
    blocks = Counter(name.split(".")[2] for name in tensors if name.endswith(".first.weight"))
    return Architecture(
        embedding_size=tensors["text_encoder.embedding.weight"].shape[1],
        code_size=conditioning.shape[1],
        max_words=MAX_WORDS,
        noise_size=tensors["generator.stem.0.weight"].shape[1] - len(conditioning) // 4,
        condition_size=len(conditioning) // 4,
        widths=(filters[0].shape[1], *(len(weight) // 2 for weight in filters)),
        residual_blocks=tuple(blocks[str(level)] for level in levels),
        stage_sizes=stage_sizes,
    )
