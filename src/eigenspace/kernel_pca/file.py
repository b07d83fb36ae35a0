"""The state of a landmark stream in the model file and in a pickle."""

from typing import Any

import numpy as np

from eigenspace.backend.arrays import stack
from eigenspace.kernel_pca.nystrom import LandmarkStream, LandmarkSummary, RowSummary
from eigenspace.kernel_pca.settings import KernelSettings
from eigenspace.kernels.landmarks import FeatureMoments, LandmarkMap
from eigenspace.models.file import Archive, schema_fields, schema_header
from eigenspace.models.kernel_file import pack_function, pack_rows, unpack_function, unpack_rows
from eigenspace.sources.schema import Schema
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sample import Sample

_STATISTICS = ("origin", "offset", "squares")


def without_other_rows(stream: LandmarkStream) -> LandmarkStream | None:
    """The stream with no rows but its landmarks, or None if it could not resume without them."""
    if stream.summary is None and stream.n_waiting <= (stream.settings.n_landmarks or 0):
        return stream  # these rows are the model's landmarks
    if stream.settings.fit_inverse_transform:  # its decoder is learned from the sample
        return None
    stream = stream.flushed()
    assert stream.summary is not None
    columns, (size, keys, rows) = stream.summary.rows
    emptied = RowSummary(columns, Sample(size, keys[:0], rows[:0]))
    return stream._replace(summary=stream.summary._replace(rows=emptied))


def pack_landmark_stream(stream: LandmarkStream) -> Archive:
    settings, arrays = stream.settings, dict[str, Any]()
    if callable(settings.kernel):
        arrays["callable"] = settings.kernel, settings.kernel_params
        settings = settings._replace(kernel=None)
    if stream.waiting:
        arrays |= pack_rows("waiting", stack(list(stream.waiting)))
    header = {
        **schema_header(Schema.of(stream)),
        "settings": settings._replace(kernel_params=None, random_state=None)._asdict(),
        "seed": stream.seed,
        "n_waiting": stream.n_waiting,
    }
    archive = Archive(header, arrays)
    return archive.with_part("summary", _pack(stream.summary)) if stream.summary else archive


def unpack_landmark_stream(archive: Archive) -> LandmarkStream:
    header, settings = archive.header, KernelSettings(**archive.header["settings"])
    n_waiting, d = int(header["n_waiting"]), int(header["n_columns"])
    if "callable" in archive.arrays:
        kernel, kernel_params = archive.arrays["callable"]
        settings = settings._replace(kernel=kernel, kernel_params=kernel_params)
    return LandmarkStream(
        settings=settings.checked(),
        seed=int(header["seed"]),
        n_columns=d,
        **schema_fields(header),
        waiting=(unpack_rows(archive, "waiting", (n_waiting, d)),) if n_waiting else (),
        n_waiting=n_waiting,
        summary=_unpack(archive.part("summary"), d) if "summary" in header else None,
    )


def _pack(summary: LandmarkSummary) -> Archive:
    (columns, sample), mapping, (moments, trace, depth) = summary
    function = pack_function(mapping.kernel, mapping.landmarks)
    columns, moments = columns.anonymized(), moments.anonymized()
    header = {
        **function.header,
        "n_rows": columns.n_rows,
        "sample_size": sample.size,
        "trace": trace,
        "depth": depth,
        "postponed": mapping.postponed,
        "noise": mapping.noise,
        "jitter": mapping.jitter,
    }
    arrays = {
        **function.arrays,
        **pack_rows("sample", sample.rows),
        **{f"column_{name}": getattr(columns, name) for name in _STATISTICS},
        **{f"feature_{name}": getattr(moments.statistics, name) for name in _STATISTICS},
        "sample_keys": sample.keys,
        "counts": mapping.counts,
        "whitener": mapping.whitener,
        "kernel_mean": mapping.origin,
        "scatter": moments.scatter,
        "rounding": moments.rounding,
    }
    return Archive(header, arrays)


def _unpack(archive: Archive, d: int) -> LandmarkSummary:
    header, floats = archive.header, archive.floats
    n_rows, m = int(header["n_rows"]), int(header["n_stored_rows"])

    def statistics(prefix: str, size: int) -> ColumnStatistics:
        origin, offset, squares = (floats(f"{prefix}_{name}", size) for name in _STATISTICS)
        return ColumnStatistics(n_rows, float(n_rows), origin, offset, squares)

    keys = np.asarray(archive.arrays["sample_keys"], dtype=np.uint64)
    rows = unpack_rows(archive, "sample", (len(keys), d))
    mapping = LandmarkMap(
        *unpack_function(archive, d),
        counts=floats("counts", m),
        whitener=floats("whitener", m, m),
        origin=floats("kernel_mean", m),
        postponed=bool(header["postponed"]),
        noise=float(header["noise"]),
        jitter=float(header["jitter"]),
    )
    moments = Moments(statistics("feature", m), floats("scatter", m, m), floats("rounding", m))
    return LandmarkSummary(
        RowSummary(statistics("column", d), Sample(int(header["sample_size"]), keys, rows)),
        mapping,
        FeatureMoments(moments, float(header["trace"]), int(header.get("depth", 1))),
    )
