"""Loading a step's batch while the step before it runs."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Plan = TypeVar("Plan", bound=Hashable)
Loaded = TypeVar("Loaded")


class Prefetcher(Generic[Plan, Loaded]):
    """Calls `load(step, plan)` one step ahead, on another thread, as if the plan stays the same.

    `load` must follow from its arguments alone, and so must not use torch's random state.
    """

    def __init__(self, load: Callable[[int, Plan], Loaded]) -> None:
        self.load, self.thread = load, ThreadPoolExecutor(1, "prefetch")
        self.ahead: dict[tuple[int, Plan], Future[Loaded]] = {}

    def __call__(self, step: int, plan: Plan) -> Loaded:
        wanted = self.ahead.get((step, plan)) or self.thread.submit(self.load, step, plan)
        self.ahead = {(step + 1, plan): self.thread.submit(self.load, step + 1, plan)}
        return wanted.result()
