"""Reader for a file whose variables are in rows, as is common for genes and spectra."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array, is_sparse
from eigenspace.io.arrays import MatrixReader
from eigenspace.io.dataset import Dataset
from eigenspace.io.reader import ANNOTATION, EMPTY, Part, Reader, Selection, distinct_names
from eigenspace.io.selection import Finder
from eigenspace.io.streams import Pace
from eigenspace.parameters import argument, parameter
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.scratch import stacked

_SAMPLE_LABEL = "sample"
_SHORTEST_AXIS = 6
_MOST_ANNOTATIONS = 4
_APART = 10  # times the median of every sample


class TransposedReader(MatrixReader):
    """The first label column names the new columns, and the header labels the new rows."""

    def __init__(self, reader: Reader, options: ReadOptions, pace: Pace):
        if reader.annotations or reader.grid:
            raise ValueError(
                f"{reader.name} says what its rows are, so it takes no {parameter('transpose')}."
            )
        if options.weights:
            raise ValueError(
                f"{parameter('weights')} names a column, so it cannot go with "
                f"{parameter('transpose')}."
            )
        finder = Finder(reader)
        terms = finder.split(options.exclude)
        own = [term for term in terms if reader.names and finder.matches(term)]
        # Split the options: those for the file's own columns, and those for the variables.
        self.applied = options._replace(columns=(), exclude=own)
        self.remaining = options._replace(
            include=(), label=(), exclude=[t for t in terms if t not in own], transpose=False
        )
        table = Dataset([reader], self.applied, pace)
        table.check()
        aside = table.choice.set_aside
        labels = list(map(reader.column_name, table.choice.selection.labels))
        labels = [name for name in labels if aside.get(name) not in (EMPTY, ANNOTATION, None)]
        naming = [*map(reader.column_name, finder.find(options.label)), *labels][:1]
        names: list[str | None] = []

        def read_rows() -> Iterator[Array]:
            for _, parts in table.files(labelled=bool(naming)):
                for part in parts:
                    names.extend(
                        part.labels.get_column(*naming).alias("").cast(pl.String) if naming else ()
                    )
                    yield part.values

        whole = None if naming else table.whole()
        dtype = np.result_type(table.dtype(), *[np.float32] * bool(table.codes))
        matrix = whole.values if whole else stacked(read_rows(), dtype)
        self._samples, aside = list(map(reader.column_name, table.numeric)), dict(aside)
        if reader.is_table and table.numeric[0] in table.choice.open:
            if not naming and _is_even(matrix[:, 0]) and not _is_even(matrix[:, -1]):
                naming, names = [self._samples.pop(0)], [f"{x:.10g}" for x in matrix[:, 0]]
                matrix, aside[naming[0]] = matrix[:, 1:], ""
            self._require_only_samples(reader.name, matrix, bool(naming), options)
        super().__init__(reader.name, matrix.T.tocsr() if is_sparse(matrix) else matrix.T)
        self.names, self.is_table = distinct_names(names) if naming else None, reader.is_table
        self._is_labelled, self.notes = reader.names is not None, table.notes
        self.signature = "\n".join(self._samples[:1])
        for name, why in aside.items():
            role = "names the variables" if [name] == naming else f"is left out ({why})"
            self.notes.append(f"{reader.name}: column {name!r} {role}.")

    def _require_only_samples(
        self, name: str, matrix: Array, is_named: bool, options: ReadOptions
    ) -> None:
        """A column on a very different scale may be an annotation, whatever its name."""
        if options.include or len(matrix) < _SHORTEST_AXIS or matrix.shape[1] < 4:
            return
        ends = np.flatnonzero(abs(np.linspace(-1, 1, matrix.shape[1])) >= 1 - 64 / matrix.shape[1])
        sizes = pl.DataFrame(abs(matrix[:, ends]), nan_to_null=True).median().to_numpy()[0]
        order = np.argsort(-np.nan_to_num(sizes))
        counts = range(1, min(_MOST_ANNOTATIONS, len(sizes) - 3) + 1)
        n_apart = max(
            (n for n in counts if sizes[order[n - 1]] > _APART * sizes[order[n]] > 0), default=0
        )
        apart = sorted(ends[order[:n_apart]])
        if apart or (not is_named and _is_sorted(matrix[:, 0]) and not _is_sorted(matrix[:, 1])):
            columns = ",".join(self._samples[column] for column in apart or [0])
            raise ValueError(
                f"{name}: {columns!r} is unlike the other columns, and may describe the variables. "
                f"Pass {argument('exclude' if is_named else 'label', columns)} if it does, and "
                f"{argument('include', columns)} if it is a sample."
            )

    def _part(self, rows: slice, selection: Selection) -> Part:
        samples = self._samples[rows]
        labels = pl.DataFrame({_SAMPLE_LABEL: samples} if self._is_labelled else {})
        values = super()._part(rows, selection._replace(labels=())).values
        return Part(values, labels, lambda row: f"{self.name} transposed, row {samples[row]!r}")


def _is_even(values: Array) -> bool:
    steps = np.diff(np.sort(values))
    return len(values) >= _SHORTEST_AXIS and bool(np.ptp(steps) < 0.02 * steps[0])


def _is_sorted(values: Array) -> bool:
    return len(values) >= 2 * _SHORTEST_AXIS and abs(np.sign(np.diff(values)).mean()) == 1
