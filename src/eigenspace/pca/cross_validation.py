"""The number of components by cross-validation (Bro, Kjeldahl, Smilde and Kiers, 2008).

Each cell of a held-out row is predicted by least squares from the other cells of that row. Its
error is r / (1 − h), with r the ordinary residual and h the leverage of its column.
"""

from operator import iadd
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse, like, to_host, to_local
from eigenspace.backend.tiles import runs, sparse_height, tile_height
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import argument
from eigenspace.pca.impute import Fitter
from eigenspace.pca.settings import CROSS_VALIDATION, Settings
from eigenspace.preprocess.standardized import Standardized
from eigenspace.preprocess.steps import cells_of
from eigenspace.sources.missing import selected
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics

_FOLDS = 5
_FIRST_TRIED = 16  # components. That doubles until the least error is well inside the range.
_OWN_COMPONENT = 0.5  # 1 − leverage
_ROUNDING = 1e-11  # of the error without any component


def cross_validated_count(source: Source, settings: Settings, fit: Fitter) -> int:
    """The count with the least predicted residual sum of squares (PRESS)."""
    rule = argument("n_components", CROSS_VALIDATION)
    if not source.random_access:
        raise ValueError(f"{rule} needs the rows on one machine. Use 'parallel'.")
    rows, weights = source.as_matrix(), source.weights
    used = np.arange(rows.n_rows) if weights is None else np.flatnonzero(weights)
    hashes = np.concatenate(rows.reduce(lambda block: [_hashes(block)], iadd))
    distinct, ranks = np.unique(hashes[used], return_inverse=True)
    if len(distinct) < _FOLDS:
        raise ValueError(
            f"The data has {len(distinct)} distinct sample(s), and {rule} needs {_FOLDS}."
        )
    folds = ranks % _FOLDS  # a copy of a held-out row would predict it
    most = min(len(distinct) * (_FOLDS - 1) // _FOLDS - 1, rows.n_columns - 1)
    count = min(_FIRST_TRIED, most)
    while True:
        press = np.zeros(count + 1)
        for fold in range(_FOLDS):
            others = selected(rows, used[folds != fold])
            model = fit(others, settings._replace(n_components=count, ddof=0))
            press += _press(model, selected(rows, used[folds == fold]))
        best = int(np.argmax(press <= press.min() + _ROUNDING * press[0]))
        if count == most or best <= 0.75 * count:
            return best
        count = min(2 * count, most)


def _hashes(block: Block) -> Array:
    """Of each row's values. They do not depend on its position, or on whether it is sparse."""
    block.require_finite()  # here, as the folds renumber the rows
    factors: Any = np.random.default_rng(0).integers(
        2**63, size=block.values.shape[1], dtype=np.uint64
    )

    def of_tile(tile: Block) -> Array:
        rows = to_local(tile.values).astype(np.float64)
        bits: Array = (cells_of(rows) + 0.0).view(np.uint64)
        bits ^= bits >> 32
        rows = (
            type(rows)((bits, rows.indices, rows.indptr), rows.shape) if is_sparse(rows) else bits
        )
        return rows @ (2 * factors + 1)

    height = sparse_height(block.values) if is_sparse(block.values) else tile_height(len(factors))
    tiles = runs(block.values.shape[0], height)
    return np.concatenate([of_tile(block.cut(rows)) for rows in tiles])


def _press(model: LinearModel, held_out: Source) -> Floats:
    """For 0, 1, … k components. The residuals' squares follow from one product with the rows."""
    standardizer, w = model.standardizer, model.components
    statistics = ColumnStatistics.of_source(held_out)
    step = (statistics.origin - standardizer.origin) + (statistics.offset - standardizer.offset)
    squares = (statistics.squares + statistics.weight * step**2) * standardizer.inverse_scale**2
    if not len(w):
        return squares.sum(keepdims=True)
    z = Standardized(held_out, standardizer, careful=True)
    overlaps = to_host(z.covariance_times(like(held_out.prototype, w))) * standardizer.divisor
    gram = overlaps @ w.T
    changes = w * ((np.tril(gram) + np.tril(gram, -1)) @ w - 2 * overlaps)
    residuals = np.maximum(squares + np.cumsum(changes, axis=0), _ROUNDING**2 * squares)
    left = np.maximum(1 - np.cumsum(w * w, axis=0), 1e-15)  # 1 − h
    errors = residuals / left**2
    # A column that is a component by itself cannot be predicted, and its mean does as well.
    errors = np.where(left < _OWN_COMPONENT, np.minimum(errors, squares), errors)
    return np.append(squares.sum(), errors.sum(axis=1))
