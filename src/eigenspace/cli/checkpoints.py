"""Learning into a model file that others may be writing too.

A writer summarizes only the rows that it has read since its last checkpoint. At the next one it
locks the file, reads it again, and merges them in, so that no writer can undo another's work.
"""

import os
import queue
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import typer
from filelock import FileLock

from eigenspace.cli.console import note, progress
from eigenspace.cli.model_file import open_stream, save_stream
from eigenspace.data.atomic import remove_drafts
from eigenspace.data.files.source import Files
from eigenspace.data.source import Block
from eigenspace.fitting.settings import Settings
from eigenspace.fitting.stream import Stream
from eigenspace.fitting.stream_settings import StreamSettings
from eigenspace.models.linear import LinearModel

_TICK = 0.05  # seconds between looks at the clock while a pipe is quiet
_LAST_CALL = 0.3  # seconds after a signal for rows that are already on their way


class _Writer:
    def __init__(self, path: Path, source: Files, settings: Settings, options: StreamSettings):
        self.path, self.n_saved, self.n_unsaved = path, 0, 0
        self.model: LinearModel | None = None  # of the last checkpoint
        self._settings = settings
        if settings.missing == "impute":  # the model goes on imputing the rows that it scores
            settings = settings._replace(missing="drop")
        self._empty = Stream.for_source(source, settings, options)
        self._unsaved = self._empty.copy()

    def add(self, block: Block) -> None:
        self._unsaved.add_block(block)
        self.n_unsaved += block.values.shape[0]

    def require_most_rows(self) -> None:
        if 2 * (dropped := self._unsaved.n_incomplete) > self.n_saved + self.n_unsaved:
            raise ValueError(
                f"{dropped:,} rows have gaps, which is over half of the data. Check the columns."
            )

    def checkpoint(self, *, last: bool) -> None:
        """Rows that are still too few for a model wait for the next one, if there is one."""
        if not self.n_unsaved:
            return
        stream, target = self._unsaved, self.path.resolve()
        with FileLock(target.with_name(f".{target.name}.lock")):
            if target.exists():
                stream = self._merged_into_file()
            elif not last:
                try:
                    stream.model()
                except ValueError:
                    return
            remove_drafts(target)
            save_stream(target, stream)
        self.model, self._unsaved = stream.model(), self._empty.copy()
        self.n_saved, self.n_unsaved = self.n_saved + self.n_unsaved, 0

    def _merged_into_file(self) -> Stream:
        try:
            stream = open_stream(self.path)
            stream.merge(self._unsaved, later=True)
            return stream.configured(self._settings, self._empty.options)
        except ValueError as error:
            rescue = self.path.with_name(f"{self.path.stem}.unsaved-{os.getpid()}.npz")
            save_stream(rescue, self._unsaved)
            self._unsaved, self.n_unsaved = self._empty.copy(), 0
            raise ValueError(
                f"{self.path} was replaced while it was learning. {error} The rows since the last "
                f"checkpoint are in {rescue}."
            ) from None


def learn(
    source: Files, settings: Settings, options: StreamSettings, path: Path, every: float
) -> LinearModel:
    """Add the rows of `source` to the model at `path`, saving it every so many seconds."""
    writer, due = _Writer(path, source, settings, options), time.monotonic() + every
    with _signals_noted() as signals:
        try:
            with progress(source, "Learning"):
                for block in _until_signalled(source, signals):
                    if block is not None:
                        writer.add(block)
                    if time.monotonic() >= due:
                        writer.checkpoint(last=False)
                        due = time.monotonic() + every
            if source.rereadable:
                writer.require_most_rows()
        except (ValueError, OSError):
            # A file can be mended and read again, but what a pipe gave is gone.
            if not source.rereadable:
                writer.checkpoint(last=False)
            note(_account(writer))
            raise
        writer.checkpoint(last=True)
    if signals:
        note(f"Stopped. {_account(writer)}")
        if source.rereadable or not path.exists():
            raise typer.Exit(128 + signals[0])
    return writer.model or open_stream(path).model()


def _account(writer: _Writer) -> str:
    if not writer.n_saved:
        return f"Nothing was added to {writer.path}."
    return f"The first {writer.n_saved:,} rows were added to {writer.path}."


@contextmanager
def _signals_noted() -> Iterator[list[int]]:
    """Requests to stop are only noted, so that they never land in the middle of an update."""
    signals: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    earlier = {n: signal.signal(n, lambda number, _: signals.append(number)) for n in numbers}
    try:
        yield signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _until_signalled(source: Files, signals: list[int]) -> Iterator[Block | None]:
    """The blocks of `source`, and None at every tick for which a pipe is quiet."""
    if source.rereadable:
        for block in source.blocks():
            yield block
            if signals:
                return
        return
    arrivals = _arrivals(source)
    for arrival in arrivals:
        if signals:
            yield from _last_arrivals(chain([arrival], arrivals), source)
            return
        yield arrival


def _last_arrivals(arrivals: Iterator[Block | None], source: Files) -> Iterator[Block | None]:
    """The rows that were on their way when the signal came.

    It may have stopped the sender too, in the middle of a line. What is left of that comes last and
    alone, and must not pass for a row.
    """
    held, deadline = None, time.monotonic() + _LAST_CALL
    with suppress(ValueError):
        for arrival in arrivals:
            if arrival is not None:
                yield held
                held = arrival
            if time.monotonic() > deadline:
                break
        else:
            held = None if source.ended_in_mid_line else held
    yield held


def _arrivals(source: Files) -> Iterator[Block | None]:
    arrived: queue.Queue[Block | Exception | None] = queue.Queue(1)

    def receive() -> None:
        try:
            for block in source.blocks():
                arrived.put(block)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_TICK)
        except queue.Empty:
            yield None
            continue
        if isinstance(item, Exception):
            raise item
        if item is None:
            return
        yield item
