"""Columns of whole numbers that name rows instead of measuring them."""

import re

import numpy as np

from eigenspace.linalg.arrays import Floats

ROW_ID, DATE, COUNTER = "row id", "date", "row counter"

_PEOPLE = "subject|patient|participant|respondent"
_THINGS = (
    f"{_PEOPLE}|row|record|obs|case|serial|sample|student|customer|user|item|order|gene|employee|"
    "person|member|client|account|household|product"
)
_ALWAYS = re.compile(
    rf"(?i:(^|[\W_])([uep]?id|({_THINGS})id)$|^id[\W_]|^({_PEOPLE}|seqn|mrn|unnamed: \d+)$|^entrez)"
    r"|[a-z]I[Dd]$|^__index_level_"
)
_IF_DISTINCT = re.compile(  # "NO" is nitric oxide
    rf"(?i:^({_THINGS}|index|idx|rownames?)$|(^|[\W_])(#|nr\.?|num|number|key|code)$)"
    r"|(^|[\W_])[Nn]o\.?$|[a-z](No|Nr|Number|Key|Code)$"
)
_DATE = re.compile(r"(?i)(^|[\W_])(date|datum|day)$")
_SHORTEST_COUNT = 10


def sounds_like_id(name: str) -> bool:
    return bool(_ALWAYS.search(name) or _IF_DISTINCT.search(name))


def identifies_rows(name: str | None, values: Floats, *, first: bool, others: int) -> str | None:
    """Why a column with these first `values` is no measurement, or None if it is one.

    `name` is None without a header. `others` counts the other numeric columns.
    """
    values = values[~np.isnan(values)]
    if not len(values) or not np.isfinite(values).all() or (values != np.rint(values)).any():
        return None
    steps, gaps = np.diff(values), np.diff(np.sort(values))
    if name is not None:
        is_distinct = np.count_nonzero(gaps == 0) <= len(values) // 10  # but for a few repeats
        if (
            _ALWAYS.search(name)
            or (first and not name)
            or (is_distinct and _IF_DISTINCT.search(name))
        ):
            return ROW_ID
        if _DATE.search(name) and ((values >= 1000_01_01) & (values <= 2999_12_31)).all():
            return DATE
    if first:
        counts = bool((steps > 0).all() or (gaps == 1).all())
    else:
        counts = values[0] in (0, 1) and bool((steps == 1).all())
    return COUNTER if counts and len(values) >= _SHORTEST_COUNT and others >= 2 else None
