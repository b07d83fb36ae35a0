"""A linear model whose components need not be orthogonal: rotated or sparse ones.

They span a subspace, which has principal axes of its own. Scores are linear combinations of the
scores on those axes, and distances, limits and imputation depend only on the subspace.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from eigenspace.backend.arrays import Array, Floats, Precision, is_single, like
from eigenspace.backend.tiles import dense, shifted
from eigenspace.models.base import Model, finite_result
from eigenspace.models.file import Archive, pack_linear
from eigenspace.models.linear import LinearModel
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.source import Block

PART = "factors"
SPARSE = "sparse"
PROCRUSTES = "procrustes"  # the rotation that matches an earlier model, and keeps its names


@dataclass(frozen=True, eq=False)
class FactorModel(Model):
    axes: LinearModel  # the r principal axes of the subspace
    mixing: Floats  # r × k. The scores on the axes times this are the scores.
    components: Floats  # k × d. Scores times this are the standardized reconstruction.
    variances: Floats  # that each component accounts for
    method: str  # of rotation, or `SPARSE`
    normalize: bool | None = None  # as the rotation was asked for
    objective: tuple[float, ...] = ()  # after each iteration of a sparse fit

    @classmethod
    def within(cls, axes: LinearModel, **fields: Any) -> Self:
        return cls(axes=dataclasses.replace(axes, whiten=False), **_common_fields(axes), **fields)

    @cached_property
    def linear(self) -> LinearModel:
        """The axes, with any names or preprocessor that this model has been given since."""
        return dataclasses.replace(self.axes, **_common_fields(self))

    @property
    def prefix(self) -> str:
        return {SPARSE: "SPC", PROCRUSTES: "PC"}.get(self.method, "RC")

    @property
    def standardizer(self) -> Standardizer:
        return self.axes.standardizer

    @property
    def n_columns(self) -> int:
        return self.axes.n_columns

    @property
    def sample_size(self) -> float:
        return self.axes.sample_size

    @property
    def mean(self) -> Floats:
        return self.axes.mean

    @property
    def scale(self) -> Floats:
        return self.axes.scale

    @property
    def divisor(self) -> float:
        return self.axes.divisor

    @property
    def ratios(self) -> Floats:
        return self.variances / (self.axes.variances.sum() + self.axes.dropped_variance or 1)

    @property
    def steps(self) -> list[str]:
        return [*self.linear.steps, SPARSE if self.method == SPARSE else f"{self.method} rotation"]

    @property
    def directions(self) -> Floats:
        return self.components

    @property
    def encoding(self) -> Floats:
        """d × k. A standardized row times this is its scores."""
        return self.axes.components.T @ self.mixing

    @property
    def decoding(self) -> Floats:
        return self.components

    @property
    def loadings(self) -> Floats:
        """The pattern matrix, d × k: the coefficients of the scores at unit variance."""
        return self.components.T * self.stds

    @property
    def correlations(self) -> Floats:
        return self.unit_mixing.T @ self.unit_mixing

    @property
    def structure(self) -> Floats:
        """d × k: the covariances of the reconstructed columns with the scores at unit variance."""
        return self.axes.loadings @ self.unit_mixing

    def details(self) -> dict[str, Any]:
        return {
            "components": self.components.tolist(),
            "method": self.method,
            "component_correlations": self.correlations.tolist(),
        }

    def encode(self, block: Block, precision: Precision) -> Array:
        scores = self.linear.encode(block, precision)
        return scores @ like(scores, self.mixing, "float32" if is_single(scores) else "float64")

    def decode(self, block: Block, precision: Precision = "float64") -> Array:
        scores = finite_result(shifted(dense(block.values), None, "float64"), block)
        on_axes = self.cached("on_axes", lambda: self.components @ self.axes.components.T)
        return self.linear.decode(block._replace(values=scores @ like(scores, on_axes)), precision)

    def truncated(self, count: int) -> Self:
        if count != self.n_components:
            raise ValueError(
                f"These {self.n_components} components were found together, so the first {count} "
                f"are no model by themselves. Fit again with {count}."
            )
        return self

    @cached_property
    def stds(self) -> Floats:
        """Of the scores."""
        return np.sqrt(self.axes.variances @ self.mixing**2)

    @cached_property
    def unit_mixing(self) -> Floats:
        """r × k: `mixing`, between scores of unit variance."""
        stds = np.where(self.stds > 0, self.stds, np.inf)
        return np.sqrt(self.axes.variances)[:, None] * self.mixing / stds


def _common_fields(model: Model) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in dataclasses.fields(Model)}


def pack_factors(model: FactorModel, estimator: str, parameters: dict[str, Any]) -> Archive:
    """The file of the principal axes, with a part that makes the components from them."""
    header = {
        "method": model.method,
        "normalize": model.normalize,
        "n_components": model.n_components,
    }
    arrays = {
        "mixing": model.mixing,
        "components": model.components,
        "explained_variance": model.variances,
        "objective": np.array(model.objective, dtype=np.float64),
    }
    return pack_linear(model.linear, estimator, parameters).with_part(PART, Archive(header, arrays))


def unpack_factors(archive: Archive, axes: LinearModel) -> FactorModel:
    part = archive.part(PART)
    k = part.header["n_components"]
    return FactorModel.within(
        axes,
        mixing=part.floats("mixing", axes.n_components, k),
        components=part.floats("components", k, axes.n_columns),
        variances=part.floats("explained_variance", k),
        method=str(part.header["method"]),
        normalize=part.header["normalize"],
        objective=tuple(part.floats("objective", len(part.arrays["objective"])).tolist()),
    )
