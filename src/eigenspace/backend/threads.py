"""Thread parallelism over chunks of work, with the BLAS thread count limited meanwhile.

BLAS parallelizes narrow products poorly, and copies not at all. Its thread limit is process-wide,
so concurrent callers hold it jointly and the last to finish restores it.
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
    """State shared by all threads of this process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="eigenspace")
        self.holders: set[object] = set()
        self.users_limits: list[int] = []


_shared = _Shared()
_UNCHANGED = nullcontext()
# One cancellation event for each enclosing `map_reduce`.
_abandoned = contextvars.ContextVar[tuple[threading.Event, ...]]("abandoned", default=())


def _limits() -> list[int]:
    return [library.num_threads for library in blas_libraries()]


def _set_limits(limits: list[int]) -> None:
    """threadpoolctl obeys only the thread that controls OpenBLAS, and here that thread varies."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    for library, limit in zip(blas_libraries(), limits, strict=True):
        library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()


def _least(limits: list[int]) -> int:
    return min(limits) if limits else os.cpu_count() or 1


def _reset_after_fork() -> None:
    """Reset after a fork: the child inherits the pool and the limit, but not the threads."""
    global _shared
    if _shared.holders:
        _set_limits(_shared.users_limits)
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def thread_budget() -> int:
    """How many threads the user allows: the BLAS limit that they or their environment set."""
    with _shared.lock:
        return _least(_shared.users_limits if _shared.holders else _limits())


def spare_threads() -> int:
    """How many threads BLAS may use right now. In a worker, that is its part of the budget."""
    return _least(_limits())


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Limit BLAS to `limit` threads. If another caller has set a limit, that one stays."""
    shared, holder = _shared, object()
    try:  # starts here because Ctrl-C may arrive while the limit is being set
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
    """If `wanted`, limit BLAS to one thread, for small work between multithreaded passes.

    Once woken, BLAS threads spin for tens of milliseconds and would slow the next pass.
    """
    return blas_threads(1) if wanted else _UNCHANGED


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, producing the next on a background thread. No item may be None."""
    pool = ThreadPoolExecutor(1)
    maker = pool.submit(threading.get_ident).result()
    try:
        pending = pool.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, items, None)
            yield item
    finally:  # an abandoned generator may be collected on any thread, and none can join itself
        pool.shutdown(wait=threading.get_ident() != maker)


def split(length: int, parts: int) -> list[slice]:
    """`range(length)` as `parts` nearly equal slices."""
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


def cancellable(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items until cancelled, so that Ctrl-C or an error waits for one item at most."""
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

    Each worker has a fixed chunk, so repeated runs round identically and raise the same first
    error.
    """
    workers = min(workers, len(items))
    if workers == 1:
        return functools.reduce(merge, map(function, items))
    abandoned, context = threading.Event(), contextvars.copy_context()

    def work(chunk: slice) -> Result:
        _abandoned.set((*_abandoned.get(), abandoned))
        return functools.reduce(merge, map(function, cancellable(items[chunk])))

    def run(chunk: slice) -> Result:
        return context.copy().run(work, chunk)

    first, *others = split(len(items), workers)
    futures = []
    with blas_threads(max(1, thread_budget() // workers)):
        try:
            futures = [_shared.pool.submit(run, chunk) for chunk in others]
            results = [run(first)]
            # All pool threads may be waiting on the pool, so run unstarted chunks here.
            for chunk, future in zip(others, futures, strict=True):
                results.append(run(chunk) if future.cancel() else future.result())
        finally:
            abandoned.set()
            wait([future for future in futures if not future.cancel()])
    return functools.reduce(merge, results)
