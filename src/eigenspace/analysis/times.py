"""Recognizes labels that are dates or times of day."""

import numpy as np
import polars as pl

from eigenspace.analysis.supplements import as_text
from eigenspace.backend.arrays import Floats

_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?|\d\d\.\d\d\.\d\d"
_TIME = rf"([ T]({_CLOCK}) ?(Z|UTC|[-+]\d\d:?\d\d)?)?"
_YEAR_FIRST = rf"^\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}$"
_YEAR_LAST = rf"^\d\d?[-/.]\d\d?[-/.]\d{{4}}{_TIME}$"
_SECONDS_A_DAY = 86_400


def dates_of(cells: pl.Series) -> Floats | None:
    """Days since 1970 in the zone of the text, NaN if missing. None unless all cells are dates."""
    texts = as_text(cells)
    if _all_match(texts, _YEAR_FIRST):
        return _parsed(texts, "%Y %m %d")
    if not _all_match(texts, _YEAR_LAST):
        return None
    readings = [_parsed(texts, order) for order in ("%d %m %Y", "%m %d %Y")]
    valid = (days for days in readings if days is not None)
    # 01/02 may be either. The right reading usually has the smaller steps from row to row.
    return min(valid, key=lambda days: np.nansum(abs(np.diff(days))), default=None)


def times_of(cells: pl.Series) -> Floats | None:
    """`dates_of`, which also takes times of day without a date."""
    if _all_match(texts := as_text(cells), f"^({_CLOCK})$"):
        return _parsed("1970-01-01 " + texts, "%Y %m %d")
    return dates_of(texts)


def _all_match(texts: pl.Series, pattern: str) -> bool:
    known = texts.drop_nulls()
    return len(known) > 0 and bool(known.str.contains(pattern).all())


def _parsed(texts: pl.Series, order: str) -> Floats | None:
    fields = (texts + " 0 0 0").str.extract_all(r"\d+").list.head(6).list.join(" ")
    times = fields.str.to_datetime(f"{order} %H %M %S", strict=False)
    if times.null_count() > texts.null_count():
        return None
    fractions = ("0" + texts.str.extract(r":\d\d(\.\d+)")).cast(pl.Float64).fill_null(0)
    return ((times.dt.epoch("s") + fractions) / _SECONDS_A_DAY).to_numpy()
