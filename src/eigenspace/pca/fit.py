"""A batch fit: plan, run the solver, and fall back to another if it stalls."""

import dataclasses
from typing import NamedTuple

import numpy as np

from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.eigen.lanczos import StalledError
from eigenspace.models.linear import LinearModel
from eigenspace.pca.build import build_model, require_room_for
from eigenspace.pca.covariance import covariance_spectrum
from eigenspace.pca.cross_validation import cross_validated_count
from eigenspace.pca.dual import DualSpectrum
from eigenspace.pca.impute import (
    ignored_columns,
    imputation_of,
    with_correlations,
    without_missing,
)
from eigenspace.pca.lanczos import LanczosSpectrum
from eigenspace.pca.plan import AUTOMATIC, Plan, choose_solver, plan_for
from eigenspace.pca.preprocessing import learn_preprocessor, through
from eigenspace.pca.rank import require_count
from eigenspace.pca.settings import CROSS_VALIDATION, Settings
from eigenspace.pca.spectrum import Spectrum
from eigenspace.pca.svd import SvdSpectrum
from eigenspace.sources.source import Source


class Fit(NamedTuple):
    model: LinearModel
    spectrum: Spectrum
    rows: Source  # as the solver had them: preprocessed and complete


@translate_gpu_oom
def fit(
    source: Source, settings: Settings, *, resumable: bool = False, frequencies: bool = False
) -> Fit:
    """Fit `source` with `settings`, which have been checked.

    A `resumable` fit of tall data keeps moments as accurate as a stream's. With `frequencies`, the
    weights count as frequencies even though decay has made them fractional.
    """
    _require_feasible(source, settings)
    if settings.preprocess or settings.clip or settings.missing == "mean":
        preprocessor, rest, empty = learn_preprocessor(source := source.prepare(), settings)
        rows = through(preprocessor, source)
        result = fit(rows, rest, resumable=resumable, frequencies=frequencies)
        ignored = empty or result.model.ignored
        model = dataclasses.replace(result.model, preprocessor=preprocessor, ignored=ignored)
        return result._replace(model=model)
    if settings.n_components == CROSS_VALIDATION:
        return _fit_cross_validated(source, settings)
    source = prepared(source, settings)
    chosen, remaining = choose_solver(source, settings, resumable=resumable), AUTOMATIC
    while True:
        try:
            return _run(source, settings, chosen, resumable, frequencies)
        except StalledError as error:
            remaining = tuple(other for other in remaining if other != chosen.solver)
            reason = f"it fell back from the {chosen.solver} solver, as {error}"
            chosen = plan_for(source, settings, remaining)._replace(reason=reason)


def prepared(source: Source, settings: Settings) -> Source:
    """The rows that a fit works on: prepared for reading, and without missing values."""
    return without_missing(source.prepare(), settings, lambda *inner: fit(*inner).model)


def _fit_cross_validated(source: Source, settings: Settings) -> Fit:
    rows = prepared(source.materialize(), settings)
    settings = settings._replace(missing="error")
    count = cross_validated_count(rows, settings, lambda *inner: fit(*inner).model)
    result = fit(rows, settings._replace(n_components=count))
    found = result.model.diagnostics
    found = dataclasses.replace(found, reason=f"{found.reason}; cross-validation keeps {count}")
    return result._replace(model=dataclasses.replace(result.model, diagnostics=found))


def _require_feasible(source: Source, settings: Settings) -> None:
    """Check the number of components and their memory before any pass over the rows."""
    most = source.n_columns
    if source.random_access and source.weights is None:
        most = min(most, source.n_rows)
    if (count := settings.fixed_count) is not None:
        require_count(count, most)
        require_room_for(count, source.n_columns)
    elif settings.n_components is None:
        require_room_for(min(most, source.n_rows), source.n_columns)


@np.errstate(all="ignore")  # overflow and NaN are checked where their cause can be reported
def _run(
    source: Source, settings: Settings, chosen: Plan, resumable: bool, frequencies: bool
) -> Fit:
    spectrum: Spectrum
    if chosen.solver != "covariance":
        source = source.for_many_passes(as_floats=chosen.solver == "krylov")
    match chosen.solver:
        case "covariance":
            spectrum = covariance_spectrum(source, settings, resumable)
        case "dual":
            spectrum = DualSpectrum(source.as_matrix(), settings)
        case "krylov":
            spectrum = LanczosSpectrum(source, settings, chosen)
        case _:
            spectrum = SvdSpectrum(source, settings)
    if frequencies:
        spectrum.statistics = spectrum.statistics._replace(fractional=False)
    require_count(settings.fixed_count or 0, spectrum.most_components)
    model = build_model(
        spectrum,
        settings,
        source.schema,
        solver=chosen.solver,
        reason=chosen.reason,
        missing=source.missing_note,
        ignored=ignored_columns(source),
        imputation=imputation_of(source),
    )
    return Fit(with_correlations(model, source), spectrum, source)
