"""Chooses which columns of a file are analysed, passed through as labels, or left out."""

import difflib
import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from eigenspace.io.reader import BESIDE_VECTORS, EMPTY, PADDING, TEXT, Reader, Selection, listed
from eigenspace.parameters import argument
from eigenspace.sources.read_options import SAVED, ReadOptions

_MOST_COMPARED = 10_000  # names to search for a spelling suggestion


class Choice(NamedTuple):
    selection: Selection
    weights: int | None
    set_aside: dict[str, str]  # for each column that is not analysed, the reason
    guessed: dict[str, str]  # the numeric ones among them that no option excluded
    open: Sequence[int]  # the columns whose role decides whether they are analysed


def choose(
    reader: Reader, roles: Mapping[int, str], options: ReadOptions, exactly: Sequence[str] | None
) -> Choice:
    """The columns that the options ask for, or `exactly` those of a model."""
    everything = range(reader.n_columns)
    asked = options.columns or options.include or options.exclude or options.label
    if not (roles or asked or options.weights) and exactly in (None, reader.names):
        return Choice(Selection(everything), None, {}, {}, () if exactly else everything)
    if reader.grid and (
        options.columns
        or options.include
        or options.weights
        or Finder(reader).find_columns([*options.exclude, *options.label])
    ):
        raise ValueError(
            f"{reader.name} is a field, whose points are not chosen as columns. Mask them with "
            "xarray."
        )
    finder = Finder(reader)
    given = dict.fromkeys(finder.find_columns(options.exclude), "excluded")
    given |= dict.fromkeys(finder.find_columns(options.label), "label")
    weights = finder.find_one(options.weights) if options.weights else None
    if weights is not None:
        given[weights] = "weights"
    numeric: Sequence[int]
    rest, undecided = "not in the model", []
    if exactly is not None and reader.names is not None:
        numeric = finder.exactly(exactly)
    elif exactly is not None:
        wanted = finder.find(options.columns)
        offered = [c for c in wanted or everything if c not in given]
        numeric = finder.without_header(exactly, offered, in_order=bool(wanted))
    else:
        wanted, rest = finder.find(options.columns) or list(everything), "not chosen"
        named = {*finder.find(options.include), *finder.find(options.columns, skip=everything)}
        wanted = [c for c in dict.fromkeys([*wanted, *sorted(named)]) if c not in given]
        numeric = [c for c in wanted if c in named or c not in roles]
        undecided = [c for c in wanted if c not in named]
    chosen = set(numeric)
    reasons = {c: given.get(c) or roles.get(c) or rest for c in everything if c not in chosen}
    if reader.annotations or reader.grid:  # its columns are too many to list or to carry
        return Choice(Selection(numeric), weights, {}, {}, ())
    set_aside = {finder.name_of(c): why for c, why in reasons.items() if why != PADDING}
    guesses = (c for c in undecided if reasons.get(c, TEXT) not in (TEXT, EMPTY, PADDING))
    guessed = {
        finder.name_of(c): reasons[c]
        for c in guesses
        if c in reader.typeless or reasons[c] == BESIDE_VECTORS
    }
    left = {PADDING, "excluded", "not chosen"}
    carried = [
        c
        for c, why in reasons.items()
        if why == "label" or not (why in left or c in reader.vectors)
    ]
    return Choice(Selection(numeric, carried), weights, set_aside, guessed, undecided)


def require_columns(reader: Reader, choice: Choice, options: ReadOptions) -> None:
    if not choice.selection.numeric:
        described = [f"{name} ({why})" for name, why in choice.set_aside.items()]
        raise ValueError(
            f"{reader.name} has no numeric column to analyse, only {listed(described)}. "
            f"Pass {argument('columns')} to name some."
        )
    lists = list(dict.fromkeys(reader.vectors[c] for c in choice.open if c in reader.vectors))
    if len(lists) > 1 and not options.columns:
        raise ValueError(
            f"{reader.name} has several columns of lists: {listed(lists)}. Choose those to "
            f"analyse, as with {argument('columns', lists[0])}"
        )


def align(reader: Reader, first: Reader) -> Sequence[int | None]:
    """The index in `reader` of each column of the `first` file. Only padding may differ."""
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


class Finder:
    """Finds columns by name, position from 1, range `first:last` of either, or pattern `x*`."""

    def __init__(self, reader: Reader):
        self._reader = reader
        self._names = [reader.column_name(column) for column in range(reader.n_columns)]
        self._indices = {name: column for column, name in enumerate(self._names)}

    def split(self, terms: Sequence[str]) -> list[str]:
        """Split comma-separated terms."""
        lists = ([term] if term in self._indices else term.split(",") for term in terms)
        return [piece.strip() for pieces in lists for piece in pieces]

    def find(self, terms: Sequence[str], skip: Container[int] = ()) -> list[int]:
        """A term that matches several columns leaves out those in `skip`."""
        found = []
        for piece in self.split(terms):
            columns = self.matches(piece)
            if not columns:
                raise self._unknown(piece)
            found += [c for c in columns if len(columns) == 1 or c not in skip]
        return list(dict.fromkeys(found))

    def find_columns(self, terms: Sequence[str]) -> list[int]:
        """`find`, for terms that may also name the reader's annotations."""
        return self.find(
            [term for term in self.split(terms) if term not in self._reader.annotations]
        )

    def name_of(self, column: int) -> str:
        """The column's name. An element of a list column has the name of the list."""
        return self._reader.vectors.get(column, self._names[column])

    def names_of(self, columns: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(map(self.name_of, columns)))

    def find_one(self, term: str) -> int:
        if (column := self._single(term)) is None:
            raise self._unknown(term)
        return column

    def exactly(self, names: Sequence[str]) -> list[int]:
        folded = {_folded(name): column for column, name in enumerate(self._names)}
        found = [self._indices.get(name, folded.get(_folded(name))) for name in names]
        if None in found or len(set(found)) < len(found):
            lacking = [name for name in names if name not in self._indices]
            raise ValueError(
                f"{self._reader.name} lacks {listed(lacking)}, which the model needs. "
                f"It has {listed(self._names)}."
            )
        return found  # type: ignore[return-value]

    def without_header(
        self, names: Sequence[str], offered: list[int], *, in_order: bool
    ) -> Sequence[int]:
        """The model's `column_N` names, or else all `offered` columns, whatever they contain."""
        found = [self._indices.get(name, -1) for name in names]
        if in_order or not set(found) <= set(offered):
            filled = [column for column in offered if self._reader.aside.get(column) != PADDING]
            found = offered if len(offered) == len(names) else filled
        if len(found) != len(names):
            raise ValueError(
                f"{self._reader.name} has {len(found):,} columns without names, and the model has "
                f"{len(names):,}: {listed(names)}. Pass {argument('columns')} to choose those."
            )
        everything = range(len(self._names))
        return everything if found == list(everything) else found

    def matches(self, term: str) -> Sequence[int]:
        if (column := self._single(term)) is not None:
            return [column]
        for colon in re.finditer(":", term):
            first, last = self._single(term[: colon.start()]), self._single(term[colon.end() :])
            if first is not None and last is not None:
                return range(first, last + 1)
        # The name of a list column also matches its elements.
        pattern = re.compile(".*".join(map(re.escape, term.split("*"))) + r"(\[\d+\])?")
        return [column for column, name in enumerate(self._names) if pattern.fullmatch(name)]

    def _single(self, term: str) -> int | None:
        if term.isdecimal() and term not in self._indices and 1 <= int(term) <= len(self._names):
            return int(term) - 1
        return self._indices.get(term)

    def _unknown(self, term: str) -> ValueError:
        near = difflib.get_close_matches(term, self._names[:_MOST_COMPARED], n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has {listed(self._names, 20)}."
        return ValueError(f"{self._reader.name} has no column {term!r}. {hint}")


def _folded(name: str) -> str:
    """Ignore case, and the quotes that stop a spreadsheet from evaluating a name as a formula."""
    return name.replace("'", "").casefold()


def options_to_save(options: ReadOptions, reader: Reader) -> ReadOptions:
    """The options to save, with columns by name. The model's names record the chosen variables."""
    saved = {name: getattr(options, name) for name in SAVED}
    if not options.transpose:
        saved |= {"include": (), "exclude": ()}
    if any(saved[name] for name in ("weights", "label", "include", "exclude")):
        finder = Finder(reader)
        for name in ("label", "include", "exclude"):
            saved[name] = finder.names_of(finder.find_columns(saved[name]))
        saved["weights"] = options.weights and reader.column_name(finder.find_one(options.weights))
    return ReadOptions(**saved, grid=reader.grid, n_totalled=reader.n_totalled)


def merged_options(
    given: ReadOptions,
    saved: ReadOptions,
    reader: Reader,
    names: Sequence[str] | None,
    n_columns: int,
) -> tuple[ReadOptions, list[str]]:
    """The options for reading a new file for a model with these columns, and notes on them."""
    if not any(saved):
        return given, []
    own = set(map(reader.column_name, range(reader.n_columns)))
    if names is None or reader.names is None:  # a square matrix is read as the first one was
        is_upright = reader.n_columns == n_columns != reader.n_rows
    else:
        is_upright = own.issuperset(names)
    if saved.transpose and (given.transpose is False or (is_upright and not given.transpose)):
        saved = saved._replace(transpose=False, label=(), include=(), exclude=())
    if is_upright and reader.names is None:  # it has exactly the model's columns
        own = set()
    present = {
        option: [name for name in getattr(saved, option) if name in own or f"{name}[0]" in own]
        for option in ("label", "include", "exclude")
    }
    notes = []
    if saved.weights and given.weights is None and saved.weights not in own:
        notes.append(f"{reader.name} has no column {saved.weights!r}, so each row counts once.")
        saved = saved._replace(weights=None)
    return given.with_saved(saved._replace(**present)), notes  # type: ignore[arg-type]
