"""The exact summaries of many groups, as one structured array with a record for each."""

import numpy as np

from eigenspace.backend.arrays import Array, Floats, first_true
from eigenspace.backend.precision import PRODUCT_ROUNDING
from eigenspace.backend.threads import map_reduce, thread_budget
from eigenspace.grouped.keys import Indices, Keyed, Order
from eigenspace.online.stream import StreamState
from eigenspace.summaries.columns import ColumnStatistics, are_fractional
from eigenspace.summaries.forgetting import Forgetting, decays
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sums import out_of_range

_MERGES = 16  # the growth of the rounding error that is allowed for, over all merges


def sums_type(width: int) -> np.dtype:
    """The fields are those of `Moments` and `Forgetting`, and the `time` of the newest row."""
    scalars = [(name, "f8") for name in ("n_rows", "weight", "seen", "squared_decays", "time")]
    vectors = [("origin", "f8", width), ("offset", "f8", width), ("scatter", "f8", (width, width))]
    return np.dtype([*scalars, *vectors])


@np.errstate(all="ignore")  # NaN and overflow are checked where their cause can be reported
def summarize(rows: Keyed, half_life: float | None) -> Array:
    """A record for each of the keys, by the corrected two-pass algorithm."""
    (values, frequencies, *_), width = rows.block, rows.block.values.shape[1]
    if are_fractional(frequencies):
        raise ValueError("The weights of grouped rows must be whole numbers: they are frequencies.")
    order, sums = Order.of(rows.codes, len(rows.keys)), np.zeros(len(rows.keys), sums_type(width))
    sums["time"] = -np.inf

    def fill(stack: tuple[Indices, Indices]) -> None:
        codes, picks = stack
        counts = (np.arange(picks.shape[1]) < order.counts[codes, None]).astype(float)
        counts = counts if frequencies is None else counts * frequencies[picks]
        times = None if rows.times is None else np.where(counts > 0, rows.times[picks], -np.inf)
        fading = decays(_ages(counts, times), half_life) if half_life else 1
        weights = counts * fading
        total = weights.sum(axis=1)
        tile = values.take(picks, axis=0).astype(np.float64, copy=False)
        pivot = tile[np.arange(len(codes)), weights.argmax(axis=1)]  # exact for a constant column
        tile -= pivot[:, None]
        offset = (weights[:, None] @ tile)[:, 0] / np.where(total > 0, total, 1)[:, None]
        tile -= offset[:, None]
        if not (weights == 1).all():
            tile *= np.sqrt(weights)[..., None]
        mean = pivot + offset  # the pivot is a row, and must not be stored
        found = {
            "n_rows": np.count_nonzero(counts, axis=1),
            "weight": total,
            "seen": counts.sum(axis=1),
            "squared_decays": (weights * fading).sum(axis=1),
            "time": -np.inf if times is None else times.max(axis=1),
            "origin": mean,
            "offset": (pivot - mean) + offset,
            "scatter": tile.mT @ tile,
        }
        for name, value in found.items():
            sums[name][codes] = value

    if stacks := list(order.stacks(width)):
        map_reduce(fill, stacks, lambda *_: None, thread_budget())
    if (column := first_true(~np.isfinite(squares_of(sums).max(axis=0, initial=0)))) is not None:
        rows.block.require_finite()
        raise out_of_range(rows.block.column_label(column), "large")
    return sums


def merged(one: Array, other: Array, half_life: float | None, *, later: bool) -> Array:
    """Chan's merge of corresponding records. Without times, `later` rows age the others."""
    out = np.zeros_like(one)
    out["time"] = np.maximum(one["time"], other["time"])
    fading: list[Floats] = [np.ones(len(one))] * 2
    if half_life and np.isfinite(out["time"]).any():
        newest = np.where(np.isfinite(out["time"]), out["time"], 0)
        fading = [decays(newest - part["time"], half_life) for part in (one, other)]
    elif half_life and later:
        fading[0] = decays(other["seen"], half_life)
    first, second = one["weight"] * fading[0], other["weight"] * fading[1]
    out["weight"] = weight = first + second
    out["n_rows"], out["seen"] = one["n_rows"] + other["n_rows"], one["seen"] + other["seen"]
    out["squared_decays"] = one["squared_decays"] * fading[0] ** 2
    out["squared_decays"] += other["squared_decays"] * fading[1] ** 2
    # The mean moves from that of the heavier part, so that an empty part changes nothing.
    step = (other["origin"] - one["origin"]) + (other["offset"] - one["offset"])
    is_first, share = (first >= second)[:, None], 1 / np.where(weight > 0, weight, 1)
    origin, offset = (np.where(is_first, one[name], other[name]) for name in ("origin", "offset"))
    offset += step * np.where(is_first, second[:, None], -first[:, None]) * share[:, None]
    out["origin"] = origin + offset
    out["offset"] = (origin - out["origin"]) + offset
    step *= np.sqrt(first * second * share)[:, None]
    out["scatter"] = step[:, :, None] * step[:, None]
    for part, own in zip((one, other), fading, strict=True):
        out["scatter"] += part["scatter"] * own[:, None, None] if half_life else part["scatter"]
    return out


def squares_of(sums: Array) -> Floats:
    return np.diagonal(sums["scatter"], axis1=-2, axis2=-1)


def stream_state(record: Array, half_life: float | None) -> StreamState:
    """One record as the state of an ordinary stream."""
    origin, offset, scatter = (np.array(record[name]) for name in ("origin", "offset", "scatter"))
    squares, weight = scatter.diagonal().copy(), float(record["weight"])
    statistics = ColumnStatistics(int(record["n_rows"]), weight, origin, offset, squares)
    moments = Moments(statistics, scatter, _MERGES * PRODUCT_ROUNDING["float64"] * squares)
    forgetting = Forgetting(half_life, float(record["seen"]), float(record["squared_decays"]))
    return StreamState(moments, forgetting)


def _ages(counts: Floats, times: Floats | None) -> Floats:
    """Of each row of a stack, at the newest row of its group."""
    if times is None:
        return counts.sum(axis=1, keepdims=True) - counts.cumsum(axis=1)
    return np.where(counts > 0, times.max(axis=1, keepdims=True) - times, 0)
