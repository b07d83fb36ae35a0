"""Detects which rows of a file a model has already seen, even if the file was renamed.

A fingerprint holds marks: digests of a file's first 4, 16, 64, … rows, and of all fitted rows. A
file that matches every mark contains those rows, perhaps followed by new ones.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, is_sparse, to_host
from eigenspace.io.profile import mixed
from eigenspace.io.reader import Part, Reader
from eigenspace.parameters import argument
from eigenspace.sources.provenance import UNKNOWN, Fingerprint, Learned

_FIRST_MARK = 4
_REGULAR_MARKS = frozenset(_FIRST_MARK * 4**power for power in range(24))
_MOST_OTHER_MARKS = 16  # the lengths that a growing file had in earlier runs
_STRONGLY_HASHED = 16  # rows
_CONCLUSIVE = 12  # rows that differ from the previous row. Fewer could match by chance.
_MOST_HELD = 1 << 22  # cells

Digests = NDArray[np.uint64]


class ChangedFileError(ValueError):
    """A file starts like one that the model has seen, and then differs."""


class _Run(NamedTuple):
    start: int  # within the file
    part: Part
    digests: Digests  # of the file's prefix that ends at each of these rows


class Tracker:
    """Tracks the files of one pass, and keeps `learned` up to date with the rows that were used."""

    def __init__(self, learned: Learned, *, again: bool):
        """With `again`, every row counts as new."""
        self.learned, self._again = learned, again
        self.notes: list[str] = []
        self._run: _Run | None = None  # the most recently yielded new rows

    def follow(self, reader: Reader, parts: Iterable[Part]) -> Iterator[tuple[Part, bool]]:
        """The parts of one file, each with whether its rows are new."""
        self._reader = reader
        if reader.has_file_per_row:
            yield from self._follow_rows(parts)
            return
        self._match = match = _Match(Learned() if self._again else self.learned, reader)
        self._marks: dict[int, int] = {}  # of this file, except the final one
        self._current: Fingerprint | None = None
        for run, is_new in match.resolved(parts):
            if is_new and not self._current and match.base:
                self._current, self._marks = match.base, dict(match.base.marks)
            yield from self._hand_over(run, is_new)
        if match.n_known == match.n_rows > 0:
            self.notes.append(f"{reader.name}: skipped, as the model has its rows already.")
        elif match.n_known:
            self.notes.append(
                f"{reader.name}: the model has its first {match.n_known:,} rows already, so only "
                f"the {match.n_rows - match.n_known:,} after them are new."
            )

    def advance(self, n_rows: int) -> None:
        """Record the first `n_rows` rows of the last part as fitted."""
        if self._run is None or not n_rows:
            return
        start, _, digests = self._run
        if self._reader.has_file_per_row:
            for digest in digests[:n_rows].tolist():
                self.learned.add(Fingerprint(((1, digest),)))
            return
        stop = start + n_rows
        self._marks |= {n: int(digests[n - start - 1]) for n in _REGULAR_MARKS if start < n <= stop}
        ends = {stop: int(digests[n_rows - 1])}
        if self._reader.ends_mid_line and n_rows > 1:  # the last line may still be being written
            ends = {stop - 1: int(digests[n_rows - 2]), stop: UNKNOWN}
        if self._reader.rereadable or stop >= self._match.conclusive_from:
            if self._current:
                self.learned.discard(self._current)
            self._current = _thinned(self._marks | ends, self._match.signature)
            self.learned.add(self._current)

    def _hand_over(self, run: _Run, is_new: bool) -> Iterator[tuple[Part, bool]]:
        self._run = run if is_new else None
        yield run.part, is_new
        self.advance(run.part.n_rows)
        self._run = None

    def _follow_rows(self, parts: Iterable[Part]) -> Iterator[tuple[Part, bool]]:
        earlier, n_known = Learned(() if self._again else self.learned), 0
        for part in parts:
            digests = _strong_hashes(part.values)
            is_new = np.array([not earlier.starting_with((1, d)) for d in digests.tolist()])
            n_known += int((~is_new).sum())
            edges = [0, *(np.flatnonzero(np.diff(is_new)) + 1).tolist(), part.n_rows]
            for rows in map(slice, edges, edges[1:]):
                run = _Run(0, part.cut(rows), digests[rows])
                yield from self._hand_over(run, bool(is_new[rows.start]))
        if n_known:
            name = self._reader.name
            self.notes.append(f"{name}: skipped {n_known:,} images that the model has already.")


class _Match:
    """Matches a file against the fingerprints that have the same first rows."""

    def __init__(self, learned: Learned, reader: Reader):
        self.n_rows = self.n_known = 0
        self.base: Fingerprint | None = None  # of the rows already seen
        self.signature = int(_digest(reader.signature.encode())[0])
        self.conclusive_from = np.inf  # the prefix length that rules out a chance match
        self._learned, self._reader = learned, reader
        self._open: list[Fingerprint] = []  # those that match so far and cover more rows
        self._n_matched = self._n_changes = 0
        self._digest, self._last_hash = np.zeros((2, 1), dtype=np.uint64)

    def resolved(self, parts: Iterable[Part]) -> Iterator[tuple[_Run, bool]]:
        """The rows, buffered until it is clear whether they are new."""
        held: list[_Run] = []
        n_skipped, may_match = 0, any(True for _ in self._learned)
        for part in parts:
            held.append(run := self._hashed(part))
            self._compare(run)
            if not self._open and (self.n_rows >= _FIRST_MARK or not may_match):
                yield from self._decided(held, n_skipped)
            elif self._is_conclusive or part.values.shape[1] * self.n_rows > _MOST_HELD:
                yield from ((run, False) for run in held)
                n_skipped, held = self.n_rows, []
        if self._n_matched == self.n_rows and any(map(self._is_trusted, self._open)):
            self.n_known = self.n_rows  # it is an earlier version of a file already seen
        yield from self._decided(held, n_skipped)

    @property
    def _is_conclusive(self) -> bool:
        return self._n_matched >= self.conclusive_from

    def _is_trusted(self, fingerprint: Fingerprint) -> bool:
        """A short match also needs equal labels, because a sensor may repeat a reading."""
        is_alike = self._reader.rereadable and fingerprint.signature == self.signature
        return self._is_conclusive or is_alike

    def _hashed(self, part: Part) -> _Run:
        """Hash a part. The digests do not depend on how the rows are split into parts."""
        start, values = self.n_rows, part.values if part.written is None else part.written
        hashes = _quick_hashes(values)
        if self._n_changes < _CONCLUSIVE:
            changes = self._n_changes + np.cumsum(hashes != np.append(self._last_hash, hashes[:-1]))
            self._n_changes, self._last_hash = int(changes[-1]), hashes[-1:].copy()
            if self._n_changes >= _CONCLUSIVE:
                self.conclusive_from = start + int(np.argmax(changes >= _CONCLUSIVE)) + 1
        if start < _STRONGLY_HASHED:
            hashes[: _STRONGLY_HASHED - start] = _strong_hashes(values[: _STRONGLY_HASHED - start])
        numbers = np.arange(start, start + part.n_rows, dtype=np.uint64)
        digests = np.cumsum(mixed(hashes + numbers * np.uint64(0x9E3779B97F4A7C15))) + self._digest
        self.n_rows, self._digest = start + part.n_rows, digests[-1:]
        return _Run(start, part, digests)

    def _compare(self, run: _Run) -> None:
        start, _, digests = run
        for n, digest in enumerate(digests[: max(0, _FIRST_MARK - start)].tolist(), start + 1):
            self._open += self._learned.starting_with((n, digest))
        candidates, self._open = self._open, []
        for fingerprint in candidates:
            for n, digest in (mark for mark in fingerprint.marks if start < mark[0] <= self.n_rows):
                if digest not in (UNKNOWN, digests[n - start - 1]):
                    break
                self._n_matched = max(self._n_matched, n)
            else:
                if (end := fingerprint.marks[-1][0]) > self.n_rows:
                    self._open.append(fingerprint)
                elif end > self.n_known and self._is_trusted(fingerprint):
                    self.n_known, self.base = end, fingerprint

    def _decided(self, held: list[_Run], n_skipped: int) -> Iterator[tuple[_Run, bool]]:
        if n_skipped > self.n_known or (self._is_conclusive and self._n_matched > self.n_known):
            raise ChangedFileError(
                f"{self._reader.name} starts with {self._n_matched:,} or more rows that the model "
                "has learned, but then differs from the file that had them. Pass "
                f"{argument('again', True)} to add all its rows, or fit the model anew if the file "
                "was corrected."
            )
        while held:
            start, part, digests = held.pop(0)
            cut = min(max(self.n_known - start, 0), part.n_rows)
            for rows, is_new in ((slice(0, cut), False), (slice(cut, part.n_rows), True)):
                if rows.start < rows.stop:
                    yield _Run(start + rows.start, part.cut(rows), digests[rows]), is_new


def _digest(content: bytes) -> Digests:
    return np.frombuffer(hashlib.sha256(content).digest()[:8], dtype="<u8")


def _strong_hashes(values: Array) -> Digests:
    rows = values if isinstance(values, np.ndarray) and values.itemsize < 4 else to_host(values)
    return np.concatenate([_digest(row.tobytes()) for row in rows])


def _quick_hashes(values: Array) -> Digests:
    """A weighted sum of the bit patterns in each row, which costs little more than reading it."""
    cells = values.data if is_sparse(values) else values
    bits = cells.view(f"u{cells.itemsize}")
    if is_sparse(values):
        sums = np.cumsum(mixed(bits.astype(np.uint64) + values.indices.astype(np.uint64)))
        return np.asarray(np.diff(np.append(np.uint64(0), sums)[values.indptr]))
    factors = mixed(np.arange(values.shape[1])) | np.uint64(1)
    factors = factors.astype(np.promote_types(bits.dtype, np.uint32))
    return np.asarray(np.einsum("ij,j->i", bits, factors), dtype=np.uint64)


def _thinned(marks: dict[int, int], signature: int) -> Fingerprint:
    others = [n for n in sorted(marks)[1:] if n not in _REGULAR_MARKS]
    kept = sorted(set(marks) - set(others[:-_MOST_OTHER_MARKS]))
    return Fingerprint(tuple((n, marks[n]) for n in kept), signature)
