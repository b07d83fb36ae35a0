"""Which rows of a file a model has learned before, whatever the file is called now.

A fingerprint holds digests of a file's first 16, 64, 256, … rows, and of all that were learned.
A file that matches every mark of one has those rows, and perhaps new ones after them.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from eigenspace.data.files.profile import mixed
from eigenspace.data.files.reader import Part, Reader
from eigenspace.data.provenance import Fingerprint, Learned, Mark
from eigenspace.linalg.arrays import Array, is_sparse, to_host

_FIRST_MARK = 16
_REGULAR_MARKS = frozenset(_FIRST_MARK * 4**power for power in range(24))
_MOST_OTHER_MARKS = 16  # the ends that a growing file had in earlier runs
_TELLING = 12  # rows that differ from the one before. Fewer may be the same in any two files.
_MOST_HELD = 1 << 22  # cells

Digests = NDArray[np.uint64]


class Tracker:
    """Follows the files of one pass, and keeps `learned` in step with the rows that were used."""

    def __init__(self, learned: Learned, *, again: bool):
        """With `again`, every row counts as new."""
        self.learned, self._again = learned, again
        self.notes: list[str] = []
        self._marks: list[Mark] = []  # of the current file, but for its end
        self._current: Fingerprint = ()
        self._part: tuple[int, Digests] | None = None  # the new rows that were handed over last
        self._reader: Reader

    def follow(
        self, reader: Reader, parts: Iterable[Part], width: int
    ) -> Iterator[tuple[Part, bool]]:
        """The parts of one file, each with whether its first `width` columns hold new rows."""
        self._reader, self._marks, self._current = reader, [], ()
        if reader.has_file_per_row:
            yield from self._follow_rows(parts)
            return
        self._hasher = hasher = _Hasher(reader.signature, width)
        match = _Match(Learned() if self._again else self.learned, hasher, reader)
        for start, part, digests in match.resolved(parts):
            if start < match.n_known:
                yield part, False
                continue
            if not self._current and match.base:
                self._current, self._marks = match.base, list(match.base)
            self._part = start, digests
            yield part, True
            self.advance(part.n_rows)
            self._part = None
        if match.n_known == hasher.n_rows > 0:
            self.notes.append(f"{reader.name}: skipped, as the model has its rows already.")
        elif match.n_known:
            self.notes.append(
                f"{reader.name}: the model has its first {match.n_known:,} rows already, so only "
                f"the {hasher.n_rows - match.n_known:,} after them are new."
            )

    def advance(self, n_rows: int) -> None:
        """Record so many rows of the last part as learned."""
        if self._part is None or not n_rows:
            return
        start, digests = self._part
        if self._reader.has_file_per_row:
            for digest in digests[:n_rows].tolist():
                self.learned.add(((1, digest),))
            return
        stop = start + n_rows
        regular = (n for n in _REGULAR_MARKS if start < n <= stop)
        self._marks = sorted({*self._marks, *((n, int(digests[n - start - 1])) for n in regular)})
        # A writer may have been in the middle of the last line.
        ends = [stop - 1, stop] if stop > _FIRST_MARK and n_rows > 1 else [stop]
        marks = sorted({*self._marks, *((n, int(digests[n - start - 1])) for n in ends)})
        if self._reader.rereadable or stop >= self._hasher.telling_from:
            self.learned.discard(self._current)
            self._current = _thinned(marks)
            self.learned.add(self._current)

    def _follow_rows(self, parts: Iterable[Part]) -> Iterator[tuple[Part, bool]]:
        earlier, n_known = Learned() if self._again else Learned(self.learned), 0
        for part in parts:
            digests = _strong_hashes(part.values, "")
            is_new = np.array([((1, digest),) not in earlier for digest in digests.tolist()])
            n_known += int((~is_new).sum())
            edges = [0, *(np.flatnonzero(np.diff(is_new)) + 1).tolist(), part.n_rows]
            for run in map(slice, edges, edges[1:]):
                self._part = (0, digests[run]) if is_new[run.start] else None
                yield part.cut(run), bool(is_new[run.start])
                self.advance(run.stop - run.start)
        self._part = None
        if n_known:
            self.notes.append(
                f"{self._reader.name}: skipped {n_known:,} images that the model has."
            )


class _Match:
    """A file against the fingerprints that start as it does."""

    def __init__(self, learned: Learned, hasher: "_Hasher", reader: Reader):
        self.n_known = 0
        self.base: Fingerprint = ()  # of the rows that are known
        self._learned, self._hasher, self._reader = learned, hasher, reader
        self._open: list[Fingerprint] = []  # those that match so far, and go on
        self._n_matched = 0

    def resolved(self, parts: Iterable[Part]) -> Iterator[tuple[int, Part, Digests]]:
        """Parts that lie wholly within `n_known` rows or beyond them, with their first rows."""
        held: list[tuple[int, Part, Digests]] = []
        n_skipped, is_possible = 0, any(True for _ in self._learned)
        for part in parts:
            start = self._hasher.n_rows
            held.append((start, part, digests := self._hasher.add(part.values)))
            self._compare(start, digests)
            if not self._open and (self._hasher.n_rows >= _FIRST_MARK or not is_possible):
                yield from self._decided(held, n_skipped)
            elif self._is_telling or part.values.shape[1] * self._hasher.n_rows > _MOST_HELD:
                n_known, self.n_known = self.n_known, self._hasher.n_rows  # until shown otherwise
                yield from held
                self.n_known, n_skipped, held = n_known, self._hasher.n_rows, []
        if self._n_matched == self._hasher.n_rows:  # it is an earlier state of a learned file
            self.n_known = self._n_matched
        yield from self._decided(held, n_skipped)

    @property
    def _is_telling(self) -> bool:
        return self._n_matched >= self._hasher.telling_from

    def _compare(self, start: int, digests: Digests) -> None:
        for n, digest in enumerate(digests[: max(0, _FIRST_MARK - start)].tolist(), start + 1):
            self._open += self._learned.starting_with((n, digest))
        stop, still_open = start + len(digests), []
        for fingerprint in self._open:
            here = ((n, d == digests[n - start - 1]) for n, d in fingerprint if start < n <= stop)
            agreed, end = dict(here), fingerprint[-1][0]
            self._n_matched = max([self._n_matched, *(n for n in agreed if agreed[n])])
            if end <= stop and (agreed[end] or (self._is_telling and self._n_matched == end - 1)):
                marks = (mark for mark in fingerprint if agreed.get(mark[0], True))
                if end > self.n_known:
                    self.n_known, self.base = end, fingerprint if agreed[end] else tuple(marks)
            elif end > stop and all(agreed.values()):
                still_open.append(fingerprint)
        self._open = still_open

    def _decided(
        self, held: list[tuple[int, Part, Digests]], n_skipped: int
    ) -> Iterator[tuple[int, Part, Digests]]:
        if n_skipped > self.n_known or (self._is_telling and self._n_matched > self.n_known):
            raise ValueError(
                f"{self._reader.name} starts with {self._n_matched:,} or more rows that the model "
                "has learned, but then differs from the file that had them. Pass --again to add "
                "all its rows, or fit the model anew if the file was corrected."
            )
        if not (self._reader.rereadable or self._is_telling):
            self.n_known, self.base = 0, ()  # a sensor may well send the same few rows twice
        while held:
            start, part, digests = held.pop(0)
            cut = min(max(self.n_known - start, 0), part.n_rows)
            for rows in (slice(0, cut), slice(cut, part.n_rows)):
                if rows.start < rows.stop:
                    yield start + rows.start, part.cut(rows), digests[rows]


class _Hasher:
    """The digest of each run of first rows. They are the same however the rows come in parts."""

    def __init__(self, signature: str, width: int):
        self.n_rows, self.telling_from = 0, np.inf
        self._signature, self._width, self._n_changes = signature, width, 0
        self._digest, self._last = np.zeros((2, 1), dtype=np.uint64)

    def add(self, values: Array) -> Digests:
        values = values[:, : self._width] if values.shape[1] > self._width else values
        hashes, n_rows = _quick_hashes(values), values.shape[0]
        if self._n_changes < _TELLING:
            changes = self._n_changes + np.cumsum(hashes != np.append(self._last, hashes[:-1]))
            self._n_changes, self._last = int(changes[-1]), hashes[-1:].copy()
            if self._n_changes >= _TELLING:
                self.telling_from = self.n_rows + int(np.argmax(changes >= _TELLING)) + 1
        if (n_first := min(_FIRST_MARK - self.n_rows, n_rows)) > 0:
            hashes[:n_first] = _strong_hashes(values[:n_first], self._signature)
        numbers = np.arange(self.n_rows, self.n_rows + n_rows, dtype=np.uint64)
        digests = np.cumsum(mixed(hashes + numbers * np.uint64(0x9E3779B97F4A7C15))) + self._digest
        self.n_rows, self._digest = self.n_rows + n_rows, digests[-1:]
        return np.asarray(digests)


def _strong_hashes(values: Array, signature: str) -> Digests:
    rows = values if isinstance(values, np.ndarray) and values.itemsize < 4 else to_host(values)
    hashes = (hashlib.sha256(signature.encode() + row.tobytes()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(hashes), dtype="<u8")


def _quick_hashes(values: Array) -> Digests:
    """The sum of the bits of each row's numbers, which takes no longer than to read them."""
    cells = values.data if is_sparse(values) else values
    bits = cells.view(f"u{cells.itemsize}")
    if not is_sparse(values):
        return np.asarray(bits.sum(axis=1, dtype=np.uint64))
    sums = np.cumsum(mixed(bits.astype(np.uint64) + values.indices.astype(np.uint64)))
    return np.asarray(np.diff(np.append(np.uint64(0), sums)[values.indptr]))


def _thinned(marks: list[Mark]) -> Fingerprint:
    others = [mark for mark in marks[1:] if mark[0] not in _REGULAR_MARKS]
    dropped = others[:-_MOST_OTHER_MARKS]
    return tuple(mark for mark in marks if mark not in dropped)
