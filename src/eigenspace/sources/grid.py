"""`Grid`: the points of a gridded field, of which the unmasked ones are a model's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, Floats
from eigenspace.parameters import argument, parameter

COSLAT, COMPONENT = "coslat", "component"
_LEAST_WEIGHT = 1e-8  # of the largest. In float32, cos 90° is -4e-8.


class Coordinate(NamedTuple):
    dims: tuple[str, ...]
    values: Array
    attrs: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Grid:
    name: str
    dims: tuple[str, ...]
    kept: NDArray[np.bool_]  # has the shape of one row; false where it is masked
    coords: Mapping[str, Coordinate]
    attrs: Mapping[str, str]

    @classmethod
    def of(cls, field: Any, kept: NDArray[np.bool_]) -> "Grid":
        """The grid of a DataArray whose first dimension is the rows."""
        coords = {
            str(name): Coordinate(own.dims, _plain(own.values), _texts(own.attrs))
            for name, own in field.coords.items()
            if own.ndim and field.dims[0] not in own.dims
        }
        return cls(str(field.name or ""), field.dims[1:], kept, coords, _texts(field.attrs))

    def difference(self, other: "Grid") -> str:
        """How the points of `other` differ, whatever its mask, or an empty string."""
        if (self.dims, self.kept.shape) != (other.dims, other.kept.shape):
            return f"one has the dimensions {self._sizes} and the other {other._sizes}"
        for name in sorted({*self.coords} & {*other.coords}):
            if not _agree(self.coords[name].values, other.coords[name].values):
                return f"their values of {name!r} differ, or are in another order"
        return ""

    def labelled(self, values: Array, leading: Any = None, name: str | None = None) -> Any:
        """A DataArray, NaN at masked points. `leading` labels the rows, as in `labelled_scores`.

        Without a `name` the values are in the units of the field, and take its attributes.
        """
        import xarray

        full = np.full((*values.shape[:-1], *self.kept.shape), np.nan, values.dtype)
        full[..., self.kept] = values
        coords = {key: tuple(own) for key, own in self.coords.items()}
        dims, attrs = (*getattr(leading, "dims", ()), *self.dims), {} if name else self.attrs
        field = xarray.DataArray(full, coords, dims, name or self.name or None, attrs)
        return field.assign_coords(getattr(leading, "coords", {}))

    def weights(self, given: Any) -> Any:
        """A `feature_weight` for each column, from "coslat" or a DataArray over some dimensions."""
        if isinstance(given, str) and given == COSLAT:
            given = np.cos(np.deg2rad(self._latitude().astype(np.float64)))
        if not hasattr(given, "dims"):
            return given
        points = self._points
        for dim in given.dims:
            if dim not in self.dims or not _agree(given[dim].values, points[dim].values):
                raise ValueError(
                    f"The {dim!r} of {parameter('feature_weight')} is not that of the field's "
                    f"points, which have the dimensions {self._sizes}."
                )
        weights: Floats = given.variable.set_dims(points.sizes).values[self.kept].astype(float)
        least = _LEAST_WEIGHT * weights.max()
        return np.where(abs(weights) < 10 * least, least, weights)

    def _latitude(self) -> Any:
        for name, (_, _, attrs) in self.coords.items():
            if is_latitude(name, attrs):
                return self._points[name]
        raise ValueError(
            f"{argument('feature_weight', COSLAT)} needs a coordinate of latitudes, and the field "
            f"has only {list(self.coords)}."
        )

    @property
    def _points(self) -> Any:
        return self.labelled(np.zeros(int(self.kept.sum())))

    @property
    def _sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.kept.shape, strict=True))


def is_latitude(name: str, attrs: Mapping[str, Any]) -> bool:
    """By the CF conventions, or by the usual names."""
    return attrs.get("units") == "degrees_north" or name.lower() in ("lat", "latitude")


def component_axis(count: int) -> Any:
    import xarray

    return xarray.DataArray(np.zeros(count), {COMPONENT: np.arange(1, count + 1)}, [COMPONENT])


def row_axis(scores: Any, n_rows: int) -> Any:
    """The labels of the rows of `scores`, which only a DataArray has."""
    import xarray

    if not isinstance(scores, xarray.DataArray):
        return xarray.DataArray(np.zeros(n_rows), dims=["row"])
    return scores.isel({scores.dims[1]: 0}, drop=True)


def labelled_scores(scores: Array, rows: Any) -> Any:
    """A DataArray of rows × components, with the coordinates of the DataArray `rows`."""
    import xarray

    coords = {**rows.coords, **component_axis(scores.shape[1]).coords}
    return xarray.DataArray(scores, coords, (*rows.dims, COMPONENT), "scores")


def require_components_in_order(scores: Any) -> None:
    if COMPONENT not in getattr(scores, "dims", ()):
        return
    numbers = scores[COMPONENT].values
    if scores.dims[-1] != COMPONENT or (np.diff(numbers) != 1).any():
        raise ValueError(
            f"The scores have the dimensions {scores.dims} and the components {numbers.tolist()}. "
            f"Pass X.sortby({COMPONENT!r}).transpose(..., {COMPONENT!r})."
        )


def _plain(values: Array) -> Array:
    """Values that a model file can hold without pickling."""
    return np.vectorize(str, [str])(values) if values.dtype.kind == "O" else values


def _texts(attrs: Mapping[Any, Any]) -> dict[str, str]:
    return {str(k): v for k, v in attrs.items() if isinstance(v, str) and k != "bounds"}


def _agree(one: Array, other: Array) -> bool:
    """Whether two coordinates are equal, if only to the rounding of float32."""
    if one.shape != other.shape or not {one.dtype.kind, other.dtype.kind} <= set("iuf"):
        return np.array_equal(_plain(one), _plain(other))
    slack = 1e-6 * np.nanmax(abs(one)) * ("f" in one.dtype.kind + other.dtype.kind)
    return bool(np.allclose(one, other, 0, slack, equal_nan=True))
