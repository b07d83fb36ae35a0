"""Missing values: drop incomplete rows, or impute by regularized iterative PCA.

The iteration (Josse and Husson, 2012) alternates between fitting the completed table and updating
the imputed values. Here each row's missing values are solved for, which takes far fewer fits.
"""

import dataclasses
from collections.abc import Callable, Iterator
from operator import add

import numpy as np

from eigenspace.backend.arrays import Array, Floats, to_host
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.models.linear import Imputation, LinearModel
from eigenspace.models.missing import least_noise, refill, shrunken_basis
from eigenspace.parameters import argument
from eigenspace.pca.settings import Settings
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import (
    Indices,
    MissingCounts,
    Reduced,
    ReducedMatrix,
    blanked_matrix,
    drop_incomplete,
    find_missing,
    listed_columns,
    with_ignored,
)
from eigenspace.sources.scratch import stacked
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics, are_fractional

_MOST_ROUNDS = 500
_ROUNDS_OF_CHOICE = 12  # rounds in which the rank may still change
_SETTLED = 1e-3  # the tolerance on the imputed values' change, in noise standard deviations
_STEP_ACCURACY = 0.05
_SPARE_FRACTION = 0.25  # of the observed cells, which a rank must leave for estimating the noise

Fitter = Callable[[Source, Settings], LinearModel]


class ImputedMatrix(ReducedMatrix):
    missing: Array  # where the values were imputed
    imputation: Imputation  # without correlations, which need the final model


def ignored_columns(source: Source) -> Indices:
    """The ignored columns of a source from `without_missing`, once it has been read."""
    return source.ignored if isinstance(source, Reduced) else ()


def imputation_of(source: Source) -> Imputation | None:
    return source.imputation if type(source) is ImputedMatrix else None


def with_correlations(model: LinearModel, source: Source) -> LinearModel:
    """The model of `source`, with the correlations of the observed values if some were imputed."""
    if type(source) is not ImputedMatrix:
        return model
    imputation = source.imputation._replace(correlations=_observed_correlations(model, source))
    return dataclasses.replace(model, imputation=imputation)


def without_missing(source: Source, settings: Settings, fit: Fitter) -> Source:
    """The complete rows that `settings.missing` calls for. `fit` fits complete data."""
    if settings.missing == "error":
        return source
    if settings.missing == "drop":
        return drop_incomplete(source, skip_empty=True)
    source = source.materialize().as_matrix()
    if not (tally := _count_missing(source)).n_incomplete:
        return source
    if source.n_stored is not None:
        raise ValueError(
            f"{argument('missing', 'impute')} needs dense data. Use {argument('missing', 'drop')} "
            "for sparse data."
        )
    if ignored := _rarely_observed_columns(source):
        tally = _count_missing(source := blanked_matrix(source, ignored))
    if tally.n_incomplete:
        result: ReducedMatrix = _imputed(
            source, tally, source.n_columns - len(ignored), settings, fit
        )
    else:
        result = ReducedMatrix(source.matrix, source.precision, source.names, source.weights)
    result.schema, result.ignored = source.schema, ignored
    result.missing_note = with_ignored(result.missing_note, ignored, source.names)
    return result


def _count_missing(source: Source) -> MissingCounts:
    return source.reduce(lambda block: find_missing(block)[0], MissingCounts.merge)


def _rarely_observed_columns(source: MatrixSource) -> Indices:
    """Columns with fewer than 2√n observed values, and observed in under half of the n rows.

    With m observed values, an imputed column has r² ≈ n / (n + m²) with a component by chance.
    """
    sums, total, n_rows = np.zeros(source.n_columns), 0.0, 0
    for rows in runs(source.n_rows, tile_height(source.n_columns)):
        block = source.block(rows)
        observed = ~np.isnan(to_host(block.values))
        weights = observed.any(axis=1) * (1.0 if block.weights is None else block.weights)
        sums += weights @ observed
        total, n_rows = total + weights.sum(), n_rows + int(np.count_nonzero(weights))
    n = n_rows if are_fractional(source.weights) else total
    counts = sums * (n / (total or 1))
    thin = tuple(np.flatnonzero((counts < min(2 * n**0.5, n / 2)) | (counts == 0)).tolist())
    if len(thin) == source.n_columns:
        raise ValueError(
            f"There are too few values to impute from in {listed_columns(thin, source.names)}. "
            "Pass columns that have more, with a positive weight."
        )
    return thin


def _imputed(
    source: MatrixSource, tally: MissingCounts, width: int, settings: Settings, fit: Fitter
) -> ImputedMatrix:
    """`width` is the number of columns that are not ignored."""
    work, missing, weights = _mean_filled(source, width)
    table = MatrixSource(work, "float64", source.names, weights)
    n_missing, rank = int(tally.by_column.sum()), settings.fixed_count
    settings.standardizer(ColumnStatistics.of_source(table))  # raises if there are too few rows
    free, spare = _degrees_of_freedom(missing, weights, width)
    is_given = rank is not None and rank < len(spare) and spare[rank] > _SPARE_FRACTION * spare[0]
    plain = settings._replace(missing="error")
    for rounds in range(1, _MOST_ROUNDS + 1):
        if is_given or rounds > _ROUNDS_OF_CHOICE:
            model = fit(table, plain._replace(n_components=rank))
        else:
            model = fit(table, plain._replace(n_components=None))
            model = model.truncated(_cross_validated_rank(model, spare))
        rank = model.n_components
        if rounds == 1:
            unimputed = model.known_variances, model.standardizer.variances
        # Imputed cells have no residual, so the completed table underestimates the noise.
        noise = _mean_dropped(model, width) * free[rank] / max(spare[rank], 1)
        if settled := _refill_all(table, missing, model, noise) <= _SETTLED**2 * noise * n_missing:
            break
    result = ImputedMatrix(work, source.precision, source.names, weights)
    ending = "" if settled else ", after which they were still moving"
    result.missing, result.imputation = missing, Imputation(*unimputed, np.zeros((0, 0)))
    result.missing_note = (
        f"{tally.describe(source.names)}. The {n_missing:,} missing cells were imputed at rank "
        f"{rank} in {rounds} rounds{ending}."
    )
    return result


def _mean_dropped(model: LinearModel, width: int) -> float:
    """The mean dropped variance, up to the maximum rank. If none is dropped, the last kept."""
    n_left = min(width, model.n_rows - model.standardizer.centered) - model.n_components
    if n_left > 0 or not model.n_components:
        return max(model.dropped_variance / max(n_left, 1), least_noise(model))
    return max(float(model.variances[n_left - 1]), least_noise(model))


@np.errstate(all="ignore")
def _observed_correlations(model: LinearModel, source: ImputedMatrix) -> Floats:
    """The correlation of each column with each component's scores, over its observed rows."""
    standardizer, shape = model.standardizer, (model.n_columns, model.n_components)
    (w, x, xx), (t, tt, xt) = np.zeros((3, model.n_columns, 1)), np.zeros((3, *shape))
    for rows in runs(source.n_rows, tile_height(model.n_columns, at_least=256)):
        block = source.block(rows)
        z = standardizer.apply(block.values)
        scores = z @ (model.components.T * model.inverse_stds)
        weights = ~source.missing[rows].T * (1.0 if block.weights is None else block.weights)
        weighted = weights * z.T
        w += weights.sum(axis=1, keepdims=True)
        x += weighted.sum(axis=1, keepdims=True)
        xx += np.vecdot(weighted, z.T)[:, None]
        t += weights @ scores
        tt += weights @ scores**2
        xt += weighted @ scores
    if standardizer.centered:
        xx, tt, xt = xx - x * (x / w), tt - t * (t / w), xt - x * (t / w)
    spreads = np.sqrt(xx) * np.sqrt(tt) * (standardizer.variances > 0)[:, None]
    return np.clip(np.where(spreads > 0, xt / spreads, 0), -1, 1)


def _mean_filled(source: MatrixSource, width: int) -> tuple[Floats, Array, Floats | None]:
    """A mean-imputed copy, the mask of missing values, and weights that are 0 for empty rows."""

    def tiles() -> Iterator[slice]:
        return runs(source.n_rows, tile_height(source.n_columns))

    copies = (np.array(to_host(source.block(rows).values), order="C") for rows in tiles())
    work = stacked(copies, np.dtype(np.float64))
    missing = stacked((np.isnan(work[rows]) for rows in tiles()), np.dtype(bool))
    sums = sum(np.nansum(work[rows], axis=0) for rows in tiles())
    means = sums / (source.n_rows - missing.sum(axis=0))
    means = np.clip(means, np.fmin.reduce(work), np.fmax.reduce(work))  # keeps constants exact
    for rows in tiles():
        np.copyto(work[rows], means, where=missing[rows])
    empty, weights = missing.sum(axis=1) == width, source.weights
    if empty.any():
        weights = np.where(empty, 0.0, 1.0 if weights is None else weights)
    return work, missing, weights


def _refill_all(table: MatrixSource, missing: Array, model: LinearModel, noise: float) -> float:
    basis = shrunken_basis(model, noise)
    height = tile_height(4 * table.n_columns, at_least=model.n_components + 16)

    def refill_block(block: Block) -> float:
        rows, mask = block.values, missing[block.rows]
        tiles = runs(len(rows), height)
        return sum(
            refill(rows[t], mask[t], model.standardizer, basis, _STEP_ACCURACY) for t in tiles
        )

    return float(table.reduce(refill_block, add))


def _degrees_of_freedom(missing: Array, weights: Floats | None, d: int) -> tuple[Floats, Floats]:
    """Residual degrees of freedom for each rank from 0: of all cells, and of observed cells."""
    n: float = len(missing)
    if weights is not None:
        n = float(np.count_nonzero(weights) if are_fractional(weights) else weights.sum())
    ranks = np.arange(min(n, d) // 1, dtype=np.float64)
    free = (n - 1 - ranks) * (d - ranks)
    return free, free - n * np.average(missing.sum(axis=1), weights=weights)


def _cross_validated_rank(model: LinearModel, spare: Floats) -> int:
    """The rank that minimizes the generalized cross-validation error; at least 1 if possible."""
    residuals = np.cumsum(model.variances[::-1])[::-1]
    count = min(len(residuals), int(np.count_nonzero(spare > 0)))
    if count < 2:
        return 0
    return 1 + int(np.argmin(residuals[1:count] / spare[1:count] ** 2))
