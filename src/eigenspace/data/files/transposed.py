"""A file whose variables are in rows, as genes often are."""

from collections.abc import Iterator

import polars as pl

from eigenspace.data.files.arrays import MatrixReader
from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.reader import Part, Reader, Selection, distinct_names
from eigenspace.data.files.selection import Finder, choose
from eigenspace.data.scratch import stacked
from eigenspace.linalg.arrays import is_sparse

_SAMPLE_LABEL = "sample"


class TransposedReader(MatrixReader):
    """The first label column names the new columns, and the header labels the new rows."""

    def __init__(self, reader: Reader, options: ReadOptions):
        if options.weights is not None:
            raise ValueError("--weights names a column, so it cannot go with --transpose.")
        finder = Finder(reader)
        terms = finder.split(options.exclude)
        own = [term for term in terms if reader.names and finder.matches(term)]
        self.remaining = options._replace(label=(), exclude=[t for t in terms if t not in own])
        selection, _, set_aside = choose(reader, ReadOptions(exclude=own, label=options.label))
        naming = (finder.find(options.label) or selection.labels)[:1]
        selection = selection._replace(labels=naming)
        names: list[str | None] = []

        def read_rows() -> Iterator[Part]:
            for part in reader.parts(selection):
                names.extend(part.labels.to_series().cast(pl.String) if naming else ())
                yield part

        whole = None if naming else reader.whole(selection)
        dtype = reader.dtype(selection.numeric)
        matrix = whole.values if whole else stacked((part.values for part in read_rows()), dtype)
        super().__init__(reader.name, matrix.T.tocsr() if is_sparse(matrix) else matrix.T)
        self.names = distinct_names(names) if naming else None
        self._samples = [reader.column_name(column) for column in selection.numeric]
        self._is_labelled, self.notes = reader.names is not None, list(reader.notes)
        for name, why in set_aside.items():
            role = (
                "names the variables"
                if [finder.find_one(name)] == naming
                else f"is left out ({why})"
            )
            self.notes.append(f"{reader.name}: column {name!r} {role}.")

    def _part(self, rows: slice, selection: Selection) -> Part:
        samples = self._samples[rows]
        labels = pl.DataFrame({_SAMPLE_LABEL: samples} if self._is_labelled else {})
        values = super()._part(rows, selection._replace(labels=())).values
        return Part(values, labels, lambda row: f"{self.name} transposed, row {samples[row]!r}")
