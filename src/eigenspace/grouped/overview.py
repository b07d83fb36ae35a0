"""What the summary and the report say of all keys."""

from collections.abc import Iterable

import numpy as np

from eigenspace.analysis.columns import column_names
from eigenspace.analysis.judgement import VERDICTS
from eigenspace.analysis.keys import KeyModels
from eigenspace.analysis.limits import DEFAULT_LEVEL
from eigenspace.analysis.run_rule import RunRule
from eigenspace.backend.arrays import Array, Floats
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.judging import Policy, judge
from eigenspace.grouped.keys import Indices, Keyed


def ratios_of(models: Array) -> Floats:
    totals = models["variances"].sum(axis=1) + models["dropped"]
    return np.asarray(models["variances"] / np.where(totals > 0, totals, 1)[:, None])


def alarm_counts(groups: Groups, batches: Iterable[Keyed]) -> dict[str, Indices]:
    """For each key, how many of these rows are "judged", and how many are "alarms"."""
    policy, recent = Policy(groups.level or DEFAULT_LEVEL, RunRule()), groups.recent()
    counts = {name: np.zeros(len(groups.keys) + 1, np.intp) for name in ("judged", "alarms")}
    for rows in batches:
        codes = judge(groups, rows, policy, recent).codes
        indices = np.append(groups.find(rows.keys), -1)[rows.codes]
        np.add.at(counts["judged"], indices, codes <= VERDICTS.index("alarm"))
        np.add.at(counts["alarms"], indices, codes == VERDICTS.index("alarm"))
    return {name: own[:-1] for name, own in counts.items()}


def key_models(groups: Groups, by: str | None, batches: Iterable[Keyed] | None) -> KeyModels:
    models, n_rows = groups.models(), groups.records["sums"]["n_rows"].astype(np.intp)
    if not (exists := models["exists"]).any():
        raise ValueError("No key has enough rows for a model, so there is nothing to describe.")
    keys, rates = [str(key) or "all rows" for key in groups.keys], None
    if batches is not None:
        counts = alarm_counts(groups, batches)
        rates = (counts["alarms"] / np.where(counts["judged"] > 0, counts["judged"], np.nan))[
            exists
        ]
    return KeyModels(
        by,
        [keys[i] for i in np.flatnonzero(exists)],
        column_names(groups.columns),
        n_rows[exists],
        ratios_of(models)[exists],
        models["components"][exists],
        {keys[i]: int(n_rows[i]) for i in np.flatnonzero(~exists)},
        groups.n_dropped,
        groups.level or DEFAULT_LEVEL,
        rates,
    )
