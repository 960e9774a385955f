"""NumPy work on many tensors at once, a core for each."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

MOST_THREADS = 8
"""More would wait for the interpreter and for memory."""
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def mapped(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """In order. Items are drawn in this thread, and only a few ahead, so that large ones need not all fit in memory."""
    threads, waiting = min(MOST_THREADS, os.cpu_count() or 1), iter(items)

    def quietly(item: _Item) -> _Result:
        with np.errstate(all="ignore"):
            return work(item)

    # BLAS would start a thread for each core within each of ours, and on matrices this small those only spin.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        while some := list(islice(waiting, 2 * threads)):
            yield from pool.map(quietly, some)
