"""A model's provenance in the model file."""

import itertools

import numpy as np

from eigenspace.data.files.options import SAVED, ReadOptions
from eigenspace.data.provenance import Provenance
from eigenspace.models.file import Archive


def with_provenance(archive: Archive, provenance: Provenance) -> Archive:
    reading = {name: value for name in SAVED if (value := getattr(provenance.reading, name))}
    marks = [(file, *mark) for file, marks in enumerate(provenance.learned) for mark in marks]
    learned = {"learned": np.array(marks, dtype=np.uint64)} if marks else {}
    return Archive({**archive.header, "reading": reading}, {**archive.arrays, **learned})


def unpack_provenance(archive: Archive) -> Provenance:
    """Format version 1 has none."""
    marks = np.reshape(archive.arrays.get("learned", []), (-1, 3)).tolist()
    files = itertools.groupby(marks, key=lambda mark: mark[0])
    learned = tuple(tuple((n, digest) for _, n, digest in own) for _, own in files)
    return Provenance(ReadOptions(**archive.header.get("reading", {})), learned)
