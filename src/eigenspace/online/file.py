"""The state of a stream in the model file and in a pickle."""

from dataclasses import replace
from typing import Any

from eigenspace.backend.arrays import to_host
from eigenspace.models.alignment import rotated_to
from eigenspace.models.factors import PART, pack_factors, unpack_factors
from eigenspace.models.file import (
    Archive,
    pack_linear,
    schema_fields,
    schema_header,
    unpack_linear,
    weight_moments,
)
from eigenspace.online.settings import StreamSettings
from eigenspace.online.stream import Stream, StreamState
from eigenspace.pca.settings import Settings
from eigenspace.sources.schema import Schema
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.forgetting import Forgetting
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments

_STATISTICS = ("origin", "offset", "squares")


def pack_stream(stream: Stream, **more_parameters: object) -> Archive:
    """A solved stream, as the file of an `IncrementalPCA`."""
    stream = stream.snapshot()
    parameters = stream.settings._asdict() | stream.options._asdict() | more_parameters
    for name in ("svd_solver", "clip", "feature_weight"):
        del parameters[name]
    if stream.alignment != "rotation":
        return with_stream(pack_linear(stream.model(), "IncrementalPCA", parameters), stream)
    rotated = rotated_to(stream.model(), stream.reference or stream.model())
    return with_stream(pack_factors(rotated, "IncrementalPCA", parameters), stream)


def pack_unsolved(stream: Stream) -> Archive:
    """A stream in its current state, for a pickle. It may have too few rows to be solved."""
    stream = stream.flushed_copy()
    if model := stream.current_model:
        archive = pack_linear(model, "IncrementalPCA", {})
    else:  # the mean of an outdated model would reveal the later rows
        statistics, signs_of = stream.flushed().summary.statistics, stream.last_components()
        header = {
            **schema_header(stream.schema),
            "n_rows": statistics.n_rows,
            "weight": statistics.weight,
            "fractional_weights": statistics.fractional,
        }
        archive = Archive(header, {} if signs_of is None else {"last_components": signs_of})
    archive.header["set_aside"] = stream.ignored, stream.always_ignored
    return with_stream(archive, stream)


def with_stream(archive: Archive, stream: Stream) -> Archive:
    """A packed model, with the summary that an update needs."""
    state = stream.flushed()
    summary, forgetting = state.summary.anonymized(), state.forgetting
    header = {
        "seen": forgetting.seen,
        "echo": forgetting.squared_decays,
        "weight_moments": summary.statistics.unequal,
        "n_incomplete": stream.n_incomplete,
        "rank": summary.rank if isinstance(summary, LowRank) else None,
        "alignment": stream.alignment,
        **stream.options._asdict(),
        "settings": stream.settings._asdict(),
    }
    arrays = {name: getattr(summary.statistics, name) for name in _STATISTICS}
    if isinstance(summary, LowRank):
        arrays |= {"factor": to_host(summary.factor), "lost": summary.lost}
    else:
        arrays |= {"scatter": to_host(summary.scatter), "rounding": summary.rounding}
    return archive.with_part("stream", Archive(header, arrays))


def unpack_stream(archive: Archive) -> Stream:
    header, own = archive.header, archive.header["stream"]
    model = unpack_linear(archive) if "n_components" in header else None
    settings = Settings(**own["settings"]).checked()
    options = StreamSettings(own["max_rank"], own["half_life"]).checked()
    forgetting = Forgetting(options.half_life, float(own["seen"]), float(own["echo"]))
    state = StreamState(_summary(archive.part("stream"), header, settings), forgetting)
    schema = Schema(header["n_columns"], **schema_fields(header))
    reference = None
    if model and PART in header:  # the axes of a rotated model are stored unwhitened
        reference, model = unpack_factors(archive, model), replace(model, whiten=settings.whiten)
    stream = Stream(settings, options, schema, state, model)
    stream.alignment, stream.reference = own.get("alignment"), reference
    stream.n_incomplete = int(own["n_incomplete"])
    stream.signs_of = archive.arrays.get("last_components")
    if "set_aside" in header:
        stream.ignored, stream.always_ignored = map(tuple, header["set_aside"])
    return stream


def _summary(part: Archive, header: dict[str, Any], settings: Settings) -> Moments | LowRank:
    d, floats = header["n_columns"], part.floats
    origin, offset, squares = (floats(name, d) for name in _STATISTICS)
    statistics = ColumnStatistics(
        n_rows=int(header["n_rows"]),
        weight=float(header["weight"]),
        origin=origin,
        offset=offset,
        squares=squares,
        unequal=weight_moments(part.header.get("weight_moments")),
        fractional=bool(header.get("fractional_weights")),
    )
    if (rank := part.header["rank"]) is None:
        return Moments(statistics, floats("scatter", d, d), floats("rounding", d))
    factor = floats("factor", len(part.arrays["factor"]), d)
    return LowRank(statistics, factor, floats("lost", d), int(rank), settings.scale)
