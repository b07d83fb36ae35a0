"""Products with Z = √w (X − mean) / scale, which is never formed. Vectors are rows."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend import fast
from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    empty_like,
    is_sparse,
    like,
    namespace,
    ones,
    ones_like,
    row_squares,
    stack,
    take,
)
from eigenspace.backend.precision import NULL, SHIFTLESS_STDS
from eigenspace.backend.products import (
    FLOAT32_RUN,
    dot,
    dot_into,
    subtract_outer,
    thin_dot,
    thin_height,
    thin_mixture,
    weighted_sum,
)
from eigenspace.backend.tiles import (
    aligned_rows,
    as_factor,
    dense,
    height_on_device,
    rows_of,
    runs,
    scale_rows,
    shifted,
    sparse_height,
    tile_height,
    tiles,
)
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block, Source


class Standardized:
    """Z as an operator. `shift` forces shifting the rows; `careful` forces that and float64."""

    def __init__(
        self, source: Source, standardizer: Standardizer, *, careful: bool, shift: bool = False
    ):
        self.source, self.standardizer = source, standardizer
        self._inverse_scale = standardizer.inverse_scale
        self._has_factors = bool((self._inverse_scale != 1).any())
        sparse = source.n_stored is not None
        single = (
            not (careful or sparse) and source.precision == "float32" and standardizer.suit_float32
        )
        self.precision: Precision = "float32" if single else "float64"
        needed = careful or shift or not standardizer.within(SHIFTLESS_STDS[self.precision]).all()
        self.shift = standardizer.shift(self.precision, sparse=sparse, needed=needed)

    def covariance_times(self, vectors: Array, *, compiled: bool = False) -> Array:
        """V ZᵀZ / divisor, in one pass. With `compiled`, by the extra `fast` where it can."""
        (matrix, bias), width = self._encoder(vectors), vectors.shape[0]
        compiled &= self.shift.origin is None and self.precision == self.source.precision

        def products(block: Block) -> Iterator[tuple[Array, Array]]:
            values, weights = block.values, block.weights
            if compiled and fast.takes_dense(values, width) and fast.loads():
                for rows in runs(len(values), FLOAT32_RUN):
                    own = None if weights is None else weights[rows]
                    yield fast.scores_and_mixture(values[rows], matrix, bias, own)
                return
            for rows, tile in self._tiles(block, width):
                scores = _scores(matrix, bias, tile)
                if weights is not None:
                    scores = scale_rows(scores, weights[rows], self.precision)
                yield scores, thin_mixture(scores, tile)

        total = self._combine(products, width)
        total /= self.standardizer.divisor
        return total

    def covariance_within(self, vectors: Array) -> Array:
        """(ZVᵀ)ᵀ(ZVᵀ) / divisor. Projecting before squaring keeps small variances accurate."""
        score = self._scorer(vectors)

        def summarize(block: Block) -> Array:
            parts = self._rooted(block, score, vectors.shape[0])
            return reduce(add, (like(part, dot(part.T, part)) for part in parts))

        return self.source.reduce(summarize, add) / self.standardizer.divisor

    def scores(self, vectors: Array) -> Array:
        """V Zᵀ."""
        score, width = self._scorer(vectors), vectors.shape[0]
        parts = self.source.reduce(lambda block: list(self._rooted(block, score, width)), add)
        return like(vectors, stack(parts).T)

    def combination(self, mixtures: Array) -> Array:
        """U Z, for rows U with one entry for each row of the data."""
        source = self.source
        if source.random_access and source.n_rows < source.n_columns and not source.n_stored:
            return self._combine_columns(source.as_matrix(), mixtures)
        columns = like(mixtures, mixtures.T, self.precision)

        def products(block: Block) -> Iterator[tuple[Array, Array]]:
            for rows, tile in self._tiles(block, mixtures.shape[0]):
                factors = self._root_weighted(block, rows, columns[block.rows, :][rows, :])
                yield factors, thin_mixture(factors, tile)

        return self._combine(products, mixtures.shape[0])

    def column_tiles(
        self, columns: slice, slab: Array, width: int
    ) -> Iterator[tuple[slice, Array]]:
        """A slab of whole columns as shifted tiles, each with its column slice in the source."""
        origin = self.shift.origin
        width = slab.shape[1] if is_sparse(slab) else height_on_device(slab.T, width)
        for run in runs(slab.shape[1], width):
            span = slice(columns.start + run.start, columns.start + run.stop)
            part = slab if is_sparse(slab) else slab[:, run]
            yield span, shifted(part, None if origin is None else origin[span], self.precision)

    def explicit_rows(self, block: Block, height: int) -> Iterator[Array]:
        """The rows of Z, formed explicitly as dense tiles."""
        for rows, tile in tiles(block.values, self.shift.origin, self.precision, height):
            yield self._root_weighted(block, rows, self._finished(tile, slice(None)))

    def explicit_columns(
        self, columns: slice, slab: Array, weights: Floats | None
    ) -> Iterator[tuple[slice, Array]]:
        """The columns of Z as explicit dense tiles, each with its column slice in the source."""
        width = height_on_device(
            slab.T, tile_height(slab.shape[0], at_least=min(slab.shape[0], 1024))
        )
        slab = slab.tocsc() if is_sparse(slab) else slab
        for run in runs(slab.shape[1], width):
            span = slice(columns.start + run.start, columns.start + run.stop)
            _, tile = next(self.column_tiles(span, dense(slab[:, run]), width))
            tile = self._finished(tile, span)
            yield span, tile if weights is None else scale_rows(tile, np.sqrt(weights), "float64")

    def residuals(self, block: Block, vectors: Array, columns: NDArray[np.intp]) -> Iterator[Array]:
        """Some columns of Z − ZVᵀV."""
        score, part = self._scorer(vectors), take(vectors, columns, axis=1)
        height = tile_height(len(columns), at_least=1 + vectors.shape[0] // 4)
        for rows, tile in tiles(block.values, self.shift.origin, self.precision, height):
            residual = self._finished(take(tile, columns, axis=1), columns) - score(tile) @ part
            yield self._root_weighted(block, rows, residual)

    def _finished(self, tile: Array, columns: slice | NDArray[np.intp]) -> Array:
        """A shifted tile of these columns, dense and fully standardized."""
        remainder, factors = self.shift.remainder[columns], self._inverse_scale[columns]
        return (dense(tile) - like(tile, remainder)) * like(tile, factors)

    def _encoder(self, vectors: Array) -> tuple[Array, Array]:
        """The matrix and the bias that take a shifted tile to its unweighted scores."""
        scaled = vectors * like(vectors, self._inverse_scale) if self._has_factors else vectors
        bias = like(vectors, scaled @ like(vectors, self.shift.remainder), self.precision)
        return aligned_rows(like(vectors, scaled.T, self.precision)), bias

    def _scorer(self, vectors: Array) -> Callable[[Array], Array]:
        return partial(_scores, *self._encoder(vectors))

    def _tiles(self, block: Block, width: int) -> Iterator[tuple[slice, Array]]:
        """Tiles tall enough to amortize reading `width` vectors."""
        values, origin = block.values, self.shift.origin
        if not is_sparse(values):
            return tiles(values, origin, self.precision, thin_height(values, width))
        height = tile_height(width, at_least=4 * values.shape[1] // max(1, width) + 1) * 4
        if values.dtype != np.float64 and not fast.is_installed():  # SciPy converts each tile
            height = min(height, 2 * sparse_height(values))
        parts = runs(values.shape[0], height)
        return ((rows, as_factor(rows_of(values, rows), origin, "float64")) for rows in parts)

    def _rooted(
        self, block: Block, function: Callable[[Array], Array], width: int
    ) -> Iterator[Array]:
        for rows, tile in self._tiles(block, width):
            yield self._root_weighted(block, rows, function(tile))

    def _root_weighted(self, block: Block, rows: slice, part: Array) -> Array:
        if block.weights is None:
            return part
        return scale_rows(part, np.sqrt(block.weights[rows]), self.precision)

    def _combine(
        self, products: Callable[[Block], Iterator[tuple[Array, Array]]], width: int
    ) -> Array:
        """Σ Fᵀ(X − mean) / scale, from the F and FᵀX of each tile."""

        def summarize(block: Block) -> tuple[Array, Array]:
            total: Any = None
            for factors, product in products(block):
                unit = ones_like(factors, factors.shape[0], self.precision)
                if total is None:
                    total, sums = like(factors, product), like(factors, weighted_sum(unit, factors))
                else:
                    total += product
                    sums += weighted_sum(unit, factors)
            return total, sums

        total, sums = self.source.reduce(summarize, _add_both, min_rows=width)
        if type(total) is np.ndarray:
            total = np.ascontiguousarray(total)
        subtract_outer(total, sums, self.shift.remainder)
        if self._has_factors:
            total *= like(total, self._inverse_scale)
        return total

    def _combine_columns(self, source: MatrixSource, mixtures: Array) -> Array:
        """For wide data the result is large, so each tile of columns fills its own part of it."""
        weights = ones(source.n_rows) if source.weights is None else source.weights
        mixtures, count = mixtures * like(mixtures, np.sqrt(weights)), mixtures.shape[0]
        if self.standardizer.centered:  # the mean is a linear combination of the rows
            sums = namespace(mixtures).sum(mixtures, axis=1, keepdims=True)
            mixtures -= sums * like(mixtures, weights / weights.sum())
        factors = like(mixtures, mixtures, self.precision)
        out = empty_like(mixtures, (count, source.n_columns))
        width = tile_height(source.n_rows, at_least=256)
        if self.shift.origin is None:  # otherwise each tile is a copy, which should stay in cache
            width *= 4

        def fill(columns: slice, slab: Array) -> None:
            for span, tile in self.column_tiles(columns, slab, width):
                dot_into(out, span, factors, tile)
                if self._has_factors:
                    out[:, span] *= like(out, self._inverse_scale[span])

        source.reduce_columns(fill, lambda *_: None, min_columns=width)
        return out


def _scores(matrix: Array, bias: Array, tile: Array) -> Array:
    scores = thin_dot(tile, matrix)
    scores -= bias
    return scores


def _add_both(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
    return one[0] + other[0], one[1] + other[1]


def residual_variance(source: Source, standardizer: Standardizer, kept: Eigenpairs) -> float:
    """The variance beyond `kept`, in one pass. Barely explained sparse columns stay sparse."""
    variances, vectors = standardizer.variances, kept.vectors
    left = variances - row_squares(vectors.T * like(vectors, np.sqrt(kept.values)))
    columns = np.flatnonzero((left < 0.5 * variances) | (source.n_stored is None))
    z = Standardized(source, standardizer, careful=True)

    def summarize(block: Block) -> Floats:
        parts = z.residuals(block, vectors, columns)
        return sum((row_squares(part.T) for part in parts), np.zeros(len(columns)))

    if len(columns):
        measured = source.reduce(summarize, add) / standardizer.divisor
        left[columns] = np.where(measured > NULL * variances[columns], measured, 0)
    return float(left.sum())
