"""`Files`, the source that reads rows from one or more files."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array, precision_of, to_host
from eigenspace.backend.threads import quiet_blas
from eigenspace.io.batching import joined, regrouped, up_to_fault
from eigenspace.io.dataset import Dataset, MisjudgedError
from eigenspace.io.fingerprints import ChangedFileError, Tracker
from eigenspace.io.folders import find_files
from eigenspace.io.formats import open_readers
from eigenspace.io.reader import Part, Reader
from eigenspace.io.selection import merged_options, options_to_save
from eigenspace.io.streams import Pace
from eigenspace.io.transposed import TransposedReader
from eigenspace.sources.frames import require_polars_threads
from eigenspace.sources.inputs import require_frequencies
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.provenance import NO_PROVENANCE, Learned, Provenance
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.source import WIDEST_EXACT, Block, BlockMap, Result, Source, Summary

_READING_BOUND = 600  # columns; up to this width, reading needs the cores more than BLAS does


class Batch(NamedTuple):
    block: Block
    labels: pl.DataFrame  # the passthrough columns. If there are none, it also has no rows.


class Model(NamedTuple):
    """What the readers need to know about a fitted model."""

    names: Sequence[str] | None
    n_columns: int
    reading: ReadOptions


class Files(Source):
    """The rows of some files, read again on each pass. Missing values are NaN."""

    def __init__(
        self,
        names: Sequence[str | os.PathLike[str]],
        options: ReadOptions,
        *,
        keep: bool = False,
        model: Model | None = None,
    ):
        """With `keep`, a pipe is copied to a temporary file, so that it can be read again."""
        require_polars_threads("Reading files")
        self.paths: list[Path]
        self.paths, self._folder_notes = find_files(names)
        self.pace, self._given = Pace(), options
        self._readers = open_readers(self.paths, options, self.pace, keep=keep)
        self._transposed: list[TransposedReader] = []
        self._consumed: list[bool] = []  # shared with copies
        self._peeked: Iterator[Block] | None = None
        self._tracker: Tracker | None = None
        self._earlier: Provenance | None = None
        self._skips_learned = False
        self.is_repeating = False  # whether the model has already seen the latest rows
        self.progress: Callable[[int], None] = lambda n_rows: None  # called with the rows so far
        self.tell: Callable[[Files], None] = lambda files: None  # called when `notes` may be final
        self._function: BlockMap | None = None
        self._open(model)

    @property
    def set_aside(self) -> dict[str, str]:
        return self._dataset.choice.set_aside

    @property
    def guessed(self) -> dict[str, str]:
        """The numeric columns that the role rules excluded."""
        return self._dataset.choice.guessed

    @property
    def notes(self) -> list[str]:
        skipped = self._tracker.notes if self._tracker else []
        return [*self._folder_notes, *self._saved_notes, *self._dataset.notes, *skipped]

    @property
    def provenance(self) -> Provenance:
        learned = (
            tuple(self._tracker.learned)
            if self._tracker
            else (self._earlier or NO_PROVENANCE).learned
        )
        applied = self._transposed[0].applied if self._transposed else self._options
        return Provenance(options_to_save(applied, self._readers[0]), learned)

    def batches(self) -> Iterator[Batch]:
        """Each block with its labels. From a pipe, a block follows soon after its rows arrive."""
        return self._batches(labelled=True)

    def blocks(self) -> Iterator[Block]:
        """The same blocks, without the cost of their labels."""
        if self._peeked is not None:
            blocks, self._peeked = self._peeked, None
            return blocks
        return (batch.block for batch in self._batches(labelled=False))

    def check(self) -> None:
        self._dataset.check()
        self._describe()

    def confirm(self) -> None:
        """In the middle of a pass, verify that the rows so far were interpreted correctly."""
        self._dataset.check()
        if self._dataset.n_revisions != self._n_revisions:
            raise MisjudgedError("The first rows were misleading. Read the files again.")

    def retrying(self, work: Callable[[], Result]) -> Result:
        self._describe()  # a copy may have revised the column roles
        try:
            return work()
        except MisjudgedError:
            if not self.rereadable:
                raise
        self.check()
        self._tracker = None
        return work()

    def tracking(self, earlier: Provenance, *, skip: bool) -> Self:
        tracked = copy.copy(self)
        tracked._earlier, tracked._skips_learned, tracked._tracker = earlier, skip, None
        return tracked

    def map(self, function: Callable[[Block], Array], width: int) -> Array:
        return self.retrying(functools.partial(super().map, function, width))

    def mapped(self, function: BlockMap) -> Self:
        found = copy.copy(self)
        found._function = function
        found._describe()
        return found

    def mark_learned(self, row: int) -> None:
        """Record the rows before `row`, in the most recently yielded block, as fitted."""
        if self._tracker:
            self._tracker.advance(row - self._part_start)

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        sources = map(self.in_memory, regrouped(self.blocks(), min_rows))
        with self.sharing_cores():
            return functools.reduce(merge, (s.reduce(summarize, merge, min_rows) for s in sources))

    def sharing_cores(self) -> AbstractContextManager[object]:
        """Limit BLAS threads during work on the blocks, so that reading keeps its cores."""
        return quiet_blas(self.n_columns <= _READING_BOUND)

    def prepare(self) -> Source:
        """Tall files are streamed. Small, wide and sparse ones are materialized."""
        is_wide = self.n_columns > WIDEST_EXACT or self.n_stored is not None
        if is_wide or (self.rereadable and self.n_rows < self._most_rows_to_gather):
            return self.materialize()
        if self.rereadable:
            return self
        blocks, held, n_rows = self.blocks(), [], 0
        while n_rows < self._most_rows_to_gather and (block := next(blocks, None)):
            held.append(block)
            n_rows = block.rows.stop
        self._peeked, self.n_rows = itertools.chain(iter(held), blocks), n_rows
        return self.materialize() if n_rows < self._most_rows_to_gather else self

    def materialize(self) -> MatrixSource:
        """All rows as one matrix, in a temporary file if it is large."""
        whole = self._dataset.whole()
        if whole is None or not whole.n_rows:
            return self.in_memory(joined(self.blocks(), self._dtype))
        if self._earlier is not None and self._tracker is None:
            for _ in self.blocks():  # to compute their fingerprint
                pass
        self.tell(self)
        return self.in_memory(self._batch(whole, 0, slice(0, whole.n_rows)).block)

    def in_memory(self, block: Block) -> MatrixSource:
        source = _BlockSource(block.values, self.precision, self.names, block.weights)
        source.whole, source.image_shape = block, self.image_shape
        return source

    def options_from_model(self) -> list[str]:
        """The command-line arguments that the model's saved options add to the given ones."""
        given = self._given.as_arguments()
        return [argument for argument in self._options.as_arguments() if argument not in given]

    def for_model(self, names: Sequence[str] | None, n_columns: int, reading: ReadOptions) -> Self:
        """Select a model's columns: by name if both have names, and otherwise by position."""
        options, _ = merged_options(self._given, reading, self._readers[0], names, n_columns)
        if options == self._options and names == self.names and self._dataset.is_checked:
            return self
        found = copy.copy(self)
        found._open(Model(names, n_columns, reading))
        return found

    @property
    def depth(self) -> int | None:
        """The bit depth, if the dtype is one that images use."""
        return {"uint8": 8, "uint16": 16}.get(self._dtype.name)

    @property
    def small_integers(self) -> bool:
        return self._dtype.itemsize == 1

    @property
    def _most_rows_to_gather(self) -> int:
        return max(self._dataset.most_small_rows, 2 * self.n_columns)

    def _open(self, model: Model | None) -> None:
        options, readers = self._given, self._readers
        self._saved_notes: list[str] = []
        if model is not None:
            options, self._saved_notes = merged_options(
                options, model.reading, readers[0], *model[:2]
            )
        self._options, self._model = options, model
        if options.transpose:
            self._transposed = self._transposed or [
                TransposedReader(r, options, self.pace) for r in readers
            ]
            readers, options = self._transposed, self._transposed[0].remaining  # type: ignore[assignment]
        self._dataset = Dataset(readers, options, self.pace, model and model.names)
        self.na, self.decimal = options.na, readers[0].decimal  # to parse numbers in label columns
        self.n_rows = sum(reader.n_rows for reader in readers)
        self.rereadable = all(reader.rereadable for reader in readers)
        if all(reader.n_stored is not None for reader in readers):
            self.n_stored = sum(reader.n_stored or 0 for reader in readers)
        elif any(reader.n_stored is not None for reader in readers):
            raise ValueError("Some of the files are sparse and some are dense. Pass one kind.")
        self._describe()

    def _describe(self) -> None:
        self._n_revisions = self._dataset.n_revisions
        first, numeric = self._dataset.readers[0], self._dataset.numeric
        self.n_columns, is_whole = len(numeric), numeric == range(first.n_columns)
        self.image_shape = first.image_shape if is_whole else None
        if self._model is not None:
            self.names = self._model.names and tuple(self._model.names)  # type: ignore[assignment]
        elif first.names or len(numeric) < first.n_columns:
            self.names = tuple(map(first.column_name, numeric))
        else:
            self.names = None
        self._dtype = self._dataset.dtype()
        self.precision = precision_of(self._dtype)
        if self._function:
            self._dtype = np.dtype(self.precision)
        elif self._dataset.codes and self._dtype.kind != "f":
            self._dtype = np.dtype(np.float64)

    def _batches(self, *, labelled: bool) -> Iterator[Batch]:
        require_polars_threads("Reading files")
        if self._consumed:
            raise ValueError("The rows of a pipe come only once. Save them to a file first.")
        self._consumed += [True] * (not self.rereadable)
        if self._dataset.is_checked or not self.rereadable:
            self.tell(self)
        start, self._n_revisions = 0, self._dataset.n_revisions
        try:
            for part, is_new in self._new_or_known(labelled):
                self._part_start, self.is_repeating = start, not is_new
                if is_new or not self._skips_learned:
                    yield from up_to_fault(functools.partial(self._batch, part, start), part.n_rows)
                start += part.n_rows
                self.progress(start)
        except MisjudgedError:
            self._describe()
            raise
        self.tell(self)
        if self.pace.stopped:
            self._dataset.check_so_far()
            return
        if not start:
            raise ValueError(f"{self._readers[0].name} has no rows.")
        self.n_rows = start

    def _new_or_known(self, labelled: bool) -> Iterator[tuple[Part, bool]]:
        """Only the first pass is tracked."""
        parts = self._parts(labelled)
        if self._earlier is None or self._tracker is not None:
            yield from ((part, True) for _, part in parts)
            return
        is_update = bool(self._earlier.learned) or self._skips_learned
        again = self._given.again or not is_update  # a fresh fit uses every file it is given
        self._tracker = tracker = Tracker(Learned(self._earlier.learned), again=again)
        for reader, own in itertools.groupby(parts, key=lambda pair: pair[0]):
            try:
                yield from tracker.follow(reader, (part for _, part in own))
            except ChangedFileError:
                self.confirm()  # it may differ only by totals not yet detected
                raise

    def _parts(self, labelled: bool) -> Iterator[tuple[Reader, Part]]:
        try:
            for reader, parts in self._dataset.files(labelled=labelled):
                for part in parts:
                    if reader.rereadable and self.pace.stopped:
                        return
                    yield reader, part
        except ValueError:
            if not self.pace.stopped:  # otherwise the sender was stopped too, perhaps mid-quote
                raise

    def _batch(self, part: Part, start: int, rows: slice) -> Batch:
        part, start = part.cut(rows), start + rows.start
        values: Array = part.values
        weights, place, names = None, part.place, self.names
        if self._dataset.choice.weights is not None:
            values, weights = values[:, :-1], to_host(values[:, [-1]])[:, 0]
            column = f"column {self._options.weights!r}"
            require_frequencies(
                weights, lambda i: f"{place(i)}, {column}: the weight is {weights[i]}"
            )

        def locate(row: int, column: int) -> str:
            return f"{place(row - start)}, column {repr(names[column]) if names else column + 1}"

        block = Block(values, weights, start, names, locate)
        if self._function and part.n_rows:
            block = block._replace(values=self._function(block))
        return Batch(block, part.labels)


class _BlockSource(MatrixSource):
    """One block as a source. Its sub-blocks keep their locations in the files."""

    whole: Block

    def block(self, rows: slice) -> Block:
        start = self.whole.start + rows.start
        return super().block(rows)._replace(start=start, locate=self.whole.locate)
