"""Checkpointed updates of a model file that other processes may be updating too.

An `Updater` summarizes only the rows read since its last checkpoint. At the next one it locks the
file, reads it again and merges those rows in, so that no process overwrites another's update.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import typer
from filelock import FileLock

from eigenspace.cli.console import note
from eigenspace.cli.model_file import open_stream, save_stream
from eigenspace.io.atomic import remove_drafts
from eigenspace.io.batching import up_to_fault
from eigenspace.io.dataset import MisjudgedError
from eigenspace.io.files import Files
from eigenspace.models.alignment import Alignment
from eigenspace.models.linear import LinearModel
from eigenspace.online.settings import StreamSettings
from eigenspace.online.stream import Stream
from eigenspace.pca.settings import Settings
from eigenspace.sources.missing import MissingCounts, find_missing
from eigenspace.sources.provenance import Provenance
from eigenspace.sources.source import Block


class Updater:
    """Adds rows of `source` to the model at `path`, and saves it every `every` seconds."""

    def __init__(
        self,
        source: Files,
        settings: Settings,
        options: StreamSettings,
        path: Path,
        every: float,
        *,
        again: bool,
        alignment: Alignment | Literal["none"] | None = None,
    ):
        """Without an `alignment`, the model's own stays."""
        self._alignment = alignment
        self._source, self._settings, self._path = source, settings, path
        self._every, self._due = every, time.monotonic() + every
        if settings.missing == "impute":  # the saved model still imputes when it transforms
            settings = settings._replace(missing="drop")
        self._empty = Stream.for_source(source, settings, options)
        self._align(self._empty)
        self._unsaved, self._n_unsaved, self._n_saved = self._empty, 0, 0
        # Counted over the whole run, not per checkpoint.
        self._missing = MissingCounts(0, 0, np.zeros(source.n_columns, dtype=np.int64))
        self._again, self._learned = again, set(source.provenance.learned)  # as last saved
        self._model: LinearModel | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wraps the reading of the source. Rows read from a pipe are saved even after an error."""
        source = self._source
        source.pace.meanwhile = self._save_if_due
        with stopping_on_signals(source) as signals:
            try:
                yield
                if not signals:
                    self._missing.dropped(source.names)
            except (ValueError, OSError) as error:
                if not source.rereadable:  # a file can be fixed and read again
                    self._save(last=False)
                if not (source.rereadable and isinstance(error, MisjudgedError)):  # it starts over
                    note(self._status_message())
                raise
            self._save(last=True)
        if signals:
            note(f"Stopped. {self._status_message()}")
            if source.rereadable or not self._path.exists():
                raise typer.Exit(128 + signals[0])

    def add(self, block: Block, up_to: int | None = None) -> None:
        """Update with the rows of a block, up to the first invalid one.

        If the block is a selection of the source's rows, `up_to` is the end of the range covered.
        """

        def learn(rows: slice) -> MissingCounts:
            part, stream = block.cut(rows), self._unsaved.copy()
            stream.add_block(part)
            counts, self._unsaved = find_missing(part)[0], stream
            if up_to is None:
                self._source.mark_learned(part.rows.stop)
            return counts

        n_rows = block.values.shape[0]
        for counts in up_to_fault(learn, n_rows) if n_rows else ():
            self._missing, self._n_unsaved = (
                self._missing.merge(counts),
                self._n_unsaved + counts.n_rows,
            )
        if up_to is not None:
            self._source.mark_learned(up_to)
        self._save_if_due()

    def model(self) -> LinearModel:
        """The model at the last checkpoint."""
        return self._model or open_stream(self._path)[0].model()

    def _save_if_due(self) -> None:
        may_be_refused = self._source.rereadable and self._missing.are_most
        if time.monotonic() >= self._due and not may_be_refused:
            self._source.confirm()  # a totals row or missing-value code cannot be undone once saved
            self._save(last=False)
            self._due = time.monotonic() + self._every

    def _save(self, *, last: bool) -> None:
        """Write a checkpoint. If there are too few rows for a model, wait, unless it is `last`."""
        stream, provenance, target = self._unsaved, self._source.provenance, self._path.resolve()
        if not (self._n_unsaved or (last and self._has_other_changes(provenance))):
            return
        learned = set(provenance.learned)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if target.exists():
                stream, stored = self._merged_into_file()
                provenance = self._merged_provenance(stored, provenance)
            elif not last:
                try:
                    stream.model()
                except ValueError:
                    return
            remove_drafts(target)
            save_stream(target, stream, provenance)
        self._model, self._unsaved, self._learned = stream.model(), self._empty, learned
        self._n_saved, self._n_unsaved = self._n_saved + self._n_unsaved, 0

    def _has_other_changes(self, provenance: Provenance) -> bool:
        """Whether the file needs saving without any new rows."""
        if self._n_saved or not self._path.exists():
            return self._path.exists() and self._learned != set(provenance.learned)
        stored = open_stream(self._path)[0]
        is_realigned = self._alignment not in (None, stored.alignment or "none")
        return stored.settings != self._settings or is_realigned

    def _align(self, stream: Stream) -> None:
        if self._alignment:
            stream.keep_aligned(None if self._alignment == "none" else self._alignment)

    def _merged_provenance(self, stored: Provenance, own: Provenance) -> Provenance:
        """The file's provenance, plus the changes of this run since its last checkpoint."""
        added, others = (
            Provenance(learned=tuple(f for f in side.learned if f not in self._learned))
            for side in (own, stored)
        )
        if self._source.rereadable and not self._again and others.n_shared_files(added):
            raise ValueError(
                f"Another command has just added the same file to {self._path}. Run this one "
                "again, and it adds only what is left."
            )
        outdated = self._learned - set(own.learned)
        kept = tuple(fingerprint for fingerprint in stored.learned if fingerprint not in outdated)
        return stored.followed_by(Provenance(own.reading, kept).merge(added))

    def _merged_into_file(self) -> tuple[Stream, Provenance]:
        try:
            stream, provenance = open_stream(self._path)
            self._align(stream)
            stream.merge(self._unsaved, later=True)
            return stream.configured(self._settings, self._empty.options), provenance
        except ValueError as error:
            rescue = self._path.with_name(f"{self._path.stem}.unsaved-{os.getpid()}.npz")
            save_stream(rescue, self._unsaved, Provenance(self._source.provenance.reading))
            self._unsaved, self._n_unsaved = self._empty, 0
            raise ValueError(
                f"{self._path} was replaced during the update. {error} The rows since the last "
                f"checkpoint are in {rescue}."
            ) from None

    def _status_message(self) -> str:
        if not self._n_saved:
            return f"Nothing was added to {self._path}."
        return f"The first {self._n_saved:,} rows were added to {self._path}."


@contextmanager
def stopping_on_signals(source: Files) -> Iterator[list[int]]:
    """Record stop signals and end the input, so that no signal interrupts an update or a save."""
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        source.pace.stop()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
