"""The information ratio η = ‖WᵀSW‖ / ‖S‖, in Frobenius norms.

S is the covariance of the given rows in the model's units. On the training rows this is
√(Σᵢ≤ₖ λᵢ² / Σ λᵢ²).
"""

import numpy as np

from eigenspace.backend.arrays import Array, Sparse, like, row_squares, to_host
from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.backend.memory import require_memory
from eigenspace.backend.products import DENSE_ENOUGH
from eigenspace.backend.sparse import row_view
from eigenspace.backend.tiles import dense, runs, scale_rows, shifted
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import completed, mean_filler
from eigenspace.pca.dual import row_gram
from eigenspace.preprocess.standardized import Standardized
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import MissingCounts, blanked_matrix, drop_incomplete, find_missing
from eigenspace.sources.source import Source
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.moments import Moments


@translate_gpu_oom
def information_ratio(model: LinearModel, source: Source, missing: str) -> float:
    source = _complete_rows(model, source, missing)
    n, d, stored = source.n_rows, source.n_columns, source.n_stored
    with np.errstate(all="ignore"):
        if source.random_access and (n < d or (stored or n * d) < DENSE_ENOUGH * n * d):
            return _from_rows(model, source.as_matrix())
        require_memory(24 * d**2, f"A covariance matrix of {d:,} columns", "Pass fewer columns.")
        moments = Moments.of_source(source)
        scatter = moments.scatter if model.standardizer.centered else moments.about_zero()[0]
        matrix = to_host(scatter) / model.standardizer.scale / model.standardizer.scale[:, None]
        matrix /= np.trace(matrix) or 1
        return _ratio(
            _squared_norm(model.components @ matrix @ model.components.T), _squared_norm(matrix)
        )


def _complete_rows(model: LinearModel, source: Source, missing: str) -> Source:
    if missing == "mean":
        source = source.mapped(mean_filler(model))
    if missing != "impute":
        must_filter = missing == "drop" or model.ignored
        return drop_incomplete(source, model.ignored) if must_filter else source
    source = blanked_matrix(source.materialize().as_matrix(), model.ignored)
    if not source.reduce(lambda block: find_missing(block)[0], MissingCounts.merge).n_incomplete:
        return source
    filled = source.map(lambda block: dense(completed(model, block).values), source.n_columns)
    return MatrixSource(filled, source.precision, source.names, source.weights)


def _from_rows(model: LinearModel, source: MatrixSource) -> float:
    """The ratio without forming S, for data too wide or too sparse for that."""
    own = Standardizer.of(
        ColumnStatistics.of_source(source),
        center=model.standardizer.centered,
        scale=False,
        divisor=1,
    )
    scale = model.standardizer.scale
    variances = own.variances / scale**2
    total = float(variances.sum()) or 1
    standardizer = own._replace(scale=scale, variances=variances / total, divisor=total)
    kept = Standardized(source, standardizer, careful=True).covariance_within(
        like(source.prototype, model.components)
    )
    if source.n_stored is None:
        whole = _squared_norm(row_gram(source, standardizer, careful=True)[1])
    else:
        whole = _sparse_squared_norm(source, standardizer)
    return _ratio(_squared_norm(kept), whole)


def _sparse_squared_norm(source: MatrixSource, standardizer: Standardizer) -> float:
    """‖AᵀA − mmᵀ‖², where A is the sparse part of Z and m is its remaining mean."""
    origin, remainder = standardizer.shift("float64", sparse=True)
    weights = np.ones(source.n_rows) if source.weights is None else source.weights
    rows: Sparse = shifted(source.matrix, origin, "float64")
    rows = scale_rows(
        rows.multiply(standardizer.inverse_scale),
        np.sqrt(weights / standardizer.divisor),
        "float64",
    )
    mean = remainder * standardizer.inverse_scale * np.sqrt(weights.sum() / standardizer.divisor)
    columns = rows.T.tocsr()
    panels = runs(source.n_columns, max(1, (1 << 24) // source.n_columns))
    products = sum(float(np.sum((row_view(columns, panel) @ rows).data ** 2)) for panel in panels)
    return float(products - 2 * np.sum((rows @ mean) ** 2) + (mean @ mean) ** 2)


def _squared_norm(matrix: Array) -> float:
    return float(row_squares(matrix).sum())


def _ratio(kept: float, whole: float) -> float:
    return min(1.0, (kept / whole) ** 0.5) if whole > 0 else 0.0
