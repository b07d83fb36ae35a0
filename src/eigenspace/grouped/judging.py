"""Verdicts on keyed rows, each by the model of its own key, and learning from the normal ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from eigenspace.analysis.calibration import FEWEST_ROWS, Calibration
from eigenspace.analysis.judgement import SUSPECTS, Judgement
from eigenspace.analysis.limits import Limits, Residual, gaussian_limits, least_spe
from eigenspace.analysis.monitoring import contributions
from eigenspace.analysis.run_rule import FAULT_PERSISTS, RunRule
from eigenspace.analysis.verdicts import LEARNING_LEVEL, WARM_UP_ROWS, Verdicts, leading_shares
from eigenspace.backend.arrays import Array, Floats
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.grouped import models as stacked
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.keys import Indices, Keyed, Order
from eigenspace.sources.source import Block
from eigenspace.summaries.sums import LARGEST_VALUE


class Policy(NamedTuple):
    level: float
    rule: RunRule
    learns: str = "none"  # which rows: "none", "normal" or "all"


def judge(groups: Groups, rows: Keyed, policy: Policy, recent: Array | None = None) -> Judgement:
    """Judge all rows by the models from before them, and then learn as `policy` says.

    Lags and the run rule go on from `recent`, which is by default the past that `groups` stores.
    """
    is_learning = policy.learns != "none"
    rows = rows.placed()
    indices = groups.admit(rows.keys) if is_learning else groups.find(rows.keys)
    recent = groups.records["recent"] if recent is None else recent
    rows, models = groups.lagged(rows, indices, recent), groups.models(indices)
    limits = _limits(groups, indices, models, policy.level, is_learning)
    is_judged = ~np.isnan(limits[:, 0])[rows.codes]
    values, suspects, shares = _statistics(groups, rows, indices, models, is_judged, limits)
    judgement = Judgement(
        values,
        limits[rows.codes],
        incomplete=rows.has_missing,
        suspects=suspects,
        shares=shares,
        is_known=np.append(indices >= 0, False)[rows.codes],
    )
    flags = np.zeros(len(indices), np.uint64)
    flags[indices >= 0] = recent["flags"][known := indices[indices >= 0]]
    order = Order.of(np.where(is_judged, rows.codes, -1), len(indices))
    (alarms, is_fault), over = np.zeros((2, len(values)), bool), judgement.is_over[order.rows]
    if policy.learns == "normal" and policy.level >= LEARNING_LEVEL:
        is_fault[order.rows] = FAULT_PERSISTS.fires(over, order.counts, flags)[0]
    alarms[order.rows], flags = policy.rule.fires(over, order.counts, flags)
    recent["flags"][known] = flags[indices >= 0]
    if is_learning:
        wanted = (rows.codes >= 0) & (abs(rows.block.values) < LARGEST_VALUE).all(axis=1)
        groups.n_dropped += int(np.count_nonzero(~wanted))
        if policy.learns == "normal":
            if policy.level < LEARNING_LEVEL:
                limits = _limits(groups, indices, models, LEARNING_LEVEL, is_learning)
            wanted &= ~((values > limits[rows.codes]).any(axis=1) | is_fault)
        groups.learn(rows, wanted)
        groups.expire()
    return judgement._replace(alarms=alarms)


def calibrate(groups: Groups, batches: Iterable[Keyed], level: float) -> int:
    """Set each key's limits by its normal rows, and count those keys. Others keep theirs."""
    recent, found = groups.recent(), []
    for rows in batches:
        judgement = judge(groups, rows, Policy(level, RunRule()), recent)
        indices = np.append(groups.find(rows.keys), -1)[rows.codes]
        is_used = ~(judgement.incomplete | np.isnan(judgement.values[:, 0]))
        found.append((np.where(is_used, indices, -1), judgement.values))
    indices, values = map(np.concatenate, zip(*found, strict=True))
    order, models = Order.of(indices, len(groups.keys)), groups.models()
    if not len(enough := np.flatnonzero(order.counts >= FEWEST_ROWS)):
        raise ValueError(f"No key has the {FEWEST_ROWS} complete normal rows to calibrate on.")
    limits = np.where(level == groups.level, groups.records["limits"], np.nan)
    floors = _least_spe(groups, models)
    for index in enough.tolist():
        own = values[order.of_code(index)]
        if np.isclose(own[:, 0].sum(), models["divisor"][index] * groups.count, 1e-6):
            raise ValueError(
                f"The normal rows of {groups.keys[index]!r} are those of its fit, and would give "
                "limits that are too tight. Pass other rows."
            )
        limits[index] = Calibration(own, False, floors[index]).limits(level)[:2]
    groups.records["limits"], groups.level = limits, level
    return len(enough)


def _limits(
    groups: Groups, indices: Indices, models: Array, level: float, learning: bool
) -> Floats:
    """For each key, and then for the code −1. They are NaN if its rows cannot be judged yet."""
    width, rank = groups.columns.n_columns, np.count_nonzero(models["variances"], axis=1)
    if (fewest := groups.settings.min_rows) is None:
        fewest = WARM_UP_ROWS * width if learning else 0
    seen = np.append(groups.records["sums"]["seen"], 0)[indices]
    is_ready = models["exists"] & (models["size"] >= rank + 3) & (seen >= fewest)
    own, limits = models[is_ready], np.full((len(indices) + 1, 2), np.nan)
    residual = Residual(own["dropped"], own["norm2"], own["norm3"])
    varying = np.count_nonzero(own["column_variances"], axis=1)
    bias = own["divisor"] / own["weight"]
    t2, spe, *_ = gaussian_limits(level, own["size"], rank[is_ready], True, bias, varying, residual)
    found = np.column_stack([t2, np.maximum(spe, _least_spe(groups, own))])
    if level == groups.level:
        saved = groups.records["limits"][indices[is_ready]]
        found = np.where(np.isnan(saved), found, saved)
    limits[:-1][is_ready] = found
    return limits


def _least_spe(groups: Groups, models: Array) -> Floats:
    means = models["origin"] / models["scale"]
    return least_spe(_kept(models), means, models["column_variances"], groups.schema.precision)


def _kept(models: Array) -> Floats:
    """The components, with zeros for null ones: variation along those counts as residual."""
    return models["components"] * (models["variances"] > 0)[..., None]


def _t2_and_spe(z: Floats, models: Array) -> Floats:
    components = _kept(models)
    scores = z @ components.mT
    z -= scores @ components
    scores *= stacked.inverse_stds(models)[:, None]
    has_residual = np.count_nonzero(models["variances"], axis=1) < z.shape[-1]
    return np.stack([np.vecdot(scores, scores), np.vecdot(z, z) * has_residual[:, None]], axis=-1)


@np.errstate(all="ignore")
def _statistics(
    groups: Groups,
    rows: Keyed,
    indices: Indices,
    models: Array,
    is_judged: np.ndarray,
    limits: Floats,
) -> tuple[Floats, Indices, Floats]:
    """T² and SPE, and for the rows over a limit their suspects and the shares of those."""
    cells, codes = rows.block.values, rows.codes
    values = stacked.map_rows(_t2_and_spe, cells, np.where(is_judged, codes, -1), models, 2)
    count = min(SUSPECTS, cells.shape[1])
    suspects, shares = np.zeros((len(codes), count), np.intp), np.zeros((len(codes), count))
    is_odd, over = is_judged & ~np.isfinite(values).all(axis=1), values > limits[codes]
    flagged = np.flatnonzero(over.any(axis=1) & ~is_odd)
    for run in runs(len(flagged), tile_height(groups.count * cells.shape[1], 1)):
        picks = flagged[run]
        own, by_spe = models[codes[picks]], over[picks, 1] & (limits[codes[picks], 1] > 0)
        z, stds = stacked.standardized(cells[picks, None], own), stacked.inverse_stds(own)[:, None]
        parts = [contributions(z, _kept(own), stds, name)[:, 0] for name in ("spe", "t2")]
        suspects[picks], shares[picks] = leading_shares(np.where(by_spe[:, None], *parts), count)
    # Rows with missing or infinite values are few, and are judged as a lone model judges them.
    order = Order.of(np.where(is_odd, codes, -1), len(indices))
    for code in np.flatnonzero(order.counts).tolist():
        picks = order.of_code(code)
        own_limits = Limits(*limits[code].tolist(), level=0, method="")  # type: ignore[misc]
        lone = Verdicts.of(groups.model(indices[code]), own_limits, Block(cells[picks])).judgement()
        values[picks], suspects[picks], shares[picks] = lone.values, lone.suspects, lone.shares
    return values, suspects, shares
