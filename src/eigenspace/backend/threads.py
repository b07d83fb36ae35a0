"""Thread parallelism over chunks of work, with the BLAS thread count limited meanwhile.

BLAS parallelizes narrow products poorly, and copies not at all.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from eigenspace.backend.blas_limit import allowed_threads
from eigenspace.backend.blas_limit import blas_threads as blas_threads
from eigenspace.backend.blas_limit import spare_threads as spare_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_UNCHANGED = nullcontext()
# One cancellation event for each enclosing `map_reduce`.
_abandoned = contextvars.ContextVar[tuple[threading.Event, ...]]("abandoned", default=())
# In a worker, the budget of its caller, whose limit may belong to that thread alone.
_callers_budget = contextvars.ContextVar("callers_budget", default=0)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="eigenspace")


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_budget() -> int:
    """How many threads the user allows: the BLAS limit that they or their environment set."""
    return _callers_budget.get() or allowed_threads()


def quiet_blas(wanted: bool) -> AbstractContextManager[None]:
    """If `wanted`, limit BLAS to one thread, for small work between multithreaded passes.

    Once woken, BLAS threads spin for tens of milliseconds and would slow the next pass.
    """
    return blas_threads(1) if wanted else _UNCHANGED


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, producing the next on a background thread. No item may be None."""
    pool = ThreadPoolExecutor(1, initializer=_callers_budget.set, initargs=(thread_budget(),))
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
    budget = thread_budget()

    def work(chunk: slice) -> Result:
        _abandoned.set((*_abandoned.get(), abandoned))
        _callers_budget.set(budget)
        with blas_threads(each):  # again, in case the limit belongs to each thread
            return functools.reduce(merge, map(function, cancellable(items[chunk])))

    def run(chunk: slice) -> Result:
        return context.copy().run(work, chunk)

    first, *others = split(len(items), workers)
    futures = []
    with blas_threads(max(1, budget // workers)):
        each = spare_threads()
        try:
            futures = [_pool().submit(run, chunk) for chunk in others]
            results = [run(first)]
            # All pool threads may be waiting on the pool, so run unstarted chunks here.
            for chunk, future in zip(others, futures, strict=True):
                results.append(run(chunk) if future.cancel() else future.result())
        finally:
            abandoned.set()
            wait([future for future in futures if not future.cancel()])
    return functools.reduce(merge, results)
