"""The Nyström map f(x) = k(x, L) W with WWᵀ = K_LL⁻¹, and the moments of its features.

The landmarks L are chosen by randomly pivoted Cholesky: a row is drawn in proportion to its squared
distance, in feature space, from the span of the earlier landmarks. So a small cluster gets some
landmarks, and an isolated outlier at most one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import (
    Array,
    Floats,
    diagonal,
    empty_like,
    like,
    namespace,
    ones_like,
    row_squares,
    to_host,
)
from eigenspace.backend.gram import gram
from eigenspace.backend.precision import NULL, NYSTROM_AMPLIFICATION, PRODUCT_ROUNDING
from eigenspace.backend.products import dot
from eigenspace.backend.threads import map_reduce, quiet_blas, split, thread_budget
from eigenspace.backend.tuning import TILE_SIDE
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.kernels.base import (
    Kernel,
    Points,
    over_chunks,
    panels,
    prepared_like,
    tile_side,
)
from eigenspace.parameters import parameter
from eigenspace.sources.source import Block
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sums import Sums

_PROPOSALS = 128
_INDEFINITE = -1e-6  # a residual below this fraction of the diagonal is not rounding error
_GRAM_ROWS = 1024
_PANEL_ROWS = 256


def indefinite_error(name: str) -> ValueError:
    return ValueError(
        f"Landmarks need a positive semidefinite kernel, and this {name} kernel is not. "
        f"Fit without {parameter('n_landmarks')}."
    )


def choose_pivots(
    kernel: Kernel, points: Points, weights: Floats, count: int, seed: int
) -> tuple[NDArray[np.intp], Floats]:
    """The sorted indices of `count` pivots, or of fewer if those span the other points.

    Also returns, for each pivot, the total weight of the points nearest to it in feature space.
    """
    rng = np.random.default_rng(seed)
    residuals, coarseness = kernel.summable_diagonal(points), kernel.coarseness(points)
    # The threshold is relative to each row's own norm, so a huge row does not mask the others.
    spanned = max(NULL, 100 * coarseness) * np.abs(residuals)
    negative = min(_INDEFINITE, -1e4 * coarseness) * np.abs(residuals).max()
    halves = residuals / 2
    nearest, closeness = np.zeros(points.size, np.intp), np.full(points.size, -np.inf)
    factor, pivots = np.empty((points.size, count)), list[int]()
    spans = split(points.size, 2 * -(-points.size // (8 * TILE_SIDE)))
    threaded = points.size >= 4 * TILE_SIDE and kernel.threadable

    def extend(new: NDArray[np.intp], inverse: Array) -> None:
        rank, tiler = len(pivots), kernel.against(points.picked(new))
        known = factor[new, :rank]

        def fill(rows: slice) -> None:
            tile = tiler(points.part(rows), None)
            near = tile - halves[new, None]
            best = near.max(axis=0)
            won = np.flatnonzero(best > closeness[rows])
            nearest[rows][won], closeness[rows][won] = new[near[:, won].argmax(axis=0)], best[won]
            left = tile.T + kernel.constant
            left -= factor[rows, :rank] @ known.T
            factor[rows, rank : rank + len(new)] = added = left @ inverse.T
            residuals[rows] -= row_squares(added)

        map_reduce(fill, spans, lambda *_: None, thread_budget() if threaded else 1)
        residuals[new] = 0
        pivots.extend(new)

    with quiet_blas(threaded):
        while len(pivots) < count:
            if residuals.min() < negative and not kernel.definite:
                raise indefinite_error(kernel.name)
            chances = np.where(residuals > spanned, residuals * weights, 0)
            if not chances.any():
                break
            proposed = rng.choice(points.size, _PROPOSALS, p=chances / chances.sum())
            candidates, known = points.picked(proposed), factor[proposed, : len(pivots)]
            matrix = kernel.between(candidates, candidates) + kernel.constant - known @ known.T
            residuals[proposed] = matrix.diagonal()
            thresholds = np.maximum(matrix.diagonal() * rng.random(_PROPOSALS), spanned[proposed])
            accepted, triangle = _accept(matrix, thresholds, count - len(pivots))
            if accepted:
                extend(proposed[accepted], np.linalg.inv(triangle))
    indices = np.unique(np.array(pivots or [0], dtype=np.intp))
    return indices, np.maximum(np.bincount(nearest, weights, points.size)[indices], 1.0)


def _accept(matrix: Floats, thresholds: Floats, most: int) -> tuple[list[int], Floats]:
    """The proposals whose updated residual exceeds their threshold, and their Cholesky factor.

    This rejection sampling gives a block of pivots the same distribution as sequential draws.
    """
    accepted: list[int] = []
    rows, residuals = np.zeros_like(matrix), matrix.diagonal().copy()
    for i in range(len(matrix)):
        if residuals[i] > thresholds[i] and len(accepted) < most:
            done = rows[: len(accepted)]
            rows[len(accepted)] = row = (matrix[i] - done[:, i] @ done) / residuals[i] ** 0.5
            residuals -= row * row
            accepted.append(i)
    return accepted, np.tril(rows[: len(accepted), accepted].T)


class FeatureMoments(NamedTuple):
    """The summary of the rows passed through a Nyström map."""

    moments: Moments
    trace: float  # Σ k(x, x)
    depth: int = 1  # the most sets of landmarks that any row has been projected on, in turn

    def merge(self, other: "FeatureMoments") -> "FeatureMoments":
        moments, depth = self.moments.merge(other.moments), max(self.depth, other.depth)
        return FeatureMoments(moments, self.trace + other.trace, depth)


class LandmarkMap(NamedTuple):
    kernel: Kernel
    landmarks: Array
    counts: Floats  # the number of sampled rows that each landmark represents
    whitener: Floats  # W, upper triangular
    origin: Floats  # of the kernel values, near their mean
    postponed: bool  # whether to apply W to the moments instead, which saves a product per row
    noise: float  # the rounding error of an eigenvalue, per row
    jitter: float  # the relative amount added to the diagonal of K_LL

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Array, counts: Floats) -> "LandmarkMap":
        points = kernel.prepare(Block(landmarks))
        matrix = kernel.between(points, points)
        kernel.require_visible(float(np.vdot(matrix, matrix)), matrix)
        origin, variances = matrix.mean(axis=0), matrix.var(axis=0)
        spread = float(matrix.diagonal().mean() - origin.mean())
        matrix += kernel.constant
        noise = kernel.noise(points, float(np.linalg.norm(matrix))) or 1.0
        # The jitter exceeds the rounding error, so the features never have more variance than the
        # kernel. It is relative to each diagonal entry, so small ones keep their accuracy.
        sizes = np.abs(matrix.diagonal())
        sizes[sizes == 0] = sizes.max() or 1.0
        roots = np.sqrt(sizes)
        norm = float(np.linalg.norm(matrix / roots / roots[:, None]))
        jitter = kernel.noise(points, max(norm, 1.0))
        matrix.flat[:: points.size + 1] += jitter * sizes
        try:
            whitener = _inverse_upper(np.linalg.cholesky(matrix, upper=True))
        except np.linalg.LinAlgError:
            raise indefinite_error(kernel.name) from None
        amplified = np.einsum("i,ij,ij->", variances, whitener, whitener)
        postponed = bool(amplified <= NYSTROM_AMPLIFICATION * spread)
        return cls(
            kernel, landmarks, counts, whitener, origin, postponed, noise / points.size, jitter
        )

    def summarize(self, block: Block, basis: Points) -> FeatureMoments:
        return over_chunks(
            self.kernel, basis, block, lambda b: self._summarize(b, basis), FeatureMoments.merge
        )

    def basis(self, reference: Array) -> Points:
        return prepared_like(self.kernel, self.landmarks, reference)

    def own_scores(self, directions: Floats) -> Floats:
        """The landmarks' features, minus those of the origin, projected on each direction."""
        from scipy.linalg import solve_triangular

        scores = solve_triangular(self.whitener.T, directions.T, lower=True, check_finite=False).T
        return np.asarray(scores - (directions @ self._origin_features)[:, None])

    def projected(self, summed: FeatureMoments, onto: "LandmarkMap") -> FeatureMoments:
        """The moments of the same rows' features, projected on other landmarks."""
        moments, _ = self.features(summed)
        others = self.kernel.prepare(Block(onto.landmarks))
        between = self.kernel.between(self.basis(self.origin), others)
        rotation = self.whitener.T @ (between + self.kernel.constant) @ onto.whitener
        scatter = rotation.T @ moments.scatter @ rotation
        mean = (moments.statistics.mean + self._origin_features) @ rotation - onto._origin_features
        statistics = moments.statistics._replace(
            origin=mean, offset=0 * mean, squares=np.maximum(scatter.diagonal(), 0)
        )
        rounding = moments.rounding @ rotation**2 + PRODUCT_ROUNDING["float64"] * statistics.squares
        return FeatureMoments(
            Moments(statistics, scatter, rounding), summed.trace, summed.depth + 1
        )

    def shortfall(self, sample: Array, pairs: Eigenpairs, mean: Floats, n_rows: int) -> float:
        """Estimate, from a sample of the rows, the worst underestimate of any eigenvalue.

        To first order it is uᵀRu, for the unit score vector u and the residual kernel R = K − FFᵀ.
        """
        kernel, points = self.kernel, self.kernel.prepare(Block(sample))
        tile = kernel.between(points, self.basis(self.origin)) + kernel.constant
        features = _times_upper(tile, self.whitener)
        exact = kernel.between(points, points) + kernel.constant
        residual = exact - features @ features.T
        is_other = residual.diagonal() > 2 * self.jitter * exact.diagonal()  # not a landmark
        count, others = int(is_other.sum()), n_rows - len(self.origin)
        if count < 2:
            return 0.0
        scores = (features - self._origin_features - mean) @ pairs.vectors.T * is_other[:, None]
        own = residual.diagonal() @ scores**2
        shared = (residual @ scores * scores).sum(axis=0) - own
        totals = (own + np.maximum(shared, 0) * (others - 1) / (count - 1)) * others / count
        return float(np.max(totals / pairs.values, initial=0))

    @property
    def _origin_features(self) -> Floats:
        return np.asarray((self.origin + self.kernel.constant) @ self.whitener)

    def _summarize(self, block: Block, basis: Points) -> FeatureMoments:
        kernel, xp, size = self.kernel, namespace(basis.z), basis.size
        origin, whitener = like(basis.z, self.origin), like(basis.z, self.whitener)
        height = tile_side(origin, _GRAM_ROWS)
        buffer = empty_like(origin, (min(block.values.shape[0], height), size))
        first, products, trace = np.zeros(size), xp.zeros_like(whitener), 0.0
        for part in panels(block, height):
            features = buffer[: part.values.shape[0], :]
            for panel in panels(part, tile_side(origin, _PANEL_ROWS)):
                points = kernel.prepare(panel)
                rows = slice(panel.start - part.start, panel.rows.stop - part.start)
                trace += float(kernel.summable_diagonal(points).sum())
                tile = kernel.between(points, basis)
                tile -= origin
                features[rows, :] = tile if self.postponed else _times_upper(tile, whitener)
            first += to_host(dot(ones_like(origin, features.shape[0]), features))
            products += gram(features)
        kernel.require_finite(diagonal(products).sum())
        sums = Sums(np.zeros(size), first, diagonal(products).copy(), products)
        return FeatureMoments(Moments.from_sums(block, sums), trace)

    def features(self, summed: FeatureMoments) -> tuple[Moments, float]:
        """The moments of f(x) minus the origin's features, and the trace of K that f misses."""
        (statistics, scatter, rounding), whitener = summed.moments, self.whitener
        mean = statistics.mean
        if self.postponed:
            moved = like(scatter, whitener)
            scatter = _times_upper(_times_upper(scatter, moved).T, moved)
            mean, rounding = mean @ whitener, np.einsum("i,ij,ij->j", rounding, whitener, whitener)
        squares = np.maximum(diagonal(scatter), 0)
        statistics = ColumnStatistics(statistics.n_rows, statistics.weight, mean, 0 * mean, squares)
        centre = mean + self._origin_features
        missed = summed.trace - squares.sum() - statistics.weight * (centre @ centre)
        slack = rounding.sum() + PRODUCT_ROUNDING["float64"] * summed.trace
        if missed < -1e-6 * abs(summed.trace):
            raise indefinite_error(self.kernel.name)
        return Moments(statistics, scatter, rounding), float(max(missed, 0) + slack)


def _times_upper(rows: Array, upper: Array) -> Array:
    """`rows @ upper` for an upper triangular matrix, skipping most of its zeros."""
    size = upper.shape[0]
    product = empty_like(rows, rows.shape)
    for start in range(0, size, _PANEL_ROWS):
        stop = min(start + _PANEL_ROWS, size)
        product[:, start:stop] = rows[:, :stop] @ upper[:stop, start:stop]
    return product


def _inverse_upper(upper: Floats) -> Floats:
    from scipy.linalg.lapack import dtrtri

    return np.asarray(dtrtri(upper.T, lower=True, overwrite_c=True)[0].T)
