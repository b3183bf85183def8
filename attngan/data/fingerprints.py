"""Recognising the photos that a model has trained on, in any dataset that holds them."""

import json
import zlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attngan.data.prepared import PreparedSplit


def fingerprints(split: PreparedSplit) -> Tensor:
    """[len(split)] int32: a hash of each photo's name and captions."""
    texts = (json.dumps([entry.name, entry.captions]).encode() for entry in split.entries())
    return torch.from_numpy(np.fromiter(map(zlib.crc32, texts), np.uint32).view(np.int32))


def unseen(split: PreparedSplit, trained_on: Tensor | None) -> NDArray[np.bool_]:
    """Which photos are not among `trained_on`. With no such record, any may have been."""
    if trained_on is None:
        return np.zeros(len(split), bool)
    return torch.isin(fingerprints(split), trained_on, invert=True).numpy()
