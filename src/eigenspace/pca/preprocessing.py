"""Learn the preprocessor that the settings ask for. Filling and clipping each take a pass."""

import functools
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats, is_sparse, ones, to_host, to_local
from eigenspace.backend.tiles import runs, sparse_height, tile_height
from eigenspace.parameters import argument, parameter
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.preprocess.steps import cells_of
from eigenspace.sources.missing import Indices, drop_incomplete
from eigenspace.sources.source import Block, Mapped, Source
from eigenspace.summaries.columns import ColumnStatistics


def learn_preprocessor(
    source: Source, settings: Settings
) -> tuple[Preprocessor, Settings, Indices]:
    """The preprocessor, the settings left for a fit of its output, and any empty columns."""
    empty: Indices = ()
    preprocessor, clip = Preprocessor(settings.preprocess or ()), settings.clip
    settings = settings._replace(preprocess=None, clip=None)
    if settings.missing == "mean":
        _require_rereadable(source, argument("missing", "mean"))
        observed = through(preprocessor, source).reduce_each_column(_Observed.of, _Observed.merge)
        preprocessor = preprocessor._replace(fill=observed.mean)
        empty = tuple(np.flatnonzero(observed.least > observed.greatest).tolist())
        settings = settings._replace(missing="error")
    if clip is not None:
        _require_rereadable(source, parameter("clip"))
        rows = through(preprocessor, source)
        rows = drop_incomplete(rows, skip_empty=True) if settings.missing == "drop" else rows
        with np.errstate(all="ignore"):
            statistics = ColumnStatistics.of_source(rows)
        unweighted = settings._replace(feature_weight=None).standardizer(statistics)
        bounds = unweighted.mean + np.outer([-clip, clip], unweighted.scale)
        # New rows are filled after they are clipped, and an uncentred mean may be out of bounds.
        fill = None if preprocessor.fill is None else np.clip(preprocessor.fill, *bounds)
        preprocessor = preprocessor._replace(fill=fill, bounds=bounds)
        settings = settings._replace(scale=tuple(unweighted.scale))  # not that of clipped values
    return preprocessor, settings, empty


def through(preprocessor: Preprocessor, source: Source) -> Source:
    """The preprocessed rows. Files are wrapped, not copied, so that they record what was read."""
    if not preprocessor:
        return source
    function = preprocessor.function(source)
    if not source.random_access:
        return Mapped(source, function)
    return source.mapped(function, by_cell=not preprocessor.steps)


def _require_rereadable(source: Source, what: str) -> None:
    if not source.rereadable:
        raise ValueError(f"{what} reads the rows twice, and these come only once. Save them first.")


class _Observed(NamedTuple):
    """For each column, statistics of the values that are not missing."""

    weight: Floats
    total: Floats
    least: Floats
    greatest: Floats

    @classmethod
    def of(cls, block: Block) -> "_Observed":
        values = block.values
        height = sparse_height(values) if is_sparse(values) else tile_height(values.shape[1])
        tiles = map(block.cut, runs(values.shape[0], height))
        return functools.reduce(cls.merge, map(cls._of_tile, tiles))

    @classmethod
    def _of_tile(cls, block: Block) -> "_Observed":
        rows = to_local(block.values).astype(np.float64)
        cells = cells_of(rows)
        weights = ones(rows.shape[0]) if block.weights is None else block.weights
        missing, extremes = ~np.isfinite(cells), []
        for extreme, neutral in ((rows.min, np.inf), (rows.max, -np.inf)):
            cells[missing] = neutral
            extremes.append(to_host(extreme(axis=0)).ravel())
        cells[missing] = 0
        total = weights @ rows
        cells[...] = missing
        return cls(weights.sum() - weights @ rows, total, *extremes)

    def merge(self, other: "_Observed") -> "_Observed":
        extremes = np.minimum(self.least, other.least), np.maximum(self.greatest, other.greatest)
        return _Observed(self.weight + other.weight, self.total + other.total, *extremes)

    @property
    def mean(self) -> Floats:
        """Exact for a constant column, whose rounding would be scaled up. 0 for an empty one."""
        means = self.total / np.where(self.weight > 0, self.weight, 1)
        return np.where(self.least <= self.greatest, np.clip(means, self.least, self.greatest), 0)
