"""Data with gaps as complete data, by dropping rows or by regularised iterative PCA.

The iteration (Josse and Husson, 2012) alternates between a fit of the completed table and new
values for its gaps. Here each row's values are solved for, which takes far fewer fits.
"""

from collections.abc import Callable, Iterator
from operator import add

import numpy as np

from eigenspace.data.gaps import Gaps, drop_incomplete, find_gaps
from eigenspace.data.matrix import MatrixSource
from eigenspace.data.scratch import stacked
from eigenspace.data.source import Block, Source, column_label
from eigenspace.fitting.settings import Settings
from eigenspace.linalg.arrays import Array, Floats, first_true, to_host
from eigenspace.linalg.tiles import runs, tile_height
from eigenspace.models.gaps import noise_level, refill, shrunken_basis
from eigenspace.models.linear import LinearModel
from eigenspace.summaries.marginals import Marginals

_MOST_ROUNDS = 500
_ROUNDS_OF_CHOICE = 12  # in which the rank may still change
_SETTLED = 1e-3  # the change of the filled values, as a share of the noise's deviation
_STEP_ACCURACY = 0.05
_SPARE_SHARE = 0.25  # of the observed cells, that a rank must leave to judge the noise by

Fitter = Callable[[Source, Settings], LinearModel]


def without_gaps(source: Source, settings: Settings, fit: Fitter) -> Source:
    """The rows that `settings.missing` would have fitted. `fit` serves for complete ones."""
    if settings.missing == "error":
        return source
    if settings.missing == "drop":
        return drop_incomplete(source)
    source = source.gathered()
    assert isinstance(source, MatrixSource)
    gaps = source.reduce(lambda block: find_gaps(block)[0], Gaps.merge)
    return _imputed(source, gaps, settings, fit) if gaps.n_incomplete else source


def _imputed(source: MatrixSource, gaps: Gaps, settings: Settings, fit: Fitter) -> Source:
    _require_imputable(source, gaps)
    work, missing, weights = _mean_filled(source)
    table = MatrixSource(work, "float64", source.names, weights)
    n_missing, rank = int(gaps.by_column.sum()), settings.fixed_count
    settings.units(Marginals.of_source(table))  # which refuses too few rows
    free, spare = _degrees_of_freedom(missing, weights)
    is_given = rank is not None and rank < len(spare) and spare[rank] > _SPARE_SHARE * spare[0]
    plain = settings._replace(missing="error")
    for rounds in range(1, _MOST_ROUNDS + 1):
        if is_given or rounds > _ROUNDS_OF_CHOICE:
            model = fit(table, plain._replace(n_components=rank))
        else:
            model = fit(table, plain._replace(n_components=None))
            model = model.truncated(_cross_validated_rank(model, spare))
        rank = model.n_components
        # Filled cells have no residual, so the completed table understates its noise.
        noise = noise_level(model) * free[rank] / max(spare[rank], 1)
        if settled := _refill_all(table, missing, model, noise) <= _SETTLED**2 * noise * n_missing:
            break
    result = MatrixSource(work, source.precision, source.names, weights)
    ending = "" if settled else ", after which they were still moving"
    result.image_shape = source.image_shape
    result.gaps_note = (
        f"{gaps.describe(source.names)}. The {n_missing:,} missing cells were imputed at rank "
        f"{rank} in {rounds} rounds{ending}."
    )
    return result


def _require_imputable(source: MatrixSource, gaps: Gaps) -> None:
    if source.n_stored is not None:
        raise ValueError("missing='impute' needs dense data. Use missing='drop' for sparse data.")
    if (column := first_true(gaps.by_column == gaps.n_rows)) is not None:
        raise ValueError(
            f"There is no value in {column_label(column, source.names)}. Leave it out."
        )


def _mean_filled(source: MatrixSource) -> tuple[Floats, Array, Floats | None]:
    """A copy with column means in the gaps, where they are, and weights of 0 for empty rows."""

    def tiles() -> Iterator[slice]:
        return runs(source.n_rows, tile_height(source.n_columns))

    copies = (np.array(to_host(source.block(rows).values), order="C") for rows in tiles())
    work = stacked(copies, np.dtype(np.float64))
    missing = stacked((np.isnan(work[rows]) for rows in tiles()), np.dtype(bool))
    sums = sum(np.nansum(work[rows], axis=0) for rows in tiles())
    means = sums / (source.n_rows - missing.sum(axis=0))
    means = np.clip(means, np.fmin.reduce(work), np.fmax.reduce(work))  # a constant stays one
    for rows in tiles():
        np.copyto(work[rows], means, where=missing[rows])
    empty, weights = missing.all(axis=1), source.weights
    if empty.any():
        weights = np.where(empty, 0.0, 1.0 if weights is None else weights)
    return work, missing, weights


def _refill_all(table: MatrixSource, missing: Array, model: LinearModel, noise: float) -> float:
    basis = shrunken_basis(model, noise)
    height = tile_height(4 * table.n_columns, at_least=model.n_components + 16)

    def refill_block(block: Block) -> float:
        rows, mask = block.values, missing[block.rows]
        tiles = runs(len(rows), height)
        return sum(refill(rows[t], mask[t], model.units, basis, _STEP_ACCURACY) for t in tiles)

    return float(table.reduce(refill_block, add))


def _degrees_of_freedom(missing: Array, weights: Floats | None) -> tuple[Floats, Floats]:
    """For each rank from 0, how many cells the parameters leave: of all, and of the observed."""
    n_rows, d = missing.shape
    n = n_rows if weights is None else max(int(np.count_nonzero(weights)), float(weights.sum()))
    ranks = np.arange(min(n, d) // 1, dtype=np.float64)
    free = (n - 1 - ranks) * (d - ranks)
    return free, free - n * np.average(missing.sum(axis=1), weights=weights)


def _cross_validated_rank(model: LinearModel, spare: Floats) -> int:
    """The rank of the least generalised cross-validation error, and at least 1 if that can be."""
    residuals = np.cumsum(model.variances[::-1])[::-1]
    count = min(len(residuals), int(np.count_nonzero(spare > 0)))
    if count < 2:
        return 0
    return 1 + int(np.argmin(residuals[1:count] / spare[1:count] ** 2))
