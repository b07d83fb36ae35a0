"""The model file: an `.npz` archive of plain arrays with a JSON header. Nothing is pickled."""

import dataclasses
import io
import itertools
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.io.atomic import atomic_write
from eigenspace.io.paths import as_path, is_open_file
from eigenspace.models.base import Diagnostics, Model
from eigenspace.models.linear import Imputation, LinearModel, Spread
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.preprocess.steps import STEPS
from eigenspace.sources.grid import Coordinate, Grid
from eigenspace.sources.labels import ColumnLabels, GivenNames
from eigenspace.sources.provenance import Fingerprint, Provenance
from eigenspace.sources.read_options import SAVED, ReadOptions
from eigenspace.sources.schema import Schema
from eigenspace.summaries.columns import WeightMoments

_HEADER = "header.npy"
_FIRST_NAME_OFFSET = 30  # in a ZIP file
_MOST_HEADER_BYTES = 1 << 20
FORMAT = "eigenspace"
VERSION = 2


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse to save a model over anything else. Data is often named `.npz` too."""
    if is_open_file(path):
        return
    target = as_path(path)
    if target.is_file() and target.stat().st_size and not _is_model(target):
        raise FileExistsError(
            f"{path} exists and is not an eigenspace model, so it was not replaced. "
            "Choose another name, or delete it first."
        )


def _is_model(path: Path) -> bool:
    try:
        with (
            path.open("rb") as file,
            zipfile.ZipFile(file) as archive,
            archive.open(_HEADER) as header,
        ):
            text = header.read(_MOST_HEADER_BYTES).replace(b"\0", b"")  # NumPy stores UTF-32
        return b'"format": "eigenspace"' in text
    except Exception:  # a damaged file can raise anything; a model starts with its header
        with path.open("rb") as file:
            start = file.read(_FIRST_NAME_OFFSET + len(_HEADER))
        return start.startswith(b"PK") and start.endswith(_HEADER.encode())


class Archive(NamedTuple):
    header: dict[str, Any]
    arrays: Mapping[str, Any]

    def floats(self, name: str, *shape: int) -> Floats:
        """The array `name`, which must be finite and of this shape."""
        array = np.asarray(self.arrays[name])
        if array.dtype != np.float64 or array.shape != shape or not np.isfinite(array).all():
            raise ValueError(f"{name!r} is not a finite float64 array of shape {shape}")
        return array

    def with_part(self, name: str, part: "Archive") -> "Archive":
        """`part` nested under the header key `name`, which also prefixes its arrays."""
        arrays = {f"{name}_{key}": array for key, array in part.arrays.items()}
        return Archive({**self.header, name: part.header}, {**self.arrays, **arrays})

    def part(self, name: str) -> "Archive":
        own = (key for key in self.arrays if key.startswith(f"{name}_"))
        return Archive(self.header[name], {key[len(name) + 1 :]: self.arrays[key] for key in own})

    def header_text(self) -> str:
        fields = {"format": FORMAT, "version": VERSION, **self.header}
        return json.dumps(fields, allow_nan=False, default=lambda x: np.asarray(x).tolist())


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    require_replaceable(path)
    with atomic_write(path) as file:
        dump_archive(file, archive)


def dump_archive(file: BinaryIO, archive: Archive) -> None:
    np.savez(file, header=np.array(archive.header_text()), allow_pickle=False, **archive.arrays)


@contextmanager
def open_archive(
    path: str | os.PathLike[str], copy: BinaryIO | None = None, *, only_header: bool = False
) -> Iterator[Archive]:
    """The contents of a model file, or of a `copy` that has been fetched from `path`.

    Errors raised inside the `with` block are reported as a damaged file.
    """
    if is_open_file(given := cast(Any, path)):
        copy, path = io.BytesIO(given.read()), getattr(given, "name", "The open file")
    with copy or as_path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise _foreign(path)
        file.seek(0)
        with _damage_reported(path), np.load(file, allow_pickle=False) as stored:
            arrays = {name: stored[name] for name in stored if name == "header" or not only_header}
    header = parse_header(str(arrays.pop("header", "")), path)
    with _damage_reported(path):
        yield Archive(header, arrays)


def parse_header(text: str, path: object) -> dict[str, Any]:
    with _damage_reported(path):
        header: dict[str, Any] = json.loads(text) if text.startswith("{") else {}
        newer = header.get("format") == FORMAT and header["version"] > VERSION
    if header.get("format") != FORMAT:
        raise _foreign(path)
    if newer:
        raise ValueError(
            f"{path} is in model format version {header['version']}, which is newer than the "
            f"version {VERSION} that this release reads. Upgrade eigenspace."
        )
    return header


def _foreign(path: object) -> ValueError:
    return ValueError(
        f"{path} is not an eigenspace model. Pass a file written by save() or `eigenspace fit -o`."
    )


@contextmanager
def _damage_reported(path: object) -> Iterator[None]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError)
    try:
        yield
    except (*damage, TokenError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged or not an eigenspace model ({cause}). "
            "Restore it from a copy, or fit again."
        ) from error


def schema_header(schema: Schema) -> dict[str, Any]:
    """The header keys that describe the columns of a model or a stream."""
    return {
        "n_columns": schema.n_columns,
        "columns": schema.names,
        "columns_are_labels": isinstance(schema.names, ColumnLabels),
        "columns_were_given": isinstance(schema.names, GivenNames),
        "image_shape": schema.image_shape,
        "precision": schema.precision,
    }


def schema_fields(header: Mapping[str, Any]) -> dict[str, Any]:
    labels = GivenNames if header.get("columns_were_given") else ColumnLabels
    names = labels if header.get("columns_are_labels") else tuple
    return {
        "names": None if header["columns"] is None else names(map(str, header["columns"])),
        "image_shape": header["image_shape"] and tuple(map(int, header["image_shape"])),
        "precision": header["precision"],
    }


def common_header(model: Model, estimator: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The header keys of a model of any kind."""
    return {
        "estimator": estimator,
        "parameters": dict(parameters),
        "n_components": model.n_components,
        **schema_header(Schema.of(model)),
        "n_rows": model.n_rows,
        "diagnostics": dataclasses.asdict(model.diagnostics),
    }


def common_fields(header: Mapping[str, Any]) -> dict[str, Any]:
    diagnostics = Diagnostics(**header["diagnostics"])
    return {**schema_fields(header), "n_rows": int(header["n_rows"]), "diagnostics": diagnostics}


def pack_linear(model: LinearModel, estimator: str, parameters: Mapping[str, Any]) -> Archive:
    """A model, with the name and the constructor arguments of the estimator that loads it."""
    standardizer, residual = model.standardizer, model.residual_spectrum
    header = {
        **common_header(model, estimator, parameters),
        "weight": model.weight,
        "fractional_weights": model.fractional_weights,
        "centered": standardizer.centered,
        "divisor": standardizer.divisor,
        "dropped_variance": model.dropped_variance,
        "dropped_norms": residual and (residual.norm2, residual.norm3),
        "whiten": model.whiten,
        "ignored_columns": model.ignored,
        "preprocess": model.preprocessor.steps,
        "robust_spe": model.robust_spe,
    }
    origin, remainder = standardizer.shift("float64")
    arrays = {
        "components": model.components,
        "explained_variance": model.variances,
        "mean": origin,
        "mean_remainder": remainder,
        "scale": standardizer.scale,
        "column_variance": standardizer.variances,
    }
    if residual and len(residual.values):
        arrays["dropped_eigenvalues"] = residual.values
    for name in ("fill", "bounds"):
        if (array := getattr(model.preprocessor, name)) is not None:
            arrays[name] = array
    if model.imputation:
        arrays |= {f"imputation_{name}": a for name, a in model.imputation._asdict().items()}
    return Archive(header, arrays)


def unpack_linear(archive: Archive) -> LinearModel:
    header, floats = archive.header, archive.floats
    k, d = header["n_components"], header["n_columns"]
    mean, remainder, scale, variances = (
        floats(name, d) for name in ("mean", "mean_remainder", "scale", "column_variance")
    )
    model = LinearModel(
        components=floats("components", k, d),
        variances=floats("explained_variance", k),
        dropped_variance=float(header["dropped_variance"]),
        standardizer=Standardizer(
            mean, remainder, scale, variances, float(header["divisor"]), header["centered"]
        ),
        weight=float(header["weight"]),
        whiten=bool(header["whiten"]),
        **common_fields(header),
        residual_spectrum=header["dropped_norms"] and _residual_spectrum(archive),
        fractional_weights=weight_moments(header.get("fractional_weights")),
        preprocessor=_preprocessor(archive, d),
        ignored=tuple(map(range(d).index, header.get("ignored_columns", ()))),
        imputation=_imputation(archive, d, k) if "imputation_variances" in archive.arrays else None,
        robust_spe=header.get("robust_spe") and Spread(*map(float, header["robust_spe"])),
    )
    require_consistent(model)
    if not (model.dropped_variance >= 0 and model.standardizer.divisor > 0 and model.weight > 0):
        raise ValueError("its totals are negative or missing")
    if (scale <= 0).any() or (variances < 0).any() or (model.variances < 0).any():
        raise ValueError("it has a negative variance or scale")
    return model


def weight_moments(stored: list[float] | None) -> WeightMoments | None:
    if stored is not None and not all(0 < moment <= 1 for moment in stored):
        raise ValueError("the moments of its weights are not between 0 and 1")
    return None if stored is None else WeightMoments(*stored)


def _preprocessor(archive: Archive, d: int) -> Preprocessor:
    steps = tuple(archive.header.get("preprocess", ()))
    if unknown := set(steps) - set(STEPS):
        raise ValueError(f"it has the unknown step {unknown.pop()!r}")
    fill = archive.floats("fill", d) if "fill" in archive.arrays else None
    bounds = archive.floats("bounds", 2, d) if "bounds" in archive.arrays else None
    return Preprocessor(steps, fill, bounds)


def _imputation(archive: Archive, d: int, k: int) -> Imputation:
    return Imputation(
        archive.floats("imputation_eigenvalues", len(archive.arrays["imputation_eigenvalues"])),
        archive.floats("imputation_variances", d),
        archive.floats("imputation_correlations", d, k),
    )


def _residual_spectrum(archive: Archive) -> ResidualSpectrum:
    norm2, norm3 = archive.header["dropped_norms"]
    if not (0 <= norm2 < math.inf and 0 <= norm3 < math.inf):
        raise ValueError("the norms of its dropped variances are negative or missing")
    count = len(archive.arrays.get("dropped_eigenvalues", ()))
    values = archive.floats("dropped_eigenvalues", count) if count else np.zeros(0)
    return ResidualSpectrum(values, float(norm2), float(norm3))


def require_consistent(model: Model) -> None:
    """Check the image shape, column names and precision of any kind of model."""
    d, names = model.n_columns, model.names
    if model.image_shape and math.prod(model.image_shape) != d:
        raise ValueError(f"images of shape {model.image_shape} do not have {d} values")
    if names is not None and len(names) != d:
        raise ValueError(f"it names {len(names)} of {d} columns")
    if model.precision not in ("float32", "float64"):
        raise ValueError(f"its precision is {model.precision!r}")


def with_provenance(archive: Archive, provenance: Provenance) -> Archive:
    reading = {
        name: value
        for name in (*SAVED, "n_totalled")
        if (value := getattr(provenance.reading, name))
    }
    rows = [
        (file, signature, *mark)
        for file, (marks, signature) in enumerate(provenance.learned)
        for mark in marks
    ]
    learned = {"learned": np.array(rows, dtype=np.uint64)} if rows else {}
    limits = {"limits": provenance.limits} if provenance.limits else {}
    archive = Archive(
        {**archive.header, "reading": reading, **limits}, {**archive.arrays, **learned}
    )
    grid = provenance.reading.grid
    return archive.with_part("grid", _pack_grid(grid)) if grid else archive


def unpack_provenance(archive: Archive) -> Provenance:
    """Format version 1 has none."""
    rows = np.reshape(archive.arrays.get("learned", []), (-1, 4)).tolist()
    learned = tuple(
        Fingerprint(tuple((n, digest) for *_, n, digest in own), signature)
        for (_, signature), own in itertools.groupby(rows, key=lambda row: row[:2])
    )
    grid = _unpack_grid(archive.part("grid")) if "grid" in archive.header else None
    reading, limits = archive.header.get("reading", {}), archive.header.get("limits")
    return Provenance(ReadOptions(**reading, grid=grid), learned, limits and tuple(limits))


def _pack_grid(grid: Grid) -> Archive:
    coords = [(name, own.dims, own.attrs) for name, own in grid.coords.items()]
    values = {f"coordinate_{i}": own.values for i, own in enumerate(grid.coords.values())}
    header = {"name": grid.name, "dims": grid.dims, "attrs": grid.attrs, "coords": coords}
    return Archive(header, {"kept": grid.kept, **values})


def _unpack_grid(archive: Archive) -> Grid:
    header, arrays = archive
    coords = {
        name: Coordinate(tuple(dims), arrays[f"coordinate_{i}"], attrs)
        for i, (name, dims, attrs) in enumerate(header["coords"])
    }
    return Grid(header["name"], tuple(header["dims"]), arrays["kept"], coords, header["attrs"])
