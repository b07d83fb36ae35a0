"""A model's provenance in the model file."""

import itertools

import numpy as np

from eigenspace.data.files.options import SAVED, ReadOptions
from eigenspace.data.provenance import Fingerprint, Provenance
from eigenspace.models.file import Archive


def with_provenance(archive: Archive, provenance: Provenance) -> Archive:
    reading = {name: value for name in SAVED if (value := getattr(provenance.reading, name))}
    rows = [
        (file, signature, *mark)
        for file, (marks, signature) in enumerate(provenance.learned)
        for mark in marks
    ]
    learned = {"learned": np.array(rows, dtype=np.uint64)} if rows else {}
    return Archive({**archive.header, "reading": reading}, {**archive.arrays, **learned})


def unpack_provenance(archive: Archive) -> Provenance:
    """Format version 1 has none."""
    rows = np.reshape(archive.arrays.get("learned", []), (-1, 4)).tolist()
    learned = tuple(
        Fingerprint(tuple((n, digest) for *_, n, digest in own), signature)
        for (_, signature), own in itertools.groupby(rows, key=lambda row: row[:2])
    )
    return Provenance(ReadOptions(**archive.header.get("reading", {})), learned)
