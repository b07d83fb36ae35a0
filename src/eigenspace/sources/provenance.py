"""What a model remembers of its files: how they were read, and which rows it has learned."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eigenspace.sources.read_options import ReadOptions

MOST_FILES = 10_000

Mark = tuple[int, int]  # a number of rows, and the digest of so many first rows of a file
UNKNOWN = 0  # the digest of rows whose last one may have been cut off


class Fingerprint(NamedTuple):
    """Of the learned rows of one file."""

    marks: tuple[Mark, ...]  # the last covers them all
    signature: int = 0  # a digest of the first row as it was written, with its labels

    def overlaps(self, other: "Fingerprint") -> bool:
        mine = {n: digest for n, digest in self.marks if digest != UNKNOWN}
        common = [
            (n, mine[n] == digest) for n, digest in other.marks if digest != UNKNOWN and n in mine
        ]
        is_telling = max(common)[0] >= 16 or self.signature == other.signature
        return is_telling and all(agree for _, agree in common)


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
        self._by_start.setdefault(fingerprint.marks[0], []).append(fingerprint)
        if len(self._all) > MOST_FILES:
            self.discard(next(iter(self._all)))

    def discard(self, fingerprint: Fingerprint) -> None:
        if fingerprint in self._all:
            del self._all[fingerprint]
            self._by_start[fingerprint.marks[0]].remove(fingerprint)
            if not self._by_start[fingerprint.marks[0]]:
                del self._by_start[fingerprint.marks[0]]


class Provenance(NamedTuple):
    reading: ReadOptions = ReadOptions()
    learned: tuple[Fingerprint, ...] = ()

    def merge(self, other: "Provenance") -> "Provenance":
        learned = Learned(self.learned + other.learned)
        return Provenance(self.reading.with_saved(other.reading), tuple(learned))

    def n_shared_files(self, other: "Provenance") -> int:
        """Those of which one model has all the rows that the other has, or more."""
        mine = Learned(self.learned)
        return sum(any(map(f.overlaps, mine.starting_with(f.marks[0]))) for f in other.learned)


NO_PROVENANCE = Provenance()
