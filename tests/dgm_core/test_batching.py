import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest
import torch

from dgm_core.batching import map_batches
from dgm_core.errors import InputError
from dgm_core.ops import using_backend
from dgm_core.ops.kernels import resolved

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.parametrize("total", [1, 2, 5, 37])
def test_every_item_comes_back_in_order(total):
    batches = list(map_batches(list, range(total), total, 4, CPU))
    assert list(chain(*batches)) == list(range(total)) and max(map(len, batches)) <= 4


def test_batches_run_at_once_on_a_thread_each_with_the_callers_backend():
    both = threading.Barrier(2, timeout=60)

    def work(batch):
        both.wait()
        return torch.get_num_threads(), resolved("auto")

    with using_backend("torch"):
        assert list(map_batches(work, "ab", 2, 1, CPU)) == [(1, "torch")] * 2
    with ThreadPoolExecutor() as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_it_reads_only_a_little_ahead_and_leaves_no_thread():
    items, before = iter(range(1000)), set(threading.enumerate())
    batches = map_batches(list, items, 1000, 4, CPU)
    assert next(batches) == [0, 1, 2, 3]
    batches.close()
    assert next(items) <= 20 and set(threading.enumerate()) <= before


def test_an_error_reaches_the_caller():
    def work(batch):
        raise InputError(f"bad {batch}")

    with pytest.raises(InputError, match=r"bad \[0\]"):
        list(map_batches(work, range(9), 9, 1, CPU))
