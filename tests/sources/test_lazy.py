"""Every lazy source gives the model of the same rows in memory, without being loaded whole."""

import tracemalloc
from types import SimpleNamespace

import anndata
import dask
import dask.array as da
import duckdb
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import zarr
from numpy.testing import assert_allclose
from reference import planted, reference
from scipy import sparse

from eigenspace import PCA, IncrementalPCA, KernelPCA
from eigenspace.backend import tuning
from eigenspace.sources import matrix, scratch


def hdf5(X, folder, **options):
    file = h5py.File(folder / "X.h5", "w")
    return file.create_dataset("X", data=X, **options)


def netcdf(X, folder):
    file = netCDF4.Dataset(folder / "X.nc", "w")
    dims = [file.createDimension(name, size) for name, size in zip("ij", X.shape, strict=True)]
    (variable := file.createVariable("X", X.dtype, dims))[:] = X
    return variable


def backed(X, folder):
    file = h5py.File(folder / "X.h5", "w")
    anndata.io.write_elem(file, "X", sparse.csr_matrix(X))
    return anndata.io.sparse_dataset(file["X"])


def frame(X):
    return pl.DataFrame(X, schema=[f"x{i}" for i in range(X.shape[1])], orient="row")


def parts(X):
    return [X[:0], X[:1], X[1:7], X[7:7], *np.array_split(X[7:], 5)]


class Again:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


ARRAYS = {
    "h5py": hdf5,
    "h5py in columns": lambda X, f: hdf5(X, f, chunks=(len(X), 3), compression="gzip"),
    "h5py in rows": lambda X, f: hdf5(X, f, chunks=(2, X.shape[1])),
    "h5py, big-endian": lambda X, f: hdf5(X.astype(X.dtype.newbyteorder(">")), f),
    "netCDF4": netcdf,
    "zarr": lambda X, f: zarr.array(X, chunks=(17, 11), store=f / "X.zarr"),
    "dask": lambda X, f: da.from_array(X, chunks=(17, 11)),
    "dask, sparse": lambda X, f: da.from_array(X, chunks=(17, 11)).map_blocks(sparse.csr_matrix),
    "dask, unknown sizes": lambda X, f: (Y := da.from_array(X, (17, -1)))[Y[:, 0] != np.inf],
}
REREADABLE = ARRAYS | {
    "backed": backed,
    "list": lambda X, f: parts(X),
    "sparse batches": lambda X, f: Again([sparse.csc_array(part) for part in parts(X)]),
    "frames": lambda X, f: Again([frame(part).to_pandas() for part in parts(X)]),
    "LazyFrame": lambda X, f: frame(X).lazy(),
    "dataset": lambda X, f: ds.dataset([frame(part).to_arrow() for part in parts(X)[1:]]),
    "duckdb": lambda X, f: duckdb.connect().from_arrow(frame(X).to_arrow()),
}
SOURCES = REREADABLE | {
    "generator": lambda X, f: iter(parts(X)),
    "arrow stream": lambda X, f: frame(X).to_arrow().to_reader(13),
}


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    for name in ("SMALL_CELLS", "HELD_ENTRIES", "COPY_CELLS"):
        monkeypatch.setattr(tuning, name, 200)
    for name, value in {"COPY_CELLS": 200, "CELLS_PER_THREAD": 100, "LARGEST_READ": 8000}.items():
        monkeypatch.setattr(matrix, name, value)
    monkeypatch.setattr(scratch, "_MOST_HELD", 1000)
    monkeypatch.setattr(scratch, "_MOST_MAPPED", 2000)


@pytest.mark.parametrize("shape", [(300, 20), (30, 300)])
@pytest.mark.parametrize("name", SOURCES)
def test_the_model_and_scores_are_those_of_the_matrix(name, shape, tmp_path):
    X = planted(*shape) + 3
    variances, directions = reference(X, scale=True)
    pca = PCA(4, scale=True)
    scores = pca.fit_transform(SOURCES[name](X, tmp_path))
    assert_allclose(pca.explained_variance_, variances[:4], 1e-9)
    assert_allclose(abs(pca.components_ @ directions[:4].T), np.eye(4), atol=1e-6)
    assert_allclose(scores, (X - X.mean(0)) / X.std(0, ddof=1) @ pca.components_.T, atol=1e-9)
    (tmp_path / "new").mkdir()
    assert_allclose(pca.transform(SOURCES[name](X, tmp_path / "new")), scores, atol=1e-9)


@pytest.mark.parametrize("shape", [(300, 20), (30, 300)])
@pytest.mark.parametrize(
    "options",
    [
        {"missing": "mean", "scale": True, "clip": 2},
        {"missing": "mean", "preprocess": ["total", "log1p"], "svd_solver": "krylov"},
        {"missing": "drop", "svd_solver": "full"},
    ],
)
@pytest.mark.parametrize("name", REREADABLE)
def test_preprocessing_and_missing_values(name, options, shape, tmp_path):
    X = abs(planted(*shape))
    X[[3, 20], [5, 11]] = np.nan
    expected = PCA(3, **options).fit_transform(X)
    found = PCA(3, **options).fit_transform(REREADABLE[name](X, tmp_path))
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ARRAYS)
def test_weights_and_float32(name, tmp_path):
    X, weights = planted(300, 20).astype(np.float32), np.arange(300) % 3
    pca = PCA(3).fit(ARRAYS[name](X, tmp_path), sample_weight=weights)
    assert pca.components_.dtype == np.float32
    assert_allclose(pca.explained_variance_, reference(X, weights)[0][:3], 1e-5)


@pytest.mark.parametrize("name", SOURCES)
def test_the_other_estimators(name, tmp_path):
    X, (one, two) = planted(300, 20), (tmp_path / "1", tmp_path / "2")
    one.mkdir(), two.mkdir()
    online = IncrementalPCA(3).partial_fit(SOURCES[name](X, one))
    kernel = KernelPCA(3).fit(SOURCES[name](X, two))
    assert_allclose(online.explained_variance_, [1, 1 / 2, 1 / 3])
    assert_allclose(kernel.eigenvalues_ / 299, [1, 1 / 2, 1 / 3])


@pytest.mark.parametrize("name", SOURCES)
def test_a_bad_value_is_located(name, tmp_path):
    X = planted(300, 20)
    X[123, 17] = np.inf
    with pytest.raises(ValueError, match=r"infinity at row 123, column '?x?17"):
        PCA(3).fit(SOURCES[name](X, tmp_path))


def test_an_array_on_disk_is_not_loaded(tmp_path):
    dataset = hdf5(X := planted(40_000, 16), tmp_path)
    PCA(2).fit(dataset)
    tracemalloc.start()
    PCA(2).fit(dataset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10


def test_the_scheduler_of_dask_runs_the_summaries():
    graphs = []

    def scheduler(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys)

    X = planted(300, 20)
    with dask.config.set(scheduler=scheduler):
        found = PCA(3).fit(da.from_array(X, (10, -1))).explained_variance_
    assert len(graphs) == 2  # the first chunk, and one pass
    assert_allclose(found, [1, 1 / 2, 1 / 3])


def test_summaries_can_be_sent_to_other_processes():
    with dask.config.set(scheduler="processes", num_workers=1):
        pca = PCA(3, preprocess="l2").fit(da.from_array(X := planted(300, 20), (150, -1)))
    expected = reference(X / np.linalg.norm(X, axis=1, keepdims=True))[0][:3]
    assert_allclose(pca.explained_variance_, expected)


def test_a_generator_may_reuse_its_buffer():
    def batches(buffer):
        for part in np.split(planted(300, 20), 100):
            buffer[:] = part
            yield buffer

    assert_allclose(PCA(2).fit(batches(np.empty((3, 20)))).explained_variance_, [1, 0.5])


def test_batches_are_matched_with_the_names_of_the_fit():
    table = frame(planted(300, 20))
    pca, backwards = PCA(2).fit(table.lazy()), table.select(table.columns[::-1])
    assert list(pca.feature_names_in_) == table.columns
    with pytest.raises(ValueError, match="same order"):
        pca.transform(iter([backwards]))
    with pytest.raises(ValueError, match=r"Batch 1 .* column 0 is 'x0' in one and 'x19'"):
        pca.fit(iter([table, backwards]))


class Shrinking(Again):
    def __iter__(self):
        self.batches = self.batches[1:]
        return super().__iter__()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (iter([]), "no rows"),
        (iter([np.empty((0, 3)), pd.DataFrame(), []]), "no rows"),
        (iter([np.ones(3)]), "Batch 0 .* Expected a 2D array"),
        (iter([np.ones((2, 3)), np.ones((2, 4))]), "Batch 1 .* 3 columns and the other 4"),
        (iter(np.split(planted(300, 5), 10)), "come only once"),
        (Shrinking(np.split(planted(300, 5), 10)), "270 rows in one pass and 240 in the next"),
        (da.ones((3, 4, 5)), "Expected a 2D array"),
        (pl.LazyFrame({"a": [1.0, 2], "b": ["x", "y"]}), "'b' is not numeric"),
    ],
)
def test_bad_batches(data, message):
    with pytest.raises(ValueError, match=message):
        PCA(1, clip=3).fit(data)


class Endless:
    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        return self


@pytest.mark.parametrize("data", [Endless(), {"a": [1, 2]}, {1, 2}, SimpleNamespace(), None, len])
def test_an_unknown_object_is_refused_by_name(data):
    with pytest.raises(TypeError, match=type(data).__name__):
        PCA().fit(data)


def test_a_name_is_not_rows():
    with pytest.raises(TypeError, match=r"read\('wine.csv'\)"):
        PCA().fit("wine.csv")


def test_any_arrow_stream():
    class Stream:
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table(frame(planted(300, 20))).__arrow_c_stream__(requested_schema)

    assert_allclose(PCA(2).fit(Stream()).explained_variance_, [1, 0.5])
