"""Replaying work from a CUDA graph, so that the host launches it with one call."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache, partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

WARM_UP_STEPS = 3
"""Eager calls before a capture, in which optimisers make their state and cuDNN times itself."""
MAX_GRAPHS = 8
"""Of one function. Each keeps its working memory."""


class Graph[Inputs, Result]:
    """Stands in for `work(inputs)`, which must have run `on_side_stream` in this thread.

    The tensors in `inputs` must keep their shapes and be on the device, and `work` must depend on
    no other value that changes on the host.
    """

    def __init__(self, work: Callable[[Inputs], Result], inputs: Inputs) -> None:
        self.inputs: Inputs = tree_map_only(Tensor, Tensor.clone, inputs)
        self.replay = record(partial(work, self.inputs))

    def __call__(self, inputs: Inputs) -> Result:
        for target, source in zip(tree_leaves(self.inputs), tree_leaves(inputs), strict=True):
            if isinstance(target, Tensor):
                target.copy_(source)
        result: Result = tree_map_only(Tensor, Tensor.clone, self.replay())
        return result


class CapturedStep[Inputs, Plan: Hashable, Result]:
    """Stands in for `update(inputs, plan)`, and is captured anew whenever the plan changes."""

    def __init__(self, update: Callable[[Inputs, Plan], Result]) -> None:
        self.update, self.steps = update, 0
        self.plan: Plan | None = None
        self.graph: Graph[Inputs, Result] | None = None

    def __call__(self, inputs: Inputs, plan: Plan) -> Result:
        if plan != self.plan:
            self.plan, self.graph, self.steps = plan, None, 0
        self.steps += 1
        if self.steps <= WARM_UP_STEPS:
            return on_side_stream(partial(self.update, inputs, plan))
        self.graph = self.graph or Graph(lambda own: self.update(own, plan), inputs)
        return self.graph(inputs)


class Replays[Inputs, Result]:
    """Graphs of work that changes no state, for the first keys that recur. It is thread-safe."""

    def __init__(self) -> None:
        self.calls, self.lock = Counter[Hashable](), threading.Lock()
        self.graphs: dict[Hashable, Graph[Inputs, Result]] = {}

    def __call__(self, key: Hashable, work: Callable[[Inputs], Result], inputs: Inputs) -> Result:
        """`work(inputs)`. Calls with one `key` must run the same operators on the same shapes."""
        with self.lock:
            self.calls[key] += 1
            if key not in self.graphs:
                if self.calls[key] <= WARM_UP_STEPS or len(self.graphs) == MAX_GRAPHS:
                    return work(inputs)
                on_side_stream(partial(work, inputs))
                self.graphs[key] = Graph(work, inputs)
            return self.graphs[key](inputs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Replays, ()  # a copy has other weights


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def on_side_stream[Result](work: Callable[[], Result]) -> Result:
    """Autograd remembers the stream of a weight's first use, which must be the capture's."""
    side, current = _side_stream(torch.cuda.current_device()), torch.cuda.current_stream()
    side.wait_stream(current)
    with torch.cuda.stream(side):
        result = work()
    current.wait_stream(side)
    return result


def record[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Capturing runs nothing. Each call of the result does the work once."""
    graph, side = torch.cuda.CUDAGraph(), _side_stream(torch.cuda.current_device())
    # Thread-local, since a prefetcher may pin memory meanwhile.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        result = work()

    def replay() -> Result:
        graph.replay()
        return result

    return replay
