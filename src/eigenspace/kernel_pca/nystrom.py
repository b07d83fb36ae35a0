"""The Nyström method: linear PCA of the landmarks' features, in a summary that can be updated."""

import functools
from typing import Any, NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, Precision, stack, to_local
from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.backend.memory import require_memory
from eigenspace.backend.threads import quiet_blas
from eigenspace.backend.tuning import LANDMARK_BATCH
from eigenspace.eigen.dense import eigh
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.lanczos import StalledError
from eigenspace.kernel_pca.build import complete_model, kept_pairs, unweighted_statistics
from eigenspace.kernel_pca.settings import DISTANCE_POWERS, KernelSettings
from eigenspace.kernels.base import Kernel
from eigenspace.kernels.landmarks import FeatureMoments, LandmarkMap, choose_pivots
from eigenspace.models.base import Diagnostics
from eigenspace.models.kernel import KernelModel
from eigenspace.parameters import parameter
from eigenspace.pca.build import leading_signs
from eigenspace.pca.covariance import CovarianceSpectrum
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import complete_matrix, drop_incomplete
from eigenspace.sources.schema import Schema, unmergeable
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sample import Sample
from eigenspace.summaries.sums import require_squarable

_SAMPLE_CELLS = 1 << 22  # of the sample and its Cholesky factor
_SAMPLE_PER_LANDMARK = (3, 50)
_PROBE_ROWS = (100, 300)  # from which the error is estimated
_SQUARE_COPIES = 12  # of an m × m matrix, at the peak of a fit
_FIXED_SETTINGS = (
    "kernel",
    "gamma",
    "degree",
    "coef0",
    "scale",
    "n_landmarks",
    "fit_inverse_transform",
)


class RowSummary(NamedTuple):
    """Column statistics and a sample of the input rows."""

    columns: ColumnStatistics
    sample: Sample

    @classmethod
    def of(cls, source: Source, size: int, first: int) -> "RowSummary":
        known = source.n_rows if source.random_access else 0

        def summarize(block: Block) -> RowSummary:
            return cls(unweighted_statistics(block), Sample.of(block, size, first, known))

        return source.reduce(summarize, cls.merge, min_rows=64)

    def merge(self, other: "RowSummary") -> "RowSummary":
        return RowSummary(self.columns.merge(other.columns), self.sample.merge(other.sample))


class LandmarkSummary(NamedTuple):
    """The rows so far, the landmarks, and the moments of the features."""

    rows: RowSummary
    map: LandmarkMap
    summed: FeatureMoments


class LandmarkStream(NamedTuple):
    """Buffers rows until there are enough to choose landmarks, and then until a batch is full.

    A stream is immutable: adding rows returns a new one, so a failure loses nothing.
    """

    settings: KernelSettings
    seed: int
    n_columns: int
    precision: Precision
    names: tuple[str, ...] | None
    image_shape: tuple[int, ...] | None
    waiting: tuple[Array, ...] = ()
    n_waiting: int = 0
    summary: LandmarkSummary | None = None

    @classmethod
    def start(cls, source: "Source | LandmarkStream", settings: KernelSettings) -> "LandmarkStream":
        """An empty stream, for rows like those of `source`."""
        state = settings.random_state
        seed = int(np.random.default_rng(0 if state is None else state).integers(1 << 62))
        shape = source.image_shape
        return cls(settings, seed, source.n_columns, source.precision, source.names, shape)

    @property
    def has_rows(self) -> bool:
        return bool(self.waiting or self.summary)

    def configured(self, settings: KernelSettings) -> "LandmarkStream":
        """The stream with new settings, which may only change how the summary is solved."""
        if name := self._changed_setting(settings):
            raise ValueError(
                f"{name} has changed since the first rows were added. Set it back to "
                f"{getattr(self.settings, name)!r}, or start anew with fit."
            )
        return self._replace(settings=settings)

    @translate_gpu_oom
    def added(self, source: Source) -> "LandmarkStream":
        source, drops = source.prepare(), self.settings.missing == "drop"
        if not source.random_access:
            return self.flushed(drop_incomplete(source) if drops else source)
        if drops:  # no limit on dropped rows: one batch says too little about the stream
            if (complete := complete_matrix(source.as_matrix())[1]) is None:
                return self
            source = complete
        enough = self._sample_size(source) if self.summary is None else LANDMARK_BATCH
        if source.n_rows >= enough:
            return self.flushed(source)
        block = source.as_matrix().block(slice(0, source.n_rows))
        self._validate_buffered(block)
        waiting = (*self.waiting, to_local(block.values).copy())
        stream = self._replace(waiting=waiting, n_waiting=self.n_waiting + source.n_rows)
        return stream.flushed() if stream.n_waiting >= enough else stream

    @np.errstate(all="ignore")  # overflow and NaN are checked where their cause can be reported
    @translate_gpu_oom
    def flushed(self, *sources: Source, kernel: Kernel | None = None) -> "LandmarkStream":
        """Summarize the buffered rows and `sources`. The first rows determine the landmarks."""
        if not all(source.rereadable for source in sources):
            raise ValueError(
                "Landmarks need two passes, and these rows come only once. Save them to a file, "
                "or give them to partial_fit in batches."
            )
        if self.waiting:
            rows = stack(list(self.waiting))
            sources = (MatrixSource(rows, self.precision, self.names), *sources)
        if not sources:
            return self
        before, row_summary = self.summary, self._summarize_rows(sources)
        if before is None:
            sample = row_summary.sample.rows
            kernel = kernel or self.settings.kernel_for(sample, row_summary.columns)
            landmarks = self._choose(kernel, sample, np.ones(sample.shape[0]))
        else:
            landmarks = before.map
        if not self.settings.fit_inverse_transform:
            row_summary = row_summary._replace(sample=row_summary.sample.thinned(self._probe_size))

        def summarize(source: Source) -> FeatureMoments:
            basis = landmarks.basis(source.prototype)
            summed = source.reduce(
                lambda b: landmarks.summarize(b, basis), FeatureMoments.merge, 4 * basis.size
            )
            return summed._replace(moments=summed.moments.moved(landmarks.origin))

        summed = functools.reduce(FeatureMoments.merge, map(summarize, sources))
        if before is not None:
            summed = before.summed.merge(summed)
        return self._replace(
            waiting=(), n_waiting=0, summary=LandmarkSummary(row_summary, landmarks, summed)
        )

    def merge(self, other: "LandmarkStream") -> "LandmarkStream":
        """The stream of the rows of both. Its landmarks are chosen among theirs."""
        if difference := Schema.of(self).difference(Schema.of(other)):
            raise unmergeable(difference)
        if name := self._changed_setting(other.settings):
            raise unmergeable(f"they differ in {name}")
        merged = self._replace(
            precision=Schema.of(self).widened(other.precision).precision,
            names=self.names or other.names,
            image_shape=self.image_shape or other.image_shape,
            waiting=(*self.waiting, *other.waiting),
            n_waiting=self.n_waiting + other.n_waiting,
        )
        if (started := self.summary or other.summary) is None:
            return merged
        parts = (stream.flushed(kernel=started.map.kernel).summary for stream in (self, other))
        summary = functools.reduce(self._merged, filter(None, parts))
        return merged._replace(waiting=(), n_waiting=0, summary=summary)

    @translate_gpu_oom
    def model(self, note: str = "") -> KernelModel:
        summary = self.flushed().summary
        assert summary is not None
        (columns, sample), landmarks, summed = summary
        size, n_rows = landmarks.landmarks.shape[0], columns.n_rows
        with quiet_blas(size <= 600):
            moments, missed = landmarks.features(summed)
        mean, trace = moments.statistics.mean, float(moments.statistics.squares.sum()) + missed
        pairs = _leading_pairs(moments, self.settings, trace, landmarks.noise * n_rows)
        coefficients = landmarks.whitener @ pairs.vectors.T
        bias = landmarks.origin @ coefficients + pairs.vectors @ mean
        probe = sample.thinned(self._probe_size).rows
        with quiet_blas(size > 64):
            signs = _signs(landmarks, pairs.vectors, mean)
            estimate = None  # a sample says nothing of merges, and a model file has none
            if summed.depth == 1 and probe.shape[0] == min(n_rows, self._probe_size, sample.size):
                estimate = min(landmarks.shortfall(probe, pairs, mean, n_rows), missed)
        who = "1 landmark misses" if size == 1 else f"{size:,} landmarks miss"
        reason = f"{who} {missed / (trace or 1):.2%} of the variance"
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
            diagnostics=Diagnostics(
                "landmarks", reason, _error_bound(pairs, missed, summed.depth), note, estimate
            ),
            image_shape=self.image_shape,
            counts=landmarks.counts,
        )
        return complete_model(model, self.settings, sample.rows)

    def _changed_setting(self, settings: KernelSettings) -> str | None:
        """The first of the settings that shape the summary in which `settings` differs."""
        for name in (*_FIXED_SETTINGS, *["kernel_params"] * callable(settings.kernel)):
            if not _is_same(getattr(settings, name), getattr(self.settings, name)):
                return name
        return None

    def _merged(self, one: LandmarkSummary, other: LandmarkSummary) -> LandmarkSummary:
        if not _is_same_function(one.map.kernel, other.map.kernel):
            advice = f"Scale the columns beforehand, and pass a number as {parameter('gamma')}"
            if self.settings.kernel == "linear":
                advice = "For the linear kernel, use IncrementalPCA"
            raise unmergeable(f"the first rows of each gave it a different kernel. {advice}")
        rows = stack([one.map.landmarks, other.map.landmarks])
        # Each model may have sampled a different fraction of its rows.
        rates = [part.map.counts.sum() / part.rows.columns.n_rows for part in (one, other)]
        counts = np.append(one.map.counts / rates[0], other.map.counts / rates[1]) * max(rates)
        onto = self._choose(one.map.kernel, rows, counts)._replace(postponed=False)
        first, second = (part.map.projected(part.summed, onto) for part in (one, other))
        return LandmarkSummary(one.rows.merge(other.rows), onto, first.merge(second))

    def _validate_buffered(self, block: Block) -> None:
        """Validate rows before buffering them, while they can still be rejected."""
        statistics = unweighted_statistics(block)
        require_squarable(block)
        if self.summary is not None:
            kernel = self.summary.map.kernel
        elif self.settings.scale or self._follows_median:  # the kernel is not known yet
            return
        else:
            kernel = self.settings.kernel_for(block.values, statistics)
        kernel.summable_diagonal(kernel.prepare(block))

    @property
    def _follows_median(self) -> bool:
        return self.settings.gamma == "median" and self.settings.kernel in DISTANCE_POWERS

    @property
    def _probe_size(self) -> int:
        return int(np.clip(self.settings.n_landmarks or 0, *_PROBE_ROWS))

    def _sample_size(self, source: Source) -> int:
        count = self.settings.n_landmarks or 0
        width = self.n_columns if source.n_stored is None else source.n_stored // source.n_rows
        least, most = (count * factor for factor in _SAMPLE_PER_LANDMARK)
        return int(min(max(_SAMPLE_CELLS // (count + width), least), most))

    def _summarize_rows(self, sources: tuple[Source, ...]) -> RowSummary:
        """Summarize the rows so far together with those of `sources`."""
        row_summary = None if self.summary is None else self.summary.rows
        if row_summary is None:
            count = min(self.settings.n_landmarks or 0, sum(source.n_rows for source in sources))
            require_memory(8 * _SQUARE_COPIES * count**2, f"{count:,} landmarks", "Use fewer.")
        size = self._sample_size(sources[-1]) if row_summary is None else row_summary.sample.size
        for source in sources:
            more = RowSummary.of(
                source, size, self.seed + (row_summary.columns.n_rows if row_summary else 0)
            )
            row_summary = row_summary.merge(more) if row_summary else more
        assert row_summary is not None
        return row_summary

    def _choose(self, kernel: Kernel, rows: Array, counts: Floats) -> LandmarkMap:
        """Landmarks among `rows`, each of which represents `counts` sampled rows."""
        points, count = kernel.prepare_training(rows), self.settings.n_landmarks or 0
        if points.size > count:
            indices, counts = choose_pivots(kernel, points, counts, count, self.seed)
            rows = rows[indices]
        del points
        with quiet_blas(rows.shape[0] <= 1100):
            return LandmarkMap.of(kernel, rows, counts)


def _is_same(left: Any, right: Any) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_is_same(left[n], right[n]) for n in left)
    return left is right or np.array_equal(left, right)


def _is_same_function(one: Kernel, other: Kernel) -> bool:
    """Kernels of the same settings can still differ in what they took from their rows."""
    uses_distances = one.name in DISTANCE_POWERS
    return (
        one.parameters == other.parameters
        and np.array_equal(one.frame.scale, other.frame.scale)
        and (uses_distances or np.array_equal(one.frame.origin, other.frame.origin))
    )


def _error_bound(pairs: Eigenpairs, missed: float, depth: int) -> float:
    """One projection lowers an eigenvalue by at most the trace that it misses.

    After several, the features are within √(depth × missed) of the true ones in the Frobenius norm,
    and by Weyl's inequality so is each singular value.
    """
    if depth == 1:
        return missed
    return float(depth * missed + 2 * np.sqrt(depth * missed * pairs.values.max(initial=0)))


def _leading_pairs(
    moments: Moments, settings: KernelSettings, trace: float, noise: float
) -> Eigenpairs:
    """The principal components of the features, with the eigenvalues of their scatter."""
    standardizer = Standardizer.of(moments.statistics, center=True, scale=False, divisor=1)
    spectrum = CovarianceSpectrum(moments, standardizer, None)
    if not spectrum.max_rank:
        return Eigenpairs(np.empty(0), np.empty((0, len(standardizer.scale))))
    try:
        return kept_pairs(spectrum.pairs, settings, spectrum.max_rank, trace, noise)
    except StalledError:  # it tried to resolve eigenpairs below the kernel's rounding noise
        pairs, noise = eigh(moments.scatter), noise + moments.rounding.sum()
        return kept_pairs(lambda _: pairs, settings, spectrum.max_rank, trace, noise)


def _signs(landmarks: LandmarkMap, directions: Floats, mean: Floats) -> Floats:
    """The exact fit's sign convention: by scores, or by coefficients for the linear kernel."""
    if landmarks.kernel.name == "linear":
        rows = landmarks.basis(directions).z
        return leading_signs((rows.T @ (landmarks.whitener @ directions.T)).T)
    return leading_signs(landmarks.own_scores(directions) - (directions @ mean)[:, None])
