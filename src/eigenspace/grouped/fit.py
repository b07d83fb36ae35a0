"""A batch fit of all groups, and their scores."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from eigenspace.backend.arrays import Array, Floats
from eigenspace.grouped import models as stacked
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.keys import Keyed, Order
from eigenspace.models.base import finite_result
from eigenspace.pca.fit import fit
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import find_missing
from eigenspace.sources.source import Block
from eigenspace.sources.streamed import joined

_MOST_GATHERED = 1 << 26  # cells


def fit_groups(groups: Groups, batches: Callable[[], Iterator[Keyed]], *, rereadable: bool) -> None:
    """Fill and solve empty `groups`. As in a lone fit, weak components take a second pass."""
    groups.extend(batches())
    records, settings = groups.records, groups.settings
    records["model"] = stacked.solve(records["sums"], settings)
    is_weak = records["model"]["is_weak"].copy()
    records["is_solved"] = ~is_weak
    n_cells = records["sums"]["n_rows"][is_weak].sum() * groups.columns.n_columns
    is_plain = not (settings.half_life or settings.expire_after)
    if not (rereadable and is_plain and 0 < n_cells <= _MOST_GATHERED):
        return
    lone = settings.of_one_key._replace(preprocess=None, missing="error")
    for index, blocks in _rows_of(groups, batches(), is_weak).items():
        values, weights, *_ = joined(blocks)
        model = fit(MatrixSource(values, "float64", groups.columns.names, weights), lone).model
        stacked.overwrite(records["model"][index], model)
        records["is_solved"][index] = True


def scores_of(
    groups: Groups, rows: Keyed, recent: Array, *, strict: bool
) -> tuple[Floats, np.ndarray]:
    """The scores, and whether each row's key has a model. A row without one scores NaN.

    So does a row with a missing value, unless that is `strict`ly an error.
    """
    if strict:
        rows.require_placed()
    given, indices = rows.block, groups.find(rows.keys)
    rows, models = groups.lagged(rows, indices, recent), groups.models(indices)
    has_model = np.append(models["exists"], False)[rows.codes]

    def encode(z: Floats, own: Array) -> Floats:
        scores = z @ own["components"].mT
        return scores * stacked.inverse_stds(own)[:, None] if groups.settings.whiten else scores

    codes = np.where(has_model, rows.codes, -1)
    scores = stacked.map_rows(encode, rows.block.values, codes, models, groups.count)
    if not np.isfinite(scores).all():
        (Block.require_finite if strict else find_missing)(given)
        is_whole = has_model & ~rows.has_missing
        finite_result(scores[is_whole], Block(rows.block.values[is_whole]))
    return scores, has_model


def errors_of(groups: Groups, rows: Keyed, recent: Array) -> Floats:
    """The squared distance of each row from its reconstruction, in original units."""
    indices = groups.find(rows.keys)
    rows, models = groups.lagged(rows, indices, recent), groups.models(indices)

    def squared_errors(z: Floats, own: Array) -> Floats:
        residuals = (z - z @ own["components"].mT @ own["components"]) * own["scale"][:, None]
        return np.vecdot(residuals, residuals)[..., None]

    codes = np.where(np.append(models["exists"], False)[rows.codes], rows.codes, -1)
    return stacked.map_rows(squared_errors, rows.block.values, codes, models, 1)[:, 0]


def _rows_of(
    groups: Groups, batches: Iterator[Keyed], wanted: np.ndarray
) -> dict[int, list[Block]]:
    """The complete rows of the `wanted` keys."""
    found, recent = defaultdict(list), groups.recent()
    for rows in batches:
        indices = groups.find(rows.keys)
        rows = groups.lagged(rows.placed(), indices, recent)
        is_wanted = np.append(wanted[indices], False)[rows.codes]
        rows = rows.where(is_wanted & ~rows.has_missing)
        (values, weights, *_), order = rows.block, Order.of(rows.codes, len(rows.keys))
        for code in np.flatnonzero(order.counts).tolist():
            picks = order.of_code(code)
            found[indices[code]].append(
                Block(values[picks], None if weights is None else weights[picks])
            )
    return found
