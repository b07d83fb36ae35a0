"""Streams that start from a batch fit."""

import copy
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import like
from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.models.linear import LinearModel
from eigenspace.online.settings import StreamSettings
from eigenspace.online.stream import Stream, StreamState, with_fractional
from eigenspace.pca.covariance import CovarianceSpectrum
from eigenspace.pca.fit import Fit, fit, prepared
from eigenspace.pca.preprocessing import through
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import WIDEST_EXACT, Source
from eigenspace.summaries.columns import are_fractional
from eigenspace.summaries.forgetting import Forgetting
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments


@translate_gpu_oom
def fit_stream(source: Source, settings: Settings, options: StreamSettings) -> Stream:
    """A stream that has seen `source`. Its model is exact if the rows can be read again."""
    source = through(Preprocessor(settings.preprocess or ()), source.prepare())
    stream = Stream.for_source(source, settings, options, source.n_rows * source.rereadable)
    summary = stream.flushed().summary
    one_pass_will_do = isinstance(summary, Moments) and settings.missing != "impute"
    is_streamed = options.half_life and one_pass_will_do and not source.random_access
    if is_streamed or not source.rereadable:
        stream.add(source)
        stream.keep_ignoring()
        return stream
    batch = settings._replace(preprocess=None)
    source = prepared(source.materialize() if options.half_life else source, batch)
    whole = bool(options.half_life) and not are_fractional(source.weights)
    fit_rows = functools.partial(fit, frequencies=whole)
    source, batch, forgetting = _with_decay_weights(
        source, batch._replace(missing="error"), options
    )
    if isinstance(summary, Moments):
        model, spectrum, _ = fit_rows(source, batch, resumable=True)
        if isinstance(spectrum, CovarianceSpectrum):
            summary = spectrum.moments
        else:
            summary = Moments.of_source(source)
    else:
        model, summary = _exact_low_rank(source, batch, summary, fit_rows)
    if whole:
        summary = with_fractional(summary, False)
    return _stream(model, summary, settings, options, forgetting, source.n_dropped)


def stream_after(result: Fit, settings: Settings) -> Stream | None:
    """The stream that continues a resumable fit, if the fit kept a summary."""
    model, spectrum, rows = result
    if not isinstance(spectrum, CovarianceSpectrum) or model.n_columns > WIDEST_EXACT:
        return None
    if settings.batch_only:
        return None
    settings = settings._replace(svd_solver="auto")
    return _stream(model, spectrum.moments, settings, StreamSettings(), None, rows.n_dropped)


def _stream(
    model: LinearModel,
    summary: Moments | LowRank,
    settings: Settings,
    options: StreamSettings,
    forgetting: Forgetting | None,
    n_dropped: int,
) -> Stream:
    state = StreamState(summary, forgetting or Forgetting(None, model.weight, model.weight))
    model = dataclasses.replace(model, preprocessor=Preprocessor(settings.preprocess or ()))
    stream = Stream(settings, options, Schema.of(model), state, model)
    stream.n_incomplete = n_dropped
    return stream


def _with_decay_weights(
    source: Source, settings: Settings, options: StreamSettings
) -> tuple[Source, Settings, Forgetting | None]:
    """Express exponential forgetting as row weights for a batch fit."""
    if options.half_life is None or not source.random_access:
        return source, settings, None
    forgetting, weights = Forgetting(options.half_life).weigh(source.n_rows, source.weights)
    if source.n_rows > 1 and forgetting.seen:
        settings.require_two_rows(forgetting.seen)
    source = copy.copy(source)
    source.weights = weights
    total = source.n_rows if weights is None else float(weights.sum())
    return source, settings._replace(ddof=forgetting.ddof(settings.ddof, total)), forgetting


def _exact_low_rank(
    source: Source, settings: Settings, empty: LowRank, fit: Callable[[Source, Settings], Fit]
) -> tuple[LinearModel, LowRank]:
    """The summary holds the exact leading directions of the scatter, and bounds the rest."""
    n_rows = source.n_rows
    if source.weights is not None:
        n_rows = max(1, int(np.count_nonzero(source.weights)))
    rank = min(empty.rank, n_rows)
    leading, spectrum, _ = fit(source, settings._replace(n_components=rank, center=True))
    standardizer, statistics = leading.standardizer, spectrum.statistics
    held = leading.variances > 0
    lengths = np.sqrt(leading.variances[held] * standardizer.divisor)
    factor = leading.components[held] * lengths[:, None] * standardizer.scale
    largest_lost = min(leading.variances[-1], leading.dropped_variance)
    lost = (
        largest_lost * standardizer.divisor * standardizer.scale**2 * (standardizer.variances > 0)
    )
    summary = empty._replace(statistics=statistics, factor=like(empty.factor, factor), lost=lost)
    if isinstance(settings.n_components, str):
        return fit(source, settings).model, summary
    count = rank if settings.fixed_count is None else settings.fixed_count
    if settings.center and count <= rank:
        return leading.truncated(count), summary
    return fit(source, settings._replace(n_components=count)).model, summary
