"""Reports of how far each pass over the rows has come."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Callback: TypeAlias = Callable[[int, float | None], object]

_listener = ContextVar[tuple[Callback, Iterator[int]] | None]("listener", default=None)


@contextmanager
def progress(callback: Callback | None = None) -> Iterator[None]:
    """Within it, long fits and transforms show a bar on standard error, or call `callback`.

    That is given the number of the pass over the rows, from 1, and the fraction of it that is done,
    or None if the length is unknown. Calls come one at a time, but from any thread. An exception
    in one stops the work.
    """
    if callback is None:
        with _bar() as show, progress(show):
            yield
        return
    token = _listener.set((callback, itertools.count(1)))
    try:
        yield
    finally:
        _listener.reset(token)


def reporting(
    work: Callable[[Item], Result], size: Callable[[Item], int], total: int | None
) -> Callable[[Item], Result]:
    """`work`, for the items of one pass. Passes within an item are not reported."""
    if (listener := _listener.get()) is None:
        return work
    callback, number, lock, done = listener[0], next(listener[1]), threading.Lock(), 0

    def reported(item: Item) -> Result:
        nonlocal done
        token = _listener.set(None)
        try:
            result = work(item)
        finally:
            _listener.reset(token)
        with lock:
            done += size(item)
            callback(number, min(done / total, 1.0) if total else None)
        return result

    return reported


@contextmanager
def _bar() -> Iterator[Callback]:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)

        def show(number: int, fraction: float | None) -> None:
            # Never quite complete, or the clock would stop while the model is solved.
            total = None if fraction is None else 1 + 1e-9
            bar.update(task, description=f"Pass {number}", completed=fraction, total=total)

        yield show
