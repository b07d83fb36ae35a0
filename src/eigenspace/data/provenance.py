"""What a model remembers of its files: how they were read, and which rows it has learned."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eigenspace.data.files.options import ReadOptions

MOST_FILES = 10_000

Mark = tuple[int, int]  # a number of rows, and the digest of so many first rows of a file
Fingerprint = tuple[Mark, ...]  # of the learned rows of one file. The last mark covers them all.


class Learned:
    """The fingerprints of the files that were learned last, oldest first."""

    def __init__(self, fingerprints: Iterable[Fingerprint] = ()):
        self._all: dict[Fingerprint, None] = {}
        self._by_start: dict[Mark, list[Fingerprint]] = {}
        for fingerprint in fingerprints:
            self.add(fingerprint)

    def __iter__(self) -> Iterator[Fingerprint]:
        return iter(self._all)

    def __contains__(self, fingerprint: Fingerprint) -> bool:
        return fingerprint in self._all

    def starting_with(self, mark: Mark) -> list[Fingerprint]:
        return self._by_start.get(mark, [])

    def add(self, fingerprint: Fingerprint) -> None:
        self.discard(fingerprint)
        self._all[fingerprint] = None
        self._by_start.setdefault(fingerprint[0], []).append(fingerprint)
        if len(self._all) > MOST_FILES:
            self.discard(next(iter(self._all)))

    def discard(self, fingerprint: Fingerprint) -> None:
        if fingerprint in self._all:
            del self._all[fingerprint]
            self._by_start[fingerprint[0]].remove(fingerprint)
            if not self._by_start[fingerprint[0]]:
                del self._by_start[fingerprint[0]]


class Provenance(NamedTuple):
    reading: ReadOptions = ReadOptions()
    learned: tuple[Fingerprint, ...] = ()

    def merge(self, other: "Provenance") -> "Provenance":
        learned = Learned(self.learned + other.learned)
        return Provenance(self.reading.with_saved(other.reading), tuple(learned))

    def n_shared_files(self, other: "Provenance") -> int:
        """Those of which one model has all the rows that the other has, or more."""
        mine = Learned(self.learned)
        return sum(
            any(
                a[-1] in b or b[-1] in a or set(a[:3]) == set(b[:3])
                for a in mine.starting_with(b[0])
            )
            for b in other.learned
        )


NO_PROVENANCE = Provenance()
