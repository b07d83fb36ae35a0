"""Gridded fields, from xarray or NetCDF files. The first dimension is the rows."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xarray
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array
from eigenspace.backend.tiles import runs
from eigenspace.backend.tuning import LARGEST_READ
from eigenspace.io.atomic import atomic_write
from eigenspace.io.reader import (
    ANNOTATION,
    PART_CELLS,
    ROW_ID,
    Part,
    Reader,
    Selection,
    frame_of,
    listed,
    take_columns,
)
from eigenspace.io.streams import reporting_damage
from eigenspace.parameters import argument
from eigenspace.sources.grid import Grid, is_latitude
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.table import Table

_AXES = ("lon", "longitude", "x", "y", "rlat", "rlon")
_DEFAULT_FILL = 9.96e36  # just below netCDF-C's


def open_netcdf(path: Path, options: ReadOptions) -> Reader:
    import netCDF4  # noqa: F401  # so that its absence is not reported as damage

    with reporting_damage(path):
        _require_whole(path)
        how: dict[str, Any] = {"engine": "netcdf4", "decode_coords": "all", "cache": False}
        try:
            dataset = xarray.open_dataset(path, **how)
        except ValueError:  # "months since" is common, and is no date to xarray
            dataset = xarray.open_dataset(path, decode_times=False, **how)
    with dataset:  # xarray opens it again for each read
        return open_field(dataset, options, str(path))


def _require_whole(path: Path) -> None:
    """netCDF-C reads zeros past the end of a classic file. SciPy maps each variable, and fails."""
    with path.open("rb") as file:
        if file.read(4) in (b"CDF\x01", b"CDF\x02"):
            from scipy.io import netcdf_file

            file.seek(0)
            with warnings.catch_warnings(action="ignore"):
                netcdf_file(file, mmap=True).close()


def open_field(data: Any, options: ReadOptions, name: str = "The field") -> Reader:
    """A reader of a DataArray, or of one variable of a Dataset."""
    if isinstance(data, xarray.Dataset):
        fields = [str(own) for own in data if data[own].ndim > 1 and data[own].dtype.kind in "fiub"]
        if options.variable not in fields and (options.variable or len(fields) != 1):
            raise ValueError(
                f"{name} has the fields {listed(fields, 20)}. Choose one with "
                f"{argument('variable')}."
                if fields
                else f"{name} has no variable of numbers with two or more dimensions."
            )
        data = data[options.variable or fields[0]]
    return FieldReader(name, data, options.grid)


class FieldReader(Reader):
    """The columns are the points that have a value in some row, or those of a model's `grid`."""

    grid: Grid

    def __init__(self, name: str, field: Any, grid: Grid | None):
        if grid is not None and {*grid.dims} <= {*field.dims}:
            field = field.transpose(..., *grid.dims)
            field = field if field.ndim > len(grid.dims) else _with_one_row(field)
        elif _is_one_step(field):
            field = _with_one_row(field)
        if field.ndim < 2 or field.dtype.kind not in "fiub" or not field.size:
            raise ValueError(
                f"{name} has {field.dtype} values and the dimensions {dict(field.sizes)}. Pass "
                "numbers, with the rows as the first of two or more dimensions."
            )
        self.name, self._field, self.n_rows = name, field, field.shape[0]
        self.is_loaded = getattr(field.variable, "_in_memory", False)
        self._valid = _valid_range(field)
        own = Grid.of(field, np.ones(field.shape[1:], bool))
        if grid is not None and (difference := grid.difference(own)):
            raise ValueError(f"{name} is not on the grid of the model: {difference}.")
        self.grid = grid or Grid.of(field, self._observed().reshape(own.kept.shape))
        self._points = np.flatnonzero(self.grid.kept)
        self.n_columns = len(self._points)
        dim = field.dims[0]
        along = {str(key): c for key, c in field.coords.items() if c.dims == (dim,)}
        self.row_coordinates = xarray.DataArray(np.zeros(self.n_rows), along, [dim])
        self.annotations = {key: ROW_ID if key == dim else ANNOTATION for key in along}
        self.signature = "".join(str(c.values[0]) for c in along.values())

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        return self._field.dtype.newbyteorder("=")

    def whole(self, selection: Selection) -> Part | None:
        """Unless the field is in chunks, which a slab of points would each have to read whole."""
        field, points = self._field.variable, self._points[np.asarray(selection.numeric)]
        if field.chunks or field.encoding.get("preferred_chunks") or (np.diff(points) < 0).any():
            return None
        band = math.prod(field.shape[2:])

        def read(rows: slice, columns: slice) -> Array:
            own = points[columns]
            first, last = own[0] // band, own[-1] // band
            values = self._values(field[rows, first : last + 1])
            return (
                values if len(own) == values.shape[1] else values.take(own - first * band, axis=1)
            )

        table: Any = Table((self.n_rows, len(points)), read, None if self.is_loaded else (1, band))
        is_view = self.is_loaded and len(points) == math.prod(field.shape[1:])
        return Part(table[:, :] if is_view else table, self.labels, self.counting_rows(1))

    def parts(self, selection: Selection) -> Iterator[Part]:
        for rows, values in self._slabs():
            if self.n_columns < values.shape[1]:
                values = values.take(self._points, axis=1)
            values, place = (
                take_columns(values, selection.numeric),
                self.counting_rows(rows.start + 1),
            )
            yield Part(values, self.labels[rows], place)

    @functools.cached_property
    def labels(self) -> pl.DataFrame:  # type: ignore[override]
        return frame_of((key, self.row_coordinates[key].values) for key in self.annotations)

    def _observed(self) -> NDArray[np.bool_]:
        """For each point, whether any row has a value. Reading stops once all have one."""
        observed = np.zeros(math.prod(self._field.shape[1:]), bool)
        for _, values in self._slabs():
            observed |= ~np.isnan(np.fmax.reduce(values))
            if observed.all():
                break
        return observed

    def _slabs(self) -> Iterator[tuple[slice, Array]]:
        """Whole chunks of rows where that is affordable, so that each is decompressed once."""
        field, width = self._field, math.prod(self._field.shape[1:])
        stored = field.encoding.get("preferred_chunks", {}).get(field.dims[0], 1)
        chunk = field.chunks[0][0] if field.chunks else stored
        height = chunk * max(1, 4 * PART_CELLS // (width * chunk))
        height = min(height, max(1, LARGEST_READ // (width * field.dtype.itemsize)))
        for rows in runs(self.n_rows, height):
            yield rows, self._values(field.variable[rows])

    def _values(self, part: Any) -> Array:
        with reporting_damage(self.name):
            values = part.to_numpy()
        if self._valid is not None and values.dtype.kind == "f":
            values = np.where((values < self._valid[0]) | (values > self._valid[1]), np.nan, values)
        return values.reshape(len(values), -1).astype(self.dtype(()), copy=False)


def joined_coordinates(readers: Sequence[Reader]) -> Any:
    first, *others = parts = [reader.row_coordinates for reader in readers]
    return xarray.concat(parts, first.dims[0]) if others else first


def _with_one_row(field: Any) -> Any:
    """A single time step, as `field.isel(time=0)` gives."""
    return field.expand_dims(_scalar_time(field) or "row")


def _scalar_time(field: Any) -> str | None:
    scalars = (own for own in field.coords.values() if not own.ndim)
    return next((own.name for own in scalars if own.dtype.kind == "M" or own.name == "time"), None)


def _is_one_step(field: Any) -> bool:
    """A map at one time, as in a series of daily files."""
    if field.ndim < 2 or not _scalar_time(field):
        return False
    first = field[field.dims[0]]
    return is_latitude(str(first.name), first.attrs) or str(first.name).lower() in _AXES


def _valid_range(field: Any) -> tuple[float, float] | None:
    """By the CF conventions, values outside it are missing. xarray does not apply it."""
    attrs, encoding = field.attrs, field.encoding
    default = attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)
    bounds = np.asarray(attrs.get("valid_range", default))
    if bounds.shape != (2,) or bounds.dtype.kind not in "fiu":
        return None
    names = {"valid_range", "valid_min", "valid_max"} & {*attrs}
    if "scale_factor" in encoding and all(np.asarray(attrs[n]).dtype.kind != "f" for n in names):
        packed = bounds + np.array([-0.5, 0.5])
        bounds = np.sort(packed * encoding["scale_factor"] + encoding.get("add_offset", 0))
    low, high = map(float, bounds)
    if "source" in encoding and "_FillValue" not in encoding:  # cells that were never written
        high = min(high, _DEFAULT_FILL)
    return None if (low, high) == (-np.inf, np.inf) else (low, high)


def with_one_mask(readers: Sequence[Any]) -> list[Reader]:
    """The fields of several files, masked only where all are."""
    first, *others = readers
    for other in others:
        names = [reader.grid.name for reader in (first, other)]
        if why := first.grid.difference(other.grid) or f"they hold {listed(names)}" * (
            len({*names}) > 1
        ):
            raise ValueError(f"{other.name} does not continue {first.name}: {why}.")
    kept = np.logical_or.reduce([reader.grid.kept for reader in readers])
    grid = dataclasses.replace(first.grid, kept=kept)
    return [FieldReader(reader.name, reader._field, grid) for reader in readers]


def is_maps(path: Path) -> bool:
    """Whether the file is one that `--maps` wrote."""
    try:
        with xarray.open_dataset(path, engine="netcdf4", decode_times=False) as dataset:
            return {"components", "loadings", "explained_variance"} <= set(dataset)
    except (OSError, ValueError):
        return False


def write_netcdf(path: Path, fields: Mapping[str, Any]) -> None:
    content = xarray.Dataset(fields).to_netcdf(engine="netcdf4")
    with atomic_write(path) as file:
        file.write(content)
