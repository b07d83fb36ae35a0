"""JSON Lines, whose keys and types may change anywhere in the file."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from command import cells, facts, refusal, saved
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted, reference

from eigenspace import read
from eigenspace.backend import tuning
from eigenspace.io import streams

X = planted(12_000, 3) + 10


@pytest.fixture(autouse=True)
def in_many_chunks(monkeypatch):
    for name in ("HEAD_BYTES", "_CHUNK_BYTES", "_PIECE_BYTES"):
        monkeypatch.setattr(streams, name, 1 << 16)
    monkeypatch.setattr(tuning, "SMALL_CELLS", 1000)


@pytest.fixture
def rows():
    return [dict(zip("abc", row, strict=True)) for row in X.tolist()]


def lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


@pytest.fixture
def write(tmp_path):
    return lambda rows: saved(tmp_path / "t.jsonl", lines(rows))


def checked(path, **options):
    (source := read(path, **options)).check()
    return source


def test_compressed_with_keys_in_any_order(tmp_path, rows):
    rows[1::2] = [dict(reversed(row.items())) for row in rows[1::2]]
    path = saved(tmp_path / "t.ndjson.gz", gzip.compress(lines(rows).encode()))
    assert_allclose(facts("fit", path)["explained_variance"], reference(X)[0])
    assert "cut off" in refusal("fit", saved(path, path.read_bytes()[:-100]))


def test_types_and_keys_that_change_late(write, rows):
    expected = np.column_stack([X, np.full(len(X), np.nan)])
    for i in range(10_000):
        rows[i]["a"] = expected[i, 0] = round(X[i, 0])
    del rows[5]["b"]
    rows[6]["b"], rows[7]["b"], rows[9000]["b"] = None, np.nan, "NA"
    expected[[5, 6, 7, 9000], 1] = np.nan
    rows[4000]["c"] = repr(rows[4000]["c"])
    rows[-1]["late"] = expected[-1, 3] = 2.5
    source = checked(write(rows))
    assert source.names == ("a", "b", "c", "late")
    assert_array_equal(cells(source), expected)


def test_labels_are_carried_as_written_and_objects_are_flattened(write, rows):
    day = "2024-01-31T10:00:00Z"
    rows = [
        {"id": 3 * i, "day": day, "tags": ["x"], "ok": True, "m": row} for i, row in enumerate(rows)
    ]
    rows[8000]["m"]["a"] = np.nan
    source = checked(write(rows))
    assert source.names == ("m.a", "m.b", "m.c")
    assert source.set_aside == {"id": "row id", "day": "text", "tags": "text", "ok": "bool"}
    labels = pl.concat([batch.labels for batch in source.batches()])
    assert labels.rows() == [(3 * i, day, '["x"]', True) for i in range(len(X))]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": 1, "b": "n.d.", "c": 2}', "line 11002, column 'b': 'n.d.' is not a number"),
        ('{"a": 1, "b": true, "c": 2}', "line 11002, column 'b': 'true' is not a number"),
        ('{"a": 1, "b": "1,5", "c": 2}', "line 11002, column 'b': '1,5' does not have the decimal"),
        ('{"a": 1, "b": 2', "line 11002 is not one JSON object"),
        ('{"a": 1}{"a": 2}', "line 11002 is not one JSON object"),
        ('{"a": 1, "a": 2}', "key 'a' twice"),
        ("[1, 2, 3]", "line 11002 is not one JSON object"),
    ],
)
def test_a_bad_line_is_named(write, rows, line, message):
    assert message in refusal("fit", write(["", *rows[:11_000], line, " ", *rows[11_000:]]))


def test_lists_are_vectors(write):
    rows = [{"id": f"doc{i}", "v": row} for i, row in enumerate(X.tolist())]
    rows[0]["v"], rows[9000]["v"] = [1, 2, 3], None
    expected = X.copy()
    expected[0], expected[9000] = [1, 2, 3], np.nan
    assert_array_equal(cells(source := read(write(rows))), expected)
    assert source.names == ("v[0]", "v[1]", "v[2]")
    for bad, message in (([1, 2], "2 values"), ([1, "x", 3], "'x'"), ("failed", "'failed'")):
        rows[9000]["v"] = bad
        assert f"line 9001, column 'v' has {message}" in refusal("fit", write(rows))


def test_no_rows(write):
    assert "has no rows" in refusal("fit", write(["", ""]))
