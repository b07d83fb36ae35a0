"""`Analysis`: the lazily computed, cached results behind the tables, figures and report."""

import dataclasses
from contextlib import suppress
from functools import cached_property

import numpy as np

from eigenspace.analysis.adequacy import Adequacy, adequacy
from eigenspace.analysis.advice import Advice, advise, eigenvalues
from eigenspace.analysis.bootstrap import Bootstrap, bootstrap
from eigenspace.analysis.columns import column_names, component_names, near_ties, settings_of
from eigenspace.analysis.limits import knows_residual
from eigenspace.analysis.names import abbreviated
from eigenspace.analysis.outliers import Outliers, find_outliers
from eigenspace.analysis.refit import refitted
from eigenspace.analysis.row_statistics import RowMeasurer, RowStatistics
from eigenspace.analysis.rows import Rows
from eigenspace.backend.arrays import Floats
from eigenspace.models.base import Model
from eigenspace.models.factors import SPARSE, FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import invalid
from eigenspace.pca.fit import fit
from eigenspace.pca.settings import is_count
from eigenspace.pca.spectrum import Spectrum
from eigenspace.sources.grid import Grid

FEWEST_SHOWN, MOST_SHOWN = 5, 10  # components in the plots and the per-row tables
_KERNEL_FRACTION, _MOST_KERNEL = 0.8, 5
_SECOND_OF_WORK = 4e10  # multiplications that take about one second
_FEWEST_RESAMPLED = 20  # rows
_RESAMPLED_CELLS, _RESAMPLED_COLUMNS = 500_000, 500  # at most, for a bootstrap to be cheap


class Analysis:
    """A model and optionally its rows. Explains `count` components, or as many as the rules say."""

    def __init__(
        self,
        model: Model,
        rows: Rows | None = None,
        count: int | None = None,
        spectrum: Spectrum | None = None,
        grid: Grid | None = None,
    ):
        self.is_robust = bool(model.linear and model.linear.robust_spe)
        if rows is not None and model.linear and not (model.n_components or self.is_robust):
            count = min(FEWEST_SHOWN, model.n_rows, model.n_columns)  # a rule found only noise
            refit = fit(rows.source, settings_of(model.linear, count, rows.missing))
            model, spectrum, count = refit.model, refit.spectrum, None
        self.model = model.with_trace()
        self.rank = int(np.count_nonzero(model.variances))
        self.factors = model if isinstance(model, FactorModel) else None
        if self.factors and self.rank:  # they are explained all together, or not at all
            self.rank = count = model.truncated(count or model.n_components).n_components
        if count is not None and not (is_count(count) and count <= model.n_components):
            raise invalid("n_components", count, f"a count of at most {model.n_components}")
        if not self.rank:
            raise ValueError("No component has any variance, so there is nothing to describe.")
        self.count = count or None
        self._rows, self._spectrum = rows, spectrum
        self.grid = grid or (rows.source.provenance.reading.grid if rows else None)

    def require_linear(self) -> LinearModel:
        if self.model.linear is None:
            raise ValueError("This needs a linear model: a kernel model has no loadings or limits.")
        return self.model.linear

    linear = cached_property(require_linear)

    @property
    def is_centered(self) -> bool:
        return not self.is_linear or self.linear.standardizer.centered

    @property
    def is_scaled(self) -> bool:
        return self.model.scaled

    @property
    def is_linear(self) -> bool:
        return self.model.linear is not None

    @property
    def is_principal(self) -> bool:
        """Whether the components are eigenvectors, which the rules and the error bars need."""
        return self.is_linear and not self.factors

    @property
    def is_sparse(self) -> bool:
        return self.factors is not None and self.factors.method == SPARSE

    @property
    def has_rows(self) -> bool:
        return self._rows is not None

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            raise ValueError("This needs the rows as well as the model. Pass the data too.")
        return self._rows

    @cached_property
    def column_names(self) -> list[str]:
        return column_names(self.model)

    def short_names(self, most: int = 60) -> list[str]:
        """The names of the columns for display."""
        return self.model.cached(("names", most), lambda: abbreviated(self.column_names, most))

    def component_names(self, count: int) -> list[str]:
        return component_names(count, self.model.prefix)

    @cached_property
    def loadings(self) -> Floats:
        """d × k, of the components that are kept or shown."""
        model = self.factors or self.linear.truncated(max(self.kept, self.shown))
        return model.loadings

    @cached_property
    def principal(self) -> "Analysis | None":
        """This analysis, or that of the components before their rotation."""
        if self.factors and not self.is_sparse:
            return Analysis(self.linear, self._rows, self.linear.n_components)
        return self if self.is_principal else None

    @cached_property
    def advice(self) -> Advice:
        if not self.is_principal:
            self.require_linear()
            raise ValueError("The rules are for principal components, not rotated or sparse ones.")
        values = eigenvalues(self.linear, self._spectrum)
        may_refit = self.has_rows and not self.is_robust  # the outliers would enter a refit
        if self._spectrum is None and len(values) < self._size and may_refit:
            with suppress(ValueError):  # rows other than the training rows may be too few to refit
                values = eigenvalues(self.linear, self._refitted_spectrum())
        self._spectrum = None  # it may hold a large matrix
        return advise(self.linear, values)

    @property
    def values(self) -> Floats:
        """The known leading eigenvalues, which may outnumber the model's components."""
        held = self.model.variances[: self.rank]
        return max(self.advice.values, held, key=len) if self.is_principal else held

    @cached_property
    def total(self) -> float | None:
        """The total variance. None for an indefinite kernel with too many rows to compute it."""
        ratios = self.model.known_ratios
        return None if ratios is None else float(self.model.variances.max() / ratios.max())

    @cached_property
    def kept(self) -> int:
        """The number of components to explain. If all are noise, the plots still need two."""
        if self.count is not None:
            return min(self.count, self.rank)
        if self.is_linear:
            wanted = self.advice.recommended.n_components or max(1, min(2, self.rank - 1))
        else:
            fractions = np.cumsum(self.values) / (self.total or self.values.sum())
            wanted = int(np.clip(np.searchsorted(fractions, _KERNEL_FRACTION) + 1, 2, _MOST_KERNEL))
        return min(wanted, self.rank)

    @property
    def shown(self) -> int:
        return min(self.rank, max(self.kept, FEWEST_SHOWN), MOST_SHOWN)

    @property
    def only_noise(self) -> bool:
        return self.is_principal and self.advice.only_noise

    @property
    def n_meaningful(self) -> int:
        """`kept`, or 0 if the components are noise and are kept only to plot the rows."""
        return 0 if self.only_noise and self.count is None else self.kept

    @cached_property
    def ties(self) -> list[range]:
        """The 0-based ranges of components with nearly equal eigenvalues."""
        return [] if self.factors else near_ties(self.values, self.model.sample_size)

    @cached_property
    def explained(self) -> LinearModel:
        """The model truncated to the kept components."""
        return self.linear if self.factors else self.linear.truncated(self.kept)

    @cached_property
    def measurer(self) -> RowMeasurer:
        if not self.is_linear:
            return RowMeasurer(
                self.model.truncated(self.shown), self.shown, None, self.rows.missing
            )
        if self.factors:
            return RowMeasurer(self.factors, self.shown, self.explained, self.rows.missing)
        plain = dataclasses.replace(self.linear.truncated(max(self.kept, self.shown)), whiten=False)
        return RowMeasurer(plain, self.shown, self.explained, self.rows.missing)

    @cached_property
    def row_statistics(self) -> RowStatistics:
        return RowStatistics(self.measurer, self.rows)

    @cached_property
    def is_of_fitted_rows(self) -> bool:
        """Whether these look like the training rows: the same count and the same PC1 variance."""
        model, row_statistics = self.model, self.row_statistics
        if row_statistics.n_rows != model.n_rows:
            return False
        variance = self.factors.stds[0] ** 2 if self.factors else model.variances[0]
        close = np.isclose(row_statistics.squares[0] / model.divisor, variance, rtol=1e-3, atol=0)
        is_loose = model.diagnostics.error_bound or self.rows.missing == "impute" or self.is_robust
        return bool(close or is_loose)

    @cached_property
    def intervals(self) -> Bootstrap | None:
        """Of the components that are shown. None if that is not cheap, or does not apply."""
        if not (self.is_principal and self._is_small):
            return None
        model, rows = self.linear.truncated(self.shown), self.rows
        rescale = model.scaled and model.standardizer.has_unit_variances
        # A resample of mostly equal rows may have no variance.
        with suppress(ValueError, FloatingPointError), np.errstate(divide="raise", invalid="raise"):
            return bootstrap(model, rows.source, rows.missing, rescale=rescale)
        return None

    @cached_property
    def adequacy(self) -> Adequacy | None:
        """None if it is not cheap, or does not apply."""
        if self._is_small and not self.is_sparse and self.model.n_rows > self.model.n_columns:
            with suppress(ValueError):
                found = adequacy(refitted(self.linear, self.rows.source, self.rows.missing, "")[0])
                return None if np.isnan(found.kmo) else found
        return None

    @cached_property
    def unusual(self) -> Outliers:
        return find_outliers(self.explained, self.row_statistics, fitted=self.is_of_fitted_rows)

    @cached_property
    def information(self) -> tuple[Floats, Floats]:
        """Lower and upper bounds on the information ratio η for 1, 2, … components.

        They are equal if the dropped eigenvalues are known.
        """
        model, squares = self.linear, (self.values / self.values[0]) ** 2
        n_unknown = self._size - len(squares)
        left = max(model.dropped_variance - self.values[model.n_components :].sum(), 0)
        left = left / self.values[0] * bool(n_unknown)
        most, least = left * min(left, squares[-1] ** 0.5), left**2 / (n_unknown or 1)
        is_estimate = model.diagnostics.solver == "krylov"
        if n_unknown and model.residual_spectrum and knows_residual(model) and not is_estimate:
            known = squares[model.n_components :].sum()
            most = least = max(
                (model.residual_spectrum.norms()[0] / self.values[0]) ** 2 - known, 0
            )
        kept = np.cumsum(squares)
        return np.sqrt(kept / (kept[-1] + most)), np.sqrt(kept / (kept[-1] + least))

    @property
    def is_information_bounded(self) -> bool:
        return not np.allclose(*self.information, rtol=0, atol=1e-9)

    @cached_property
    def errors(self) -> Floats:
        """Mean squared reconstruction error of standardized training rows, for k = 1, 2, …."""
        model, values = self.linear, self.values
        left = model.dropped_variance - values[model.n_components :].sum()
        beyond = max(left, 0) * (len(values) < self._size)
        dropped = np.append(np.cumsum(values[:0:-1])[::-1], 0) + beyond
        return np.asarray(dropped * model.standardizer.divisor / model.weight)

    @property
    def _is_small(self) -> bool:
        """Whether these are the training rows of a linear model, and few enough to fit again."""
        n, d = self.model.n_rows, self.model.n_columns
        is_cheap = _FEWEST_RESAMPLED <= n <= _RESAMPLED_CELLS / d and d <= _RESAMPLED_COLUMNS
        return is_cheap and self.is_linear and self.has_rows and self.is_of_fitted_rows

    @property
    def _size(self) -> int:
        """The largest possible rank. With unequal weights, the rules use a smaller one."""
        model = self.linear
        n_varying = int(np.count_nonzero(model.standardizer.variances))
        n_rows = round(model.weight) if self.is_robust else model.n_rows
        return min(n_rows - model.standardizer.centered, n_varying)

    def _refitted_spectrum(self) -> Spectrum | None:
        """Refit to get the dropped eigenvalues. None if too slow, or not the training rows."""
        model, source = self.linear, self.rows.source
        short, long = sorted((source.n_rows, source.n_columns))
        if short**2 * (long / 2 + 10 * short) > _SECOND_OF_WORK:
            return None
        solver = "dual" if source.n_rows < source.n_columns else "covariance"
        refit = fit(source, settings_of(model, model.n_components, self.rows.missing, solver))
        return (
            refit.spectrum if np.allclose(refit.model.variances, model.variances, 1e-3, 0) else None
        )
