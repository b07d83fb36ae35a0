"""Reader for JSON Lines. A first pass finds every key and its type, wherever it first appears."""

import bisect
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.json

from eigenspace.io.arrow import ArrowReader
from eigenspace.io.csv.cells import CellError, Spelling
from eigenspace.io.reader import Part, Reader, Selection, Words
from eigenspace.io.streams import File, Pace, line_chunks, not_in_encoding
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.vectors import is_number, is_vector

_MOST_NOTES = 10
_VECTOR = pa.list_(pa.float64())

Column = Any  # an Arrow array, or a list of Python values that have no one type


def open_json_lines(path: Path, options: ReadOptions) -> Reader:
    return JsonLinesReader(File.at(path).kept(), options, Pace())


class JsonLinesReader(ArrowReader):
    """Strings are judged like the cells of a CSV file: they may be numbers, or stray words.

    A pipe has the keys of its first lines. Its values count as strings, as any type may follow.
    """

    def __init__(self, file: File, options: ReadOptions, pace: Pace):
        self.name, self._options, self.rereadable = file.name, options, file.size is not None
        self._chunks: Callable[[], Iterator[bytes]] = lambda: line_chunks(
            file, options.encoding, pace, is_json=True
        )
        self._rest: Iterator[bytes] = iter(())  # of a pipe, after its first lines
        if not self.rereadable:
            rest = self._rest = self._chunks()
            held = [next((chunk for chunk in rest if chunk.strip()), b"")]
            self._chunks = lambda: iter(held)
        self.decimal = options.decimal or "."
        self._blanks: list[int] = []  # for each blank line, the number of rows above it
        self._dates: set[str] = set()  # the keys that Arrow would not leave as they are written
        super().__init__(file.name, *self._scan())
        strings = {field.name for field in self._schema if field.type == pa.string()}
        self._text = {column for column, key in enumerate(self._owners) if key in strings}
        if self.is_table:
            self.aside = {c: why for c, why in self.aside.items() if c not in self._text}
            self.typeless = sorted({*self.typeless, *self._text})

    def counting_rows(self, first: int) -> Callable[[int], str]:
        def place(row: int) -> str:
            n_blank = bisect.bisect_left(self._blanks, first + row)
            return f"{self.name}, line {first + row + n_blank}"

        return place

    def head(self, na: Sequence[str]) -> tuple[Sequence[int], Part]:
        if not self.typeless:
            return super().head(na)
        return self.typeless, next(self._parts(Selection(self.typeless, (), na), strict=False))

    def parts(self, selection: Selection) -> Iterator[Part]:
        if not self.rereadable:
            self._chunks = functools.partial(itertools.chain, self._chunks(), self._rest)
        return self._parts(selection, strict=not self._options.lenient)

    def _parts(self, selection: Selection, *, strict: bool) -> Iterator[Part]:
        """Strings that are to be analysed are fetched as labels, and parsed."""
        text = [column for column in selection.numeric if column in self._text]
        if not text:
            yield from super().parts(selection)
            return
        plain = [column for column in selection.numeric if column not in self._text]
        is_text, spelling = np.isin(selection.numeric, text), Spelling(selection.na, self.decimal)
        keys, carried = ([self._owners[c] for c in own] for own in (text, selection.labels))
        for part in super().parts(Selection(plain, [*selection.labels, *text])):
            by_column = pl.concat([part.labels.get_column(key).alias("") for key in keys])
            cells = by_column.gather(np.arange(len(by_column)).reshape(len(keys), -1).T.ravel())
            try:
                numbers, words = spelling.parse(cells.fill_null(""), strict=strict)
            except CellError as error:
                row, column = divmod(error.index, len(keys))
                raise ValueError(f"{part.place(row)}, column {keys[column]!r}: {error}") from None
            values = np.empty((part.n_rows, len(is_text)))
            values[:, ~is_text], values[:, is_text] = part.values, numbers.reshape(-1, len(keys))
            labels = pl.DataFrame([own for own in part.labels if own.name in carried])
            words = words[:0] if self._options.lenient else words
            rows, columns = np.divmod(words, len(keys))
            found = Words(rows, np.flatnonzero(is_text)[columns], cells.gather(words))
            yield Part(values, labels, part.place, found)

    def _scan(self) -> tuple[Any, int]:
        """The schema and the number of rows."""
        types: dict[str, Any] = {}
        n_rows = 0
        for chunk in self._chunks():
            first, lines = n_rows + 1, chunk.split(b"\n")[:-1]
            for line in lines:
                if line and not line.isspace():
                    n_rows += 1
                else:
                    self._blanks.append(n_rows)
            if first == 1 <= n_rows:
                self.signature = chunk.lstrip().partition(b"\n")[0].decode(errors="replace")
            for key, column in self._parse(chunk, first, n_rows + 1 - first).items():
                types[key] = _common_type(types.get(key, pa.null()), _type_of(column))
        if not types:
            raise ValueError(f"{self.name} has no rows.")
        if not self.rereadable:
            types = {key: _common_type(kind, pa.string()) for key, kind in types.items()}
        return pa.schema({key: _final_type(kind) for key, kind in types.items()}), n_rows

    def _checked(self, fields: list[str], height: int) -> Iterator[Any]:
        return self._batches(fields, height)  # its errors name their line

    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        first = 1
        for chunk in self._chunks():
            if not (n_rows := len(_records(chunk))):
                continue
            if self.rereadable and first + n_rows - 1 > self.n_rows:
                raise ValueError(f"{self.name} grew while it was being read. Read it again.")
            columns, place = self._parse(chunk, first, n_rows), self.counting_rows(first)
            if late := [key for key in columns if key not in self._schema.names]:
                note = f"{self.name}: left out the key {late[0]!r}, which the first lines lack."
                self.notes = list(dict.fromkeys([*self.notes[:_MOST_NOTES], note]))
            arrays = [
                _converted(columns.get(key, pa.nulls(n_rows)), self._schema.field(key), place)
                for key in fields
            ]
            yield from pa.table(arrays, fields).combine_chunks().to_batches(height)
            first += n_rows

    def _parse(self, chunk: bytes, first: int, n_rows: int) -> dict[str, Column]:
        """Arrow's parser is fast, but takes no mixed types or NaN, and does not name lines."""
        with suppress(pa.ArrowException):
            table = self._parse_with_arrow(chunk)
            while any(map(pa.types.is_struct, table.schema.types)):
                table = table.flatten()
            columns = dict(zip(table.column_names, table.columns, strict=True))
            if table.shape == (n_rows, len(columns)):
                return columns
        place = self.counting_rows(first)
        rows = [self._object(line, place(row)) for row, line in enumerate(_records(chunk))]
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: _column([row.get(key) for row in rows]) for key in keys}

    def _parse_with_arrow(self, chunk: bytes) -> Any:
        strings = pa.schema(dict.fromkeys(self._dates, pa.string()))
        table = pyarrow.json.read_json(
            pa.BufferReader(chunk),
            pyarrow.json.ReadOptions(block_size=len(chunk), use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=strings),
        )
        dates = {field.name for field in table.schema if pa.types.is_timestamp(field.type)}
        self._dates |= dates
        return self._parse_with_arrow(chunk).select(table.column_names) if dates else table

    def _object(self, line: bytes, place: str) -> dict[str, Any]:
        try:
            if isinstance(found := json.loads(line.decode(), object_pairs_hook=_flattened), dict):
                return found
            cause = "it holds another kind of value"
        except UnicodeError:
            raise not_in_encoding(place) from None
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", str(error))
        if self._options.lenient:
            return {}
        raise ValueError(
            f"{place} is not one JSON object ({cause}). Correct it, and see whether the file is "
            "cut off."
        )


def _records(chunk: bytes) -> list[bytes]:
    return [line for line in chunk.split(b"\n") if line and not line.isspace()]


def _flattened(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The key `b` of an object under `a` becomes `a.b`."""
    flat: dict[str, Any] = {}
    for key, value in pairs:
        is_object = isinstance(value, dict)
        own = {f"{key}.{k}": v for k, v in value.items()} if is_object else {key: value}
        for repeated in own.keys() & flat.keys():
            raise ValueError(f"it has the key {repeated!r} twice")
        flat |= own
    return flat


def _column(values: list[Any]) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:  # Arrow would take true for 1
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return values


def _type_of(column: Column) -> Any:
    if not isinstance(column, list):
        return column.type
    lists = (value for value in column if isinstance(value, list) and value)
    return _VECTOR if any(type(own[0]) in (int, float) for own in lists) else pa.string()


def _common_type(one: Any, other: Any) -> Any:
    """Vectors win over other types, so that one bad line cannot turn them into text."""
    if is_vector(one) or is_vector(other):
        return _VECTOR
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    return pa.float64() if is_number(one) and is_number(other) else pa.string()


def _final_type(kind: Any) -> Any:
    is_kept = is_number(kind) or kind in (_VECTOR, pa.bool_(), pa.null())
    return kind if is_kept else pa.string()


def _converted(column: Column, field: Any, place: Callable[[int], str]) -> Any:
    """A column in the type that its key has in the whole file."""
    if not isinstance(column, list):
        is_alike = is_vector(column.type) if field.type == _VECTOR else not column.type.num_fields
        if is_alike or column.type == pa.null():
            return column.cast(field.type, safe=False)
        column = column.to_pylist()
    if field.type == pa.string():
        return pa.array(list(map(_text, column)), pa.string())
    for row, value in enumerate(column):
        numbers = value if isinstance(value, list) else [str(value)] * (value is not None)
        for word in (own for own in numbers if own is not None and type(own) not in (int, float)):
            raise ValueError(
                f"{place(row)}, column {field.name!r} has {str(word)[:60]!r} where a list of "
                "numbers belongs. Correct or remove it."
            )
    return pa.array(column, _VECTOR)


def _text(value: Any) -> str | None:
    is_text = value is None or isinstance(value, str)
    return value if is_text else json.dumps(value, ensure_ascii=False, default=str)
