"""Masked outliers: rows that pull a classical fit towards them until they look ordinary."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.analysis.columns import settings_of
from eigenspace.analysis.limits import DEFAULT_LEVEL, Limits, theoretical_limits
from eigenspace.analysis.monitoring import t2_and_spe_of
from eigenspace.backend.arrays import Floats, to_host
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import with_missing_policy
from eigenspace.robust.fit import fit_robust
from eigenspace.sources.source import Source

_FEWEST_ROWS = 20
_MOST_CELLS = 5e6
_MOST_WORK = 2e9  # min(n, d)² × max(n, d)
_MOST_COMPONENTS = 10
_FAR = 3  # times a robust limit. Tails that are merely longer than Gaussian ones stay below.


class Masking(NamedTuple):
    rows: NDArray[np.intp]  # indices of the masked outliers, the farthest first
    distances: Floats  # robust T² and SPE of every row, or NaN for an incomplete one
    classical: Floats  # likewise, under the classical model
    limits: Limits  # the robust ones
    angle: float  # the largest between the classical and the robust subspace, in degrees


def find_masked(model: LinearModel, source: Source, classical: Limits) -> Masking | None:
    """Rows within the `classical` limits, but far beyond those of a robust fit of `source`.

    None if that fit would not be cheap, or does not apply. `source` is preprocessed already.
    """
    short, long = sorted((source.n_rows, source.n_columns))
    is_cheap = short * long <= _MOST_CELLS and short**2 * long <= _MOST_WORK
    applies = model.standardizer.centered and not (model.robust_spe or model.imputation)
    is_plain = model.weight == model.n_rows >= _FEWEST_ROWS and source.n_stored is None
    if not (is_cheap and applies and is_plain and 0 < model.rank <= _MOST_COMPONENTS):
        return None
    source = source.materialize()
    try:
        settings = settings_of(model, model.rank, "drop")._replace(scale=tuple(model.scale))
        robust = fit_robust(source, settings)
    except ValueError:  # weights, or too few complete rows
        return None
    distances, plain = (
        to_host(source.map(with_missing_policy(t2_and_spe_of(each), each, "drop"), 2))
        for each in (robust, model)
    )
    limits = theoretical_limits(robust, DEFAULT_LEVEL)
    excess = (distances / [limits.t2 or np.inf, limits.spe or np.inf]).max(axis=1)
    masked = np.flatnonzero((excess > _FAR) & (plain <= classical[:2]).all(axis=1))
    cosine = np.linalg.svdvals(model.without_nulls.components @ robust.components.T).min()
    angle = float(np.degrees(np.arccos(min(cosine, 1))))
    masked = masked[np.argsort(-excess[masked], kind="stable")]
    return Masking(masked, distances, plain, limits, angle)
