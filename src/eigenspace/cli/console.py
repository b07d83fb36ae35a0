"""Notes, progress bars and error messages, all on standard error."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from eigenspace.parameters import spelled_as_options
from eigenspace.sources.read_options import CONTROLS

if TYPE_CHECKING:
    from eigenspace.io.files import Files

# The options that are not named after the core's parameters.
_OPTIONS = {
    "n_components": "-k",
    "n_landmarks": "--landmarks",
    "normal": "--calibrate",
    "svd_solver": "--solver",
}


def printable(text: str) -> str:
    """`text` with terminal control characters escaped."""
    return re.sub(f"[\t\n]|{CONTROLS}", lambda match: ascii(match[0])[1:-1], text)


def note(text: str) -> None:
    text = re.sub(r"(\w://)(?:[^/\s]*@)?([^\s?]*)(?:\?\S*)?", r"\1\2", text)  # a URL's secrets
    print(printable(text), file=sys.stderr)


@contextmanager
def progress(source: "Files", task: str, *, shown: bool = True) -> Iterator[None]:
    """On a terminal, show a progress bar for each pass over the rows, and erase it afterwards."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), "{task.completed:,} rows", TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        bar_id = bar.add_task(task, total=None)

        def advance(n_rows: int) -> None:
            # The total is an estimate, and the timer must keep running while the model is solved.
            total = max(source.n_rows, n_rows) + 1 if source.rereadable else None
            bar.update(bar_id, completed=n_rows, total=total)

        source.progress = advance
        yield


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that bad input gives a one-line error and exit status 1."""

    @functools.wraps(command)
    def run(*args: object, **kwargs: object) -> None:
        try:
            with spelled_as_options(_OPTIONS):
                command(*args, **kwargs)
        except BrokenPipeError:
            raise  # the reader closed the pipe, and Typer exits quietly
        except (ValueError, OSError, MemoryError) as error:
            named = isinstance(error, OSError) and error.filename
            message = f"{error.filename}: {error.strerror}." if named else str(error)  # type: ignore[union-attr]
            note(f"Error: {message or 'Out of memory.'}")
            raise typer.Exit(1) from None

    return run
