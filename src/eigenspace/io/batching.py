"""Splitting a batch of rows at the first bad row."""

from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")


def up_to_fault(work: Callable[[slice], Result], n_rows: int, start: int = 0) -> Iterator[Result]:
    """Yield `work` on all rows. If it fails, yield it on batches up to the bad row, then raise.

    A pipe cannot be read again, so good rows must not be lost along with a bad one.
    """
    try:
        result = work(slice(start, start + n_rows))
    except ValueError:
        if half := n_rows // 2:
            yield from up_to_fault(work, half, start)
            yield from up_to_fault(work, n_rows - half, start + half)
        raise
    yield result
