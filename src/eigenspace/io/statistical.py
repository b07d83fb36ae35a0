"""Reader for the files of SPSS, Stata and SAS. pyreadstat turns declared missing codes to null."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyreadstat

from eigenspace.io.arrow import ArrowReader
from eigenspace.io.codebook import CATEGORY, Codebook
from eigenspace.io.reader import DATE, Part, Reader, Selection, listed
from eigenspace.io.streams import extension, reporting_damage
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.vectors import SAMPLE_ROWS, is_number

_FORMATS = {
    ".sav": ("SPSS", pyreadstat.read_sav),
    ".zsav": ("SPSS", pyreadstat.read_sav),
    ".por": ("SPSS", pyreadstat.read_por),
    ".dta": ("Stata", pyreadstat.read_dta),
    ".sas7bdat": ("SAS", pyreadstat.read_sas7bdat),
    ".xpt": ("SAS", pyreadstat.read_xport),
}
_XPT_RECORD = 80  # bytes
# Only in Stata's files can pyreadstat always seek a row. In others it may parse all rows before a
# chunk again, so a long file is read in few chunks, up to a size that bounds the memory.
_CHUNK_CELLS, _LARGEST_CHUNK, _FEW_CHUNKS = 1 << 21, 1 << 25, 8


def open_statistical(path: Path, options: ReadOptions) -> Reader:
    return StatisticalReader(path, options)


class StatisticalReader(ArrowReader):
    def __init__(self, path: Path, options: ReadOptions):
        self._path, self._kind, self._options = path, extension(path), options
        program, self._function = _FORMATS[self._kind]
        with reporting_damage(path):
            size = path.stat().st_size
            if self._kind == ".xpt" and size % _XPT_RECORD:  # it does not declare its rows
                raise ValueError("its last record is incomplete")
            codes = {"user_missing": True} if self._function is pyreadstat.read_sav else {}
            _, metadata = self._read(metadataonly=True, **codes)
            types = metadata.readstat_variable_types.items()
            schema = pa.schema({name: pa.type_for_alias(kind) for name, kind in types})
            self._declared_rows = metadata.number_rows
            n_rows = self._declared_rows or size // max(1, 8 * len(schema))
        self._codebook = Codebook(program, metadata)
        super().__init__(str(path), schema, n_rows)
        roles = {c: why for c, name in enumerate(self._fields) if (why := self._role(name))}
        self.aside = {**roles, **self.aside}
        self.typeless = [column for column in self.typeless if column not in roles]

    def parts(self, selection: Selection) -> Iterator[Part]:
        notes = self._guesses({self._fields[column] for column in selection.numeric})
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        return super().parts(selection)

    def _read(self, **arguments: Any) -> tuple[dict[str, list[Any]], Any]:
        if self._options.encoding and self._kind != ".por":
            arguments["encoding"] = self._options.encoding
        arguments |= {"output_format": "dict", "disable_datetime_conversion": True}
        return self._function(self._path, **arguments)

    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        schema, width = pa.schema(map(self._schema.field, fields)), max(1, len(fields))
        cells = 0 if self._kind == ".dta" else self.n_rows * width // _FEW_CHUNKS
        n_rows = max(height, min(max(_CHUNK_CELLS, cells), _LARGEST_CHUNK) // width)
        start, n_first = 0, height if height <= SAMPLE_ROWS else n_rows  # a sample ends early
        for limit in itertools.chain([n_first], itertools.repeat(n_rows)):
            arguments = {"usecols": fields, "row_offset": start, "row_limit": limit}
            chunk = pa.table(self._read(**arguments)[0], schema)
            yield from chunk.to_batches(height)
            start += len(chunk)
            if len(chunk) < limit or start == self._declared_rows:
                break
        if fields and start < (self._declared_rows or 0):
            raise ValueError(f"it has {start:,} of its {self._declared_rows:,} rows")

    def _labels(self, batch: Any) -> pl.DataFrame:
        return pl.DataFrame(list(map(self._codebook.shown, super()._labels(batch))))

    def _is_suspect(self, field: Any) -> bool:
        """Whole numbers are stored as floats. Codes stay numbers until all rows are judged."""
        return is_number(field.type) and field.name not in self._codebook.labels

    def _role(self, name: str) -> str | None:
        if name in self._codebook.dates:
            return DATE
        return CATEGORY if name in self._codebook.categories else None

    def _guesses(self, analysed: set[str]) -> Iterator[str]:
        """Notes on the coded variables that no option names."""
        book, options = self._codebook, self._options
        terms = [*options.columns, *options.include, *options.exclude, *options.label]
        named = {name.strip() for term in terms for name in term.split(",")}
        aside = [name for name in book.categories if name not in analysed | named]
        if aside and not options.columns:
            yield (
                f"{self.name}: set aside {listed(aside)}, whose value labels look like categories. "
                f"Pass {argument('include', aside[:1])} to analyse the codes."
            )
        if doubtful := [name for name in book.doubtful if name in analysed - named]:
            yield (
                f"{self.name}: analysed the codes of {listed(doubtful)} as numbers. Pass "
                f"{argument('label', doubtful[:1])} for any that are categories."
            )
        codes = {n: own for n, own in book.non_answers.items() if n in analysed}
        codes = {n: own for n, own in codes.items() if not own.keys() <= set(options.na)}
        if codes:
            code, label = next(iter(next(iter(codes.values())).items()))
            yield (
                f"{self.name}: codes such as {code} for {label!r} are not declared missing in "
                f"{listed(list(codes))}, and count as values. Declare them, or pass "
                f"{argument('na', [code])}."
            )
