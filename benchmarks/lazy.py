"""The time and peak memory of a fit of 10 GB from each lazy source, as whole processes.

    python -m benchmarks.lazy [WORD...]    # only the sources whose names have one of the words

The rows are one block of 128 float64 columns, repeated, so that their variances are known. Each
file is deleted before the next is written.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import reference_variances, synthetic
from benchmarks.measure import (
    duration,
    print_header,
    print_machine,
    print_row,
    process,
    relative_error,
)

K, HEIGHT, WIDTH, COPIES = 10, 40_000, 128, 250
SHAPE = (HEIGHT * COPIES, WIDTH)
FIT = """
import sys
from eigenspace import PCA
path = sys.argv[1]
{}
print(PCA({}).fit(X).explained_variance_.tolist())
"""


def fill(array, block):
    for copy in range(COPIES):
        array[copy * HEIGHT : (copy + 1) * HEIGHT] = block


def hdf5(path, block):
    import h5py

    with h5py.File(path, "w") as file:
        fill(file.create_dataset("X", SHAPE, "f8"), block)


def zarr(path, block):
    import zarr

    chunks = (HEIGHT // 2, WIDTH // 2)
    fill(zarr.create_array(path, shape=SHAPE, dtype="f8", chunks=chunks, compressors=None), block)


def parquet(path, block):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({f"x{i}": column for i, column in enumerate(block.T)})
    with pq.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
        for _ in range(COPIES):
            writer.write_table(table)


def netcdf(path, block):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"time": SHAPE[0], "lat": 8, "lon": WIDTH // 8}.items():
            file.createDimension(name, size)
        fill(file.createVariable("t", "f8", ("time", "lat", "lon")), block.reshape(HEIGHT, 8, -1))


def h5ad(path, block):
    """Sparse in its format alone."""
    import anndata
    import h5py
    from scipy.sparse import csr_matrix

    wide = csr_matrix(block)
    wide.indptr = wide.indptr.astype(np.int64)
    with h5py.File(path, "w") as file:
        anndata.io.write_elem(file, "X", wide)
        for _ in range(COPIES - 1):
            anndata.io.sparse_dataset(file["X"]).append(wide)


DASK = "import dask.array as da; X = da.from_zarr(path)"
SOURCES = {
    ("X.h5", hdf5): {
        "h5py": "import h5py; X = h5py.File(path)['X']",
        "generator": "import h5py; A = h5py.File(path)['X']\n"
        "X = (A[i : i + 5000] for i in range(0, len(A), 5000))",
    },
    ("X.zarr", zarr): {
        "Zarr": "import zarr; X = zarr.open(path)",
        "Dask": DASK,
        "Dask, sparse chunks": f"{DASK}; import scipy.sparse as s; X = X.map_blocks(s.csr_matrix)",
    },
    ("X.parquet", parquet): {
        "Polars LazyFrame": "import polars as pl; X = pl.scan_parquet(path)",
        "Arrow dataset": "import pyarrow.dataset as ds; X = ds.dataset(path)",
        "Arrow stream": "import pyarrow as pa, pyarrow.parquet as pq\n"
        "file = pq.ParquetFile(path, pre_buffer=False)\n"
        "X = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(8192))",
        "DuckDB relation": "import duckdb; X = duckdb.read_parquet(path)",
    },
    ("X.nc", netcdf): {"xarray": "import xarray; X = xarray.open_dataarray(path)"},
    ("X.h5ad", h5ad): {
        "AnnData's sparse dataset": "import anndata, h5py\n"
        "X = anndata.io.sparse_dataset(h5py.File(path)['X'])"
    },
}


def main(words):
    block = synthetic(HEIGHT, WIDTH)
    expected = reference_variances(block, K)[:K] * (HEIGHT - 1) * COPIES / (SHAPE[0] - 1)
    print_machine()
    print_header("Source", "Time", "Peak MB", "Error")
    for (file, write), openers in SOURCES.items():
        if not (wanted := [n for n in openers if not words or any(word in n for word in words)]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, file), block)
            for name in wanted:
                code = FIT.format(openers[name], K)
                output, seconds, peak = process(sys.executable, "-c", code, path, repeats=1)
                error = relative_error(json.loads(output[output.rindex(b"[") :]), expected)
                print_row(name, duration(seconds), f"{peak:,.0f}", f"{error:.0e}")


if __name__ == "__main__":
    main(sys.argv[1:])
