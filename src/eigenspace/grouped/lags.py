"""Lagged columns, for dynamic PCA (Ku, Storer and Georgakis, 1995)."""

import numpy as np

from eigenspace.analysis.columns import column_names
from eigenspace.backend.arrays import Floats
from eigenspace.grouped.keys import Keyed, Order
from eigenspace.sources.schema import Schema


def lagged_schema(schema: Schema, lags: int) -> Schema:
    """The columns of a row, followed by those of the row before it, and so on."""
    if not lags:
        return schema
    names = column_names(schema)
    earlier = (f"{name}[t-{lag}]" for lag in range(1, lags + 1) for name in names)
    return Schema(schema.n_columns * (lags + 1), (*names, *earlier), None, schema.precision)


def with_lags(rows: Keyed, history: Floats) -> tuple[Keyed, Floats]:
    """The lagged rows, and the new history.

    `history` holds each key's last rows, newest first. Where it has none it is NaN, as is the lag.
    """
    (n_keys, lags, width), values = history.shape, rows.block.values
    by_time = np.arange(len(values)) if rows.times is None else rows.times.argsort(kind="stable")
    order = Order.of(rows.codes[by_time], n_keys)
    order = order._replace(rows=by_time[order.rows])
    codes, ranks, positions = order.codes, order.ranks, np.arange(len(order.rows))
    out = np.full((len(values), lags + 1, width), np.nan)
    out[:, 0] = values
    for lag in range(1, lags + 1):
        here = ranks >= lag
        out[order.rows[here], lag] = values[order.rows[positions[here] - lag]]
        out[order.rows[~here], lag] = history[codes[~here], lag - 1 - ranks[~here]]
    history, is_seen = history.copy(), order.counts > 0
    history[is_seen] = out[order.rows[(order.starts + order.counts - 1)[is_seen]], :lags]
    return rows._replace(
        block=rows.block._replace(values=out.reshape(len(out), (lags + 1) * width))
    ), history
