"""`Files`, the source that reads rows from one or more files."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array, precision_of, to_host
from eigenspace.io.batching import up_to_fault
from eigenspace.io.dataset import Dataset, MisjudgedError
from eigenspace.io.fingerprints import ChangedFileError, Tracker
from eigenspace.io.folders import find_files
from eigenspace.io.formats import open_object, open_readers
from eigenspace.io.paths import Copies, is_open_file
from eigenspace.io.reader import Part, Reader
from eigenspace.io.selection import merged_options, options_to_save
from eigenspace.io.streams import Pace
from eigenspace.io.transposed import TransposedReader
from eigenspace.sources.frames import require_polars_threads
from eigenspace.sources.inputs import require_frequencies
from eigenspace.sources.labels import GivenNames, given_names
from eigenspace.sources.lazy import is_labelled
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.provenance import NO_PROVENANCE, Learned, Provenance
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.source import WIDEST_EXACT, Block, Result, Source
from eigenspace.sources.streamed import Streamed, most_rows_to_gather


class Batch(NamedTuple):
    block: Block
    labels: pl.DataFrame  # the passthrough columns. If there are none, it also has no rows.


class Model(NamedTuple):
    """What the readers need to know about a fitted model."""

    names: Sequence[str] | None
    n_columns: int
    reading: ReadOptions


class Files(Streamed):
    """The rows of some files, read again on each pass. Missing values are NaN."""

    def __init__(
        self,
        names: Sequence[Any],
        options: ReadOptions,
        *,
        keep: bool = False,
        model: Model | None = None,
    ):
        """`names` may be one object of AnnData or xarray.

        With `keep`, a pipe is copied to a temporary file, so that it can be read again.
        """
        require_polars_threads("Reading files")
        self.paths: list[Path]
        self._object = names[0] if len(names) == 1 and is_labelled(names[0]) else None
        self._copies = copies = Copies()
        names = [copies.of_open_file(name) if is_open_file(name) else name for name in names]
        self.paths, self._folder_notes = find_files(names) if self._object is None else ([], [])
        self.pace, self._given, self._keep = Pace(), options, keep
        self._readers: list[Reader] = []
        self._opened_with: ReadOptions | None = None
        self._transposed: list[TransposedReader] = []
        self._consumed: list[bool] = []  # shared with copies
        self._peeked: Iterator[Block] | None = None
        self._tracker: Tracker | None = None
        self._earlier: Provenance | None = None
        self._skips_learned = False
        self.is_repeating = False  # whether the model has already seen the latest rows
        self.progress: Callable[[int], None] = lambda n_rows: None  # called with the rows so far
        self.tell: Callable[[Files], None] = lambda files: None  # called when `notes` may be final
        self._open(model)

    @property
    def set_aside(self) -> dict[str, str]:
        excluded = ",".join(self._options.exclude).split(",")
        annotations = self._readers[0].annotations.items()
        own = {name: "excluded" if name in excluded else why for name, why in annotations}
        return own | self._dataset.choice.set_aside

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

    def mark_learned(self, row: int) -> None:
        """Record the rows before `row`, in the most recently yielded block, as fitted."""
        if self._tracker:
            self._tracker.advance(row - self._part_start)

    def prepare(self) -> Source:
        if self.by_columns or all(reader.is_loaded for reader in self._dataset.readers):
            return self.materialize()
        if not (self.rereadable or self.n_columns > WIDEST_EXACT):  # see whether the pipe is short
            blocks, held, n_rows = self.blocks(), [], 0
            while n_rows < most_rows_to_gather(self.n_columns) and (block := next(blocks, None)):
                held.append(block)
                n_rows = block.rows.stop
            self._peeked, self.n_rows = itertools.chain(iter(held), blocks), n_rows
        return super().prepare()

    def materialize(self) -> MatrixSource:
        whole = self._dataset.whole()
        if whole is None or not whole.n_rows:
            return super().materialize()
        if self._lacks_fingerprints:
            for _ in self.blocks():  # to compute their fingerprint
                pass
        self.tell(self)
        source = self.in_memory(self._block(whole, 0))
        return source.mapped(self._function, by_cell=self._by_cell) if self._function else source

    def labels(self) -> pl.DataFrame | None:
        """Those of all rows, if they are known without a pass."""
        parts = [reader.labels for reader in self._dataset.readers if reader.labels is not None]
        if len(parts) < len(self._dataset.readers):
            return None
        return self._carried(pl.concat(parts, how="diagonal_relaxed"))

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

    def with_labels(self, names: Sequence[str]) -> Self:
        if set(names) <= set(self._given.label):
            return self
        found = copy.copy(self)
        found._given = self._given._replace(label=[*self._given.label, *names])
        found._open(self._model)
        return found

    @property
    def loci(self) -> pl.DataFrame | None:
        loci = self._dataset.readers[0].loci
        return None if loci is None else loci[list(self._dataset.numeric)]

    @property
    def depth(self) -> int | None:
        """The bit depth, if the dtype is one that images use."""
        return {"uint8": 8, "uint16": 16}.get("" if self._function else self.dtype.name)

    @property
    def small_integers(self) -> bool:
        return self.dtype.itemsize == 1 and not self._function

    @property
    def by_columns(self) -> bool:
        is_sliced = self._readers[0].by_columns and (self._by_cell or not self._function)
        return is_sliced and self._dataset.whole() is not None

    @property
    def _lacks_fingerprints(self) -> bool:
        """An object in memory has none: like an array, it counts each time it is passed."""
        return self._earlier is not None and self._tracker is None and self._object is None

    def _open(self, model: Model | None) -> None:
        options = self._given.with_content_of(model.reading) if model else self._given
        if self._opened_with is None or (
            options.content != self._opened_with.content and self.rereadable
        ):
            self._readers, self._opened_with = self._open_readers(options), options
        readers = self._readers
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
        for reader in readers if options.feature_names else ():
            reader.names = given_names(options.feature_names, reader.names, reader.n_columns)
        self._dataset = Dataset(readers, options, self.pace, model and model.names)
        self.na, self.decimal = options.na, readers[0].decimal  # to parse numbers in label columns
        self.n_rows, self.n_totalled = (
            sum(reader.n_rows for reader in readers),
            readers[0].n_totalled,
        )
        self.rereadable = all(reader.rereadable for reader in readers)
        if all(reader.n_stored is not None for reader in readers):
            self.n_stored = readers[0].n_stored_in(self._dataset.numeric) or 0
            self.n_stored += sum(reader.n_stored or 0 for reader in readers[1:])
        elif any(reader.n_stored is not None for reader in readers):
            raise ValueError("Some of the files are sparse and some are dense. Pass one kind.")
        if readers[0].grid:
            from eigenspace.io.netcdf import joined_coordinates

            self.row_coordinates = joined_coordinates(readers)
        self._describe()

    def _open_readers(self, options: ReadOptions) -> list[Reader]:
        if self._object is not None:
            return [open_object(self._object, options)]
        return open_readers(self.paths, options, self.pace, self._copies, keep=self._keep)

    def _describe(self) -> None:
        self._n_revisions = self._dataset.n_revisions
        first, numeric = self._dataset.readers[0], self._dataset.numeric
        self.n_columns, is_whole = len(numeric), numeric == range(first.n_columns)
        self.image_shape = first.image_shape if is_whole else None
        if self._model is not None:
            self.names = self._model.names  # type: ignore[assignment]
        elif first.names or len(numeric) < first.n_columns:
            kind = GivenNames if self._options.feature_names else tuple
            self.names = kind(map(first.column_name, numeric))
        else:
            self.names = None
        self.dtype = self._dataset.dtype()
        self.precision = precision_of(self.dtype)
        if self._dataset.codes and self.dtype.kind != "f":
            self.dtype = np.dtype(np.float64)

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
        if self._earlier is None or not self._lacks_fingerprints:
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
        starts: dict[int, str] = {}
        start = 0
        try:
            for reader, parts in self._dataset.files(labelled=labelled):
                starts[start] = reader.name
                if len(starts) >= len(self.file_starts):
                    self.file_starts = starts
                for part in parts:
                    if reader.rereadable and self.pace.stopped:
                        return
                    yield reader, part
                    start += part.n_rows
        except ValueError:
            if not self.pace.stopped:  # otherwise the sender was stopped too, perhaps mid-quote
                raise

    def _batch(self, part: Part, start: int, rows: slice) -> Batch:
        block = self._block(part := part.cut(rows), start + rows.start)
        return Batch(
            self._mapped_block(block) if part.n_rows else block, self._carried(part.labels)
        )

    def _carried(self, labels: pl.DataFrame) -> pl.DataFrame:
        if not (self._readers[0].annotations and self._options.exclude):
            return labels
        return pl.DataFrame(
            [cells for cells in labels if self.set_aside.get(cells.name) != "excluded"]
        )

    def _block(self, part: Part, start: int) -> Block:
        values: Array = part.values
        place, names = part.place, self.names
        weights = None if self.row_weights is None else self.row_weights[start:][: part.n_rows]
        if self._dataset.choice.weights is not None:
            weights = own = to_host(values[:, -1:])[:, 0]
            values = values[:, :-1]
            column = f"column {self._options.weights!r}"
            require_frequencies(own, lambda i: f"{place(i)}, {column}: the weight is {own[i]}")

        def locate(row: int, column: int) -> str:
            return f"{place(row - start)}, column {repr(names[column]) if names else column + 1}"

        return Block(values, weights, start, names, locate, part.totals)
