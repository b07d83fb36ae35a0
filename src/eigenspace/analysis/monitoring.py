"""Hotelling's T² and SPE (the Q statistic) of each row, and the columns' contributions to them."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, ones, to_host
from eigenspace.models.base import finite_result
from eigenspace.models.linear import LinearModel
from eigenspace.sources.source import Block

Statistic = Literal["t2", "spe"]


def t2_and_spe(model: LinearModel, block: Block) -> Floats:
    """Two columns: Σ tᵢ²/λᵢ, and the squared residual of the standardized row."""
    model = model.without_nulls
    scores, spe = model.split(block, ones(model.n_columns))
    if model.n_components == model.n_columns:
        spe = np.zeros_like(spe)
    scores = scores * model.inverse_stds
    return np.column_stack([np.vecdot(scores, scores), spe])


def t2_and_spe_of(model: LinearModel) -> Callable[[Block], Array]:
    """`t2_and_spe` as a function for `Source.map`. Results use the block's array library."""
    return lambda block: like(block.values, t2_and_spe(model, block))


def with_weights(function: Callable[[Block], Array]) -> Callable[[Block], Array]:
    """Wrap `function` to append each row's weight as a column, as files carry their own weights."""

    def apply(block: Block) -> Array:
        weights = ones(block.values.shape[0]) if block.weights is None else block.weights
        return like(block.values, np.column_stack([to_host(function(block)), weights]))

    return apply


def shares(model: LinearModel, block: Block, statistic: Statistic) -> Floats:
    """Each column's contribution to each row's statistic. A row sums to 1, or is all 0.

    Contributions are the squared entries of a vector whose squared norm is the statistic: the
    residual for SPE, and W Λ^(−½) Wᵀz for T².
    """
    model = model.without_nulls
    z = finite_result(model.standardizer.apply(to_host(block.values)), block)
    return contributions(z, model.components, model.inverse_stds, statistic)


def contributions(
    z: Floats, components: Floats, inverse_stds: Floats, statistic: Statistic
) -> Floats:
    """`shares` of standardized rows, under one model or a stack of them."""
    scores = z @ components.mT
    if statistic == "t2":
        parts = (scores * inverse_stds) @ components
    else:
        has_residual = np.count_nonzero(inverse_stds, axis=-1, keepdims=True) < z.shape[-1]
        parts = (z - scores @ components) * has_residual
    parts *= parts
    totals = parts.sum(axis=-1, keepdims=True)
    return np.asarray(parts / np.where(totals > 0, totals, 1))
