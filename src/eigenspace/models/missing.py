"""Rows with missing values, under a fitted model.

Missing values are imputed with the fixed point of the reconstruction ẑ = Wᵀ diag((λ − σ²)/λ) W z.
That is their conditional expectation under probabilistic PCA, given the rest of the row.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, Floats, Precision, is_single, is_sparse, like, to_host
from eigenspace.backend.tiles import dense, runs, tile_height
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import argument
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.missing import blanked, find_missing, zero_filled
from eigenspace.sources.source import Block, BlockMap, mapping

_LEAST_NOISE = 1e-12  # fraction of the first variance; at 0, imputed values may not be unique
_EXACT = 1e-12


def with_missing_policy(
    function: Callable[[Block], Array], model: Model, missing: str
) -> Callable[[Block], Array]:
    """Extend a `function` of complete rows to incomplete ones, by the `missing` policy."""
    if missing == "impute":
        linear = imputer(model)
        return lambda block: function(_filled(linear, blanked(block, linear.ignored)))
    extended = nan_for_incomplete(function) if missing == "drop" else function
    if missing == "mean":
        extended = mapping(mean_filler(model), function)
    if model.ignored:
        return lambda block: extended(blanked(block, model.ignored))
    return extended


def mean_filler(model: Model) -> BlockMap:
    if (fill := model.preprocessor.fill) is None:
        raise ValueError(f"The model was not fitted with {argument('missing', 'mean')}.")

    def filled(block: Block) -> Array:
        precision: Precision = "float32" if is_single(block.values) else "float64"
        return Preprocessor(fill=fill).apply(block, precision)

    return filled


def imputer(model: Model) -> LinearModel:
    if model.linear is None:
        raise ValueError(
            "A kernel model cannot fill missing values. Fit one without a kernel for that."
        )
    return model.linear


def nan_for_incomplete(function: Callable[[Block], Array]) -> Callable[[Block], Array]:
    """`function`, giving a row of NaN for each row that has a missing value."""

    def apply(block: Block) -> Array:
        found, incomplete = find_missing(block)
        if not found.n_incomplete:
            return function(block)
        result = function(zero_filled(block))
        return like(result, np.where(incomplete[:, None], np.nan, to_host(result)))

    return apply


def completed(model: LinearModel, block: Block) -> Block:
    """The block with its missing values imputed, except in the model's ignored columns."""
    filled = _filled(model, blanked(block, model.ignored))
    if not model.ignored:
        return filled
    values, ignored = np.array(to_host(filled.values)), list(model.ignored)
    values[:, ignored] = to_host(block.values)[:, ignored]
    return block._replace(values=values if is_sparse(block.values) else like(block.values, values))


def _filled(model: LinearModel, block: Block) -> Block:
    found, incomplete = find_missing(block)
    if not found.n_incomplete:
        return block
    basis = model.cached("shrunken", lambda: shrunken_basis(model, noise_level(model)))
    values, rows = np.array(to_host(dense(block.values))), np.flatnonzero(incomplete)
    for run in runs(len(rows), tile_height(model.n_columns)):
        tile = values[rows[run]]
        missing = np.isnan(tile)
        tile = np.where(missing, model.standardizer.mean, tile)
        refill(tile, missing, model.standardizer, basis, _EXACT)
        values[rows[run]] = tile
    return block._replace(values=values if is_sparse(block.values) else like(block.values, values))


def refill(
    rows: Floats,
    missing: NDArray[np.bool_],
    standardizer: Standardizer,
    basis: Floats,
    accuracy: float,
) -> float:
    """Update the imputed `missing` cells in place. Returns the squared change of z."""
    mask = missing.astype(np.float64)
    z = standardizer.apply(rows)
    # With M a row's mask, the step δ of its scores solves (I − BMBᵀ)δ = BM(ẑ − z).
    change = (z @ basis.T) @ basis
    change -= z
    change *= mask

    def operator(steps: Floats) -> Floats:
        spread = steps @ basis
        spread *= mask
        return np.asarray(steps - spread @ basis.T)

    correction = _conjugate_gradients(operator, change @ basis.T, accuracy) @ basis
    correction *= mask
    change += correction
    squares = float(np.vdot(change, change))
    change *= standardizer.scale
    rows += change
    return squares


def noise_level(model: LinearModel) -> float:
    """σ² of probabilistic PCA.

    If the components span all columns that vary, the last variance gives the same Gaussian, and a
    better conditioned system than 0 would.
    """
    if 0 < model.rank == np.count_nonzero(model.standardizer.variances):
        return float(max(model.variances[model.rank - 1], least_noise(model)))
    return max(model.noise_variance, least_noise(model))


def least_noise(model: LinearModel) -> float:
    return _LEAST_NOISE * float(model.variances.max(initial=0))


def shrunken_basis(model: LinearModel, noise: float) -> Floats:
    """B, with ẑ = BᵀBz."""
    gains = np.sqrt(np.maximum(model.variances - noise, 0)) * model.inverse_stds
    return np.asarray((model.components * gains[:, None])[gains > 0])


def _conjugate_gradients(
    operator: Callable[[Floats], Floats], targets: Floats, accuracy: float
) -> Floats:
    """Solve a separate positive definite system for each row, vectorized over the rows."""
    solutions, residuals, directions = np.zeros_like(targets), targets.copy(), targets.copy()
    sizes = np.vecdot(residuals, residuals)
    enough = accuracy**2 * sizes
    for _ in range(5 * targets.shape[1] + 10):
        if not (active := sizes > enough).any():
            break
        images = operator(directions)
        curvatures = np.vecdot(directions, images)
        active &= curvatures > 0
        lengths = np.divide(sizes, curvatures, out=np.zeros_like(sizes), where=active)[:, None]
        solutions += lengths * directions
        residuals -= lengths * images
        earlier, sizes = sizes, np.vecdot(residuals, residuals)
        directions *= np.divide(sizes, earlier, out=np.zeros_like(sizes), where=active)[:, None]
        directions += residuals
    return solutions
