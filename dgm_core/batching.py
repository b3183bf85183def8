"""Running a network over many items, in batches that share out the CPU's threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any

import torch

from dgm_core.ops.kernels import resolved, using_backend

MAX_WORKERS = 8
"""More would wait on Python's lock, and each holds a batch in memory."""
GPU_HELPERS = 3


def batches_of[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items. The last may be shorter."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def map_batches[Item, Result](
    work: Callable[[list[Item]], Result],
    items: Iterable[Item],
    total: int,
    size: int,
    device: torch.device,
) -> Iterator[Result]:
    """`work` of each batch of up to `size` of the `items`, in order and in flat memory.

    `total` is their count, or 0 if that is not known.
    On the CPU, several batches run at once, each on its share of torch's threads. All threads on
    one batch would idle through every small operator. `work` must set its own gradient mode.
    """
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    workers = min(threads, total or threads, MAX_WORKERS)
    if workers < 2 or not _openmp():
        yield from map(work, batches_of(items, size))
        return
    backend = resolved("auto")

    def run(batch: list[Item]) -> Result:
        with using_backend(backend):
            return work(batch)

    if total:  # so that workers end together
        rounds = -(-total // (workers * size))
        size = -(-total // (workers * rounds))
    batches = batches_of(items, size)
    pool = ThreadPoolExecutor(workers, initializer=_limit_thread, initargs=(threads // workers,))
    try:
        yield from _in_order((pool.submit(run, batch) for batch in batches), 2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)


def overlapped[Result](endings: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """What each of `endings` returns, in order. Other threads call them while this one, in taking
    the next, queues more work on a GPU."""
    with ThreadPoolExecutor(GPU_HELPERS) as pool:
        yield from _in_order(map(pool.submit, endings), GPU_HELPERS)


def _in_order[Result](futures: Iterator[Future[Result]], ahead: int) -> Iterator[Result]:
    pending = deque(islice(futures, ahead))
    while pending:
        result = pending.popleft().result()
        pending.extend(islice(futures, 1))
        yield result


@cache
def _openmp() -> Any:
    """The OpenMP runtimes whose thread counts are each thread's own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(prefix=["libgomp", "libomp", "libiomp"])


def _limit_thread(count: int) -> None:
    """Unlike `torch.set_num_threads`, this leaves the process's other threads alone."""
    torch.get_num_threads()  # torch sets a thread's count at its first use
    _openmp().limit(limits=count)
