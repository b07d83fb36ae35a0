"""Kernel models in the model file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, is_sparse
from eigenspace.kernels.base import Kernel
from eigenspace.kernels.functions import KERNELS, Custom
from eigenspace.models.file import (
    Archive,
    common_fields,
    common_header,
    require_consistent,
)
from eigenspace.models.kernel import KernelModel
from eigenspace.models.preimage import Decoder
from eigenspace.preprocess.frame import Frame

_CSR_PARTS = ("data", "indices", "indptr")
_FRAME_PARTS = ("origin", "scale", "remainder")


def pack_kernel(model: KernelModel, parameters: Mapping[str, Any]) -> Archive:
    """A model, with the constructor arguments of the estimator that loads it."""
    function, decoder = pack_function(model.kernel, model.rows), model.learned_decoder
    header = {
        **common_header(model, "KernelPCA", parameters),
        **function.header,
        "explicit": model.explicit,
        "trace": model.trace,
        "alpha": model.alpha,
        "decoder_gamma": decoder and decoder.gamma,
    }
    arrays = dict(function.arrays)
    for name in ("coefficients", "bias", "eigenvalues", "eigenvectors", "mean", "counts"):
        arrays[name] = getattr(model, name)
    if decoder:
        arrays |= {f"decoder_{n}": getattr(decoder, n) for n in ("centres", "weights", "mean")}
    return Archive(header, {name: array for name, array in arrays.items() if array is not None})


def pack_function(kernel: Kernel, rows: Array) -> Archive:
    """A kernel and the rows that it is evaluated against. Only a pickle can hold a callable."""
    header = {
        "n_stored_rows": rows.shape[0],
        "kernel": kernel.name,
        "kernel_parameters": [kernel.gamma, kernel.degree, kernel.coef0],
        "sparse": kernel.frame.sparse,
    }
    arrays = {name: getattr(kernel.frame, name) for name in _FRAME_PARTS} | pack_rows("rows", rows)
    if isinstance(kernel, Custom):
        arrays["callable"] = kernel.function
    return Archive(header, arrays)


def pack_rows(name: str, rows: Array) -> dict[str, Any]:
    if is_sparse(rows):
        return {f"{name}_{part}": getattr(rows, part) for part in _CSR_PARTS}
    return {name: rows}


def unpack_kernel(archive: Archive) -> KernelModel:
    header, floats = archive.header, archive.floats
    k, d, size = header["n_components"], header["n_columns"], header["n_stored_rows"]
    kernel, rows = unpack_function(archive, d)
    model = KernelModel(
        kernel=kernel,
        rows=rows,
        coefficients=floats("coefficients", d if header["explicit"] else size, k),
        explicit=bool(header["explicit"]),
        bias=floats("bias", k),
        eigenvalues=floats("eigenvalues", k),
        eigenvectors=floats("eigenvectors", size, k) if "eigenvectors" in archive.arrays else None,
        trace=None if header["trace"] is None else float(header["trace"]),
        mean=floats("mean", d),
        alpha=float(header["alpha"]),
        **common_fields(header),
        learned_decoder=header["decoder_gamma"] and _decoder(archive),
        counts=floats("counts", size) if "counts" in archive.arrays else None,
    )
    require_consistent(model)
    if (model.eigenvalues < 0).any():
        raise ValueError("it has a negative eigenvalue")
    if model.counts is not None and (model.counts <= 0).any():
        raise ValueError("it has a landmark that stands for no rows")
    return model


def unpack_function(archive: Archive, d: int) -> tuple[Kernel, Array]:
    header = archive.header
    origin, scale, remainder = (archive.floats(name, d) for name in _FRAME_PARTS)
    gamma, degree, coef0 = map(float, header["kernel_parameters"])
    if (scale <= 0).any() or not 0 < gamma < math.inf:
        raise ValueError("it has a negative scale or gamma")
    frame = Frame(origin, scale, remainder, bool(header["sparse"]))
    rows = unpack_rows(archive, "rows", (header["n_stored_rows"], d))
    if callable(function := archive.arrays.get("callable")):
        return Custom(frame, gamma, function=function), rows
    return KERNELS[header["kernel"]](frame, gamma, degree, coef0), rows


def unpack_rows(archive: Archive, name: str, shape: tuple[int, int]) -> Array:
    if name in archive.arrays:
        rows = cells = np.asarray(archive.arrays[name])
    else:
        from scipy.sparse import csr_array

        parts = tuple(archive.arrays[f"{name}_{part}"] for part in _CSR_PARTS)
        rows = csr_array(parts, shape=shape)
        rows.check_format()  # SciPy's products do not check the indices
        cells = rows.data
    if rows.shape != shape or cells.dtype.kind not in "biuf" or not np.isfinite(cells).all():
        raise ValueError(f"its rows are not a finite matrix of shape {shape}")
    return rows


def _decoder(archive: Archive) -> Decoder:
    header, size = archive.header, len(archive.arrays["decoder_centres"])
    return Decoder(
        centres=archive.floats("decoder_centres", size, header["n_components"]),
        gamma=float(header["decoder_gamma"]),
        weights=archive.floats("decoder_weights", size, header["n_columns"] + 1),
        mean=archive.floats("decoder_mean", header["n_columns"]),
        alpha=float(header["alpha"]),
    )
