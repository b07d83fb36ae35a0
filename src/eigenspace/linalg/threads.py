"""Threads over shares of the work, with BLAS held back in each.

BLAS spreads narrow products poorly, and copies not at all. Its thread limit belongs to the whole
process, so callers hold it together and the last one out restores it.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_libraries() -> list[Any]:
    return list(_blas().lib_controllers)


class _Shared:
    """What all threads of this process share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="eigenspace")
        self.holders = 0
        self.limiter: Any = None
        self.users_limit = 1


_shared = _Shared()
_UNCHANGED = nullcontext()


def _start_afresh() -> None:
    """A forked child inherits the pool and the limit, but none of the threads behind them."""
    global _shared
    if _shared.holders:
        _shared.limiter.restore_original_limits()
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def thread_budget() -> int:
    """How many threads the user allows: the limit that they, or their environment, gave BLAS."""
    with _shared.lock:
        return _shared.users_limit if _shared.holders else spare_threads()


def spare_threads() -> int:
    """How many threads BLAS may use right now. Within a worker, that is the worker's share."""
    limits = [library.num_threads for library in blas_libraries()]
    return int(min(limits) if limits else os.cpu_count() or 1)


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads, or to the limit of whoever holds it already."""
    shared = _shared
    with shared.lock:
        if not shared.holders:
            shared.users_limit = thread_budget()
            shared.limiter = _blas().limit(limits=limit)
        shared.holders += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.holders -= 1
            if not shared.holders:
                shared.limiter.restore_original_limits()


def quiet_blas(wanted: bool) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, if wanted, for small work between passes on threads of our own.

    Once woken, the threads of BLAS spin for tens of milliseconds, and would slow the next pass.
    """
    return blas_threads(1) if wanted else _UNCHANGED


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, none of which is None. Each is made while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def split(length: int, parts: int) -> list[slice]:
    """`range(length)` in `parts` nearly equal runs."""
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


def map_reduce(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
    workers: int,
) -> Result:
    """Merge `function(item)` over the items, in order.

    Each worker has a fixed share, so two runs round alike and raise the same first error.
    """
    workers = min(workers, len(items))
    if workers == 1:
        return functools.reduce(merge, map(function, items))
    abandoned = threading.Event()

    def work(share: slice) -> Result:
        results = (function(item) for item in items[share] if not abandoned.is_set())
        return functools.reduce(merge, results)

    first, *others = split(len(items), workers)
    with blas_threads(max(1, thread_budget() // workers)):
        futures = [_shared.pool.submit(contextvars.copy_context().run, work, s) for s in others]
        try:
            results = [work(first), *(future.result() for future in futures)]
        finally:
            abandoned.set()
            wait(futures)
    return functools.reduce(merge, results)
