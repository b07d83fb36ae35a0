"""Files as one source of rows."""

import copy
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from eigenspace.data.files.flow import joined, regrouped, up_to_fault
from eigenspace.data.files.formats import find_files, open_readers
from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.pipes import Pace
from eigenspace.data.files.reader import Part, Reader, Selection
from eigenspace.data.files.selection import agreed_aside, align, choose
from eigenspace.data.files.transposed import TransposedReader
from eigenspace.data.forks import require_polars_threads
from eigenspace.data.inputs import precision_of, require_frequencies
from eigenspace.data.matrix import MatrixSource
from eigenspace.data.source import WIDEST_EXACT, Block, Source, Summary
from eigenspace.linalg.arrays import Array, is_sparse, to_host
from eigenspace.linalg.threads import one_ahead, quiet_blas

_READING_BOUND = 600  # columns, up to which reading needs the cores more than BLAS does
_SMALL_CELLS = 1 << 22


class Batch(NamedTuple):
    block: Block
    labels: pl.DataFrame  # the columns that are carried along. Without any, it has no rows either.


class Files(Source):
    """The rows of some files, read anew for each pass. Missing values come as NaN."""

    def __init__(
        self, names: Sequence[str | os.PathLike[str]], options: ReadOptions, *, keep: bool = False
    ):
        """With `keep`, a pipe is copied to a temporary file, so that it can be read again."""
        require_polars_threads("Reading files")
        self.paths, self.notes = find_files(names)
        self.pace = Pace()
        readers = open_readers(self.paths, options, self.pace, keep=keep)
        numbers = (_number(word, {reader.decimal for reader in readers}) for word in options.na)
        self._sentinels = [number for number in numbers if number is not None]
        if options.transpose:
            readers = turned = [TransposedReader(reader, options) for reader in readers]  # type: ignore[assignment]
            options = turned[0].remaining
        self._readers, self._options = readers, options
        self.na, self.decimal = options.na, readers[0].decimal  # to read numbers among the labels
        self._places = [align(reader, readers[0]) for reader in readers]
        for reader, places in self._aligned_readers():
            readers[0].aside = agreed_aside(readers[0], reader, places)
        self.notes += [note for reader in readers for note in reader.notes]
        self.n_rows = sum(reader.n_rows for reader in readers)
        self.rereadable = all(reader.rereadable for reader in readers)
        if all(reader.n_stored is not None for reader in readers):
            self.n_stored = sum(reader.n_stored or 0 for reader in readers)
        elif any(reader.n_stored is not None for reader in readers):
            raise ValueError("Some of the files are sparse and some are dense. Pass one kind.")
        self._spent: list[bool] = []  # shared with copies
        self._peeked: Iterator[Block] | None = None
        self.progress: Callable[[int], None] = lambda n_rows: None  # told how far a pass has come
        self._choose(None)

    def batches(self) -> Iterator[Batch]:
        """Each block with its labels. Those of a pipe come soon after their rows arrive."""
        return self._batches(self._selection)

    def blocks(self) -> Iterator[Block]:
        """The same blocks, without the cost of their labels."""
        if self._peeked is not None:
            blocks, self._peeked = self._peeked, None
            return blocks
        return (batch.block for batch in self._batches(self._selection._replace(labels=())))

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        sources = map(self._in_memory, regrouped(self.blocks(), min_rows))
        with self.sharing_cores():
            return functools.reduce(merge, (s.reduce(summarize, merge, min_rows) for s in sources))

    def sharing_cores(self) -> AbstractContextManager[object]:
        """Around work on the blocks, whose BLAS threads would take the cores from the reading."""
        return quiet_blas(self.n_columns <= _READING_BOUND)

    def at_hand(self) -> Source:
        """Tall files are streamed. Small, wide and sparse ones become one matrix."""
        is_wide = self.n_columns > WIDEST_EXACT or self.n_stored is not None
        if is_wide or (self.rereadable and self.n_rows < self._most_rows_to_gather):
            return self.gathered()
        if self.rereadable:
            return self
        blocks, held, n_rows = self.blocks(), [], 0
        while n_rows < self._most_rows_to_gather and (block := next(blocks, None)):
            held.append(block)
            n_rows = block.rows.stop
        self._peeked, self.n_rows = itertools.chain(iter(held), blocks), n_rows
        return self.gathered() if n_rows < self._most_rows_to_gather else self

    def gathered(self) -> MatrixSource:
        """All rows as one matrix, in a temporary file if they are many."""
        first, *others = self._readers
        whole = None if others or self._sentinels else first.whole(self._selection_in(0))
        if whole is not None and first.n_rows:
            return self._in_memory(self._batch(whole, 0, slice(0, first.n_rows)).block)
        return self._in_memory(joined(self.blocks(), self._dtype))

    def with_columns(self, names: Sequence[str] | None) -> Self:
        """The columns of a model: by name if both have names, and otherwise in their order."""
        found = copy.copy(self)
        if names is None:
            found.names = None
        else:
            found._choose(names)
        return found

    @property
    def depth(self) -> int | None:
        """The bits of a pixel, if the values are of a type that pictures have."""
        return {"uint8": 8, "uint16": 16}.get(self._dtype.name)

    @property
    def small_integers(self) -> bool:
        return self._dtype.itemsize == 1

    @property
    def _most_rows_to_gather(self) -> int:
        return max(_SMALL_CELLS // self.n_columns, 2 * self.n_columns)

    def _choose(self, exactly: Sequence[str] | None) -> None:
        first = self._readers[0]
        self._selection, self._weights, self.set_aside = choose(first, self._options, exactly)
        numeric = self._selection.numeric
        self.n_columns, is_whole = len(numeric), numeric == range(first.n_columns)
        self.image_shape = first.image_shape if is_whole else None
        if exactly is not None:
            self.names = tuple(exactly)
        elif first.names or len(numeric) < first.n_columns:
            self.names = tuple(map(first.column_name, numeric))
        self._dtype = np.result_type(
            *{r.dtype(_moved(numeric, places)) for r, places in self._aligned_readers()}
        )
        self.precision = precision_of(self._dtype)
        if self._sentinels and self._dtype.kind != "f":
            self._dtype = np.dtype(np.float64)

    def _aligned_readers(self) -> Iterator[tuple[Reader, Sequence[int | None]]]:
        return zip(self._readers, self._places, strict=True)

    def _selection_in(self, file: int, selection: Selection | None = None) -> Selection:
        """A selection of the first file's columns in another file, with the weights last."""
        numeric, labels, guessed = selection or self._selection._replace(labels=())
        if self._weights is not None:
            numeric = [*numeric, self._weights]
        numeric, labels, guessed = (
            _moved(c, self._places[file]) for c in (numeric, labels, guessed)
        )
        return Selection(numeric, labels, [c for c in guessed if c in self._readers[file].aside])

    def _batches(self, selection: Selection) -> Iterator[Batch]:
        require_polars_threads("Reading files")
        if self._spent:
            raise ValueError("The rows of a pipe come only once. Save them to a file first.")
        self._spent += [True] * (not self.rereadable)
        parts, start = self._parts(selection), 0
        for part in one_ahead(parts) if self.rereadable else parts:
            n_rows = part.values.shape[0]
            yield from up_to_fault(functools.partial(self._batch, part, start), n_rows)
            start += n_rows
            self.progress(start)
        if self.pace.stopped:
            return
        if not start:
            raise ValueError(f"{self._readers[0].name} has no rows.")
        self.n_rows = start

    def _parts(self, selection: Selection) -> Iterator[Part]:
        for file, reader in enumerate(self._readers):
            try:
                for part in reader.parts(self._selection_in(file, selection)):
                    if reader.rereadable and self.pace.stopped:
                        return
                    yield part
            except ValueError:
                if not self.pace.stopped:  # or else the sender was too, perhaps inside a quote
                    raise
                return

    def _batch(self, part: Part, start: int, rows: slice) -> Batch:
        part, start = part.cut(rows), start + rows.start
        values, weights, place, names = part.values, None, part.place, self.names
        if self._sentinels:
            values = _with_gaps_for(self._sentinels, values)
        if self._weights is not None:
            values, weights = values[:, :-1], to_host(values[:, [-1]])[:, 0]
            column = f"column {self._options.weights!r}"
            require_frequencies(
                weights, lambda i: f"{place(i)}, {column}: the weight is {weights[i]}"
            )

        def locate(row: int, column: int) -> str:
            return f"{place(row - start)}, column {repr(names[column]) if names else column + 1}"

        return Batch(Block(values, weights, start, names, locate), part.labels)

    def _in_memory(self, block: Block) -> MatrixSource:
        source = _BlockSource(block.values, self.precision, self.names, block.weights)
        source.whole, source.image_shape = block, self.image_shape
        return source


class _BlockSource(MatrixSource):
    """One block, whose own blocks still know their place in the files."""

    whole: Block

    def block(self, rows: slice) -> Block:
        start = self.whole.start + rows.start
        return super().block(rows)._replace(start=start, locate=self.whole.locate)


def _moved(columns: Sequence[int], places: Sequence[int | None]) -> Sequence[int]:
    if isinstance(places, range):
        return columns
    return [place for column in columns if (place := places[column]) is not None]


def _number(word: str, marks: set[str | None]) -> float | None:
    """The number that a word for missing values spells, among tables of these decimal marks."""
    with suppress(ValueError):
        return float(word.replace(",", ".") if "," in marks else word)
    if re.fullmatch(r"[-+0-9. ]+(,[-+0-9. ]+)+", word):
        raise ValueError(
            f"--na {word} could be one number or several. Repeat --na for each, and write them "
            "without commas."
        )
    return None


def _with_gaps_for(sentinels: list[float], values: Array) -> Array:
    values = values.astype(values.dtype if values.dtype.kind == "f" else np.float64)
    cells = values.data if is_sparse(values) else values
    with np.errstate(over="ignore"):
        cells[np.isin(cells, np.array(sentinels).astype(cells.dtype))] = np.nan
    return values
