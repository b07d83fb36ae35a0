"""Online PCA: rows are buffered and summarized as they come, and solved for only when read."""

import threading
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, library_and_device, owned, stack
from eigenspace.backend.devices import on_gpu, require_same_device, translate_gpu_oom
from eigenspace.backend.tiles import rows_of
from eigenspace.models.alignment import Alignment
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.online.settings import StreamSettings, changed_in_stream
from eigenspace.online.solve import (
    WarmStart,
    exact_spectrum,
    low_rank_spectrum,
    with_error_estimate,
)
from eigenspace.parameters import argument, parameter
from eigenspace.pca.build import build_model
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.missing import (
    Indices,
    blanked,
    complete_rows,
    copyable_blocks,
    with_ignored,
)
from eigenspace.sources.schema import Schema, unmergeable
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import are_fractional
from eigenspace.summaries.forgetting import Forgetting
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sums import require_squarable

_WIDE, _MOST_FEW = 256, 512  # columns and rows, for a stream to be solved in the dual form
_SMALL_UPDATE = 0.01  # below this fraction of new weight, more solves are expected soon


class NothingSeenError(ValueError, AttributeError):
    """As for an estimator that is not fitted, `hasattr` finds none of the model's attributes."""


class StreamState(NamedTuple):
    """The state of all unbuffered rows. It is immutable, so a failure leaves it unchanged."""

    summary: Moments | LowRank
    forgetting: Forgetting
    warm_start: WarmStart | None = None

    def updated(self, block: Block) -> "StreamState":
        new, weights = self.forgetting.weigh(block.values.shape[0], block.weights)
        summary, forgetting, warm_start = self._followed_by(new)
        updated = summary.updated(Block(block.values, weights))
        if forgetting.half_life:
            fractional = summary.statistics.fractional or are_fractional(block.weights)
            updated = with_fractional(updated, fractional)
        return StreamState(updated, forgetting, warm_start)

    def merge(self, other: "StreamState", *, later: bool) -> "StreamState":
        """Merge two states. They count as concurrent, unless `other` comes `later`."""
        summary, forgetting, warm_start = self._followed_by(other.forgetting, later)
        return StreamState(summary.merge(other.summary), forgetting, warm_start)  # type: ignore[arg-type]

    def moved(self, reference: Array) -> "StreamState":
        """In the library and on the device of `reference`."""
        return StreamState(self.summary.moved(reference), self.forgetting)

    def standardizer(self, settings: Settings) -> Standardizer:
        statistics = self.summary.statistics
        if not (weight := statistics.weight):
            raise NothingSeenError(
                "No row with a positive weight, and without missing values, has been seen yet."
            )
        ddof = self.forgetting.ddof(settings.ddof, weight)
        if statistics.n_rows == 1 and (weight < 2 or weight <= ddof):  # it has no variance yet
            return Standardizer.of(
                statistics, center=settings.center, scale=settings.scale, divisor=weight
            )
        settings.require_two_rows(self.forgetting.seen)
        return settings.standardizer(statistics, ddof)

    def _followed_by(self, new: Forgetting, later: bool = True) -> "StreamState":
        decay = self.forgetting.decay(new.seen) if later else 1
        forgetting = self.forgetting.merge(new, decay)
        if decay == 1:
            return StreamState(self.summary, forgetting, self.warm_start)
        return StreamState(
            self.summary.decayed(decay),
            forgetting,
            self.warm_start and self.warm_start.decayed(decay),
        )


def with_fractional(summary: Moments | LowRank, fractional: bool) -> Moments | LowRank:
    """Decayed weights look fractional, so the flag comes from the caller's weights only."""
    return summary._replace(statistics=summary.statistics._replace(fractional=fractional))


class Stream:
    """Buffered rows, their summary and a cached model. One thread may read while another adds."""

    signs_of: Floats | None = None  # the components last read, in a pickle that has no model
    # A column is ignored until it has a value. Then, as in a batch fit, the rows before it are
    # incomplete. That must not erase a fitted or loaded model, so its columns stay ignored.
    ignored: Indices = ()
    always_ignored: Indices = ()
    alignment: Alignment | None = None  # how each model is matched to the one before
    reference: Model | None = None  # what a saved model is rotated to, if not to itself
    has_warned = False  # the approximation warning is issued only once

    def __init__(
        self,
        settings: Settings,
        options: StreamSettings,
        schema: Schema,
        state: StreamState,
        model: LinearModel | None = None,
    ):
        self.settings, self.options, self.schema = settings, options, schema
        self.n_incomplete = 0  # rows dropped for missing values
        self._state = state
        self._buffer: list[tuple[Array, Floats | None]] = []
        self._n_buffered = 0
        self._model, self._is_current = model, model is not None
        self._seen_when_read = state.forgetting.seen
        self._lock = threading.RLock()
        if model is not None:
            self.ignored = self.always_ignored = model.ignored

    @classmethod
    @translate_gpu_oom
    def for_source(
        cls, source: Source, settings: Settings, options: StreamSettings, n_rows: int = 0
    ) -> "Stream":
        """An empty stream with the columns of `source`, of which `n_rows` are in memory."""
        summary = options.empty_summary(settings, source.n_columns, source.prototype, n_rows)
        state = StreamState(summary, Forgetting(options.half_life))
        return cls(settings, options, source.schema, state)

    @translate_gpu_oom
    def flushed(self) -> StreamState:
        """Add the buffered rows to the summary, and return the state."""
        with self._lock:
            if self._buffer:
                block = _concatenated(self._buffer)
                self._state, self._buffer, self._n_buffered = self._state.updated(block), [], 0
            return self._state

    @property
    def seen(self) -> float:
        with self._lock:
            buffered = (len(rows) if f is None else f.sum() for rows, f in self._buffer)
            return self._state.forgetting.seen + float(sum(buffered))

    def keep_ignoring(self) -> None:
        """Permanently ignore the columns that have been empty so far."""
        self.always_ignored = self.ignored

    def configured(self, settings: Settings, options: StreamSettings) -> "Stream":
        """A copy with new settings. Those that determine the summary cannot change."""
        options.require_able_to_continue(self.options, settings, self._state.summary)
        if settings.preprocess != self.settings.preprocess:
            raise changed_in_stream("preprocess")
        stream = self.copy()
        stream.settings, stream._is_current = settings, False
        return stream

    def truncated(self, count: int) -> "Stream":
        whole = self.snapshot()
        stream = whole.configured(self.settings._replace(n_components=count), self.options)
        stream._model, stream._is_current = whole.model().truncated(count), True
        return stream

    def showing(self, model: LinearModel, signed: bool) -> "Stream":
        """A copy whose model has other names or, if `signed`, signs that later models follow."""
        stream = self.copy()
        stream._model, stream._is_current = model, True
        stream.schema = self.schema._replace(names=model.names)
        stream.alignment = "signs" if signed else self.alignment
        return stream

    def keep_aligned(self, alignment: Alignment | None) -> None:
        """From now on, match each model to the one that was last read or saved."""
        self.alignment = alignment
        self.reference = (self.reference or self._model) if alignment == "rotation" else None

    def snapshot(self) -> "Stream":
        """A copy whose model and summary cover the same rows. It also solves this stream."""
        with self._lock:
            self.model()
            return self.copy()

    def add(self, source: Source) -> None:
        """Add all rows of `source`, or none if any is invalid."""
        with self._lock:
            before = vars(self).copy()
            n_entries = len(self._buffer)
            try:
                drops = self.settings.missing == "drop"
                for block in copyable_blocks(source) if drops else source.blocks():
                    self.add_block(block)
            except BaseException:
                vars(self).update(before)
                del self._buffer[n_entries:]
                raise
            self.schema = self.schema.widened(source.precision)

    @translate_gpu_oom
    def add_block(self, block: Block) -> None:
        """Add rows. The caller may overwrite them afterwards."""
        if self.always_ignored:
            block = blanked(block, self.always_ignored)
        if self.settings.missing == "drop":
            self._add_complete_rows(block)
            return
        if self.settings.missing == "impute":
            raise ValueError(
                f"{argument('missing', 'impute')} needs all rows at once. Use fit, or "
                f"{argument('missing', 'drop')} in a stream."
            )
        require_squarable(block)
        with self._lock:
            self._match_device(block.values, "the new rows")
            if self.ignored:
                self._set_ignored(self.always_ignored)
            self._is_current = False
            self._buffer_rows(block.values, block.weights)

    def _add_complete_rows(self, block: Block) -> None:
        found, complete = complete_rows(block)
        with self._lock:
            ignored = self.always_ignored
            if complete is None:
                ignored = _union(ignored, self._still_empty(found.empty))
            if complete is None and len(ignored) < self.schema.n_columns:
                found, complete = complete_rows(blanked(block, ignored))
            if complete is not None:
                require_squarable(complete)
                self._match_device(complete.values, "the new rows")
            self._set_ignored(ignored)
            self.n_incomplete += found.n_incomplete
            if complete is not None:
                self._is_current = False
                self._buffer_rows(complete.values, complete.weights)

    def _still_empty(self, columns: Indices) -> Indices:
        """The subset of `columns` that has also had no value in this stream."""
        if self._n_buffered or self.n_incomplete or self._state.summary.statistics.n_rows:
            return tuple(sorted(set(columns) & set(self.ignored)))
        return columns

    def _set_ignored(self, ignored: Indices) -> None:
        """Ignore exactly these columns. Earlier rows are dropped if they lack any other column."""
        if ignored == self.ignored:
            return
        summary, forgetting, _ = self.flushed()
        if set(self.ignored) - set(ignored):
            self.n_incomplete += summary.statistics.n_rows
            self._state = StreamState(summary.emptied(), Forgetting(forgetting.half_life))
        elif summary.statistics.n_rows:
            kept = np.ones(self.schema.n_columns)
            kept[list(ignored)] = 0
            self._state = StreamState(summary.blanked(kept), forgetting)
        self.ignored, self._is_current = ignored, False

    @translate_gpu_oom
    def merge(self, other: "Stream", *, later: bool = False) -> None:
        """Add the rows of `other`. The streams count as concurrent, unless it comes `later`."""
        self._require_mergeable(other)
        other = other.copy()
        with self._lock:
            always = _union(self.always_ignored, other.always_ignored)
            empty = self._still_empty(other._still_empty(_union(self.ignored, other.ignored)))
            other._set_ignored(ignored := _union(always, empty))
            theirs = other.flushed()
            if on_gpu(theirs.summary.matrix):
                self._match_device(theirs.summary.matrix, "the other")
            self._set_ignored(ignored)
            self.always_ignored = always
            theirs = theirs.moved(self._state.summary.matrix)
            self._state, self._is_current = self.flushed().merge(theirs, later=later), False
            self.schema = self.schema._replace(names=self.schema.names or other.schema.names)
            self.n_incomplete += other.n_incomplete
            self.schema = self.schema.widened(other.schema.precision)

    def model(self) -> LinearModel:
        with self._lock:
            if self._model is None or not self._is_current:
                self._model, self._is_current = self._solve(), True
            return self._model

    @property
    def current_model(self) -> LinearModel | None:
        """The model, if it has been solved since the last change."""
        return self._model if self._is_current else None

    def copy(self) -> "Stream":
        stream = Stream.__new__(Stream)
        with self._lock:
            vars(stream).update(vars(self), _buffer=list(self._buffer), _lock=threading.RLock())
        return stream

    def flushed_copy(self) -> "Stream":
        """A copy without buffered rows. This stream is flushed too, so that both stay identical."""
        with self._lock:
            self.flushed()
            return self.copy()

    def last_components(self) -> Floats | None:
        """With forgetting or an alignment, signs follow the model that was last read."""
        if not (self.options.half_life or self.alignment):
            return None
        return self.signs_of if self._model is None else self._model.components

    def _match_device(self, rows: Array, name: str) -> None:
        """A summary on the host, such as a loaded one, moves to the device of the next rows."""
        matrix = self._state.summary.matrix
        if type(rows) is type(matrix) is np.ndarray or library_and_device(
            rows
        ) == library_and_device(matrix):
            return
        if on_gpu(matrix):
            require_same_device("the model", matrix, name, rows)
        self._state = self.flushed().moved(rows)

    def _buffer_rows(self, values: Array, weights: Floats | None) -> None:
        """Buffer the rows, flushing whenever the buffer fills. Full batches bypass it."""
        summary, start, n_rows = self._state.summary, 0, values.shape[0]
        capacity = summary.batch_rows
        while start < n_rows:
            stop = min(n_rows, start + capacity - self._n_buffered)
            is_full_batch = stop - start == capacity
            if is_full_batch and (isinstance(summary, Moments) or n_rows - stop < capacity / 2):
                stop = n_rows
            part = values if stop - start == n_rows else rows_of(values, slice(start, stop))
            frequencies = None if weights is None else weights[start:stop].copy()
            if is_full_batch:
                self._state = self._state.updated(Block(part, frequencies))
            else:
                self._buffer.append((owned(part), frequencies))
                self._n_buffered += stop - start
                if self._n_buffered == capacity:
                    self.flushed()
            start = stop

    @np.errstate(all="ignore")
    @translate_gpu_oom
    def _solve(self) -> LinearModel:
        few = self._few_rows()
        summary, forgetting, warm_start = state = few or self.flushed()
        settings, standardizer = self.settings, state.standardizer(self.settings)
        if few and isinstance(summary, LowRank):
            spectrum = low_rank_spectrum(summary, standardizer)
            solver, reason = "dual", "the stream has far fewer rows than columns so far"
        elif isinstance(summary, LowRank):
            spectrum = low_rank_spectrum(summary, standardizer)
            solver, reason = "low-rank", f"a stream keeps its {summary.rank} strongest directions"
            if settings.n_components is None:
                spectrum.most_components = min(spectrum.most_components, summary.rank)
        else:
            soon = (
                forgetting.seen - self._seen_when_read <= _SMALL_UPDATE * summary.statistics.weight
            )
            count = settings.fixed_count if soon else None
            spectrum, warm_start = exact_spectrum(summary, standardizer, count, warm_start)
            self._state = StreamState(summary, forgetting, warm_start)
            solver, reason = "covariance", "a stream keeps its whole covariance matrix"
        self._seen_when_read = forgetting.seen
        dropped = (
            f"{self.n_incomplete:,} rows had missing values, and were dropped."
            if self.n_incomplete
            else ""
        )
        model = build_model(
            spectrum,
            settings,
            self.schema,
            solver=solver,
            reason=reason,
            missing=with_ignored(dropped, self.ignored, self.schema.names),
            ignored=self.ignored,
            signs_of=self.last_components(),
        )
        return with_error_estimate(model, spectrum)

    def _few_rows(self) -> StreamState | None:
        """An exact dual-form state for a few wide rows, all still buffered: no d × d matrix."""
        (summary, forgetting, _), size = self._state, self.schema.n_columns
        is_untouched = isinstance(summary, Moments) and not forgetting.seen and size >= _WIDE
        if not (is_untouched and 0 < self._n_buffered <= min(size // 2, _MOST_FEW)):
            return None
        whole = LowRank.empty(summary.matrix, size, self._n_buffered, self.settings.scale)
        return StreamState(whole, forgetting).updated(_concatenated(self._buffer))

    def _require_mergeable(self, other: "Stream") -> None:
        if difference := self.schema.difference(other.schema):
            raise unmergeable(difference)
        for name, first, second in (
            ("half_life", self.options.half_life, other.options.half_life),
            ("scale", self.settings.scale, other.settings.scale),
            ("preprocess", self.settings.preprocess, other.settings.preprocess),
            ("center", self.settings.center, other.settings.center),
        ):
            if first != second:
                raise unmergeable(f"one has {name}={first} and the other {name}={second}")
        if type(self._state.summary) is not type(other._state.summary):
            raise unmergeable(
                "one is exact and the other low-rank. Build both with the same "
                f"{parameter('max_rank')}, or both without it"
            )
        kept, count = other._state.summary, self.settings.fixed_count or 0
        if isinstance(kept, LowRank) and kept.rank < count:
            raise unmergeable(
                f"one reports {count} components and the other keeps only {kept.rank}"
            )


def _union(first: Indices, second: Indices) -> Indices:
    return tuple(sorted({*first, *second}))


def _concatenated(buffer: list[tuple[Array, Floats | None]]) -> Block:
    values = stack([rows for rows, _ in buffer])
    if all(frequencies is None for _, frequencies in buffer):
        return Block(values)
    weights = [np.ones(rows.shape[0]) if f is None else f for rows, f in buffer]
    return Block(values, np.concatenate(weights))
