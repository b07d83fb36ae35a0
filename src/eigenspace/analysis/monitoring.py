"""How unusual a row is: T² within the components, and SPE away from them."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, ones, to_host
from eigenspace.backend.tiles import dense
from eigenspace.models.linear import LinearModel, finite_result
from eigenspace.sources.source import Block

Statistic = Literal["t2", "spe"]


def t2_and_spe(model: LinearModel, block: Block) -> Floats:
    """Two columns: Σ tᵢ²/λᵢ, and the squared residual of the standardized row."""
    model = model.without_nulls
    scores, spe = model.split(block, ones(model.n_columns))
    if model.n_components == model.n_columns:
        spe = np.zeros_like(spe)
    scores = scores * model.inverse_deviations
    return np.column_stack([np.vecdot(scores, scores), spe])


def t2_and_spe_of(model: LinearModel) -> Callable[[Block], Array]:
    """The same for `Source.map`, in the array library of the block."""
    return lambda block: like(block.values, t2_and_spe(model, block))


def with_weights(function: Callable[[Block], Array]) -> Callable[[Block], Array]:
    """`function`, with the weight of each row as one more column. Files bring their own."""

    def apply(block: Block) -> Array:
        weights = ones(block.values.shape[0]) if block.weights is None else block.weights
        return like(block.values, np.column_stack([to_host(function(block)), weights]))

    return apply


def shares(model: LinearModel, block: Block, statistic: Statistic) -> Floats:
    """Each column's share in the statistic of each row. A row's shares sum to 1, or are all 0.

    They are the squares of a vector of the columns whose squared length is the statistic: the
    residual for SPE, and W Λ^(−½) Wᵀz for T².
    """
    model, standardizer = model.without_nulls, model.standardizer
    z = finite_result(
        (to_host(dense(block.values)) - standardizer.origin - standardizer.offset)
        / standardizer.scale,
        block,
    )
    scores = z @ model.components.T
    if statistic == "t2":
        parts = (scores * model.inverse_deviations) @ model.components
    else:
        parts = (z - scores @ model.components) * (model.n_components < model.n_columns)
    parts *= parts
    totals = parts.sum(axis=1, keepdims=True)
    return np.asarray(parts / np.where(totals > 0, totals, 1))
