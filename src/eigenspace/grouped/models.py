"""The linear models of many groups, as one structured array, from one batched eigensolver."""

from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Array, Floats
from eigenspace.backend.precision import LEAST_DIFFERENCE, RESOLVED, SMALLEST_SQUARE
from eigenspace.backend.threads import map_reduce, thread_budget
from eigenspace.backend.tiles import TILE_CELLS, runs
from eigenspace.grouped.keys import Indices, Order
from eigenspace.grouped.settings import GroupSettings
from eigenspace.grouped.sums import squares_of
from eigenspace.models.base import Diagnostics
from eigenspace.models.linear import LinearModel
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.pca.build import leading_signs
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.schema import Schema

_DIAGNOSTICS = Diagnostics("covariance", "each key keeps its whole covariance matrix")


def models_type(width: int, count: int) -> np.dtype:
    """The fields are those of `LinearModel`. `size` is the effective sample size."""
    scalars = [(name, "f8") for name in ("weight", "divisor", "size", "dropped", "norm2", "norm3")]
    columns = [(name, "f8", (width,)) for name in ("origin", "offset", "scale", "column_variances")]
    pairs = [("variances", "f8", (count,)), ("components", "f8", (count, width))]
    return np.dtype([("exists", "?"), ("is_weak", "?"), *scalars, *columns, *pairs], align=True)


@np.errstate(all="ignore")
def solve(sums: Array, settings: GroupSettings) -> Array:
    """A model for each record. One marked `is_weak` has eigenvalues that this cannot resolve."""
    width = sums["origin"].shape[1]
    models = np.zeros(len(sums), models_type(width, count := settings.count(width)))
    weight = models["weight"] = sums["weight"]
    divisor = models["divisor"] = weight - settings.ddof * sums["squared_decays"] / weight
    models["size"] = weight**2 / sums["squared_decays"]
    models["origin"], models["offset"], models["scale"] = sums["origin"], sums["offset"], 1
    has_rows = sums["n_rows"] > (settings.n_components or 1)
    models["exists"] = has_rows & (divisor > 1e-9 * weight)
    wanted = np.flatnonzero(models["exists"])

    def fill(run: slice) -> None:
        own, out = sums[wanted[run]], models[wanted[run]]
        squares = squares_of(own)
        variances, matrices = squares / out["divisor"][:, None], own["scatter"]
        if settings.scale:
            out["scale"], variances = np.where(squares > 0, np.sqrt(variances), 1), squares > 0
        factors = out["divisor"][:, None] ** -0.5 / out["scale"]
        is_tiny = ((squares > 0) & (squares < SMALLEST_SQUARE["float64"])).any(axis=1)
        values, vectors = np.linalg.eigh(matrices * factors[:, None] * factors[:, :, None])
        largest, rest = values[:, -1], np.maximum(values[:, : width - count], 0)
        out["column_variances"], out["variances"] = variances, values[:, ::-1][:, :count]
        out["components"] = with_signs(vectors.mT[:, ::-1][:, :count] * (squares > 0)[:, None])
        out["dropped"] = rest.sum(axis=1)
        for power in (2, 3):
            sums_of_powers = ((rest / largest[:, None]) ** power).sum(axis=1)
            out[f"norm{power}"] = largest * sums_of_powers ** (1 / power)
        is_resolved = out["variances"][:, -1] > RESOLVED["float64"] * largest
        is_resolved &= (count == width) | (out["dropped"] > LEAST_DIFFERENCE["float64"] * largest)
        out["is_weak"] = is_tiny | ~is_resolved
        models[wanted[run]] = out

    if parts := list(runs(len(wanted), max(1, TILE_CELLS // (4 * width**2)))):
        map_reduce(fill, parts, lambda *_: None, thread_budget())
    return models


def with_signs(components: Floats) -> Floats:
    """A stack of components with the signs of a lone fit."""
    signs = leading_signs(components.reshape(-1, components.shape[-1]))
    return components * signs.reshape(*components.shape[:-1], 1)


def overwrite(record: Array, model: LinearModel) -> None:
    """Put a lone model into a record. With fewer rows than columns it has fewer components."""
    count, standardizer = model.n_components, model.standardizer
    record["variances"], record["components"], record["is_weak"] = 0, 0, False
    record["variances"][:count], record["components"][:count] = model.variances, model.components
    record["scale"], record["column_variances"] = standardizer.scale, standardizer.variances
    record["dropped"] = model.dropped_variance
    residual = model.residual_spectrum
    record["norm2"], record["norm3"] = residual.norms() if residual else (0, 0)


def linear_model(
    record: Array, n_rows: int, settings: GroupSettings, schema: Schema
) -> LinearModel:
    vectors = (np.array(record[name]) for name in ("origin", "offset", "scale", "column_variances"))
    origin, offset, scale, variances = vectors
    count = int(np.count_nonzero(record["components"].any(axis=1)))
    return LinearModel(
        components=np.array(record["components"][:count]),
        variances=np.array(record["variances"][:count]),
        dropped_variance=float(record["dropped"]),
        standardizer=Standardizer(origin, offset, scale, variances, float(record["divisor"]), True),
        n_rows=n_rows,
        weight=float(record["weight"]),
        whiten=settings.whiten,
        precision=schema.precision,
        names=schema.names,
        diagnostics=_DIAGNOSTICS,
        residual_spectrum=ResidualSpectrum(
            np.zeros(0), float(record["norm2"]), float(record["norm3"])
        ),
        preprocessor=Preprocessor(() if settings.lags else settings.preprocess or ()),
    )


def standardized(values: Array, models: Array) -> Floats:
    """z for a stack of rows, each layer of which has its own model."""
    z = values - models["origin"][:, None]
    z -= models["offset"][:, None]
    z /= models["scale"][:, None]
    return z


def inverse_stds(models: Array) -> Floats:
    return 1 / np.sqrt(np.where(models["variances"] > 0, models["variances"], np.inf))


@np.errstate(invalid="ignore", over="ignore")
def map_rows(
    function: Callable[[Floats, Array], Floats],
    values: Array,
    codes: Indices,
    models: Array,
    width: int,
) -> Floats:
    """`function` of stacks of standardized rows and their models. It is NaN for the code −1."""
    out = np.full((len(codes), width), np.nan)

    def fill(stack: tuple[Indices, Indices]) -> None:
        own, picks = models[stack[0]], stack[1]
        out[picks] = function(standardized(values.take(picks, axis=0), own), own)

    if stacks := list(Order.of(codes, len(models)).stacks(values.shape[1])):
        map_reduce(fill, stacks, lambda *_: None, thread_budget())
    return out
