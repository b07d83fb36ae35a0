"""AnnData, .h5ad and 10x folders, against scanpy."""

import gzip
import sys
import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from command import facts, refusal, run
from numpy.testing import assert_allclose
from reference import reference, shared
from scipy import sparse
from scipy.io import mmwrite

from eigenspace import PCA, IncrementalPCA, ReadWarning, annotate, load, read
from eigenspace.backend import tuning
from eigenspace.io import cells

STEPS = {"preprocess": ["total", "log1p"], "scale": True, "clip": 10}
OPTIONS = ["--preprocess", "total,log1p", "--scale", "--clip", 10]


@pytest.fixture
def sc():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of scanpy, and of the libraries that it imports
        import scanpy

        yield scanpy


def counts(n=400, d=120):
    rng = np.random.default_rng(0)
    kinds, rates = rng.integers(0, 6, n), np.exp(rng.normal(-1.5, 2, d) + rng.normal(0, 1, (6, d)))
    X = sparse.csr_matrix(rng.poisson(rates[kinds]).astype(np.float32))
    obs = pd.DataFrame({"kind": pd.Categorical(np.array([*"abcde", None])[kinds]), "size": kinds})
    var = pd.DataFrame({"highly_variable": np.arange(d) % 3 == 0}, [f"g{j}" for j in range(d)])
    return anndata.AnnData(X, obs.set_axis([f"c{i}" for i in range(n)]), var)


def by_scanpy(sc, adata):
    adata = adata.copy()
    adata.X = adata.X.astype(np.float64)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 4)
    return adata


def assert_same_axes(found, expected, atol):
    assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=atol)


def written(adata, folder):
    adata.write_h5ad(path := folder / "cells.h5ad")
    return path


def with_matrix(adata, convert):
    adata.X = convert(adata.X)
    return adata


FORMS = {
    "csr": lambda a, f: a,
    "csc": lambda a, f: with_matrix(a, sparse.csc_matrix),
    "dense": lambda a, f: with_matrix(a, sparse.csr_matrix.toarray),
    "integers": lambda a, f: with_matrix(a, lambda X: X.astype(np.uint16)),
    "view": lambda a, f: a[np.ones(a.n_obs, bool)],
    "backed": lambda a, f: anndata.read_h5ad(written(a, f), backed="r"),
    "file": lambda a, f: read(written(a, f)),
    "csc file": lambda a, f: read(written(FORMS["csc"](a, f), f)),
    "dense file": lambda a, f: read(written(FORMS["dense"](a, f), f)),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_counts_give_the_result_of_scanpy(sc, form, marked, streamed, tmp_path, monkeypatch):
    """Totals are over all genes, as scanpy normalizes before it selects."""
    if streamed:
        monkeypatch.setattr(tuning, "HELD_ENTRIES", 0)
        monkeypatch.setattr(tuning, "SMALL_CELLS", 0)
        monkeypatch.setattr(cells, "PART_CELLS", 1000)
    adata = counts()
    adata.var = adata.var if marked else adata.var[[]]
    expected, data, pca = by_scanpy(sc, adata), FORMS[form](adata, tmp_path), PCA(4, **STEPS)
    scores = pca.fit_transform(data)
    assert_allclose(pca.explained_variance_, expected.uns["pca"]["variance"], 1e-5)
    assert_same_axes(scores, expected.obsm["X_pca"], 1e-3)
    assert_allclose(pca.transform(data), scores, atol=1e-4)
    assert list(pca.feature_names_in_) == list(adata.var_names[:: 3 if marked else 1])


def test_annotate_writes_what_scanpy_does(sc, tmp_path):
    expected = by_scanpy(sc, adata := counts())
    annotate(adata, PCA(4, **STEPS).fit(adata))
    assert_same_axes(adata.obsm["X_pca"], expected.obsm["X_pca"], 1e-3)
    assert_same_axes(adata.varm["PCs"], expected.varm["PCs"], 1e-4)
    for key in ("variance", "variance_ratio"):
        assert_allclose(adata.uns["pca"][key], expected.uns["pca"][key], 1e-5)
    assert adata.uns["pca"]["params"] == expected.uns["pca"]["params"]
    assert anndata.read_h5ad(written(adata, tmp_path)).obsm["X_pca"].shape == (400, 4)


def test_the_blood_cells_of_scanpy(sc):
    adata = anndata.read_h5ad(path := shared("pbmc68k_reduced.h5ad"))
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 10)
    found = facts("fit", path, "-k", 10, "--scale", "--clip", 10)["explained_variance"]
    assert_allclose(found, adata.uns["pca"]["variance"], 1e-5)


def test_the_command_carries_obs_into_the_scores(sc, tmp_path):
    path, out = written(adata := counts(), tmp_path), tmp_path / "scores.parquet"
    model = tmp_path / "model.npz"
    found = facts("fit", path, "-k", 4, *OPTIONS, "--scores", out, "-o", model, "--exclude", "size")
    assert "used the 40 of 120 genes" in found["notes"][0]
    assert "--no-highly-variable" in found["notes"][0]
    scores = pd.read_parquet(out)
    assert list(scores)[:3] == ["cell", "kind", "PC1"]
    assert list(scores["cell"]) == list(adata.obs_names)
    assert list(scores["kind"].fillna("")) == list(adata.obs["kind"].astype(object).fillna(""))
    assert_same_axes(scores.iloc[:, 2:].to_numpy(), by_scanpy(sc, adata).obsm["X_pca"], 1e-3)
    assert len(facts("fit", path, "-k", 2, "--no-highly-variable")["columns"]) == 120
    run("show", model, path, "--label", "kind", "--report", tmp_path / "report.html")


def test_new_cells_are_matched_by_gene(tmp_path):
    pca = PCA(3, **STEPS).fit(adata := counts())
    other = adata[:50, ::-1].copy()
    other.var["highly_variable"] = np.arange(120) < 5
    assert_allclose(pca.transform(other), pca.transform(adata)[:50], atol=1e-5)
    with pytest.raises(ValueError, match="lacks 'g0'"):
        pca.transform(adata[:, 1:])


def test_a_stream_of_cells():
    adata, online = counts(), IncrementalPCA(3, preprocess=["total", "log1p"])
    online.partial_fit(adata[:150]).partial_fit(adata[150:])
    X = adata.X.toarray().astype(float)
    expected = reference(np.log1p(1e4 * X / X.sum(axis=1, keepdims=True))[:, ::3])[0][:3]
    assert_allclose(online.explained_variance_, expected, 1e-5)


@pytest.mark.parametrize("layer", ["counts", "raw"])
def test_a_model_remembers_its_layer(layer, tmp_path):
    adata = counts()
    expected = PCA(3).fit_transform(adata)
    adata.raw, adata.layers["counts"], adata.X = adata.copy(), adata.X, adata.X.sqrt()
    path, model = written(adata, tmp_path), tmp_path / "model.npz"
    with pytest.warns(ReadWarning, match="highly_variable=False"):
        PCA(3).fit(read(adata, layer=layer)).save(model)
    for data in (adata, read(path), read(adata)):
        assert_allclose(load(model).transform(data), expected, atol=1e-3)
    run("transform", model, path, "-o", tmp_path / "scores.npy")
    assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-3)
    assert "It has 'X', 'raw', 'counts'. Choose one with --layer" in refusal(
        "fit", path, "--layer=x"
    )


def tenx(adata, folder, prefix=""):
    folder.mkdir()
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        mmwrite(file, adata.X.T.astype(int))
    kinds = ["Gene Expression"] * (adata.n_vars - 5) + ["Antibody Capture"] * 5
    features = pd.DataFrame({"id": "E" + adata.var_names, "symbol": adata.var_names, "kind": kinds})
    for name, table in {"features": features, "barcodes": adata.obs_names.to_frame()}.items():
        table.to_csv(folder / f"{prefix}{name}.tsv.gz", sep="\t", header=False, index=False)
    return folder


@pytest.mark.parametrize("prefix", ["", "GSM1_"])
def test_a_10x_folder(sc, prefix, tmp_path):
    folder = tenx(counts(), tmp_path / "filtered", prefix)
    expected = by_scanpy(sc, sc.read_10x_mtx(folder, prefix=prefix))
    found = facts("fit", folder, "-k", 4, *OPTIONS)
    assert found["columns"] == list(expected.var_names)
    assert_allclose(found["explained_variance"], expected.uns["pca"]["variance"], 1e-6)


@pytest.mark.parametrize("name", ["matrix.mtx", "features.tsv", "barcodes.tsv"])
def test_a_10x_folder_that_lacks_a_file(name, tmp_path):
    (tenx(counts(), tmp_path / "filtered") / f"{name}.gz").unlink()
    assert f"without its {name}" in refusal("fit", tmp_path / "filtered")


def test_damage_is_refused_by_name(tmp_path):
    path = written(counts(), tmp_path)
    with h5py.File(path, "r+") as file:
        file["X/indices"][-5] = 10**6
    assert "cells.h5ad is cut off or damaged" in refusal("fit", path)
    path.write_bytes(path.read_bytes()[:20_000])
    assert "cells.h5ad is cut off or damaged" in refusal("fit", path)


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        ("x.h5ad", "h5py", "cells"),
        ("x.nc", "netCDF4", "fields"),
    ],
)
def test_a_missing_library_names_its_extra(name, library, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / name).write_bytes(b"data")
    assert f'pip install ".[{extra}]"' in refusal("fit", tmp_path / name)


def test_what_would_silently_be_other_numbers():
    adata = counts()
    with pytest.raises(ValueError, match="total over 120 genes, and these cells have only 40"):
        PCA(3, **STEPS).fit(adata).transform(adata[:, adata.var.highly_variable])
    adata.layers["counts"] = adata.X
    with pytest.raises(ValueError, match="layer 'X' and the other of 'counts'"):
        IncrementalPCA(3).fit(adata).merge(IncrementalPCA(3).fit(read(adata, layer="counts")))
    with warnings.catch_warnings(action="ignore"):  # of the repeated name
        adata.var_names = ["g3", *adata.var_names[1:]]
        backwards = adata[:, ::-1].copy()
    with pytest.raises(ValueError, match="lacks 'g3_1', 'g3_4'"):
        PCA(3).fit(adata).transform(backwards)
