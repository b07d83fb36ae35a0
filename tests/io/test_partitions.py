"""Partition keys in the names of folders are labels."""

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from command import cells, facts, run
from deltalake import write_deltalake
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted, reference

from eigenspace import read

X = planted(240, 3) + 10
SITES = ["a b", "x/y=z", "100%", "Köln", "p+q", None]
TABLE = pl.DataFrame(X, schema=["a", "b", "c"]).with_columns(
    batch=np.repeat([7, 12], 120), site=pl.Series(SITES * 40)
)
KEYS = ["batch", "site"]


def with_arrow(kind):
    return lambda folder: pyarrow.dataset.write_dataset(
        TABLE.to_arrow(), folder, format=kind, partitioning=KEYS, partitioning_flavor="hive"
    )


def as_delta(folder):
    write_deltalake(folder, TABLE[:50].to_arrow(), partition_by=KEYS)
    write_deltalake(folder, TABLE.to_arrow(), mode="overwrite", partition_by=KEYS)


WRITERS = {
    "parquet": with_arrow("parquet"),
    "csv": with_arrow("csv"),
    "delta": as_delta,
    "keys also in the files": lambda folder: TABLE.write_parquet(folder, partition_by=KEYS),
}


@pytest.fixture(params=WRITERS)
def folder(request, tmp_path):
    WRITERS[request.param](tmp_path / "table")
    return tmp_path / "table"


def in_order(values):
    return values[np.argsort(values[:, 0])]


def test_keys_are_carried_into_the_scores(folder, tmp_path):
    assert_allclose(facts("fit", folder)["explained_variance"], reference(X)[0])
    assert read(folder).set_aside == {"batch": "partition", "site": "partition"}
    run("fit", folder, "--label", "a", "--scores", tmp_path / "scores.csv")
    scores = pl.read_csv(tmp_path / "scores.csv").sort("a")
    assert scores[KEYS].rows() == TABLE.sort("a")[KEYS].rows()


def test_keys_can_be_named(folder):
    assert next(read(folder, label="batch", exclude="site").batches()).labels.columns == ["batch"]
    chosen = ["a", "batch", "c"]
    assert_array_equal(in_order(cells(read(folder, columns=chosen))), TABLE.sort("a")[chosen])
    assert sum(block.weights.sum() for block in read(folder, weights="batch").blocks()) == 19 * 120
    with pytest.raises(ValueError, match=r"'site'.* not (a )?number"):
        cells(read(folder, include="site"))


def test_a_key_that_some_files_lack_is_missing(tmp_path):
    (tmp_path / "site=a").mkdir()
    TABLE[:100, :3].write_parquet(tmp_path / "rest.parquet")
    TABLE[100:, :3].write_csv(tmp_path / "site=a" / "t.csv")
    source = read(tmp_path / "rest.parquet", tmp_path / "site=a")
    assert [batch.labels["site"][0] for batch in source.batches()] == [None, "a"]
