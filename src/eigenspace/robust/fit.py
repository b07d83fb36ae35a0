"""ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005).

The least outlying rows of a sample give a first PCA. Concentration steps, as in the fast MCD,
replace them by the rows nearest to that model. Then all rows within the cut-offs of the score
distance √T² and the orthogonal distance √SPE are fitted, by the ordinary solvers.
"""

import dataclasses
import math
import operator
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy import special

from eigenspace.analysis.limits import theoretical_limits
from eigenspace.analysis.monitoring import t2_and_spe
from eigenspace.backend.arrays import Floats, to_host
from eigenspace.backend.memory import require_memory
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.models.linear import LinearModel, Spread
from eigenspace.parameters import argument, invalid, parameter
from eigenspace.pca.fit import fit, prepared
from eigenspace.pca.impute import ignored_columns
from eigenspace.pca.preprocessing import through
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.robust.mcd import consistency, location_and_scale
from eigenspace.robust.outlyingness import outlyingness
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import selected
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.sample import Sample, evenly_spread

SUPPORT = 0.75
_LEVEL = 0.999  # of the cut-offs in reweighting
_SPARE_ROWS = 3  # beyond one for each component, which the cut-off of T² needs
_LEAST_PER_COMPONENT = 5  # rows, if the count is not given
_USUAL_COUNT = 10  # if the rows are too few for all components
_SAMPLE_ROWS, _SAMPLE_CELLS = (500, 4000), 1e6
_ROWS_PER_COMPONENT = 20  # of the sample, at least
_MOST_FOR_SPREAD = 100_000  # rows
_MOST_STEPS = 10
_SETTLED = 0.02  # the fraction of rows that may still change sides
_TINY = 1e-300
_LARGEST = 1e50  # times the typical value. Clipping there changes no rank, and avoids overflow.

Mask = NDArray[np.bool_]


def fit_robust(source: Source, settings: Settings, support: float = SUPPORT) -> LinearModel:
    """Fit `source`, of which at least the fraction `support` is clean."""
    _require_supported(settings, support)
    preprocessor = Preprocessor(settings.preprocess or ())
    rows = prepared(through(preprocessor, source.materialize()), settings).as_matrix()
    if rows.weights is not None:
        raise ValueError(
            "A robust fit takes no weights, as it counts rows to find the clean majority. Repeat "
            "the rows instead."
        )
    n, plain = rows.n_rows, settings._replace(preprocess=None, missing="error")
    if plain.n_components is None:
        d, most = rows.n_columns, n // _LEAST_PER_COMPONENT
        plain = plain._replace(n_components=d if d <= most else min(most, _USUAL_COUNT))
    if n < (needed := max(plain.fixed_count or 0, 2) + _SPARE_ROWS):
        raise ValueError(
            f"The data has {n:,} sample{'s' * (n > 1)}, and this robust fit needs {needed:,}. Pass "
            "more rows, or ask for fewer components."
        )
    sample = _sample(rows, plain.fixed_count or 0)
    model, plain = _fit_sample(sample, plain, support)
    if len(sample) < n:
        inliers = _excess(model, _distances(model, rows)) <= 1
        model, _ = _fit_subset(rows, inliers, plain, support)
    kept = f"{model.weight:,.0f} of {n:,} rows are within the robust cut-offs"
    reason = f"{model.diagnostics.reason}; {kept}"
    return dataclasses.replace(
        model,
        n_rows=n,
        precision=rows.precision,
        names=rows.names,
        image_shape=rows.image_shape,
        preprocessor=preprocessor,
        ignored=ignored_columns(rows),
        diagnostics=dataclasses.replace(
            model.diagnostics, reason=reason, missing=rows.missing_note
        ),
    )


def _require_supported(settings: Settings, support: float) -> None:
    if not (isinstance(support, Real) and 0.5 <= support <= 1):
        raise invalid("support_fraction", support, "a number from 0.5 to 1")
    for name, is_set in (
        (argument("missing", settings.missing), settings.missing in ("impute", "mean")),
        (argument("scale", "binomial"), settings.scale == "binomial"),
        (parameter("clip"), settings.clip is not None),
    ):
        if is_set:
            raise ValueError(f"{name} relies on means, which outliers move, so it is not robust.")
    if not settings.center:
        raise ValueError("A robust fit is always centred, on the mean of the clean rows.")


def _sample(rows: MatrixSource, count: int) -> Floats:
    """Evenly spread rows, dense and in float64."""
    n, d = rows.n_rows, rows.n_columns
    size = max(int(np.clip(_SAMPLE_CELLS / d, *_SAMPLE_ROWS)), _ROWS_PER_COMPONENT * count)
    require_memory(32 * min(size, n) * d, "The sample of a robust fit", "Pass fewer columns.")
    found = rows.reduce(lambda block: Sample.of(block, size, 0, n), Sample.merge)
    sample = to_host(found.rows)
    if not np.isfinite(sample).all():
        rows.reduce(lambda block: block.require_finite(), lambda *_: None)
    return sample


def _fit_sample(sample: Floats, settings: Settings, support: float) -> tuple[LinearModel, Settings]:
    """The reweighted model of the sample, and the settings with its scales and its count."""
    rows, n = MatrixSource(sample, "float64"), len(sample)
    deviations = sample - np.median(sample, axis=0)
    if settings.scale and not isinstance(settings.scale, tuple):
        scales = _robust_stds(deviations) ** (0.5 if settings.scale == "pareto" else 1)
        settings = settings._replace(scale=tuple(scales))
    if settings.scale or settings.feature_weight:
        deviations /= settings.standardizer(ColumnStatistics.of(Block(sample[:2])), 0).scale
    deviations /= np.median(np.abs(deviations).max(axis=1)) or 1
    count = settings.fixed_count or 0
    h = max(math.ceil(support * n), (n + count + 2) // 2, count + _SPARE_ROWS)
    subset = _least(outlyingness(deviations.clip(-_LARGEST, _LARGEST), h / n), h)
    for _ in range(_MOST_STEPS):
        model, distances = _fit_subset(rows, subset, settings, h / n, is_raw=True)
        previous, subset = subset, _least(_excess(model, distances), h)
        if np.count_nonzero(subset > previous) <= 1 + _SETTLED * n:
            break
    tried: list[Mask] = []  # rows near a cut-off can go in and out for ever
    for _ in range(_MOST_STEPS):
        excess = _excess(model, distances)
        subset = (excess <= 1) | _least(excess, max(n // 2, count + _SPARE_ROWS))
        if any(np.count_nonzero(subset != earlier) <= _SETTLED * n / 4 for earlier in tried):
            break
        tried.append(subset)
        model, distances = _fit_subset(rows, subset, settings, h / n)
    return model, settings._replace(n_components=model.n_components)


def _fit_subset(
    rows: MatrixSource, subset: Mask, settings: Settings, support: float, *, is_raw: bool = False
) -> tuple[LinearModel, Floats]:
    """The PCA of a subset, made consistent for Gaussian rows, and the rows' T² and SPE under it.

    A raw subset has a fixed size. Any other holds the rows within the cut-offs.
    """
    model = fit(selected(rows, np.flatnonzero(subset)), settings).model
    if rows.n_rows > _MOST_FOR_SPREAD:
        some = evenly_spread(rows.n_rows, _MOST_FOR_SPREAD)
        rows, subset = selected(rows, some), subset[some]
    distances = _distances(model, rows)
    # Rows of the subset pull the model towards them, so they get their leave-one-out distances.
    left = np.maximum(1 - 1 / model.weight - distances[subset, :1] / model.divisor, 1e-6)
    distances[subset] /= np.hstack([left, left**2])  # `left` is 1 − leverage
    factor = consistency(_LEVEL, model.rank)
    if is_raw and model.rank:
        factor = max(1, np.median(distances[:, 0]) / special.chdtri(model.rank, 0.5))
    distances[:, 0] /= factor
    standardizer, added = model.standardizer, (factor - 1) * np.square(model.loadings).sum(axis=1)
    return dataclasses.replace(
        model,
        variances=model.variances * factor,
        standardizer=standardizer._replace(variances=standardizer.variances + added),
        robust_spe=_spread(distances[:, 1], support),
    ), distances


def _distances(model: LinearModel, rows: MatrixSource) -> Floats:
    """T² and SPE, in float64 whatever the rows are."""

    def of_block(block: Block) -> Floats:
        tiles = runs(block.values.shape[0], tile_height(model.n_columns * (not rows.n_stored) + 8))
        return np.concatenate([t2_and_spe(model, block.cut(tile)) for tile in tiles])

    return np.concatenate(rows.reduce(lambda block: [of_block(block)], operator.iadd))


def _spread(spe: Floats, support: float) -> Spread:
    """The cube root of SPE is about Gaussian (Wilson and Hilferty, 1931), so the MCD suits it."""
    mean, std = location_and_scale(np.cbrt(spe), support)
    root = math.hypot(3 * mean**2, 6 * mean * std, 15**0.5 * std**2)
    return Spread(float(mean**3 + 3 * mean * std**2), float(std * root))


@np.errstate(over="ignore")
def _excess(model: LinearModel, distances: Floats) -> Floats:
    """The larger of T² and SPE, each relative to its cut-off."""
    t2, spe, *_ = theoretical_limits(model, _LEVEL)
    return np.maximum(distances[:, 0] / (t2 or np.inf), distances[:, 1] / (spe or _TINY))


def _least(values: Floats, count: int) -> Mask:
    """The `count` least values, and any that tie with them."""
    return values <= np.partition(values, count - 1)[count - 1]


def _robust_stds(deviations: Floats) -> Floats:
    """The MAD. Where most values are equal, that of the others times the root of their fraction."""
    sizes = np.abs(deviations)
    mads = np.median(sizes, axis=0)
    for column in np.flatnonzero((mads == 0) & sizes.any(axis=0)):
        others = sizes[sizes[:, column] > 0, column]
        mads[column] = np.median(others) * math.sqrt(len(others) / len(sizes))
    return np.where(mads > 0, mads / special.ndtri(0.75), 1)
