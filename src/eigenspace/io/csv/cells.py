"""Cells of text as numbers, in the ways that people write them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats, first_true

BLANK, MISSING, NUMBER, WORD = range(4)

# A spreadsheet that took the wrong separator leaves its own in the cells.
_BLANK = r"^[\s,;]*$"
_FORMULA_ERROR = r"#[¡¿]?[^\x00-.1-@a-z]+[!?]|#(NV|N/[BD]|Н/Д|SAKNAS|BRAK)|Err:5[0-9]{2}"
_MISSING = rf"^((?i:na|#?n/a|<na>|-?nan|null|none)|[-–—]+|\.{{1,3}}|[…?:]|{_FORMULA_ERROR})$"
_GROUPING = " '’\u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_CURRENCY = (
    r"([A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|"
    r"BRL|MXN|RUB|ZAR|KRW|TRY|SGD|HKD|[kK]r\.?|zł|Kč|Ft|円|元|руб\.?)"
)
_HAS_NO_NUMBER = r"^\s*[A-Za-z]{4}|[A-Za-z]{4}\s*$|[0-9][-/:][0-9]"  # most text, found quickly
_EITHER_WAY = r"^\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_HALFWAY = 1000**0.5  # a number so many times too small is nearer the others as thousands
_FEWEST = 3  # whole numbers, to tell the size of a column


def _number_pattern(mark: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    digits = f"({whole})([{mark}][0-9]*)?|[{mark}][0-9]+"
    return f"(?i)^[-+−]?(({digits})(e[-+]?[0-9]+)?|inf|infinity)$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


class CellError(ValueError):
    """What is wrong with the cell at `index`. Whoever knows its place completes the message."""

    def __init__(self, index: int, complaint: str):
        super().__init__(complaint)
        self.index = index


class Spelling(NamedTuple):
    na: Sequence[str] = ()  # words for a missing value, besides the usual ones
    decimal: str | None = None  # unknown while every number has been whole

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
        """With the decimal mark that these cells show. `1,234` shows none."""
        if self.decimal:
            return self
        places = cells.str.contains_any([".", ","]).arg_true()
        marked = _without_units(_stripped(cells.gather(places)))
        points, commas = (marked.str.contains(_NUMBER[mark]).to_numpy() for mark in ".,")
        if (points != commas).any():
            return self._replace(decimal="." if points.sum() >= commas.sum() else ",")
        doubtful = points & (doubt_points | marked.str.contains(",").to_numpy())
        if (index := first_true(doubtful)) is not None:
            raise CellError(
                places[index],
                f"{cells[places[index]]!r} is ambiguous: nothing tells whether its mark sets off "
                "thousands or decimals. Name the decimal mark with --decimal . or --decimal ,",
            )
        return self._replace(decimal=".") if points.any() else self

    def parse(self, cells: pl.Series, *, strict: bool = False) -> tuple[Floats, NDArray[np.intp]]:
        """The numbers, with NaN for all else, and the indices of the words.

        A number with the other decimal mark is an error if `strict`, and otherwise read with it.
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
            has_exponent = text.str.contains("[0-9][eE]").to_numpy()  # so it has no thousands
            if strict and (index := first_true(misspelled & ~has_exponent)) is not None:
                raise CellError(
                    int(numbers[index]),
                    f"{text[index]!r} does not have the decimal mark {mark!r} of the table. "
                    "Correct it, or name the mark with --decimal.",
                )
            others = _formatted_numbers(text.filter(misspelled), _OTHER_MARK[mark])
            values[numbers[misspelled]] = others
        return values, hard[classes == WORD]

    def parse_text(self, cells: pl.Series, known: list[str]) -> tuple[Floats, NDArray[np.intp]]:
        """`parse`, for cells that are mostly words, of which some are `known`."""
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
        places = cells.gather(others).fill_null("").cast(pl.Enum(distinct)).to_physical().to_numpy()
        values, is_word = np.full(len(cells), np.nan), is_word.copy()
        values[others], is_word[others] = numbers[places], np.isin(places, words)
        return values, np.flatnonzero(is_word)

    def numbers(self, cells: pl.Series) -> Floats:
        """NaN where a value is missing. A word is an error."""
        values, words = self.parse(cells, strict=True)
        if len(words):
            raise CellError(int(words[0]), f"{cells[int(words[0])][:60]!r} is not a number.")
        return values


class Sample(NamedTuple):
    """The cells of the first rows of a table."""

    cells: pl.Series  # row after row
    classes: NDArray[np.int8]  # rows × columns
    values: Floats  # likewise, and rough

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
    """Those of some columns, where cells come row after row."""
    if list(columns) == list(range(width)):
        return cells
    starts = np.arange(0, len(cells), width)
    return cells.gather((starts[:, None] + np.array(columns, dtype=np.intp)).ravel())


def rough_numbers(cells: pl.Series) -> Floats:
    """Good enough to judge a layout by: either mark is decimal, and all else is NaN."""
    return _cast(cells.str.strip_chars().str.replace(",", ".", literal=True))


def _formatted_numbers(text: pl.Series, mark: str) -> Floats:
    """With thousands set off, a currency or a percent sign. NaN for those of the other mark."""
    bare = _without_units(text)
    digits = bare.str.replace_all(f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
    values = _cast(digits.str.replace_many(["−", ","], ["-", "."]))
    divisors = np.where(text.str.contains("%", literal=True).to_numpy(), 100, 1)
    return np.where(bare.str.contains(_NUMBER[mark]).to_numpy(), values / divisors, np.nan)


def _without_units(text: pl.Series) -> pl.Series:
    """As a spreadsheet stores them: `$19.99` is 19.99, and accountants' `($5)` and `5-` are −5."""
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
    """The usual size of each of the columns that hold large numbers without decimals."""
    is_number, sizes = sample.classes == NUMBER, abs(sample.values)
    if not (((sizes > _HALFWAY) & (sizes == np.rint(sizes))).sum(axis=0)[list(columns)] > 1).any():
        return {}  # without a look at the text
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
    """The `sizes` of the columns that still hold only plain whole numbers, after these rows."""
    usual = np.array([sizes.get(column, 0) for column in columns])
    places = np.flatnonzero(np.isfinite(values) & (usual > 0))
    text = cells.gather(places)
    is_odd = text.cast(pl.Int64, strict=False).is_null()
    places, text = places[is_odd.to_numpy()], text.filter(is_odd)
    homes, either_way = places % len(columns), text.str.contains(_EITHER_WAY).to_numpy()
    has_decimals = np.isin(homes, homes[text.str.contains("[.,]").to_numpy() & ~either_way])
    too_small = abs(values.ravel()[places]) < np.minimum(usual[homes] / _HALFWAY, 1000)
    for i in np.flatnonzero(either_way & too_small & ~has_decimals)[:1].tolist():
        raise CellError(
            int(places[i]),
            f"{text[i]!r} has the table's decimal mark, but stands among whole numbers of about "
            f"{usual[homes[i]]:.0f}. If it means thousands, remove the mark. If not, name the "
            "mark with --decimal . or --decimal ,",
        )
    gone = {columns[home] for home in np.unique(homes)}
    return {column: size for column, size in sizes.items() if column not in gone}
