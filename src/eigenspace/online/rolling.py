"""Exact PCA of moving windows. No row is ever subtracted, so none leaves its rounding behind.

Consecutive windows are solved together, as a run. They share a core of rows, whose moments come
from a queue of two stacks (Tangwongsan, Hirzel and Schneider, 2015), and each adds its edge rows.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.backend.memory import require_memory
from eigenspace.backend.precision import RESOLVED, TIGHT
from eigenspace.backend.threads import map_reduce, split, thread_budget
from eigenspace.backend.tiles import runs
from eigenspace.eigen.filtered import filtered_pairs
from eigenspace.parameters import parameter
from eigenspace.pca.build import leading_signs
from eigenspace.pca.fit import fit
from eigenspace.pca.rank import require_count
from eigenspace.pca.settings import Settings
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block
from eigenspace.summaries.moments import Moments

_RUN = 32  # windows
_GUARDS = 5  # vectors beyond the wanted ones, which speed up the iteration
_LEAST_ITERATED = 4  # columns for each vector. With fewer, a dense solver is faster.


class Rolling(NamedTuple):
    explained_variance: Floats
    explained_variance_ratio: Floats
    components: Floats
    mean: Floats
    scale: Floats
    scores: Floats


def solve_windows(X: Floats, window: int, settings: Settings) -> Rolling:
    n, width = len(X) - window + 1, X.shape[1]
    require_count(count := settings.fixed_count or min(window, width), min(window, width))
    advice = f"Ask for fewer with {parameter('n_components')}."
    require_memory(8 * n * (count + 2) * width, f"The components of {n:,} windows", advice)
    shapes = ((count,), (count,), (count, width), (width,), (width,), (count,))
    out = Rolling._make(np.empty((n, *shape)) for shape in shapes)
    settings, length = settings._replace(n_components=count), max(1, min(_RUN, window // 8))

    def fill(part: slice) -> None:
        rows = X[part.start : part.stop + window - 1]
        own = Rolling._make(field[part] for field in out)
        left = np.ones(len(own.mean), bool)
        if width <= 2 * window:  # wider windows need no covariance matrix
            for run, core in _cores(rows, window, length):
                found = Rolling._make(field[run] for field in own)
                left[run] = _Run(
                    rows[run.start : run.stop + window - 1], core, window, length, settings
                ).solve(found)
        for i in np.flatnonzero(left).tolist():
            model = fit(MatrixSource(rows[i : i + window], "float64"), settings).model
            fields = (model.variances, model.ratios, model.components, model.mean, model.scale)
            for field, value in zip(own, fields, strict=False):
                field[i] = value

    parts = split(n, min(thread_budget(), -(-n // (8 * length))))
    map_reduce(fill, parts, lambda *_: None, len(parts))
    components = out.components
    turns = np.where(np.vecdot(components[1:], components[:-1]) < 0, -1.0, 1.0)
    components *= np.cumprod(np.vstack([leading_signs(components[0]), turns]), axis=0)[..., None]
    out.scores[:] = np.vecdot(components, ((X[window - 1 :] - out.mean) / out.scale)[:, None])
    return out


def _cores(rows: Floats, window: int, length: int) -> Iterator[tuple[slice, Moments]]:
    """Each run of windows, and the moments of the whole blocks of `length` rows that all hold."""

    def block(index: int) -> Moments:
        return Moments.of(Block(rows[index * length : (index + 1) * length]))

    n_blocks, width = window // length - 1, rows.shape[1]
    front: list[Moments] = []  # each is the merge of an older block with all later ones in it
    back, merged = [], None
    for index, run in enumerate(runs(len(rows) - window + 1, length)):
        if n_blocks * length <= 8 * width:  # one product costs less than the merges
            yield run, Moments.of(Block(rows[(index + 1) * length :][: n_blocks * length]))
            continue
        for new in map(block, range(index + n_blocks if index else 1, index + n_blocks + 1)):
            back.append(new)
            merged = new if merged is None else merged.merge(new)
        if not front:
            front, back, merged = list(itertools.accumulate(back[::-1], Moments.merge)), [], None
        oldest = front.pop()
        yield run, oldest if merged is None else oldest.merge(merged)


class _Run:
    """The covariance of window w is F(S + EᵀME − ssᵀ)F, for the core's scatter S and the edges E.

    The mask M picks its edge rows, s corrects for its mean, and F scales its columns.
    """

    def __init__(self, rows: Floats, core: Moments, window: int, length: int, settings: Settings):
        statistics, self._core = core.statistics, core.scatter
        places = np.r_[:length, length + statistics.n_rows : len(rows)]
        self._edges = (rows[places] - statistics.origin) - statistics.offset
        starts = np.arange(len(rows) - window + 1)[:, None]
        self._masks = ((starts <= places) & (places < starts + window)).astype(float)
        sums = self._masks @ self._edges
        self._shifts, self._mean = (
            sums / window**0.5,
            statistics.origin + (statistics.offset + sums / window),
        )
        squares = np.maximum(statistics.squares + self._masks @ self._edges**2 - self._shifts**2, 0)
        variances = squares / (divisor := window - settings.ddof)
        self._scale = (
            np.where(variances > 0, np.sqrt(variances), 1)
            if settings.scale
            else np.ones_like(variances)
        )
        self._factors = (squares > 0) / self._scale / divisor**0.5
        self._totals = np.vecdot(squares, self._factors**2)
        self._count = settings.fixed_count or 0

    def solve(self, out: Rolling) -> np.ndarray:
        """Fill `out`, and mark the windows with eigenvalues that a covariance cannot resolve."""
        count, width = self._count, len(self._core)
        left = np.ones(len(self._masks), bool)
        if _LEAST_ITERATED * (count + _GUARDS) <= width and len(left) > 2:
            start, bounds = self._start(count + _GUARDS)
            out.explained_variance[:], out.components[:], done = filtered_pairs(
                self._times, start, bounds, count, TIGHT["float64"]
            )
            left = ~done
        if left.any():
            values, vectors = np.linalg.eigh(self._matrices(left))
            out.explained_variance[left] = values[:, ::-1][:, :count]
            out.components[left] = vectors.mT[:, ::-1][:, :count]
        out.components[:] *= (self._factors > 0)[:, None]
        out.mean[:], out.scale[:] = self._mean, self._scale
        totals = np.where(self._totals > 0, self._totals, 1)
        out.explained_variance_ratio[:] = out.explained_variance / totals[:, None]
        return ~(out.explained_variance[:, -1] > RESOLVED["float64"] * out.explained_variance[:, 0])

    def _matrices(self, wanted: np.ndarray) -> Floats:
        shifts, factors = self._shifts[wanted], self._factors[wanted]
        matrices = (self._edges.T * self._masks[wanted, None]) @ self._edges + self._core
        matrices -= shifts[:, :, None] * shifts[:, None]
        return matrices * factors[:, None] * factors[:, :, None]

    def _times(self, vectors: Floats) -> Floats:
        """Each window's covariance times its own vectors, in products shared by all windows."""
        scaled = vectors * self._factors[:, None]
        flat = scaled.reshape(-1, len(self._core))
        along = (flat @ self._edges.T).reshape(*vectors.shape[:2], -1) * self._masks[:, None]
        images = flat @ self._core
        images += along.reshape(len(flat), -1) @ self._edges
        images = images.reshape(vectors.shape)
        images -= (scaled @ self._shifts[:, :, None]) * self._shifts[:, None]
        images *= self._factors[:, None]
        return images

    def _start(self, size: int) -> tuple[Floats, Floats]:
        """Vectors for each window, and a bound on its covariance in the directions beyond them.

        The scatter of all the run's rows is at least that of each window, so its leading
        eigenvectors leave no more than its next eigenvalue.
        """
        least = np.where(self._factors > 0, self._factors, np.inf).min(axis=0)
        least = np.where(least < np.inf, least, 0)
        whole = (self._core + self._edges.T @ self._edges) * least * least[:, None]
        values, vectors = np.linalg.eigh(whole)
        ratios = self._factors / np.where(least > 0, least, 1)
        bound = max(values[-size - 1], 0) + 1e-12 * values[-1]
        return vectors.T[: -size - 1 : -1] * ratios[:, None], bound * ratios.max(axis=1) ** 2
