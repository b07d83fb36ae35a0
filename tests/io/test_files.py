"""Every format gives the model of the array that it holds, at any size."""

import gzip
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import xlsxwriter
from command import cells, facts, refusal, run, saved
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, planted, reference

from eigenspace import PCA, read
from eigenspace.backend import tuning
from eigenspace.io import arrays, arrow, sheets, streams
from eigenspace.sources import scratch
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.read_options import ReadOptions

X = planted(600, 6) + 10


def frame_of(values):
    return pl.DataFrame(values, schema=[f"x{i}" for i in range(values.shape[1])], orient="row")


def write_sheet(path, values, top=0):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("data")
        for i, row in enumerate([frame_of(values).columns, *values.tolist()]):
            sheet.write_row(top + i, 0, row)


WRITERS = {
    "t.csv": lambda path, X: frame_of(X).write_csv(path),
    "t.tsv.gz": lambda path, X: frame_of(X).to_pandas().to_csv(path, sep="\t"),
    "t.txt": np.savetxt,
    "t.parquet": lambda path, X: frame_of(X).write_parquet(path, row_group_size=250),
    "lists.parquet": lambda path, X: pq.write_table(pa.table({"v": X.tolist()}), path),
    "arrays.parquet": lambda path, X: pl.DataFrame({"v": X}).write_parquet(path),
    "t.arrow": lambda path, X: frame_of(X).write_ipc(path, compression="zstd"),
    "t.arrows": lambda path, X: frame_of(X).write_ipc_stream(path),
    "t.npy": np.save,
    "fortran.npy": lambda path, X: np.save(path, np.asfortranarray(X).astype(">f8")),
    "t.npz": lambda path, X: scipy.sparse.save_npz(path, scipy.sparse.csc_array(X)),
    "t.mtx": lambda path, X: scipy.io.mmwrite(path, scipy.sparse.coo_array(X)),
    "t.xlsx": write_sheet,
}


@pytest.fixture
def streamed(monkeypatch):
    """Small files behave as large ones do."""
    monkeypatch.setattr(tuning, "SMALL_CELLS", 100)
    monkeypatch.setattr(scratch, "_MOST_HELD", 1000)
    monkeypatch.setattr(streams, "HEAD_BYTES", 1000)
    monkeypatch.setattr(streams, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(streams, "_CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr(arrow, "PART_CELLS", 100)
    monkeypatch.setattr(arrays, "PART_CELLS", 100)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_meets_the_contract(tmp_path, name, large, request):
    if large:
        request.getfixturevalue("streamed")
    WRITERS[name](tmp_path / name, X)
    files = read(tmp_path / name)
    assert isinstance(files.prepare(), MatrixSource) == (not large or files.n_stored is not None)
    pca = PCA(4)
    scores = pca.fit_transform(files)
    assert_contract(pca, X)
    assert_allclose(scores, (X - X.mean(axis=0)) @ pca.components_.T, atol=1e-12)


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_off_file_is_named(tmp_path, name):
    WRITERS[name](tmp_path / name, X)
    content = (tmp_path / name).read_bytes()
    is_text = name.endswith((".csv", ".txt"))
    saved(tmp_path / name, content[: -50 if is_text else len(content) // 2])
    assert re.search(f"{name}.* cut off", refusal("fit", tmp_path / name))


@pytest.mark.parametrize("solver", ["auto", "full", "krylov"])
def test_streams_take_the_passes_that_accuracy_needs(tmp_path, streamed, solver):
    graded = planted(3000, 12, "graded") + 1.0
    frame_of(graded).write_csv(tmp_path / "t.csv")
    assert_contract(PCA(svd_solver=solver).fit(read(tmp_path / "t.csv")), graded)


def test_tall_data_is_read_once(tmp_path, streamed):
    frame_of(X).write_csv(tmp_path / "t.csv")
    files, reached = read(tmp_path / "t.csv"), []
    files.progress = reached.append
    PCA(3, missing="drop").fit(files)
    assert len(reached) > 1
    assert reached == sorted(set(reached))


@pytest.mark.parametrize("name", ["t.csv", "lists.parquet", "t.npy"])
def test_wide_data_is_spooled_for_the_dual_route(tmp_path, streamed, name):
    wide = planted(30, 500)
    WRITERS[name](tmp_path / name, wide)
    pca = PCA(5).fit(read(tmp_path / name))
    assert pca.diagnostics_.solver == "dual"
    assert_contract(pca, wide)


def test_float32_stays_float32(tmp_path):
    single = X.astype(np.float32)
    pl.DataFrame({"id": np.arange(600.0), "mass": [2000, 2001] * 300, "v": single}).write_parquet(
        tmp_path / "t.parquet"
    )
    files = read(tmp_path / "t.parquet")
    assert files.set_aside == {"id": "row id", "mass": "beside a column of vectors"}
    assert PCA(2).fit_transform(files).dtype == np.float32
    assert_contract(PCA(2).fit(files), single)
    mixed = read(tmp_path / "t.parquet", columns=["v[2]", "mass"])
    assert_array_equal(cells(mixed), np.column_stack([single[:, 2], [2000, 2001] * 300]))


def test_lists_may_be_missing_but_not_ragged(tmp_path):
    pq.write_table(pa.table({"v": [None, [1, 2], [3, None]]}), tmp_path / "t.parquet")
    assert_array_equal(cells(read(tmp_path / "t.parquet")), [[np.nan] * 2, [1, 2], [3, np.nan]])
    pq.write_table(pa.table({"v": [[1, 2], [3, 4], [5]]}), tmp_path / "t.parquet")
    assert "row 3, column 'v' has 1 values" in refusal("fit", tmp_path / "t.parquet")


def test_many_files_form_one_table_in_natural_order(tmp_path):
    frame = frame_of(X)
    frame[:200].write_csv(tmp_path / "part2.csv")
    frame[200:400].select(frame.columns[::-1]).write_csv(tmp_path / "part9.csv", separator=";")
    frame[400:].write_csv(tmp_path / "part10.csv")
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(cells(read(tmp_path / "part*.csv")), X)
    assert_array_equal(cells(read(tmp_path)), X)
    frame[200:].write_parquet(tmp_path / "rest.parquet")
    assert_array_equal(cells(read([tmp_path / "part2.csv", tmp_path / "rest.parquet"])), X)


def test_files_whose_columns_differ_are_refused(tmp_path):
    frame_of(X).write_csv(tmp_path / "a.csv")
    frame_of(X).rename({"x3": "y"}).write_csv(tmp_path / "b.csv")
    assert re.search("b.csv .*a.csv: it lacks 'x3', and has 'y'", refusal("fit", tmp_path))


def test_a_column_may_be_empty_in_the_first_file(tmp_path):
    saved(tmp_path / "a.csv", "x,y,z\n1,2,\n3,5,\n")
    saved(tmp_path / "b.csv", "x,y,z\n4,1,7\n2,2,9\n")
    assert_array_equal(cells(read(tmp_path))[:, 2], [np.nan, np.nan, 7, 9])


def test_files_of_different_types_lose_nothing(tmp_path, streamed):
    np.save(tmp_path / "a.npy", X.astype(np.uint8))
    np.save(tmp_path / "b.npy", X)
    assert_array_equal(read(tmp_path).materialize().matrix, np.vstack([X.astype(np.uint8), X]))


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({"columns": "x4,x1"}, [4, 1]),
        ({"columns": ["x1:x3", 6]}, [1, 2, 3, 5]),
        ({"columns": "2:5", "exclude": "x2"}, [1, 3, 4]),
        ({"columns": "x*", "label": ["x0", "x5"]}, [1, 2, 3, 4]),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_choosing_columns(tmp_path, name, options, chosen):
    WRITERS[name](tmp_path / name, X)
    files = read(tmp_path / name, **options)
    assert files.names == tuple(f"x{i}" for i in chosen)
    assert_array_equal(cells(files), X[:, chosen])
    assert "no column 'xx1'. Did you mean 'x1'?" in refusal("fit", *files.paths, "--label", "xx1")


def test_transform_finds_columns_by_name(tmp_path):
    frame = frame_of(X)
    frame.select(*frame.columns[::-1], extra=1.5).write_csv(tmp_path / "t.csv")
    pca = PCA(2).fit(frame)
    assert_allclose(pca.transform(read(tmp_path / "t.csv")), pca.transform(frame), atol=1e-12)
    frame.drop("x2").write_csv(tmp_path / "t.csv")
    with pytest.raises(ValueError, match="lacks 'x2', which the model needs"):
        pca.transform(read(tmp_path / "t.csv"))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_weights_count_rows(tmp_path, streamed, name):
    counts = np.random.default_rng(0).integers(0, 4, 600)
    WRITERS[name](tmp_path / name, np.column_stack([counts, X]))
    assert_contract(PCA().fit(read(tmp_path / name, weights="x0")), np.repeat(X, counts, axis=0))
    counts[500] = -1
    WRITERS[name](tmp_path / name, np.column_stack([counts, X]))
    place = "line 502" if name == "t.csv" else "row 501"
    assert f"{place}, column 'x0'" in refusal("fit", tmp_path / name, "--weights", "x0")


def test_genes_in_rows(tmp_path):
    genes = pd.DataFrame(X[:40], [f"g{i}" for i in range(40)], list("abcdef"))
    genes.assign(length=1000).to_csv(tmp_path / "t.csv")
    options = ["--transpose", "--exclude", "length,g0", "--scores", tmp_path / "s.csv"]
    found = facts("fit", tmp_path / "t.csv", "-k", 3, *options, "-o", tmp_path / "m.npz")
    assert found["columns"] == list(genes.index[1:])
    assert_allclose(found["explained_variance"], reference(X[1:40].T)[0][:3])
    scores = (tmp_path / "s.csv").read_text()
    assert [line.split(",")[0] for line in scores.splitlines()] == ["sample", *"abcdef"]
    assert run("transform", tmp_path / "m.npz", tmp_path / "t.csv", *options[:3]).stdout == scores


def test_a_workbook_keeps_its_digits_and_row_numbers(tmp_path, monkeypatch):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("notes").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("data")
        rows = [
            ["Title"],
            [],
            ["name", "a", "b"],
            ["p\nq", 1 / 3, 2e-13],
            ["r", "2.5", 1],
            ["s", 4],
        ]
        for i, row in enumerate([*rows, ["t", 7, "oops"], ["u", 1, 2]]):
            sheet.write_row(1 + i, 1, row)
    assert "no rows of numbers" in refusal("fit", path, "--sheet", "notes")
    assert "sheet 'data', row 8, column 'b': 'oops'" in refusal("fit", path)
    expected = [[1 / 3, 2e-13], [2.5, 1], [4, np.nan], [7, np.nan], [1, 2]]
    assert_allclose(cells(read(path, sheet=2, na="oops")), expected, rtol=1e-15)
    monkeypatch.setattr(sheets, "_LARGEST_WORKBOOK", 100)
    assert "limit for a workbook" in refusal("fit", path)


def test_a_stray_cell_far_away_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    assert "XFD1048576" in refusal("fit", tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, None]]), "Python objects"),
        (np.ones(5), r"shape \(5,\)"),
        (np.ones((0, 3)), "no rows"),
        (np.ones((3, 3), complex), "complex128"),
        (np.array([[1, 2], [3, np.inf]]), "t.npy, row 2, column 2"),
    ],
)
def test_unfit_arrays(tmp_path, array, message):
    np.save(tmp_path / "t.npy", array)
    assert re.search(message, refusal("fit", tmp_path / "t.npy"))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(tmp_path, pack, large, request):
    if large:
        request.getfixturevalue("streamed")
    content = pack(frame_of(X).write_csv().encode())
    for options in ([], ["--scores", tmp_path / "s.npy"], ["--missing", "impute"]):
        found = facts("fit", "-", *options, input=content)
        assert_allclose(found["explained_variance"], reference(X)[0], rtol=1e-11)
    assert_allclose(np.load(tmp_path / "s.npy").var(axis=0, ddof=1), reference(X)[0])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_live_pipe_hands_over_rows_as_they_come(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR), "wb", buffering=0) as writer:
        writer.write(b"a,b\n1.5,2\n3,")
        files = read(tmp_path / "pipe")
        blocks = files.blocks()
        assert not files.rereadable
        assert_array_equal(next(blocks).values, [[1.5, 2]])
        writer.write(b"4\n")
        assert_array_equal(next(blocks).values, [[3, 4]])
    assert next(blocks, None) is None
    with pytest.raises(ValueError, match="only once"):
        next(files.blocks())


def test_an_error_ends_the_command_while_its_pipe_is_open():
    command = [sys.executable, "-m", "eigenspace", "fit", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"a,b\n1.5,2\n3,x\n5,6\n7,9\n")
        process.stdin.flush()
        assert process.wait(timeout=30) == 1
        assert process.stderr.read().decode().startswith("Error: standard input, line 3")


@pytest.mark.parametrize("decimal", [None, ","])
def test_typed_cells_of_a_workbook_keep_their_values(tmp_path, decimal):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([["a", "b"], [1.125, "4,5"], [2.125, "1.250"], [0.5, 7.375]]):
            sheet.write_row(i, 0, row)
    found = cells(read(tmp_path / "t.xlsx", decimal=decimal))
    assert_array_equal(found, [[1.125, 4.5], [2.125, 1250], [0.5, 7.375]])


def test_a_column_is_set_aside_only_if_all_files_agree(tmp_path):
    saved(tmp_path / "b.csv", "x,y,z\n1.5,1,7\n2.5,2,9\n0.5,3,4\n")
    saved(tmp_path / "a.csv", "x,y,z\nn.d.,2,3\nn.d.,5,1\n")
    assert "a.csv, line 2, column 'x'" in refusal("fit", tmp_path)
    saved(tmp_path / "a.csv", "x,y,z\n" + "".join(f"{i},{i % 3}.5,{i % 4}\n" for i in range(12)))
    assert read(tmp_path).names == ("x", "y", "z")
    saved(tmp_path / "b.csv", "x,y,z\n12,1.5,7\n13,2.5,9\n")
    assert read(tmp_path).set_aside == {"x": "row counter"}


def test_without_a_header_a_model_keeps_to_its_places(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.column_stack([np.arange(600), X[:, :3]]), delimiter=",")
    names = read(tmp_path / "t.csv").names
    for text in ("13,5.1,5.2,NA\n", "5.1,5.2,NA\n"):
        files = read(saved(tmp_path / "u.csv", text))
        assert_array_equal(cells(files.for_model(names, 3, ReadOptions())), [[5.1, 5.2, np.nan]])
    with pytest.raises(ValueError, match="4 columns without names"):
        read(saved(tmp_path / "u.csv", "13,5.1,5.2,NA\n")).for_model(list("xyz"), 3, ReadOptions())


def test_each_file_counts_once(tmp_path):
    (tmp_path / "deep").mkdir()
    frame_of(X[:300]).write_csv(tmp_path / "a.csv")
    frame_of(X[300:]).write_csv(tmp_path / "deep" / "b.csv")
    frame_of(X[:0]).write_csv(tmp_path / "deep" / "c.csv")
    for names in (["**"], ["**/*"], [".", "deep/../a.csv"]):
        files = read(f"{tmp_path}/{name}" for name in names)
        assert_array_equal(cells(files), X)
        assert "c.csv: passed over" in files.notes[0]


def test_an_archive_is_to_be_unpacked(tmp_path):
    assert "Unpack it" in refusal("fit", saved(tmp_path / "t.zip", b"PK\x03\x04\xff"))


def test_rare_types_and_names_in_parquet(tmp_path):
    columns = {
        "*": [1.5, 2.5, 0.5],
        "wide": pa.array([7, 1, 4], pa.decimal256(50, 2)),
        "^a.*$": ["p", "q", "r"],
        "when": pa.array([0, 1, 2], pa.timestamp("s", "+05:30")),
        "never": pa.nulls(3, pa.float64()),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert facts("fit", tmp_path / "t.parquet", "--scores", tmp_path / "s.csv")["mean"] == [1.5, 4]
    header, first, *_ = (tmp_path / "s.csv").read_text().splitlines()
    assert header == "^a.*$,when,never,PC1,PC2"
    assert first.startswith("p,1970-01-01T00:00:00")
