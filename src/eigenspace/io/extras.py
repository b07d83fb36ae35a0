"""The error for a format whose library is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requiring(extra: str, purpose: str) -> Iterator[None]:
    """Report a failed import as the extra to install."""
    try:
        yield
    except ImportError as error:
        raise ValueError(
            f"{purpose} needs the extra {extra!r} ({error}). Run in a clone of eigenspace: "
            f'pip install ".[{extra}]"'
        ) from None
