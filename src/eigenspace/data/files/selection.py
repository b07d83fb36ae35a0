"""Which columns of a file are analysed, which are carried along, and which are left out."""

import difflib
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.reader import EMPTY, PADDING, Reader, Selection, listed

_MOST_COMPARED = 10_000  # names, in the search for a misspelled one


class Choice(NamedTuple):
    selection: Selection
    weights: int | None
    set_aside: dict[str, str]  # why each other column is not analysed


def choose(reader: Reader, options: ReadOptions, exactly: Sequence[str] | None = None) -> Choice:
    """The columns that the options ask for, or `exactly` those of a model."""
    asked = options.columns or options.exclude or options.label or options.weights
    if not (reader.aside or asked) and exactly in (None, reader.names):
        return Choice(Selection(range(reader.n_columns)), None, {})
    finder = Finder(reader)
    given = dict.fromkeys(finder.find(options.exclude), "excluded")
    given |= dict.fromkeys(finder.find(options.label), "label")
    weights = None if options.weights is None else finder.find_one(options.weights)
    if weights is not None:
        given[weights] = "weights"
    if exactly is not None:
        numeric, rest = finder.exactly(exactly), "not in the model"
    else:
        wanted = finder.find(options.columns, patterns_skip=reader.aside)
        everything = (column for column in range(reader.n_columns) if column not in reader.aside)
        numeric, rest = [c for c in wanted or everything if c not in given], "not chosen"
    chosen = set(numeric)
    reasons = {
        column: given.get(column) or reader.aside.get(column) or rest
        for column in range(reader.n_columns)
        if column not in chosen
    }
    set_aside = {reader.column_name(c): why for c, why in reasons.items() if why != PADDING}
    if not numeric:
        described = [f"{name} ({why})" for name, why in set_aside.items()]
        raise ValueError(
            f"{reader.name} has no numeric column to analyse, only {listed(described)}. "
            "Name some with --columns."
        )
    carried = [c for c, why in reasons.items() if why not in (PADDING, "excluded", "not chosen")]
    is_guess = exactly is None and not options.columns
    guessed = [c for c in reasons if c not in given and (is_guess or reasons[c] == PADDING)]
    return Choice(Selection(numeric, carried, guessed), weights, set_aside)


def align(reader: Reader, first: Reader) -> Sequence[int | None]:
    """Where each column of the `first` file lies in another. Only padding may differ."""
    same_shape = (reader.n_columns, reader.image_shape) == (first.n_columns, first.image_shape)
    if same_shape and reader.names == first.names:
        return range(first.n_columns)
    ours, theirs = (
        {r.column_name(c): c for c in range(r.n_columns) if r.aside.get(c) != PADDING}
        for r in (first, reader)
    )
    lacking, extra = ([n for n in a if n not in b] for a, b in ((ours, theirs), (theirs, ours)))
    if lacking or extra or reader.image_shape != first.image_shape:
        faults = [f"lacks {listed(lacking)}"] * bool(lacking)
        faults += [f"has {listed(extra)}"] * bool(extra)
        raise ValueError(
            f"{reader.name} does not have the columns of {first.name}: it "
            f"{', and '.join(faults) or 'has another shape'}. Files that form one table must agree."
        )
    return [theirs.get(first.column_name(column)) for column in range(first.n_columns)]


def without_filled(first: Reader, other: Reader, places: Sequence[int | None]) -> dict[int, str]:
    """The columns to set aside, less those that are empty in one file and numeric in the other."""
    return {c: why for c, why in first.aside.items() if why != EMPTY or places[c] in other.aside}


class Finder:
    """Columns by name, by place from 1, as a range `first:last` of either, or as a pattern `x*`."""

    def __init__(self, reader: Reader):
        self._reader = reader
        self._names = [reader.column_name(column) for column in range(reader.n_columns)]
        self._places = {name: column for column, name in enumerate(self._names)}

    def find(self, terms: Sequence[str], patterns_skip: Container[int] = ()) -> list[int]:
        """A term may also list several, with commas."""
        pieces = [
            p for term in terms for p in ([term] if term in self._places else term.split(","))
        ]
        found = []
        for piece in map(str.strip, pieces):
            columns = self.matches(piece)
            if not columns:
                raise self._unknown(piece)
            found += [c for c in columns if len(columns) == 1 or c not in patterns_skip]
        return list(dict.fromkeys(found))

    def find_one(self, term: str) -> int:
        if (column := self._single(term)) is None:
            raise self._unknown(term)
        return column

    def exactly(self, names: Sequence[str]) -> list[int]:
        folded = {name.casefold(): column for column, name in enumerate(self._names)}
        found = [self._places.get(name, folded.get(name.casefold())) for name in names]
        if None in found or len(set(found)) < len(found):
            lacking = [name for name in names if name not in self._places]
            raise ValueError(
                f"{self._reader.name} lacks {listed(lacking)}, which the model needs. "
                f"It has {listed(self._names)}."
            )
        return found  # type: ignore[return-value]

    def matches(self, term: str) -> Sequence[int]:
        if (column := self._single(term)) is not None:
            return [column]
        for colon in re.finditer(":", term):
            first, last = self._single(term[: colon.start()]), self._single(term[colon.end() :])
            if first is not None and last is not None:
                return range(first, last + 1)
        # The elements of a column of vectors go by its name too.
        pattern = re.compile(".*".join(map(re.escape, term.split("*"))) + r"(\[\d+\])?")
        return [column for column, name in enumerate(self._names) if pattern.fullmatch(name)]

    def _single(self, term: str) -> int | None:
        if term.isdecimal() and term not in self._places and 1 <= int(term) <= len(self._names):
            return int(term) - 1
        return self._places.get(term)

    def _unknown(self, term: str) -> ValueError:
        near = difflib.get_close_matches(term, self._names[:_MOST_COMPARED], n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has {listed(self._names, 20)}."
        return ValueError(f"{self._reader.name} has no column {term!r}. {hint}")
