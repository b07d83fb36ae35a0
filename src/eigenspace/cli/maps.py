"""Writes the components and reconstructions of a field to NetCDF, with their coordinates."""

from collections.abc import Callable
from pathlib import Path

from eigenspace.backend.arrays import Array
from eigenspace.backend.memory import require_memory
from eigenspace.io.extras import requiring
from eigenspace.io.files import Files
from eigenspace.io.paths import Copies
from eigenspace.models.base import Model
from eigenspace.models.factors import FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.sources.grid import Grid, component_axis, row_axis
from eigenspace.sources.source import Block

NETCDF = ".nc"


def _require_field(path: Path, grid: Grid | None) -> None:
    if path.suffix.lower() != NETCDF:
        raise ValueError(f"Cannot write maps to {path}: its name must end in {NETCDF}.")
    if grid is None:
        raise ValueError(f"Cannot write {path}: that needs a field's model, without a kernel.")


def check_maps(path: Path | None, grid: Grid | None, *, is_linear: bool = True) -> None:
    """`--maps *.nc` must not cost the first file."""
    if path is None:
        return
    _require_field(path, grid if is_linear else None)
    with requiring("fields", f"Writing {path}"):
        from eigenspace.io.netcdf import is_maps
    copies = Copies()
    if path.is_file() and not is_maps(copies.local(path)):
        raise FileExistsError(f"{path} exists and does not hold maps. Choose another name.")


def write_maps(path: Path, model: Model, grid: Grid | None) -> None:
    assert grid
    assert isinstance(model, LinearModel | FactorModel)
    from eigenspace.io.netcdf import write_netcdf

    axis = component_axis(model.n_components)
    fields = {
        "components": grid.labelled(model.components, axis, "components"),
        "loadings": grid.labelled(model.loadings.T, axis, "loadings"),
        "mean": grid.labelled(model.mean),
        "scale": grid.labelled(model.scale, None, "scale"),
        "explained_variance": axis.copy(data=model.variances),
        "explained_variance_ratio": axis.copy(data=model.ratios),
    }
    write_netcdf(path, fields)


def write_field(
    path: Path, function: Callable[[Block], Array], source: Files, grid: Grid | None
) -> None:
    """Write `function` of each row, which has a value for each unmasked point."""
    _require_field(path, grid)
    assert grid
    with requiring("fields", f"Writing {path}"):
        from eigenspace.io.netcdf import write_netcdf
    require_memory(32 * source.n_rows * grid.kept.size, f"The field for {path}", "Write .npy.")
    rows, coordinates = source.map(function, int(grid.kept.sum())), source.row_coordinates
    leading = row_axis(rows, len(rows)) if coordinates is None else coordinates
    write_netcdf(path, {grid.name or "field": grid.labelled(rows, leading)})
