"""Replaying a training step from a CUDA graph, so that the host launches it with one call."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dgm_core.errors import InputError
from dgm_core.training.distributed import world_size

Inputs = TypeVar("Inputs")
Plan = TypeVar("Plan", bound=Hashable)
Losses = dict[str, Tensor]

WARM_UP_STEPS = 3
"""Eager steps before a capture, in which optimisers make their state and cuDNN times itself."""


def check_capture(device: torch.device) -> None:
    """Refuse what cannot be captured."""
    if device.type != "cuda" or world_size() > 1:
        raise InputError("a CUDA graph needs one process on an NVIDIA GPU")


class CapturedStep(Generic[Inputs, Plan]):
    """Stands in for `update(inputs, plan)`, and is captured anew whenever the plan changes.

    Under one plan, the tensors in `inputs` must keep their shapes and be on the device, and
    `update` must depend on no other value that changes on the host.
    """

    def __init__(self, update: Callable[[Inputs, Plan], Losses]) -> None:
        self.update, self.steps = update, 0
        self.plan: Plan | None = None
        self.graph: tuple[Inputs, Callable[[], Losses]] | None = None

    def __call__(self, inputs: Inputs, plan: Plan) -> Losses:
        if plan != self.plan:
            self.plan, self.graph, self.steps = plan, None, 0
        self.steps += 1
        if self.steps <= WARM_UP_STEPS:
            return _on_side_stream(lambda: self.update(inputs, plan))
        if self.graph is None:
            own: Inputs = tree_map_only(Tensor, Tensor.clone, inputs)
            self.graph = own, _record(lambda: self.update(own, plan))
        held, replay = self.graph
        for target, source in zip(tree_leaves(held), tree_leaves(inputs), strict=True):
            if isinstance(target, Tensor):
                target.copy_(source)
        return {name: loss.clone() for name, loss in replay().items()}


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _on_side_stream(work: Callable[[], Losses]) -> Losses:
    """Autograd remembers the stream of a weight's first use, which must be the capture's."""
    side, current = _side_stream(torch.cuda.current_device()), torch.cuda.current_stream()
    side.wait_stream(current)
    with torch.cuda.stream(side):
        losses = work()
    current.wait_stream(side)
    return losses


def _record(work: Callable[[], Losses]) -> Callable[[], Losses]:
    """Capturing runs nothing. Each call of the result does the work once."""
    graph, side = torch.cuda.CUDAGraph(), _side_stream(torch.cuda.current_device())
    # Thread-local, since a prefetcher may pin memory meanwhile.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        losses = work()

    def replay() -> Losses:
        graph.replay()
        return losses

    return replay
