"""Threads over shares of the work, with BLAS held back in each.

BLAS spreads narrow products poorly, and copies not at all. Its thread limit belongs to the whole
process, so callers hold it together and the last one out restores it.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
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
        self.holders: set[object] = set()
        self.users_limits: list[int] = []


_shared = _Shared()
_UNCHANGED = nullcontext()
# One for each `map_reduce` that the running code is a part of.
_abandoned = contextvars.ContextVar[tuple[threading.Event, ...]]("abandoned", default=())


def _limits() -> list[int]:
    return [library.num_threads for library in blas_libraries()]


def _set_limits(limits: list[int]) -> None:
    """threadpoolctl heeds only the thread that controls OpenBLAS, and our holders take turns."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    for library, limit in zip(blas_libraries(), limits, strict=True):
        library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()


def _least(limits: list[int]) -> int:
    return min(limits) if limits else os.cpu_count() or 1


def _start_afresh() -> None:
    """A forked child inherits the pool and the limit, but none of the threads behind them."""
    global _shared
    if _shared.holders:
        _set_limits(_shared.users_limits)
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def thread_budget() -> int:
    """How many threads the user allows: the limit that they, or their environment, gave BLAS."""
    with _shared.lock:
        return _least(_shared.users_limits if _shared.holders else _limits())


def spare_threads() -> int:
    """How many threads BLAS may use right now. Within a worker, that is the worker's share."""
    return _least(_limits())


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads, or to the limit of whoever holds it already."""
    shared, holder = _shared, object()
    try:  # from here, as Ctrl-C may come while the limit is being set
        with shared.lock:
            if is_first := not shared.holders:
                shared.users_limits = _limits()
            shared.holders.add(holder)
            if is_first:
                _set_limits([limit] * len(shared.users_limits))
        yield
    finally:
        with shared.lock:
            is_last = shared.holders == {holder}
            shared.holders.discard(holder)
            if is_last:
                _set_limits(shared.users_limits)


def quiet_blas(wanted: bool) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, if wanted, for small work between passes on threads of our own.

    Once woken, the threads of BLAS spin for tens of milliseconds, and would slow the next pass.
    """
    return blas_threads(1) if wanted else _UNCHANGED


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """The items, none of which is None. Each is made while the one before it is in use."""
    pool = ThreadPoolExecutor(1)
    maker = pool.submit(threading.get_ident).result()
    try:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:  # an abandoned generator may be collected on any thread, and none can wait for itself
        pool.shutdown(wait=threading.get_ident() != maker)


def split(length: int, parts: int) -> list[slice]:
    """`range(length)` in `parts` nearly equal runs."""
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


def cancellable(items: Iterable[Item]) -> Iterator[Item]:
    """The steps of a long share. After Ctrl-C or an error, the caller waits only for one."""
    events = _abandoned.get()
    for item in items:
        for event in events:
            if event.is_set():
                raise CancelledError
        yield item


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
    abandoned, context = threading.Event(), contextvars.copy_context()

    def work(share: slice) -> Result:
        _abandoned.set((*_abandoned.get(), abandoned))
        return functools.reduce(merge, map(function, cancellable(items[share])))

    def run(share: slice) -> Result:
        return context.copy().run(work, share)

    first, *others = split(len(items), workers)
    futures = []
    with blas_threads(max(1, thread_budget() // workers)):
        try:
            futures = [_shared.pool.submit(run, share) for share in others]
            results = [run(first)]
            # The pool may be full of threads that wait for it, so a share it has not begun is ours.
            for share, future in zip(others, futures, strict=True):
                results.append(run(share) if future.cancel() else future.result())
        finally:
            abandoned.set()
            wait([future for future in futures if not future.cancel()])
    return functools.reduce(merge, results)
