"""Maps of a value for each point of a gridded field."""

import math

import numpy as np

from eigenspace.analysis.names import plain
from eigenspace.backend.arrays import Floats
from eigenspace.report.curves import thinned
from eigenspace.report.marks import BLUE, Axis, Cells, Chart, Line
from eigenspace.sources.grid import Grid, is_latitude

_MOST_CELLS = 16_500  # a globe in steps of 2°


def field_map(grid: Grid, values: Floats, title: str, legend: str, *, signed: bool) -> Chart:
    """Of more than two dimensions, it shows the layer with the largest values."""
    field = np.full(grid.kept.shape, np.nan)
    field[grid.kept] = values
    dims = list(grid.dims)
    if field.ndim == 1:
        at = thinned(_places(grid, dims[0]), field)
        axes = (_axis(grid, dims[0]), Axis(legend, "signed" if signed else "plain"))
        return Chart(title, "", axes, (Line(at, BLUE),))
    notes = []
    if field.ndim > 2:
        squares = np.nansum(field**2, axis=(-2, -1))
        layer = np.unravel_index(squares.argmax(), squares.shape)
        field, dims = field[layer], dims[-2:]
        notes.append(f"At {_position(grid, layer)}, where it is largest.")
    if _is_latitude(grid, dims[1]):
        field, dims = field.T, dims[::-1]
    up, across = (_places(grid, dim) for dim in dims)
    steps = _steps(len(up), len(across))
    if max(steps) > 1:
        field = _block_means(_block_means(field, steps[0]).T, steps[1]).T
        up, across = _block_means(up, steps[0]), _block_means(across, steps[1])
        notes.append(f"Each cell is the mean of {steps[0]} × {steps[1]} points.")
    reach = float(np.nanmax(abs(field), initial=0)) or 1 if signed else None
    cells = Cells(across, up, field, legend, reach)
    axes = (_axis(grid, dims[1]), _axis(grid, dims[0]))
    return Chart(title, " ".join(notes), axes, (cells,), "map")


def point_name(grid: Grid, column: int) -> str:
    """Such as "lat 10, lon 180"."""
    return _position(grid, np.unravel_index(np.flatnonzero(grid.kept)[column], grid.kept.shape))


def _position(grid: Grid, indices: tuple[np.intp, ...]) -> str:
    parts = []
    for dim, index in zip(grid.dims, indices, strict=False):
        value = grid.coords[dim].values[index] if dim in grid.coords else index
        parts.append(f"{dim} {value:g}" if isinstance(value, np.floating) else f"{dim} {value}")
    return plain(", ".join(parts))


def _is_latitude(grid: Grid, dim: str) -> bool:
    return dim in grid.coords and is_latitude(dim, grid.coords[dim].attrs)


def _coordinate(grid: Grid, dim: str) -> Floats | None:
    """The numbers along a dimension, if they rise or fall. Longitudes may pass through 360."""
    if dim not in grid.coords or grid.coords[dim].values.dtype.kind not in "iuf":
        return None
    values = grid.coords[dim].values.astype(np.float64)
    for places in (values, np.unwrap(values, period=360)):
        if (np.diff(places) > 0).all() or (np.diff(places) < 0).all():
            return places
    return None


def _places(grid: Grid, dim: str) -> Floats:
    places = _coordinate(grid, dim)
    return np.arange(grid.kept.shape[grid.dims.index(dim)] + 0.0) if places is None else places


def _axis(grid: Grid, dim: str) -> Axis:
    units = "index" if _coordinate(grid, dim) is None else grid.coords[dim].attrs.get("units")
    return Axis(plain(f"{dim} ({units})" if units else dim))


def _steps(height: int, width: int) -> tuple[int, int]:
    """The sides of the smallest blocks that leave at most `_MOST_CELLS`."""
    step = 1
    while math.ceil(height / step) * math.ceil(width / step) > _MOST_CELLS:
        step += 1
    return min(step, height), min(step, width)


@np.errstate(invalid="ignore")
def _block_means(values: Floats, step: int) -> Floats:
    """Along the first axis, of the values that are not NaN."""
    starts, known = np.arange(0, len(values), step), ~np.isnan(values)
    sums = np.add.reduceat(np.where(known, values, 0), starts)
    return np.asarray(sums / np.add.reduceat(known.astype(int), starts))
