"""Combines files into one table. Only this module decides which rows and columns are data.

Column roles are inferred from the first rows, and the first full pass verifies them against the
profile of all rows. If they were wrong, that pass raises `MisjudgedError` and the next pass uses
the corrected roles. Small tables are verified when they are opened.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from eigenspace.backend import tuning
from eigenspace.backend.arrays import Array, first_true, is_sparse
from eigenspace.backend.threads import prefetch
from eigenspace.io.csv.cells import Spelling
from eigenspace.io.profile import MOST_WORDS, Profile
from eigenspace.io.reader import (
    EMPTY,
    PADDING,
    Indices,
    Part,
    Reader,
    Selection,
    Words,
    listed,
)
from eigenspace.io.roles import SHORTEST_COUNTER, Rules, consecutive
from eigenspace.io.selection import align, choose, require_columns
from eigenspace.io.streams import Pace
from eigenspace.io.totals import NAMING_COLUMNS, Totals
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions

_LONGEST_WORD = 60


class MisjudgedError(ValueError):
    """Later rows contradicted what was inferred from the first rows."""


class Dataset:
    def __init__(
        self,
        readers: Sequence[Reader],
        options: ReadOptions,
        pace: Pace,
        names: Sequence[str] | None = None,
    ):
        """`names` are a model's columns. Without them, the options and the role rules choose."""
        self.readers, self._options, self._pace, self._names = readers, options, pace, names
        first = readers[0]
        self._indices = [align(reader, first) for reader in readers]
        marks = {reader.decimal for reader in readers}
        self.codes, self._real = (_numbers(words, marks) for words in (options.na, options.not_na))
        self._can_reread = all(reader.rereadable or reader.is_held for reader in readers)
        self._totals = [Totals(r.name, options, can_reread=self._can_reread) for r in readers]
        self._rules = Rules(first, transposed=bool(options.transpose))
        profile, (columns, head) = self._rules.new_profile(), first.head(options.na)
        profile.add(np.array(columns, dtype=np.intp), self._without_codes(head))
        self._roles = {**first.aside, **self._rules.roles(profile, columns, {}, set())}
        self.choice = choose(first, self._roles, options, names)
        self.is_checked = not any(reader.is_table for reader in readers)
        self.n_revisions = 0  # corrections of the inference; each invalidates a pass
        self._check: _Check | None = None  # of the last pass
        self._parts: list[list[Part]] | None = None  # cached by `check` for the next pass
        if self._can_reread and (self.is_small or options.drop_totals or not self.numeric):
            with suppress(ValueError):  # every pass raises it again
                self.check()
        require_columns(first, self.choice, options)

    @property
    def numeric(self) -> Sequence[int]:
        return self.choice.selection.numeric

    @property
    def is_small(self) -> bool:
        return (
            sum(reader.n_rows * reader.n_columns for reader in self.readers) <= tuning.SMALL_CELLS
        )

    @property
    def notes(self) -> list[str]:
        """What was assumed or skipped."""
        notes = [note for reader in self.readers for note in reader.notes]
        for locations in (list(totals.places.values()) for totals in self._totals if totals.places):
            more = f", and {len(locations) - 1:,} more such rows" * (len(locations) > 1)
            notes.append(f"{locations[0]}: left out a row of totals{more}.")
        return notes

    def dtype(self) -> np.dtype:
        pairs = zip(self.readers, self._indices, strict=True)
        return np.result_type(*{reader.dtype(_moved(self.numeric, own)) for reader, own in pairs})

    def whole(self) -> Part | None:
        """All rows at once, if they are available without a pass."""
        first, *others = self.readers
        is_plain = self.is_checked and not (others or self.codes or self._totals[0].places)
        return first.whole(self._selection(0, ())) if is_plain else None

    def check(self) -> None:
        """Read all rows now, so that no later pass raises `MisjudgedError`."""
        while self._can_reread and not (self.is_checked or self._pace.stopped):
            with suppress(MisjudgedError):
                keep, files = self.is_small, self.files(labelled=self.is_small)
                parts = [[part for part in parts if keep] for _, parts in files]
                self._parts = parts if keep else None

    def check_so_far(self) -> None:
        """Validate the rows read by a pass that was stopped early."""
        if self._check and not self.is_checked:
            self._require_numbers(self._check.profile, self.numeric)

    def files(self, *, labelled: bool) -> Iterator[tuple[Reader, Iterator[Part]]]:
        """The parts of each file. Weights, if any, are the last column of the values."""
        if self._parts is not None:
            held, self._parts = self._parts, None
            yield from zip(self.readers, map(iter, held), strict=True)
            return
        carried = self.choice.selection.labels if labelled else ()
        self._check = check = _Check(self._rules, self._watched(), self.numeric, self._weighted)
        naming = [c for c, why in self._roles.items() if why not in (EMPTY, PADDING)]
        naming = sorted({0, *naming, *self.choice.selection.labels} - {*check.numeric})
        for file, reader in enumerate(self.readers):
            extra = [] if self.is_checked else [*check.aside, *naming[:NAMING_COLUMNS]]
            extra = [c for c in dict.fromkeys(extra) if c not in carried]
            extra = [c for c in extra if self._indices[file][c] is not None and reader.is_table]
            yield reader, self._parts_of(file, carried, extra, check)
        if not (self.is_checked or self._pace.stopped) or check.has_fault:
            self._judge(check)

    @property
    def _weighted(self) -> list[int]:
        return [] if self.choice.weights is None else [self.choice.weights]

    def _watched(self) -> list[int]:
        """The columns whose role the rules decide."""
        typeless: set[int] = set()
        for reader, indices in zip(self.readers, self._indices, strict=True):
            if own := set(reader.typeless):
                typeless.update(column for column in self.choice.open if indices[column] in own)
        return sorted(typeless)

    def _selection(self, file: int, labels: Sequence[int]) -> Selection:
        numeric = [*self.numeric, *self._weighted] if self._weighted else self.numeric
        indices = self._indices[file]
        return Selection(_moved(numeric, indices), _moved(labels, indices), self._options.na)

    def _parts_of(
        self, file: int, carried: Sequence[int], extra: Sequence[int], check: "_Check"
    ) -> Iterator[Part]:
        """The parts of one file. The `extra` label columns are read only for verification."""
        reader, totals = self.readers[file], self._totals[file]
        unwanted = set(map(self.readers[0].column_name, extra))

        def read() -> Iterator[Part]:
            parts = reader.parts(self._selection(file, [*carried, *extra]))
            return map(self._without_codes, prefetch(parts) if reader.rereadable else parts)

        is_live = self._options.lenient and not reader.rereadable
        is_searched = reader.is_table and not (self.is_checked or self._options.keep_totals)
        for part in (
            totals.searched(read) if is_searched and not is_live else totals.skipped(read())
        ):
            n_good = self._inspect(file, part, check)
            if n_good and not check.has_fault:
                if unwanted:
                    kept = [cells for cells in part.labels if cells.name not in unwanted]
                    part = part._replace(labels=pl.DataFrame(kept))
                yield part.cut(slice(0, n_good))
            check.has_fault |= n_good < part.n_rows
            if check.has_fault and not self._can_reread:
                self._judge(check)
        check.end_file()
        if is_searched and totals.misjudgement:
            check.misjudged, self.n_revisions = totals.misjudgement, self.n_revisions + 1

    def _inspect(self, file: int, part: Part, check: "_Check") -> int:
        """Add a part to the profile, and return the number of rows before its first bad row."""
        n_good = int(part.words.rows[0]) if len(part.words.rows) else part.n_rows
        reader = self.readers[file]
        if (self.is_checked and n_good == part.n_rows) or not reader.typeless:
            return n_good
        check.add(check.indices, part)
        spelling, names = Spelling(self._options.na, reader.decimal), set(part.labels.columns)
        aside = {}
        for column in check.aside:
            if (name := self.readers[0].column_name(column)) in names:
                known = list(check.profile.words.get(column, ()))
                aside[column] = _parsed(part.labels.get_column(name), spelling, known, part)
                check.add(np.array([column]), self._without_codes(aside[column]))
        if reader.rereadable:
            return n_good
        # A pipe cannot be read again, so verify each part before it is used.
        for column in set() if self._can_reread else set(aside) - set(self._roles_by(check)):
            was_empty = self._roles[column] == EMPTY
            row = first_true(~np.isnan(aside[column].values)) if was_empty else part.n_rows - 1
            n_good, check.place = min(n_good, row or 0), part.place(row or 0)
        codes = list(map(float, self._suspect_codes(check.profile, self.numeric)))
        row = first_true(np.isin(part.values, codes).sum(axis=1) > 0) if codes else None
        return n_good if row is None else min(row, n_good)

    def _without_codes(self, part: Part) -> Part:
        if not self.codes:
            return part
        return part._replace(values=_with_nan_for(self.codes, part.values), written=part.values)

    def _roles_by(self, check: "_Check") -> dict[int, str]:
        return self._rules.roles(check.profile, check.watched, self._roles, check.counters)

    def _judge(self, check: "_Check") -> None:
        if check.misjudged:
            raise MisjudgedError(check.misjudged)
        first, roles = self.readers[0], self._roles_by(check)
        choice = choose(first, roles, self._options, self._names)
        self._require_numbers(check.profile, choice.selection.numeric)
        changed = sorted(set(self.numeric) ^ set(choice.selection.numeric))
        if self._can_reread or not changed:
            self._roles, self.choice = roles, choice
        if changed:
            self.n_revisions += 1
            name = first.column_name(changed[0])
            raise MisjudgedError(
                f"{check.place or first.name}: the first rows gave a wrong idea of column "
                f"{name!r}. Pass {argument('include', [name])} to analyse it, or "
                f"{argument('label', [name])} "
                "to set it aside."
            )
        self.is_checked = True

    def _suspect_codes(self, profile: Profile, columns: Sequence[int]) -> dict[str, np.ndarray]:
        found = {} if self._options.lenient else profile.codes.suspects(np.asarray(columns, int))
        return {code: own for code, own in found.items() if float(code) not in self._real}

    def _require_numbers(self, profile: Profile, columns: Sequence[int]) -> None:
        """Report all non-numeric cells and missing-value codes at once, so one fix is enough."""
        first, codes = self.readers[0], self._suspect_codes(profile, columns)
        wordy = [column for column in [*columns, *self._weighted] if column in profile.words]
        words: dict[str, str] = {}
        for column in wordy:
            for word, place in profile.words[column].items():
                words.setdefault(word, f"{place}, column {first.column_name(column)!r}")
        if not (words or codes):
            return
        faults, otherwise = [], []
        if words:
            (word, place), *others = words.items()
            shown = [word[:_LONGEST_WORD] for word, _ in others]
            nor = f", nor {'are' if others[1:] else 'is'} {listed(shown, 20)}" * bool(others)
            faults.append(f"{place}: {word[:_LONGEST_WORD]!r} is not a number{nor}.")
            labels = argument("label", [*map(first.column_name, wordy[:20])])
            otherwise.append(f"Correct any other word, or pass {labels} to set the text aside.")
        if codes:
            affected = sorted({int(column) for own in codes.values() for column in own})
            faults.append(
                f"{first.name}: {' and '.join(codes)} may stand for a missing value, far from the "
                f"other values of {listed(list(map(first.column_name, affected)))}."
            )
            otherwise.append(f"Pass {argument('not_na', [*codes])} for real values.")
        if len(words) <= MOST_WORDS and all(len(word) <= _LONGEST_WORD for word in words):
            faults.append(f"Pass {argument('na', [*words, *codes])} for missing values.")
        raise ValueError(" ".join(faults + otherwise))


class _Check:
    """The evidence that one pass collects to verify the column roles."""

    def __init__(
        self, rules: Rules, watched: list[int], numeric: Sequence[int], weights: list[int]
    ):
        self._rules, self.watched, self.numeric = rules, watched, [*numeric, *weights]
        self.indices = np.array(self.numeric, dtype=np.intp)
        self.aside = sorted(set(watched) - set(numeric))
        self.profile = rules.new_profile()
        self.has_fault, self.misjudged, self.place = False, "", ""
        self._file: Profile | None = None  # None in the first file, or if no counter is possible
        self._consecutive: set[int] | None = None  # in each file so far
        self._longest = 0

    @property
    def counters(self) -> set[int]:
        """The columns that are row counters in every file."""
        return self._consecutive or set() if self._longest >= SHORTEST_COUNTER else set()

    def add(self, columns: Indices, part: Part) -> None:
        self.profile.add(columns, part)
        if self._file is not None:
            self._file.add(columns, part)

    def end_file(self) -> None:
        if self._consecutive != set():
            last = self._file or self.profile
            own, self._longest = consecutive(last, 1), max(self._longest, last.n_numbers.max())
            self._consecutive = own if self._consecutive is None else own & self._consecutive
        self._file = self._rules.new_profile() if self._consecutive else None


def _parsed(cells: pl.Series, spelling: Spelling, known: list[str], part: Part) -> Part:
    """Parse a column that was read as a label into numbers and non-numeric cells."""
    cells = cells.alias("")  # Polars reads some names as regexes
    if cells.dtype.is_numeric():
        return Part(cells.cast(pl.Float64).to_numpy()[:, None], part.labels, part.place)
    values, rows = spelling.parse_text(cells := cells.cast(pl.String), known)
    words = Words(rows, np.zeros_like(rows), cells.gather(rows))
    return Part(values[:, None], part.labels, part.place, words)


def _moved(columns: Sequence[int], indices: Sequence[int | None]) -> Sequence[int]:
    if isinstance(indices, range):
        return columns
    return [index for column in columns if (index := indices[column]) is not None]


def _numbers(words: Sequence[str], marks: set[str | None]) -> list[float]:
    """The `words` that parse as numbers, given the decimal marks of the tables."""
    numbers = []
    for word in words:
        try:
            numbers.append(float(word.replace(",", ".") if "," in marks else word))
        except ValueError:
            if re.fullmatch(r"[-+0-9. ]+(,[-+0-9. ]+)+", word):
                raise ValueError(
                    f"{argument('na', [word])} could be one number or several. Pass each on its "
                    "own, and write them without commas."
                ) from None
    return numbers


def _with_nan_for(codes: list[float], values: Array) -> Array:
    values = values.astype(values.dtype if values.dtype.kind == "f" else np.float64)
    cells = values.data if is_sparse(values) else values
    with np.errstate(over="ignore"):
        cells[np.isin(cells, np.array(codes).astype(cells.dtype))] = np.nan
    return values
