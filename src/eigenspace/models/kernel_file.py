"""Kernel models in the model file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, is_sparse
from eigenspace.kernels.functions import KERNELS, Custom
from eigenspace.models.file import (
    Archive,
    common_fields,
    common_header,
    require_consistent,
    unpack_linear,
)
from eigenspace.models.kernel import KernelModel
from eigenspace.models.linear import LinearModel
from eigenspace.models.preimage import Decoder
from eigenspace.preprocess.frame import Frame

ESTIMATOR = "KernelPCA"
_CSR_PARTS = ("data", "indices", "indptr")
_FRAME_PARTS = ("origin", "scale", "remainder")


def pack_kernel(model: KernelModel, parameters: Mapping[str, Any]) -> Archive:
    """A model, with the constructor arguments of the estimator that loads it."""
    kernel, rows, decoder = model.kernel, model.rows, model.learned_decoder
    if isinstance(kernel, Custom) or callable(parameters.get("kernel")):
        raise ValueError(
            "A model with a callable kernel cannot be saved, as a model file holds no code. "
            "Use a named kernel or kernel='precomputed', or pickle the estimator."
        )
    header = {
        **common_header(model, ESTIMATOR, parameters),
        "n_stored_rows": rows.shape[0],
        "kernel": kernel.name,
        "kernel_parameters": [kernel.gamma, kernel.degree, kernel.coef0],
        "sparse": kernel.frame.sparse,
        "explicit": model.explicit,
        "trace": model.trace,
        "alpha": model.alpha,
        "decoder_gamma": decoder and decoder.gamma,
    }
    arrays = {name: getattr(kernel.frame, name) for name in _FRAME_PARTS}
    for name in ("coefficients", "bias", "eigenvalues", "eigenvectors", "mean", "counts"):
        arrays[name] = getattr(model, name)
    if is_sparse(rows):
        arrays |= {f"rows_{part}": getattr(rows, part) for part in _CSR_PARTS}
    else:
        arrays["rows"] = rows
    if decoder:
        arrays |= {f"decoder_{n}": getattr(decoder, n) for n in ("centres", "weights", "mean")}
    return Archive(header, {name: array for name, array in arrays.items() if array is not None})


def unpack_model(archive: Archive) -> LinearModel | KernelModel:
    """The model of whichever kind the archive holds."""
    return (unpack_kernel if archive.header["estimator"] == ESTIMATOR else unpack_linear)(archive)


def unpack_kernel(archive: Archive) -> KernelModel:
    header, floats = archive.header, archive.floats
    k, d, size = header["n_components"], header["n_columns"], header["n_stored_rows"]
    origin, scale, remainder = (floats(name, d) for name in _FRAME_PARTS)
    gamma, degree, coef0 = map(float, header["kernel_parameters"])
    frame = Frame(origin, scale, remainder, bool(header["sparse"]))
    model = KernelModel(
        kernel=KERNELS[header["kernel"]](frame, gamma, degree, coef0),
        rows=_rows(archive, (size, d)),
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
    if (scale <= 0).any() or (model.eigenvalues < 0).any() or not 0 < gamma < math.inf:
        raise ValueError("it has a negative eigenvalue, scale or gamma")
    if model.counts is not None and (model.counts <= 0).any():
        raise ValueError("it has a landmark that stands for no rows")
    return model


def _rows(archive: Archive, shape: tuple[int, int]) -> Array:
    if "rows" in archive.arrays:
        rows = cells = np.asarray(archive.arrays["rows"])
    else:
        from scipy.sparse import csr_array

        rows = csr_array(tuple(archive.arrays[f"rows_{part}"] for part in _CSR_PARTS), shape=shape)
        rows.check_format()  # SciPy's products trust the indices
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
