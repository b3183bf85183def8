"""Training in several processes under torchrun. Alone, each of these does the plain thing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dgm_core.devices import resolve_device
from dgm_core.errors import InputError


def world_size() -> int:
    """The number of training processes."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if world_size() > 1 else 0


def own_rows(size: int) -> slice:
    """This process's part of a joined batch, to which each brings `size` rows."""
    return slice(rank() * size, (rank() + 1) * size)


@contextmanager
def joined(device_name: str | torch.device) -> Iterator[torch.device]:
    """Join the processes that torchrun started, if it did. Yields this one's device."""
    device = resolve_device(device_name)
    if int(os.environ.get("WORLD_SIZE") or 1) == 1 or dist.is_initialized():
        yield device
        return
    needed = ["RANK", "MASTER_ADDR", "MASTER_PORT"]
    if device.type == "cuda" and device.index is None and torch.cuda.device_count() > 1:
        needed.append("LOCAL_RANK")
    if missing := [name for name in needed if not os.environ.get(name)]:
        raise InputError(
            f"WORLD_SIZE is set without {', '.join(missing)}: start with torchrun, or unset "
            "WORLD_SIZE to train in one process"
        )
    if device.type == "cuda":
        device = resolve_device(f"cuda:{os.environ.get('LOCAL_RANK') or device.index or 0}")
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def on_first[Result](work: Callable[[], Result]) -> Result:
    """Run `work` in the first process. All get its result, or its complaint."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome, device=torch.device("cpu"))
    if outcome[1]:
        raise outcome[1]
    result: Result = outcome[0]
    return result


def largest(numbers: Sequence[float]) -> list[float]:
    """Each number's maximum over the processes. It waits for no GPU."""
    if world_size() == 1:
        return list(numbers)
    values = torch.tensor(numbers, dtype=torch.float64)
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return values.tolist()


def mean(values: Tensor) -> Tensor:
    """Over the processes, without a gradient."""
    total = values.detach().clone()
    if world_size() > 1:
        dist.all_reduce(total)
    return total / world_size()


def gather(rows: Tensor) -> Tensor:
    """Every process's rows, in order. Each gets the gradient that all send to its own."""
    joined_rows: Tensor = _Gather.apply(rows) if world_size() > 1 else rows
    return joined_rows


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [rows.new_empty(rows.shape) for _ in range(world_size())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        total = gradients[0].clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[own_rows(len(total) // world_size())]
