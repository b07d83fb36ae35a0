"""What a model records about its data: the read options, the files, and calibrated limits."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.schema import unmergeable

MOST_FILES = 10_000

Mark = tuple[int, int]  # a checkpoint: n, and the digest of the first n rows of a file
UNKNOWN = 0  # the digest used when the last row may be truncated


class Fingerprint(NamedTuple):
    """Identifies the rows of one file that a model was fitted on."""

    marks: tuple[Mark, ...]  # the last one covers all those rows
    signature: int = 0  # a digest of the text of the first row, including its labels

    def overlaps(self, other: "Fingerprint") -> bool:
        mine = {n: digest for n, digest in self.marks if digest != UNKNOWN}
        common = [
            (n, mine[n] == digest) for n, digest in other.marks if digest != UNKNOWN and n in mine
        ]
        is_conclusive = max(common)[0] >= 16 or self.signature == other.signature
        return is_conclusive and all(agree for _, agree in common)


class Learned:
    """The fingerprints of the most recently fitted files, oldest first."""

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
    limits: tuple[Any, ...] | None = None  # if calibrated: the number of components, and `Limits`

    def merge(self, other: "Provenance") -> "Provenance":
        learned = Learned(self.learned + other.learned)
        mine, theirs = self.reading, other.reading
        if any(mine) and any(theirs) and (difference := mine.content_difference(theirs)):
            raise unmergeable(difference)
        # A value that is missing for one model and real for the other must be decided again.
        disputed = {*mine.na} & {*theirs.not_na} | {*mine.not_na} & {*theirs.na}
        reading = mine.with_saved(theirs)
        na, not_na = (
            [w for w in words if w not in disputed] for words in (reading.na, reading.not_na)
        )
        return Provenance(reading._replace(na=na or (), not_na=not_na or ()), tuple(learned))

    def followed_by(self, update: "Provenance") -> "Provenance":
        """After an update. Its options add to the saved ones, but do not replace them."""
        return update._replace(reading=self.reading.with_saved(update.reading), limits=self.limits)

    def n_shared_files(self, other: "Provenance") -> int:
        """The number of files for which one model's rows include all of the other's."""
        mine = Learned(self.learned)
        return sum(any(map(f.overlaps, mine.starting_with(f.marks[0]))) for f in other.learned)


NO_PROVENANCE = Provenance()
