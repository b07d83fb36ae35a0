"""Classifies text cells and parses numbers with decimal marks, thousands separators and units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats, first_true
from eigenspace.parameters import argument

BLANK, MISSING, NUMBER, WORD = range(4)

# A spreadsheet that imported with the wrong separator leaves its own separator in the cells.
_BLANK = r"^[\s,;]*$"
_FORMULA_ERROR = r"#[¡¿]?[^\x00-.1-@a-z]+[!?]|#(NV|N/[BD]|Н/Д|SAKNAS|BRAK)|Err:5[0-9]{2}"
_MISSING = rf"^((?i:na|#?n/a|<na>|-?nan|null|none)|[-–—]+|\.{{1,3}}|[…?:]|{_FORMULA_ERROR})$"
_GROUPING = " '’\u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_CURRENCY = (
    r"([A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|"
    r"BRL|MXN|RUB|ZAR|KRW|TRY|SGD|HKD|[kK]r\.?|zł|Kč|Ft|円|元|руб\.?)"
)
_HAS_NO_NUMBER = r"^\s*[A-Za-z]{4}|[A-Za-z]{4}\s*$|[0-9][-/:][0-9]"  # fast test for most text
_EITHER_WAY = r"^\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_HALFWAY = 1000**0.5  # a number this many times too small fits its column better as thousands
_FEWEST = 3  # integers needed to estimate a column's magnitude


def _number_pattern(mark: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    digits = f"({whole})([{mark}][0-9]*)?|[{mark}][0-9]+"
    return f"(?i)^[-+−]?(({digits})(e[-+]?[0-9]+)?|inf|infinity)$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


class CellError(ValueError):
    """An error in the cell at `index`. The caller adds the cell's location to the message."""

    def __init__(self, index: int, complaint: str):
        super().__init__(complaint)
        self.index = index


class Spelling(NamedTuple):
    na: Sequence[str] = ()  # extra strings that mean a missing value
    decimal: str | None = None  # None while every number has been an integer

    def classes(self, cells: pl.Series) -> NDArray[np.int8]:
        """BLANK, MISSING, NUMBER (with either decimal mark) or WORD for each cell."""
        classes = np.full(len(cells), NUMBER, dtype=np.int8)
        hard = np.flatnonzero(~np.isfinite(_cast(cells)))
        if len(hard):
            text = _stripped(cells.gather(hard))
            tests = [
                text.str.contains(_BLANK),
                text.str.contains(_MISSING) | text.is_in(list(self.na)),
                _without_units(text).str.contains("|".join(_NUMBER.values())),
            ]
            classes[hard] = np.select([t.to_numpy() for t in tests], [BLANK, MISSING, NUMBER], WORD)
        return classes

    def informed(self, cells: pl.Series, *, doubt_points: bool) -> "Spelling":
        """A copy with the decimal mark inferred from these cells. `1,234` is ambiguous."""
        if self.decimal:
            return self
        indices = cells.str.contains_any([".", ","]).arg_true()
        marked = _without_units(_stripped(cells.gather(indices)))
        points, commas = (marked.str.contains(_NUMBER[mark]).to_numpy() for mark in ".,")
        if (points != commas).any():
            return self._replace(decimal="." if points.sum() >= commas.sum() else ",")
        doubtful = points & (doubt_points | marked.str.contains(",").to_numpy())
        if (index := first_true(doubtful)) is not None:
            raise CellError(
                indices[index],
                f"{cells[indices[index]]!r} is ambiguous: nothing tells whether its mark sets off "
                f"thousands or decimals. Name the decimal mark with {argument('decimal', '.')} or "
                f"{argument('decimal', ',')}",
            )
        return self._replace(decimal=".") if points.any() else self

    def parse(self, cells: pl.Series, *, strict: bool = False) -> tuple[Floats, NDArray[np.intp]]:
        """The numbers, with NaN for everything else, and the indices of the non-numeric cells.

        A number with the other decimal mark is an error if `strict`, and otherwise parsed with it.
        """
        mark = self.decimal or "."
        plain = cells if mark == "." else cells.str.replace_many([".", ","], ["?", "."])
        values = _cast(plain)
        hard = np.flatnonzero(np.isnan(values))
        if not len(hard):
            return values, hard
        classes = self.classes(text := _stripped(cells.gather(hard)))
        numbers, text = hard[classes == NUMBER], text.filter(classes == NUMBER)
        if len(numbers):
            values = values.copy()
            values[numbers] = _formatted_numbers(text, mark)
            misspelled = np.isnan(values[numbers])
            has_exponent = text.str.contains("[0-9][eE]").to_numpy()  # rules out thousands
            if strict and (index := first_true(misspelled & ~has_exponent)) is not None:
                raise CellError(
                    int(numbers[index]),
                    f"{text[index]!r} does not have the decimal mark {mark!r} of the table. "
                    f"Correct it, or pass {argument('decimal')} to name the mark.",
                )
            others = _formatted_numbers(text.filter(misspelled), _OTHER_MARK[mark])
            values[numbers[misspelled]] = others
        return values, hard[classes == WORD]

    def parse_text(self, cells: pl.Series, known: list[str]) -> tuple[Floats, NDArray[np.intp]]:
        """A faster `parse` for cells that are mostly text, some of it already `known`."""
        is_plain = cells.is_in(known).fill_null(False)
        if not is_plain.all():
            is_long = cells.str.len_bytes() > len("-infinity")
            is_plain |= cells.str.contains(_HAS_NO_NUMBER) & is_long & ~cells.is_in(list(self.na))
        is_word = is_plain.fill_null(False).to_numpy()
        if is_word.all():
            return np.full(len(cells), np.nan), np.arange(len(cells))
        others = np.flatnonzero(~is_word)
        distinct = cells.gather(others).fill_null("").unique()
        numbers, words = self.parse(distinct)
        codes = cells.gather(others).fill_null("").cast(pl.Enum(distinct)).to_physical().to_numpy()
        values, is_word = np.full(len(cells), np.nan), is_word.copy()
        values[others], is_word[others] = numbers[codes], np.isin(codes, words)
        return values, np.flatnonzero(is_word)

    def numbers(self, cells: pl.Series) -> Floats:
        """Parse strictly: a missing value is NaN, and any other text is an error."""
        values, words = self.parse(cells, strict=True)
        if len(words):
            raise CellError(int(words[0]), f"{cells[int(words[0])][:60]!r} is not a number.")
        return values


class Sample(NamedTuple):
    """The cells of the first rows of a table."""

    cells: pl.Series  # in row-major order
    classes: NDArray[np.int8]  # rows × columns
    values: Floats  # rows × columns, from `rough_numbers`

    @classmethod
    def of(cls, cells: pl.Series, width: int, spelling: Spelling) -> "Sample":
        classes, values = spelling.classes(cells), rough_numbers(cells)
        return cls(cells, classes.reshape(-1, width), values.reshape(-1, width))

    @property
    def width(self) -> int:
        return int(self.classes.shape[1])

    def matches(self, pattern: str) -> NDArray[np.bool_]:
        return self.cells.str.contains(pattern).to_numpy().reshape(-1, self.width)


def cells_in(cells: pl.Series, width: int, columns: Sequence[int]) -> pl.Series:
    """Select columns from cells in row-major order."""
    if list(columns) == list(range(width)):
        return cells
    starts = np.arange(0, len(cells), width)
    return cells.gather((starts[:, None] + np.array(columns, dtype=np.intp)).ravel())


def rough_numbers(cells: pl.Series) -> Floats:
    """A rough parse for layout detection: either mark is decimal, and anything else is NaN."""
    return _cast(cells.str.strip_chars().str.replace(",", ".", literal=True))


def _formatted_numbers(text: pl.Series, mark: str) -> Floats:
    """Parse thousands separators, currencies and percentages. NaN for the other decimal mark."""
    bare = _without_units(text)
    digits = bare.str.replace_all(f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
    values = _cast(digits.str.replace_many(["−", ","], ["-", "."]))
    divisors = np.where(text.str.contains("%", literal=True).to_numpy(), 100, 1)
    return np.where(bare.str.contains(_NUMBER[mark]).to_numpy(), values / divisors, np.nan)


def _without_units(text: pl.Series) -> pl.Series:
    """Strip units as spreadsheets do: `$19.99` is 19.99, and accounting `($5)` and `5-` are −5."""
    has_units = text.str.contains(f"%|[0-9][-)]$|{_CURRENCY}")
    if not has_units.any():
        return text
    bare = text.filter(has_units).str.replace(r"^([^0-9(]*)\((.*[0-9].*)\)$", "-$1$2")
    bare = bare.str.replace(rf"^([-+−]?){_CURRENCY}\s*|^([-+−]?)%", "$1$3")
    bare = bare.str.replace(rf"\s*(%|{_CURRENCY})$", "").str.replace("^([0-9][^-]*)-$", "-$1")
    return text.clone().scatter(has_units.arg_true(), bare)


def _cast(cells: pl.Series) -> Floats:
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _stripped(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.strip_chars()


def sizes_of_counts(sample: Sample, columns: Sequence[int]) -> dict[int, float]:
    """The median magnitude of each column that holds large integers."""
    is_number, sizes = sample.classes == NUMBER, abs(sample.values)
    if not (((sizes > _HALFWAY) & (sizes == np.rint(sizes))).sum(axis=0)[list(columns)] > 1).any():
        return {}  # avoids scanning the text
    marked = sample.matches("[.,]") & is_number
    fractional = marked & ~sample.matches(_EITHER_WAY)
    plain = is_number & ~marked & (sizes > 0)
    counts = ~fractional.any(axis=0) & (plain.sum(axis=0) >= _FEWEST)
    ordered = np.sort(np.where(plain, sizes, np.inf), axis=0)
    medians = ordered[plain.sum(axis=0) // 2, np.arange(sample.width)]
    return {c: float(medians[c]) for c in columns if counts[c] and medians[c] > _HALFWAY}


def checked_counts(
    sizes: dict[int, float], columns: Sequence[int], cells: pl.Series, values: Floats
) -> dict[int, float]:
    """The `sizes` of the columns that still hold only plain integers after these rows."""
    usual = np.array([sizes.get(column, 0) for column in columns])
    indices = np.flatnonzero(np.isfinite(values) & (usual > 0))
    text = cells.gather(indices)
    is_odd = text.cast(pl.Int64, strict=False).is_null()
    indices, text = indices[is_odd.to_numpy()], text.filter(is_odd)
    positions, either_way = indices % len(columns), text.str.contains(_EITHER_WAY).to_numpy()
    has_decimals = np.isin(positions, positions[text.str.contains("[.,]").to_numpy() & ~either_way])
    too_small = abs(values.ravel()[indices]) < np.minimum(usual[positions] / _HALFWAY, 1000)
    for i in np.flatnonzero(either_way & too_small & ~has_decimals)[:1].tolist():
        raise CellError(
            int(indices[i]),
            f"{text[i]!r} has the table's decimal mark, but stands among whole numbers of about "
            f"{usual[positions[i]]:.0f}. If it means thousands, remove the mark. If not, name the "
            f"mark with {argument('decimal', '.')} or {argument('decimal', ',')}",
        )
    gone = {columns[position] for position in np.unique(positions)}
    return {column: size for column, size in sizes.items() if column not in gone}
