"""Gridded fields, against the published figures of eofs and a plain SVD."""

import pickle

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from command import facts, refusal, run
from numpy.testing import assert_allclose
from reference import planted, reference, shared

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, read
from eigenspace.io import netcdf

LAND = np.arange(7 * 6).reshape(7, 6) % 5 == 1


@pytest.fixture
def sst(monkeypatch):
    monkeypatch.setattr(netcdf, "PART_CELLS", 100)
    coords = {
        "time": pd.date_range("2000", periods=60),
        "lat": np.linspace(-90, 90, 7, dtype=np.float32),
        "lon": np.arange(6) * 60,
    }
    values = np.where(LAND, np.nan, planted(60, 42).reshape(60, 7, 6) + 15)
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


def test_the_pacific_gives_the_figures_of_eofs():
    field = xr.load_dataset(path := shared("sst_ndjfm_anom.nc")).sst
    pca = PCA(3, feature_weight=np.cos(np.deg2rad(field.latitude))).fit(field)
    by_command = facts("fit", path, "-k", 3, "--feature-weight", "coslat")["explained_variance"]
    assert_allclose([pca.explained_variance_, by_command], [[58.194, 15.347, 8.471]] * 2, atol=5e-4)
    assert_allclose(pca.explained_variance_ratio_, [0.48986, 0.12919, 0.07131], atol=5e-6)
    assert np.isnan(pca.components_[0]).sum() == 90


@pytest.mark.parametrize("form", ["array", "dataset", "dask", "file", "files", "classic"])
def test_results_have_their_coordinates(sst, form, tmp_path):
    sst.to_netcdf(tmp_path / "all.nc")
    sst.to_netcdf(tmp_path / "classic.nc", format="NETCDF3_CLASSIC")
    for number, part in enumerate([sst[:25], sst[25:]]):
        part.to_netcdf(tmp_path / f"part{number}.nc")
    data = {"array": sst, "dataset": sst.to_dataset(), "dask": sst.chunk(time=7)}.get(form)
    name = {"files": "part*.nc", "classic": "classic.nc"}.get(form, "all.nc")
    data, pca = read(tmp_path / name) if data is None else data, PCA()
    scores = pca.fit_transform(data)
    assert_allclose(pca.explained_variance_, reference(sst.values[:, ~LAND])[0])
    xr.testing.assert_allclose(pca.transform(data), scores)
    xr.testing.assert_allclose(xr.dot(scores, pca.components_, dim="component") + pca.mean_, sst)
    xr.testing.assert_allclose(rebuilt := pca.inverse_transform(scores), sst)
    assert (rebuilt.name, rebuilt.attrs) == ("sst", {"units": "K"})
    assert pca.loadings_.dims == ("lat", "lon", "component")


def test_weights_reach_the_poles(sst):
    """In float32, the cosine of 90° is negative."""
    roots = np.sqrt(np.cos(np.deg2rad(sst.lat.astype(float))))
    expected = reference((sst * roots).values[:, ~LAND])[0][:3]
    for weights in ("coslat", cosines := np.cos(np.deg2rad(sst.lat)), cosines.clip(0)):
        pca = PCA(3, feature_weight=weights).fit(sst)
        assert_allclose(pca.explained_variance_, expected, 1e-6)
    with pytest.raises(ValueError, match="The 'lat' of feature_weight"):
        PCA(3, feature_weight=cosines[::-1]).fit(sst)


def test_new_fields_take_the_grid_of_the_model(sst, tmp_path):
    (pca := PCA(3, feature_weight=np.cos(np.deg2rad(sst.lat)))).fit(sst).save(tmp_path / "m.npz")
    scores = pca.transform(sst)
    for model in (load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(pca))):
        xr.testing.assert_identical(model.components_, pca.components_)
        xr.testing.assert_allclose(model.transform(sst.fillna(0).transpose("lon", ...)), scores)
    xr.testing.assert_allclose(pca.transform(sst[5]), scores[5:6])
    with pytest.raises(ValueError, match="values of 'lat' differ"):
        pca.transform(sst[:, ::-1])
    with pytest.raises(ValueError, match="contains NaN"):
        pca.transform(sst.where(sst.lon > 0))


def test_a_point_that_is_only_sometimes_empty_is_not_masked(sst):
    sst[:40, 0, 0] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        PCA(2).fit(sst)
    assert (np.isnan(PCA(2, missing="mean").fit(sst).mean_) == LAND).all()


def test_the_other_estimators(sst):
    expected = PCA(3).fit_transform(sst)
    online = IncrementalPCA(3).partial_fit(sst[:20]).partial_fit(sst[20:])
    xr.testing.assert_allclose(online.transform(sst), expected)
    xr.testing.assert_allclose(abs(KernelPCA(3).fit_transform(sst)), abs(expected))
    with pytest.raises(ValueError, match="values of 'lon' differ"):
        online.merge(IncrementalPCA(3).fit(sst.assign_coords(lon=sst.lon + 1)))


def test_the_command_writes_maps_and_fields(sst, tmp_path):
    path, model, maps, out = (tmp_path / name for name in ("in.nc", "m.npz", "maps.nc", "out.nc"))
    xr.Dataset({"sst": sst, "wind": 2 * sst}).to_netcdf(path)
    assert "'sst', 'wind'. Choose one with --variable" in refusal("fit", path)
    run(
        "fit",
        path,
        "--variable",
        "sst",
        "-o",
        model,
        "--maps",
        maps,
        "--scores",
        tmp_path / "s.csv",
    )
    expected = PCA().fit(sst).components_
    xr.testing.assert_allclose(xr.load_dataset(maps).components, expected)
    assert (pd.to_datetime(pd.read_csv(tmp_path / "s.csv")["time"]) == sst.time).all()
    run("reconstruct", model, path, "-o", out)
    xr.testing.assert_allclose(xr.load_dataarray(out), sst)
    run("show", model, "-k", 2, "--maps", maps)
    xr.testing.assert_allclose(xr.load_dataset(maps).components, expected[:2])
    assert "is an input" in refusal("reconstruct", model, path, "-o", path)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_a_file_that_is_cut_off(sst, format, tmp_path):
    sst.to_netcdf(path := tmp_path / "sst.nc", format=format)
    path.write_bytes(path.read_bytes()[:-3000])
    assert "sst.nc is cut off or damaged" in refusal("fit", path)


def test_a_frame_of_scores_and_components_out_of_order(sst):
    scores = (pca := PCA(3)).fit_transform(sst)
    assert_allclose(PCA(3).set_output(transform="polars").fit_transform(sst), scores)
    with pytest.raises(ValueError, match="sortby"):
        pca.inverse_transform(scores[:, ::-1])


def test_stacked_points_and_weighted_rows(sst):
    weights = np.arange(60) % 3
    pca = PCA(3).fit(sst.stack(z=("lat", "lon")), sample_weight=weights)
    assert_allclose(pca.explained_variance_, reference(sst.values[:, ~LAND], weights)[0][:3])


def test_a_file_for_each_day(sst, tmp_path):
    sst[0, 0, 0] = np.nan
    for day in range(9):
        sst[day].to_netcdf(tmp_path / f"day{day}.nc")
    found = PCA(2, missing="mean").fit_transform(read(tmp_path / "day*.nc"))
    xr.testing.assert_allclose(found, PCA(2, missing="mean").fit_transform(sst[:9]))
    sst[9].rename("rain").to_netcdf(tmp_path / "day9.nc")
    assert "they hold 'sst', 'rain'" in refusal("fit", tmp_path / "day*.nc")


def test_unwritten_and_invalid_values_are_missing(tmp_path):
    X = planted(30, 4)
    with netCDF4.Dataset(path := tmp_path / "raw.nc", "w") as file:
        dims = file.createDimension("time", 32), file.createDimension("x", 4)
        (months := file.createVariable("time", "f8", dims[:1]))[:] = np.arange(32)
        variable = file.createVariable("v", "f8", dims)
        variable.valid_min, months.units = -50.0, "months since 1960-01-01"
        variable[:31] = np.vstack([X, [-999, 0, 0, 0]])
    assert_allclose(facts("fit", path)["explained_variance"], reference(X)[0])
    assert "not chosen as columns" in refusal("fit", path, "--exclude", 2)


def test_maps_replace_no_data(sst, tmp_path):
    for name in ("a.nc", "b.nc"):
        sst.to_netcdf(tmp_path / name)
    assert "does not hold maps" in refusal("fit", "--maps", tmp_path / "a.nc", tmp_path / "b.nc")
