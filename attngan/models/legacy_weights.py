"""Reading PyTorch's format from before 1.6, which the authors' files have, without running code.

Torch itself now reads that format only with an unrestricted unpickler.
"""

import os
import pickle
from collections import OrderedDict
from typing import IO, Any

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _WeightsUnpickler(pickle.Unpickler):
    """Tensors come out as views of `storages`, which are still to be filled."""

    def __init__(self, stream: IO[bytes], storages: dict[str, Tensor]) -> None:
        super().__init__(stream, encoding="latin1")
        self.storages, self.bytes_left = storages, os.fstat(stream.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch" | "torch.cuda", _ if name in STORAGE_TYPES:
                return STORAGE_TYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda flat, offset, size, stride, *_: flat[offset:].as_strided(size, stride)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, count, view = saved
        if key not in self.storages:
            self.bytes_left -= count * dtype.itemsize
            if self.bytes_left < 0:
                raise pickle.UnpicklingError("it is cut short")
            self.storages[key] = torch.empty(count, dtype=dtype)
        return self.storages[key][view[1] if view else 0 :]


def load_legacy_weights(stream: IO[bytes]) -> Any:
    """The file is five pickles, and then each storage's length and bytes."""
    storages: dict[str, Tensor] = {}
    pickles = (_WeightsUnpickler(stream, storages).load() for _ in range(5))
    if next(pickles) != MAGIC_NUMBER:
        raise pickle.UnpicklingError("it is not a PyTorch file")
    _version, _system, content, keys = pickles
    for key in keys:
        flat, count = storages.pop(key), int.from_bytes(stream.read(8), "little")
        data = stream.read(flat.nbytes)
        if (count, len(data)) != (len(flat), flat.nbytes):
            raise pickle.UnpicklingError("it is cut short")
        flat.view(torch.uint8).numpy().data[:] = data
    if storages:
        raise pickle.UnpicklingError("it lacks some of its tensors")
    return content
