"""What the report on a classical fit says of masked outliers."""

from collections.abc import Iterator

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.names import abbreviated
from eigenspace.analysis.row_statistics import T2
from eigenspace.analysis.tables import Tables
from eigenspace.report.charts import distance_map
from eigenspace.report.marks import Chart
from eigenspace.report.words import MOST_LISTED, counted, listed, named
from eigenspace.robust.masking import Masking, find_masked


def masking_of(analysis: Analysis) -> Masking | None:
    """None unless a robust fit of the training rows is cheap, and finds some."""
    if not (analysis.is_linear and analysis.is_of_fitted_rows and analysis.n_meaningful):
        return None
    if analysis.is_sparse:  # its subspace is not the one that a robust fit estimates
        return None
    found = find_masked(analysis.explained, analysis.rows.source, analysis.unusual.limits)
    statistics = analysis.row_statistics
    if not (found and len(found.rows) and len(found.classical) == statistics.n_read):
        return None
    # This reads the rows again, and the caller may have changed them since the report was made.
    t2, held = found.classical[statistics.held.numbers, 0], statistics.held.measures[:, T2]
    return found if np.allclose(t2, held, rtol=1e-2, atol=1e-2) else None


def masking_sentences(analysis: Analysis, tables: Tables, masking: Masking) -> Iterator[str]:
    held, rows = analysis.row_statistics.held, masking.rows[:MOST_LISTED]
    known = held.at(np.flatnonzero(np.isin(held.numbers, rows)))
    names = dict(zip(rows.tolist(), analysis.rows.positions(rows), strict=True))
    names |= zip(known.numbers.tolist(), tables.row_names(known), strict=True)
    which = listed(list(map(named, abbreviated(list(names.values())))), len(masking.rows))
    count = counted(len(masking.rows), "row")
    yield (
        f"Take care: a robust fit, which outliers cannot pull, finds {count} far out "
        f"that this fit takes for ordinary: {which}."
    )
    yield f"Its components differ from these by up to {masking.angle:.0f}°."
    yield "Unless such rows are a group that belongs here, fit with --robust or RobustPCA."


def robust_map(analysis: Analysis, masking: Masking) -> Chart:
    numbers = analysis.row_statistics.held.numbers
    named_rows = np.searchsorted(numbers, masking.rows[np.isin(masking.rows, numbers)])
    caption = "The same rows under a robust fit. Those that are named look ordinary above."
    distances = masking.distances[numbers]
    return distance_map("Robust outlier map", caption, distances, masking.limits, named_rows)
