"""A fitted linear model: y = Wᵀ(x − μ)/s encodes a row, and x̂ = μ + s·Wy decodes it."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    is_sparse,
    library_and_device,
    like,
    magnitude,
    namespace,
    ones_like,
    row_squares,
    to_host,
)
from eigenspace.backend.devices import on_gpu
from eigenspace.backend.precision import SCORE_CANCELLATION
from eigenspace.backend.products import tall_dot
from eigenspace.backend.tiles import (
    aligned_rows,
    as_factor,
    dense,
    runs,
    shifted,
    subtract_from_rows,
    tile_height,
)
from eigenspace.models.base import Model, finite_result
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.source import Block
from eigenspace.summaries.columns import WeightMoments, effective_size


class _Encoder(NamedTuple):
    origin: Array | None
    matrix: Array
    bias: Array
    precision: Precision
    reach: Array  # rows with larger scores are too far out for float32
    least_reach: float


class Imputation(NamedTuple):
    """Statistics that keep imputed values from counting as observed, in standardized units."""

    eigenvalues: Floats  # leading eigenvalues of the mean-imputed data
    variances: Floats  # column variances of the mean-imputed data
    correlations: Floats  # d × k, of each column's observed values with the scores

    def truncated(self, count: int) -> "Imputation":
        return self._replace(correlations=self.correlations[:, :count].copy())


class Spread(NamedTuple):
    """The mean and standard deviation of the SPE of clean rows."""

    mean: float
    std: float

    def after(self, dropped: Floats) -> "Spread":
        """Each dropped variance λ adds a term λχ²₁."""
        return Spread(self.mean + float(dropped.sum()), math.hypot(self.std, *2**0.5 * dropped))


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    components: Floats  # k × d, orthonormal rows
    variances: Floats
    dropped_variance: float
    standardizer: Standardizer
    weight: float
    whiten: bool
    residual_spectrum: ResidualSpectrum | None = None  # if the solver got it at little cost
    fractional_weights: WeightMoments | None = None  # None for frequency weights
    imputation: Imputation | None = None
    robust_spe: Spread | None = None  # if the fit was robust

    @property
    def linear(self) -> Self:
        return self

    @property
    def n_columns(self) -> int:
        return int(self.components.shape[1])

    @property
    def sample_size(self) -> float:
        return effective_size(self.n_rows, self.weight, self.fractional_weights)

    @property
    def mean(self) -> Floats:
        return self.standardizer.mean

    @property
    def ratios(self) -> Floats:
        return self.variances / (self.variances.sum() + self.dropped_variance or 1)

    @property
    def divisor(self) -> float:
        return self.standardizer.divisor

    @property
    def steps(self) -> list[str]:
        centred = "centred" if self.standardizer.centered else "not centred"
        return [
            *self.preprocessor.words,
            centred,
            *["scaled"] * self.scaled,
            *["whitened"] * self.whiten,
        ]

    def details(self) -> dict[str, Any]:
        return {"components": self.components.tolist(), "noise_variance": self.noise_variance}

    @property
    def scale(self) -> Floats:
        return self.standardizer.scale

    @property
    def n_residual(self) -> int:
        """The dimension of the residual space, not counting ignored columns."""
        return self.n_columns - len(self.ignored) - self.n_components

    @property
    def noise_variance(self) -> float:
        return self.dropped_variance / max(self.n_residual, 1)

    @property
    def known_variances(self) -> Floats:
        """The components' variances, then any dropped eigenvalues that the solver also found."""
        values = (
            self.residual_spectrum.after(self.variances).values
            if self.residual_spectrum
            else self.variances
        )
        return np.maximum(values, 0)

    @property
    def loadings(self) -> Floats:
        return self.components.T * np.sqrt(self.variances)

    @property
    def singular_values(self) -> Floats:
        """NaN for given arrays, if the number of rows was not given too."""
        return np.sqrt(self.variances) * (self.divisor**0.5 if self.n_rows else np.nan)

    @cached_property
    def inverse_stds(self) -> Floats:
        """1/√λ, with 0 for a null direction."""
        return 1 / np.sqrt(np.where(self.variances > 0, self.variances, np.inf))

    @property
    def directions(self) -> Floats:
        return self.components

    @property
    def encoding(self) -> Floats:
        """d × k. A standardized row times this is its scores."""
        return self.components.T * self.inverse_stds if self.whiten else self.components.T

    @property
    def decoding(self) -> Floats:
        """k × d. Scores times this are the standardized reconstruction."""
        return self.loadings.T if self.whiten else self.components

    @cached_property
    def leaves_rows_sparse(self) -> bool:
        """Whether sparse rows need no shift, which would make the shifted columns dense."""
        origin = self.standardizer.shift("float64", sparse=True).origin
        return origin is None or not origin.any()

    @property
    def rank(self) -> int:
        """How many components are not null."""
        return int(np.count_nonzero(self.variances))

    @property
    def without_nulls(self) -> "LinearModel":
        """The model without null components, so variation along them counts as residual."""
        if self.variances.all():
            return self
        return self.cached("without_nulls", lambda: self.truncated(self.rank))

    def truncated(self, count: int) -> Self:
        return dataclasses.replace(
            self,
            components=self.components[:count].copy(),
            variances=self.variances[:count].copy(),
            dropped_variance=self.dropped_variance + float(self.variances[count:].sum()),
            residual_spectrum=self.residual_spectrum
            and self.residual_spectrum.after(self.variances[count:]),
            imputation=self.imputation and self.imputation.truncated(count),
            robust_spe=self.robust_spe and self.robust_spe.after(self.variances[count:]),
        )

    @np.errstate(invalid="ignore", over="ignore")
    def encode(self, block: Block, precision: Precision) -> Array:
        values = block.values
        if type(values) is np.ndarray and len(values) == 1:  # one row is not worth an encoder
            return finite_result(self._encode_row(values), block)
        origin, matrix, bias, precision, reach, least_reach = self.cached(
            (precision, is_sparse(values), library_and_device(values)),
            lambda: self._encoder(precision, values),
        )
        scores = tall_dot(as_factor(values, origin, precision), matrix)
        subtract_from_rows(scores, bias)
        if precision == "float64" or not self.n_components:
            return finite_result(scores, block)
        within_reach = magnitude(scores) < least_reach or namespace(scores).all(abs(scores) < reach)
        return scores if within_reach else self.encode(block, "float64")

    def decode(self, block: Block, precision: Precision = "float64") -> Array:
        if precision == "float32" and not self._suits_float32:
            precision = "float64"
        scores = finite_result(shifted(dense(block.values), None, precision), block)
        decoder = self.cached(
            ("decoder", precision, library_and_device(scores)),
            lambda: aligned_rows(like(scores, self._decoder(), precision)),
        )
        # The product also adds the mean, as an extra direction whose score is 1.
        unit = ones_like(scores, scores.shape[0], precision)[:, None]
        scores = namespace(scores).concat([scores, unit], axis=1)
        return self.preprocessor.undo(tall_dot(scores, decoder))

    def split(self, block: Block, weights: Floats) -> tuple[Floats, Floats]:
        """Unwhitened scores t, and Σⱼ (weightsⱼ rⱼ)² over the standardized residual r = z − Wt."""
        with np.errstate(invalid="ignore", over="ignore"):
            split = self._split_sparse if is_sparse(block.values) else self._split_dense
            scores, errors = split(block.values, weights)
        return scores, finite_result(errors, block)

    def squared_errors(self, block: Block) -> Floats:
        """The squared distance, in original units, of each row from its reconstruction."""
        return self.split(block, self.standardizer.scale)[1]

    def cancellations(self, *mean_squares: Floats) -> list[float]:
        """For columns of each of these sizes: the most that a score's terms exceed its spread."""
        if self.n_components and not self.rank:  # as for arrays that were given without variances
            return [math.inf] * len(mean_squares)
        matrix = self.components * self.inverse_stds[:, None]  # the only copy of the model
        squares = np.square(matrix, out=matrix)
        return [float(np.sqrt(np.max(squares @ sizes, initial=1))) for sizes in mean_squares]

    def _encode_row(self, row: Array) -> Floats:
        z = self.standardizer.apply(to_host(row[0]))
        scores: Floats = np.dot(self.components, z)[None, :]
        return scores * self.inverse_stds if self.whiten else scores

    def _split_dense(self, values: Array, weights: Floats) -> tuple[Floats, Floats]:
        origin, remainder = self.standardizer.shift("float64")
        z = shifted(values, origin, "float64")
        z -= like(z, remainder)
        z /= like(z, self.standardizer.scale)
        components = like(z, self.components)
        scores = z @ components.T
        z -= scores @ components
        z *= like(z, weights)
        return to_host(scores), row_squares(z)

    def _split_sparse(self, values: Array, weights: Floats) -> tuple[Floats, Floats]:
        """Expands the squared norm, and densifies only the rows where that causes cancellation."""
        origin, remainder = self.standardizer.shift("float64", sparse=True)
        z, centre = (
            shifted(values, origin, "float64") / self.standardizer.scale,
            remainder / self.standardizer.scale,
        )
        scores = z @ self.components.T - self.components @ centre
        # In weighted units the residual is z − (1, t) @ basis.
        z, basis = z * weights, np.vstack([centre, self.components]) * weights
        terms = np.column_stack([np.ones(len(scores)), scores])
        lengths = row_squares(z) + np.vecdot(terms @ (basis @ basis.T), terms)
        errors = lengths - 2 * np.vecdot(z @ basis.T, terms)
        cancelled = np.flatnonzero(errors < 1e-5 * lengths)
        for run in runs(len(cancelled), tile_height(self.n_columns)):
            rows = cancelled[run]
            errors[rows] = self._split_dense(dense(values[rows]), weights)[1]
        return scores, errors

    @cached_property
    def _suits_float32(self) -> bool:
        return self.standardizer.suit_float32

    def _decoder(self) -> Floats:
        return np.vstack([self.decoding * self.standardizer.scale, self.standardizer.mean])

    def _encoder(self, precision: Precision, rows: Array) -> _Encoder:
        """The cheapest encoder that is accurate enough: float32 and no shift, if possible."""
        standardizer, sparse = self.standardizer, is_sparse(rows)
        worst, unshifted = self.cancellations(
            standardizer.variances,
            standardizer.variances + (standardizer.mean / standardizer.scale) ** 2,
        )
        if sparse or worst > SCORE_CANCELLATION["float32"] or not self._suits_float32:
            precision = "float64"
        near_zero = unshifted <= SCORE_CANCELLATION[precision]
        needed = not near_zero or (not self.whiten and not self.variances.all())
        origin, remainder = standardizer.shift(precision, sparse=sparse, needed=needed)
        matrix = np.divide(self.components.T, standardizer.scale[:, None], order="C")
        if self.whiten:
            matrix *= self.inverse_stds
        bias = remainder @ matrix
        stds = np.where(self.variances > 0, 1 if self.whiten else self.variances**0.5, np.inf)
        reach = 10 * SCORE_CANCELLATION["float32"] / worst * stds
        least_reach = float(reach.min(initial=np.inf))
        matrix, bias, reach = (like(rows, part, precision) for part in (matrix, bias, reach))
        if origin is not None and on_gpu(rows):
            origin = like(rows, origin, precision)
        return _Encoder(origin, aligned_rows(matrix), bias, precision, reach, least_reach)
