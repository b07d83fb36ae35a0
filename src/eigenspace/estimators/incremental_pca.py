"""`IncrementalPCA`, the online estimator."""

import time
import warnings
from typing import Any, Literal, Self

import numpy as np

from eigenspace.analysis.limits import Limits, stream_limits
from eigenspace.backend.arrays import Array
from eigenspace.estimators.linear import LinearEstimator
from eigenspace.estimators.typed import Components, Data, Steps, Weights
from eigenspace.io.opening import open_source, with_names
from eigenspace.models.file import Archive, pack_linear
from eigenspace.models.given import GIVEN
from eigenspace.models.linear import LinearModel
from eigenspace.online.file import pack_stream, pack_unsolved, unpack_stream
from eigenspace.online.resuming import fit_stream
from eigenspace.online.settings import StreamSettings
from eigenspace.online.solve import error_warning
from eigenspace.online.stream import Stream
from eigenspace.pca.settings import Settings, checked_steps
from eigenspace.preprocess.preprocessor import NO_PREPROCESSOR, Preprocessor
from eigenspace.sources.device import on_device
from eigenspace.sources.provenance import NO_PROVENANCE
from eigenspace.sources.read_options import caller_level
from eigenspace.sources.source import WIDEST_EXACT, Source


class IncrementalPCA(LinearEstimator):
    """Online principal component analysis, with merging, exponential forgetting and resuming.

    Up to 4,096 columns it keeps their whole scatter matrix, so any batching, order or merge tree
    gives the model of `PCA` on all rows. For wider rows, or with `max_rank`, it keeps the leading
    directions, and `diagnostics_.error_bound` says how much variance each may have lost. Nothing
    is solved until an attribute or a score is read. `fit` starts afresh, and is exact at any width.

    Parameters
    ----------
    n_components, whiten, center, scale, ddof, device, preprocess
        As for `PCA`, but `scale` is only True or False.
    missing : {"error", "drop", "impute"}
        As for `PCA`, but only `fit` can impute.
    max_rank : int or None
        Keep only this many directions. By default wide rows keep 64 more than `n_components`.
    half_life : float or None
        The number of rows after which a row's weight has halved.
    copy, batch_size
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    Those of `PCA`, with `n_samples_seen_` (the sum of the weights) for `n_samples_`, and `var_`
    (the variance of each column, with ddof=0).

    Examples
    --------
    >>> online = IncrementalPCA(1, ddof=0).partial_fit([[3, 1]])
    >>> online.partial_fit([[3, -1], [-3, 1], [-3, -1]]).explained_variance_
    array([9.])
    """

    _stream: Stream | None
    _model: LinearModel | None  # only once it has been edited, and can no longer be updated
    __metadata_request__partial_fit = {"sample_weight": False}  # noqa: RUF012

    def __init__(
        self,
        n_components: Components = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        center: bool = True,
        scale: bool = False,
        ddof: float = 1,
        missing: Literal["error", "drop", "impute"] = "error",
        max_rank: int | None = None,
        half_life: float | None = None,
        device: Any = None,
        preprocess: Steps = None,
    ):
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.center = center
        self.scale = scale
        self.ddof = ddof
        self.missing = missing
        self.max_rank = max_rank
        self.half_life = half_life
        self.device = device
        self.preprocess = preprocess

    def partial_fit(
        self,
        X: Data,
        y: Any = None,
        check_input: bool = True,
        sample_weight: Weights = None,
        *,
        feature_names: Any = None,
    ) -> Self:
        """Update with one or more rows. An invalid batch is rejected whole. `X` may be reused."""
        _require_summary(self)
        if self._stream is None:
            source = self._preprocessor().applied_to(
                with_names(open_source(X, sample_weight), feature_names)
            )
        else:
            source = self._matching_source(X, sample_weight, weighted=True)
        is_stale = self._provenance.limits and self._has_other_units(self._require_stream())
        if source.random_access:
            self._stream = self._with_rows(source)
        else:
            files = source.tracking(self._provenance, skip=True)
            self._stream = files.retrying(lambda: self._with_rows(files))
            self._provenance = self._provenance.followed_by(files.provenance)
        if is_stale:
            self._provenance = self._provenance._replace(limits=None)
        self._edits = None
        self._remember_library(X)
        return self

    def merge(self, other: LinearEstimator) -> Self:
        """Add the rows that `other` has seen, in place. `other` is unchanged.

        It is an `IncrementalPCA`, or a `PCA` that was loaded with the summary of its rows.
        """
        if not isinstance(other, LinearEstimator):
            raise TypeError(f"An IncrementalPCA cannot be merged with a {type(other).__name__}.")
        _require_summary(self)
        _require_summary(other)
        if other._stream is None and not isinstance(other, IncrementalPCA):
            raise TypeError(
                f"These models cannot be merged: a {type(other).__name__} keeps no summary of its "
                "rows. Fit both as IncrementalPCA."
            )
        if other._stream is None:
            return self
        provenance = self._merged_provenance(other)
        if self._stream is None:
            stream, self._prototype = self._as_set(other._stream.copy()), other._prototype
            if not self._has_other_units(other._stream):
                provenance = provenance._replace(limits=other._provenance.limits)
        else:
            stream = self._as_set(self._stream)
            stream.merge(other._stream)
        self._stream, self._provenance, self._edits = stream, provenance, None
        return self

    @property
    def n_samples_seen_(self) -> float:
        seen = self._require_stream().seen if self._model is None else float(self._model.n_rows)
        return int(seen) if seen.is_integer() else seen

    @property
    def var_(self) -> Array:
        stream = self._require_stream()
        statistics = stream.flushed().summary.statistics
        variances = statistics.squares / (statistics.weight or 1)
        (variances := variances.astype(stream.schema.precision)).setflags(write=False)
        return self._like_the_data(variances)

    @property
    def batch_size_(self) -> int:
        return self.batch_size or 5 * self._columns().n_columns

    def _fit(self, X: Data, given: Source, *, keep: bool = False) -> Source:
        (settings, options), started = self._settings(), time.perf_counter()
        given = given.tracking(NO_PROVENANCE, skip=False)
        source, stream = given.fitted(
            lambda rows: fit_stream(
                on_device(rows, self.device), settings.checked(), options.checked()
            ),
            keep=keep,
        )
        stream.model()
        self._model, self._stream, self._provenance = None, stream, given.provenance
        self._after_fit(X, started)
        return source

    def _with_rows(self, source: Source) -> Stream:
        if self._stream is None:
            settings, options = self._settings()
            n_rows = source.n_rows if source.random_access else 0
            stream = Stream.for_source(source, settings.checked(), options.checked(), n_rows)
        else:
            stream = self._as_set(self._stream)
        stream.add(on_device(source, self.device))
        return stream

    def _preprocessor(self) -> Preprocessor:
        if self._model is not None:
            return self._model.preprocessor
        steps = self._stream.settings.preprocess if self._stream else checked_steps(self.preprocess)
        return Preprocessor(steps) if steps else NO_PREPROCESSOR

    def _theoretical_limits(self, level: float) -> Limits:
        if self._stream is None:
            return super()._theoretical_limits(level)
        return stream_limits(self._stream, level)

    def _settings(self) -> tuple[Settings, StreamSettings]:
        settings = Settings(
            self.n_components,
            self.center,
            self.scale,
            self.whiten,
            self.ddof,
            "auto",
            self.missing,
            None if self.preprocess is None else checked_steps(self.preprocess),
        )
        return settings, StreamSettings(self.max_rank, self.half_life)

    def _as_set(self, stream: Stream) -> Stream:
        """`stream`, or a copy of it with any parameters that have been set since."""
        settings, options = self._settings()
        if (
            isinstance(self.scale, bool)
            and settings == stream.settings
            and options == stream.options
        ):
            return stream
        return stream.configured(settings.checked(), options.checked())

    def _has_other_units(self, stream: Stream) -> bool:
        """If so, limits that were calibrated on `stream` do not hold under these parameters."""
        before = stream.settings
        return self.center != before.center or not np.array_equal(self.scale, before.scale)

    def _require_stream(self) -> Stream:
        if self._stream is None:
            raise self._not_fitted() if self._model is None else NoSummaryError()
        return self._stream

    def _replace_model(self, model: Any, *, signed: bool) -> None:
        super()._replace_model(model, signed=signed)
        self._model = None if self._stream else model

    def _fitted_model(self) -> LinearModel:
        if self._model is not None:
            return self._model
        model = (stream := self._require_stream()).model()
        may_warn = stream.schema.n_columns > WIDEST_EXACT and not stream.has_warned
        if may_warn and (text := error_warning(model)):  # narrower ones truncate only on request
            stream.has_warned = True
            warnings.warn(
                f"This stream has dropped directions: {text}. Start again with one, or use fit, "
                "which is exact.",
                stacklevel=caller_level(),
            )
        return model

    def _columns(self) -> Any:
        if self._edits:
            self._apply_edits()
        return self._model or self._require_stream().schema

    def _pack(self) -> Archive:
        model = self._require_model()
        if self._stream is None:
            return pack_linear(model, "IncrementalPCA", self._stored_parameters(IncrementalPCA))
        return pack_stream(self._stream, copy=self.copy, batch_size=self.batch_size)

    def _pack_for_pickle(self) -> Archive:
        return pack_unsolved(self._stream) if self._stream else self._pack()

    def _unpack(self, archive: Archive) -> None:
        if "stream" in archive.header:
            self._stream = unpack_stream(archive)
        else:
            super()._unpack(archive)

    def __copy__(self) -> Self:
        """Even a shallow copy has a stream of its own."""
        twin = super().__copy__()
        twin._stream = self._stream and self._stream.copy()
        return twin


class NoSummaryError(ValueError, AttributeError):
    """As an `AttributeError`, it tells `hasattr` that there is no `var_`."""

    def __str__(self) -> str:
        return (
            "This model's attributes were edited or assigned, beyond their signs, so it has no "
            "summary of its rows and cannot be updated. Edit a copy, or fit again."
        )


def _require_summary(estimator: LinearEstimator) -> None:
    if estimator._edits:
        estimator._apply_edits()
    if estimator._model is not None and estimator._model.diagnostics.solver == GIVEN:
        raise NoSummaryError
