"""URLs and open files, for data, results and models. S3 is a moto server on loopback."""

import gc
import gzip
import io
import itertools
import tempfile

import fsspec
import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from command import WINE, facts, invoke, refusal, run
from deltalake import write_deltalake
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose
from PIL import Image
from reference import planted, reference
from upath import UPath

from eigenspace import PCA, load, read
from eigenspace.io.atomic import atomic_write

X = planted(200, 6)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
VARIANCES = 1 / np.arange(1, 7)
_buckets = itertools.count()


@pytest.fixture(scope="module")
def endpoint():
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch):
    """The URL of a new bucket. fsspec gets the endpoint and dummy keys."""
    settings = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    settings |= {"client_kwargs": {"region_name": "eu-west-1"}, "config_kwargs": {"proxies": {}}}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    fsspec.filesystem("s3").mkdir(bucket := f"bucket{next(_buckets)}")
    return f"s3://{bucket}"


def upload(folder, url):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        UPath(url, path.relative_to(folder).as_posix()).write_bytes(path.read_bytes())


WRITERS = {
    "x.csv": lambda path: FRAME.to_csv(path, index=False),
    "x.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "x.parquet": lambda path: FRAME.to_parquet(path, row_group_size=64),
    "x.arrow": FRAME.to_feather,
    "x.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, double_precision=15),
    "x.dta": lambda path: FRAME.to_stata(path, write_index=False),
    "x.npy": lambda path: np.save(path, X),
    "x.nc": lambda path: FRAME.stack().to_xarray().rename("x").to_netcdf(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_data_from_s3_and_from_open_files(s3, name, tmp_path):
    WRITERS[name](tmp_path / name)
    upload(tmp_path, s3)
    assert_allclose(facts("fit", f"{s3}/{name}")["explained_variance"], VARIANCES)
    with (tmp_path / name).open("rb") as local, UPath(s3, name).open("rb") as remote:
        for data in (UPath(s3, name), local, remote):
            assert_allclose(PCA().fit(read(data)).explained_variance_, VARIANCES)


def test_folders_and_patterns(s3, tmp_path):
    FRAME.assign(site=np.repeat(["a", "b"], 100)).to_parquet(tmp_path, partition_cols=["site"])
    (tmp_path / "_SUCCESS").touch()
    upload(tmp_path, f"{s3}/sales")
    for data in ("sales", "sales/", "sales/*/*.parquet", "**/*.parquet"):
        found = facts("fit", f"{s3}/{data}")
        assert_allclose(found["explained_variance"], VARIANCES)
        assert found["set_aside"] == {"site": "partition"}


def test_a_delta_table_gives_its_live_rows(s3, tmp_path):
    write_deltalake(tmp_path, FRAME * 9)
    write_deltalake(tmp_path, FRAME, mode="overwrite")
    upload(tmp_path, f"{s3}/table")
    assert_allclose(facts("fit", f"{s3}/table")["explained_variance"], VARIANCES)


def test_companions_and_images_are_fetched_and_then_deleted(s3, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    G = np.random.default_rng(0).integers(0, 3, (12, 16), dtype=np.int8)
    to_bed(data / "cohort.bed", G)
    upload(data, s3)
    for number, row in enumerate(G.astype(np.uint8)):
        with UPath(s3, f"faces/{number}.png").open("wb") as file:
            Image.fromarray(row.reshape(4, 4)).save(file, "PNG")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("cohort.bed", "faces"):
        scores = PCA(3).fit_transform(read(f"{s3}/{name}"))
        assert_allclose(scores.var(axis=0, ddof=1), reference(G)[0][:3], 1e-5)
    gc.collect()
    assert list(tmp_path.iterdir()) == [data]


def test_results_and_models_go_to_s3(s3):
    model, outputs = f"{s3}/models/wine.npz", ["--report", f"{s3}/r.html", "--tables", f"{s3}/t"]
    run("fit", WINE, "--scale", "-o", model, "--scores", f"{s3}/scores.parquet", *outputs)
    run("transform", model, WINE, "-o", f"{s3}/scores.csv.gz")
    expected = load(model).transform(read(WINE))
    # Given a URL, pandas would use Arrow's own S3 client, which does not have the endpoint.
    parquet, text = (UPath(s3, f"scores.{kind}").read_bytes() for kind in ("parquet", "csv.gz"))
    assert_allclose(pd.read_parquet(io.BytesIO(parquet)).iloc[:, 1:], expected)
    assert_allclose(pd.read_csv(io.BytesIO(gzip.decompress(text))).iloc[:, 1:], expected)
    assert UPath(s3, "r.html").read_text("utf-8").lower().startswith("<!doctype")
    assert UPath(s3, "t/scores.csv").is_file()
    load(model).truncate(2).save(model)
    assert facts("show", model)["n_components"] == 2


def test_nothing_on_s3_is_lost(s3):
    (data := UPath(s3, "x.csv")).write_bytes(WINE.read_bytes())
    assert "is an input" in refusal("fit", data, "--scores", data)
    with pytest.raises(FileExistsError, match="not an eigenspace model"):
        PCA(1).fit(X).save(str(data))

    def fail_midway():
        with atomic_write(data) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert data.read_bytes() == WINE.read_bytes()


def test_what_cannot_be_reached_is_named(s3):
    assert f"There is no file {s3}/x.csv" in refusal("fit", f"{s3}/x.csv")
    assert "Cannot write s3://absent/m.npz" in refusal("fit", WINE, "-o", "s3://absent/m.npz")
    assert "Cannot reach nothing://x.csv" in refusal("fit", "nothing://x.csv")
    assert "locked" in invoke("update", f"{s3}/m.npz", WINE).stderr


def test_files_in_memory(tmp_path):
    parquet, model = io.BytesIO(FRAME.to_parquet()), io.BytesIO()
    PCA().fit(read(parquet)).save(model)
    model.seek(0)
    assert_allclose(load(model).explained_variance_, VARIANCES)
    FRAME.to_csv(tmp_path / "x.csv.gz", index=False)
    with gzip.open(tmp_path / "x.csv.gz") as unpacked:
        for file in (unpacked, io.BytesIO(FRAME.to_csv(index=False).encode())):
            assert_allclose(PCA().fit(read(file)).explained_variance_, VARIANCES)
    with pytest.raises(TypeError, match="'rb'"):
        read(io.StringIO("a,b\n1,2\n"))
