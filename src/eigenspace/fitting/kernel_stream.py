"""Kernel PCA with landmarks: linear PCA of their features, in a summary that takes more rows."""

from typing import NamedTuple

import numpy as np

from eigenspace.data.gaps import complete_rows, drop_incomplete
from eigenspace.data.matrix import MatrixSource
from eigenspace.data.source import Block, Source
from eigenspace.fitting.covariance import CovarianceSpectrum
from eigenspace.fitting.finish import leading_signs
from eigenspace.fitting.kernel_finish import finished, kept_pairs, unweighted_marginals
from eigenspace.fitting.kernel_settings import KernelSettings
from eigenspace.kernels.functions import Given
from eigenspace.kernels.landmarks import LandmarkMap, Tally
from eigenspace.kernels.pivots import choose_pivots
from eigenspace.linalg.arrays import Array, Floats, Precision, stack, to_local
from eigenspace.linalg.dense import eigh
from eigenspace.linalg.krylov import StalledError
from eigenspace.linalg.memory import require_memory
from eigenspace.linalg.pairs import Pairs
from eigenspace.linalg.threads import quiet_blas
from eigenspace.models.base import Diagnostics
from eigenspace.models.kernel import KernelModel
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sample import Sample
from eigenspace.summaries.units import Units

_SAMPLE_CELLS = 1 << 22  # of the sample and its Cholesky factor
_SAMPLE_PER_LANDMARK = (3, 50)
_PROBE_ROWS = (100, 300)  # from which the error is estimated
_SQUARE_COPIES = 12  # of an m × m matrix, at the peak of a fit
_LEAST_BATCH = 512  # rows, that make it worth adding to the summary
_SHAPING = ("kernel", "gamma", "degree", "coef0", "scale", "n_landmarks", "fit_inverse_transform")


class _Survey(NamedTuple):
    columns: Marginals
    sample: Sample

    def merge(self, other: "_Survey") -> "_Survey":
        return _Survey(self.columns.merge(other.columns), self.sample.merge(other.sample))


class _Absorbed(NamedTuple):
    survey: _Survey
    map: LandmarkMap
    tally: Tally


class LandmarkStream(NamedTuple):
    """Rows wait until there are enough to choose landmarks from, and after that for a full batch.

    A stream never changes: adding rows gives a new one, so a failure loses nothing.
    """

    settings: KernelSettings
    seed: int
    n_columns: int
    precision: Precision
    names: tuple[str, ...] | None
    image_shape: tuple[int, ...] | None
    waiting: tuple[Array, ...] = ()
    n_waiting: int = 0
    absorbed: _Absorbed | None = None

    @classmethod
    def start(cls, source: Source, settings: KernelSettings) -> "LandmarkStream":
        """An empty stream, for rows like those of `source`."""
        state = settings.random_state
        seed = int(np.random.default_rng(0 if state is None else state).integers(1 << 62))
        shape = source.image_shape
        return cls(settings, seed, source.n_columns, source.precision, source.names, shape)

    @property
    def has_rows(self) -> bool:
        return bool(self.waiting or self.absorbed)

    def asked(self, settings: KernelSettings) -> "LandmarkStream":
        """The stream under other settings, which may change only how it is read."""
        for name in _SHAPING:
            if getattr(settings, name) != getattr(self.settings, name):
                raise ValueError(
                    f"{name} has changed since the first rows were added. Set it back to "
                    f"{getattr(self.settings, name)!r}, or start anew with fit."
                )
        return self._replace(settings=settings)

    def added(self, source: Source) -> "LandmarkStream":
        source, drops = source.at_hand(), self.settings.missing == "drop"
        enough = self._sample_size(source) if self.absorbed is None else _LEAST_BATCH
        if not isinstance(source, MatrixSource) or source.n_rows >= enough:
            return self.absorbing(drop_incomplete(source) if drops else source)
        whole = source.block(slice(0, source.n_rows))
        if (block := complete_rows(whole)[1] if drops else whole) is None:
            return self
        unweighted_marginals(block)
        if self.absorbed is not None:
            self.absorbed.map.require_finite(block)
        waiting = (*self.waiting, to_local(block.values).copy())
        stream = self._replace(waiting=waiting, n_waiting=self.n_waiting + block.values.shape[0])
        return stream._flushed() if stream.n_waiting >= enough else stream

    @np.errstate(all="ignore")  # overflow and NaN are looked for where their cause can be named
    def absorbing(self, source: Source) -> "LandmarkStream":
        """With the rows of `source` in the summary. The first rows decide the landmarks."""
        if not source.rereadable:
            raise ValueError(
                "Landmarks need two passes, and these rows come only once. Save them to a file, "
                "or give them to partial_fit in batches."
            )
        before = self.absorbed
        survey = self._survey(source)
        landmarks = self._choose(survey) if before is None else before.map
        if not self.settings.fit_inverse_transform:
            survey = survey._replace(sample=survey.sample.thinned(self._probe_size))
        basis = landmarks.basis(source.prototype)
        tally = source.reduce(lambda b: landmarks.tally(b, basis), Tally.merge, 4 * basis.size)
        if before is not None:
            survey, tally = before.survey.merge(survey), before.tally.merge(tally)
        return self._replace(absorbed=_Absorbed(survey, landmarks, tally))

    def model(self, note: str = "") -> KernelModel:
        absorbed = self._flushed().absorbed
        assert absorbed is not None
        (columns, sample), landmarks, tally = absorbed
        size, n_rows = landmarks.landmarks.shape[0], columns.n_rows
        with quiet_blas(size <= 600):
            moments, missed = landmarks.features(tally)
        mean, trace = moments.marginals.mean, float(moments.marginals.squares.sum()) + missed
        pairs = _leading_pairs(moments, self.settings, trace, landmarks.noise * n_rows)
        coefficients = landmarks.whitener @ pairs.vectors.T
        bias = landmarks.origin @ coefficients + pairs.vectors @ mean
        probe = sample.thinned(self._probe_size).rows
        with quiet_blas(size > 64):
            signs = _signs(landmarks, pairs.vectors, mean)
            estimate = min(landmarks.shortfall(probe, pairs, mean, n_rows), missed)
        reason = f"{size:,} landmarks miss {missed / (trace or 1):.2%} of the variance"
        model = KernelModel(
            kernel=landmarks.kernel,
            rows=landmarks.landmarks,
            coefficients=coefficients * signs,
            explicit=False,
            bias=bias * signs,
            eigenvalues=pairs.values,
            eigenvectors=None,
            trace=trace,
            mean=columns.mean,
            n_rows=n_rows,
            alpha=float(self.settings.alpha),
            precision=self.precision,
            names=self.names,
            diagnostics=Diagnostics("landmarks", reason, missed, note, estimate),
            image_shape=self.image_shape,
        )
        return finished(model, self.settings, sample.rows)

    def _flushed(self) -> "LandmarkStream":
        if not self.waiting:
            return self
        source = MatrixSource(stack(list(self.waiting)), self.precision, self.names)
        return self._replace(waiting=(), n_waiting=0).absorbing(source)

    @property
    def _probe_size(self) -> int:
        return int(np.clip(self.settings.n_landmarks or 0, *_PROBE_ROWS))

    def _sample_size(self, source: Source) -> int:
        count = self.settings.n_landmarks or 0
        width = self.n_columns if source.n_stored is None else source.n_stored // source.n_rows
        least, most = (count * factor for factor in _SAMPLE_PER_LANDMARK)
        return int(min(max(_SAMPLE_CELLS // (count + width), least), most))

    def _survey(self, source: Source) -> _Survey:
        size, first = self._sample_size(source), self.seed
        if (before := self.absorbed) is None:
            count = min(self.settings.n_landmarks or 0, source.n_rows)
            require_memory(8 * _SQUARE_COPIES * count**2, f"{count:,} landmarks", "Use fewer.")
        else:
            size, first = before.survey.sample.size, first + before.survey.columns.n_rows
        known = source.n_rows if isinstance(source, MatrixSource) else 0

        def survey(block: Block) -> _Survey:
            return _Survey(unweighted_marginals(block), Sample.of(block, size, first, known))

        return source.reduce(survey, _Survey.merge, min_rows=64)

    def _choose(self, survey: _Survey) -> LandmarkMap:
        rows, count = survey.sample.rows, self.settings.n_landmarks or 0
        kernel = self.settings.kernel_for(rows, survey.columns)
        points = kernel.prepare(Block(rows))
        if isinstance(kernel, Given):
            kernel.require_symmetric(points)
        if points.size > count:
            rows = rows[choose_pivots(kernel, points, count, self.seed)]
        del points
        with quiet_blas(rows.shape[0] <= 1100):
            return LandmarkMap.of(kernel, rows)


def _leading_pairs(moments: Moments, settings: KernelSettings, trace: float, noise: float) -> Pairs:
    """The principal components of the features, with the eigenvalues of their scatter."""
    units = Units.of(moments.marginals, center=True, scale=False, divisor=1)
    spectrum = CovarianceSpectrum(moments, units, None)
    if not spectrum.max_rank:
        return Pairs(np.empty(0), np.empty((0, len(units.scale))))
    try:
        return kept_pairs(spectrum.pairs, settings, spectrum.max_rank, trace, noise)
    except StalledError:  # it went after weak pairs that the rounding of the kernel has drowned
        pairs, noise = eigh(moments.scatter), noise + moments.rounding.sum()
        return kept_pairs(lambda _: pairs, settings, spectrum.max_rank, trace, noise)


def _signs(landmarks: LandmarkMap, directions: Floats, mean: Floats) -> Floats:
    """As the exact fit has them: by the scores, but for the linear kernel by the coefficients."""
    if landmarks.kernel.name == "linear":
        rows = landmarks.basis(directions).z
        return leading_signs((rows.T @ (landmarks.whitener @ directions.T)).T)
    return leading_signs(landmarks.own_scores(directions) - (directions @ mean)[:, None])
