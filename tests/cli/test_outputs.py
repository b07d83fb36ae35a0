"""What the commands write: in order, whole, and harmless."""

import csv
import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import WINE, cells, refusal, run, saved
from numpy.testing import assert_allclose

import eigenspace
from eigenspace.cli import results

ROWS = (
    "id,day,x,y,z\n007,2024-01-02,1,2,4\n008,2024-01-03,2,NA,1\n009,,4,1,3\n010,2024-01-05,3,5,9\n"
)


@pytest.fixture
def model(tmp_path):
    run("fit", WINE, "--scale", "-k", 3, "-o", tmp_path / "wine.npz")
    return tmp_path / "wine.npz"


@pytest.mark.parametrize("name", ["s.csv", "s.tsv", "s.csv.gz", "s.parquet", "s.NPY"])
def test_each_format_holds_the_scores(tmp_path, model, name, monkeypatch):
    monkeypatch.setattr(results, "_RESULT_CELLS", 100)
    run("transform", model, WINE, "-o", tmp_path / name)
    expected = eigenspace.load(model).transform(pd.read_csv(WINE, index_col=0))
    written = eigenspace.read(tmp_path / name)
    assert_allclose(cells(written), expected, atol=1e-12)
    assert list(written.set_aside) == ["cultivar"] * (name != "s.NPY")
    rebuilt = run("reconstruct", model, tmp_path / name, "--from-scores").stdout
    direct = run("reconstruct", model, WINE).stdout
    assert_allclose(*(pd.read_csv(io.StringIO(t)).iloc[:, -13:] for t in (rebuilt, direct)))


def test_labels_are_carried_as_written_and_dropped_rows_keep_their_place(tmp_path):
    run("fit", saved(tmp_path / "t.csv", ROWS), "-k", 1, "--scores", tmp_path / "s.csv")
    rows = list(csv.reader((tmp_path / "s.csv").read_text().splitlines()))
    assert [row[:2] for row in rows] == [line.split(",")[:2] for line in ROWS.splitlines()]
    assert [bool(row[2]) for row in rows] == [True, True, False, True, True]


def test_gaps_only_keeps_what_was_observed(tmp_path):
    data = saved(tmp_path / "t.csv", ROWS)
    run("fit", data, "-k", 1, "-o", tmp_path / "m.npz")
    written = run("reconstruct", tmp_path / "m.npz", data, "--gaps-only").stdout
    filled, given = (pd.read_csv(io.StringIO(text))[list("xyz")] for text in (written, ROWS))
    assert filled.notna().all(axis=None)
    assert_allclose(filled.where(given.notna()), given)


def test_a_label_may_have_the_name_of_a_score(tmp_path):
    data = saved(tmp_path / "t.csv", "PC1,x,y\na,1,2\nb,2,1\nc,5,3\n")
    run("fit", data, "--scores", tmp_path / "s.parquet")
    assert pl.read_parquet(tmp_path / "s.parquet").columns == ["PC1_2", "PC1", "PC2"]


def test_text_is_no_formula_in_a_spreadsheet(tmp_path):
    labels = ["=1+1", "+cmd", "-cmd", "@SUM(A1)", "\t=1", "a;=1", "-5", "plain"]
    frame = pl.DataFrame({"=name": labels, "=x": np.arange(8.0) ** 2, "y": np.arange(8.0) % 3})
    frame.write_parquet(tmp_path / "t.parquet")
    run("fit", tmp_path / "t.parquet", "-o", tmp_path / "m.npz", "--scores", tmp_path / "s.parquet")
    assert pl.read_parquet(tmp_path / "s.parquet")["=name"].to_list() == labels
    written = run("reconstruct", tmp_path / "m.npz", tmp_path / "t.parquet").stdout
    header, *rows = csv.reader(io.StringIO(written))
    assert header == ["'=name", "'=x", "y"]
    inert = ["'=1+1", "'+cmd", "'-cmd", "'@SUM(A1)", "'\t=1", "a;'=1", "-5", "plain"]
    assert [row[0] for row in rows] == inert


def test_text_is_no_command_in_a_terminal(tmp_path):
    data = saved(tmp_path / "t.csv", "\x1b[2Jname,[red]x,\x1b]0;y\x07\na,1,2\nb,2,1\nc,50,3\n")
    printed = run("fit", data).stdout + refusal("fit", data, "--columns", "absent")
    assert "[red]x" in printed
    assert not {"\x1b", "\x07"} & set(printed)


def on_terminal(*arguments):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "eigenspace", *arguments]
    environment = {**os.environ, "TERM": "xterm", "TTY_INTERACTIVE": "1"}
    subprocess.run(command, stdout=theirs, stderr=theirs, env=environment, check=True, timeout=60)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return shown


def test_a_terminal_gets_a_progress_bar_and_no_control_characters(tmp_path):
    data = saved(tmp_path / "t.csv", "name,x,y\n\x1b[2Ja,1,2\nb,2,1\nc,5,3\n")
    assert "Fitting" in on_terminal("fit", data, "-o", tmp_path / "m.npz")
    assert not run("fit", data).stderr
    shown = on_terminal("transform", tmp_path / "m.npz", data)
    assert "[2Ja" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("name", ["s.csv", "s.parquet", "s.npy"])
def test_a_failure_leaves_the_earlier_output(tmp_path, model, name):
    good = WINE.read_text()
    data = saved(tmp_path / "t.csv", good + good.partition("\n")[2] * 60 + "class_0,1,2\n")
    output = saved(tmp_path / name, "earlier")
    assert "line 10860" in refusal("transform", model, data, "-o", output)
    assert output.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"wine.npz", "t.csv", name}


def test_an_unknown_output_is_refused_before_the_fit(tmp_path):
    options = ["--scores", tmp_path / "s.xlsx", "-o", tmp_path / "m.npz"]
    assert "must end in" in refusal("fit", WINE, *options)
    assert not list(tmp_path.iterdir())


def test_a_row_with_gaps_and_no_label_is_still_a_row(tmp_path):
    data = saved(tmp_path / "t.csv", "1.5,2,4\n2.5,NA,1\n4.5,1,3\n3.5,9,5\n")
    model, scores = tmp_path / "m.npz", tmp_path / "s.csv"
    assert "'column_2' (1)" in run("fit", data, "-o", model, "--scores", scores).stdout
    rebuilt = pd.read_csv(io.StringIO(run("reconstruct", model, scores, "--from-scores").stdout))
    assert_allclose(rebuilt.iloc[:, 0], [1.5, np.nan, 4.5, 3.5])


def test_a_model_does_not_replace_a_table(tmp_path):
    table = saved(tmp_path / "b.csv", ROWS)
    assert "--scores" in refusal("fit", WINE, "-o", table)
    assert table.read_text() == ROWS


def test_the_users_words_survive(tmp_path):
    text = 'name,-log10p,n_components\n"Smith, -x",1,2\n\x1bb,2,1\nc,5,3\n'
    data, model = saved(tmp_path / "t.csv", text), tmp_path / "m.npz"
    run("fit", data, "-o", model)
    run("reconstruct", model, data, "-o", tmp_path / "r.csv")
    scores = run("transform", model, tmp_path / "r.csv").stdout
    assert '"Smith, -x"' in scores
    assert "\x1b" not in scores
    assert "--solver" in refusal("fit", data, "--solver", "guess")
    assert "column 'n_components'" in refusal("fit", saved(data, text + "d,1,x\n"))


def test_weights_are_carried_as_written(tmp_path):
    data = saved(tmp_path / "t.csv", "w,x,y\n2,1.5,2\n1.50,2,1\n3,5,3\n")
    run("fit", data, "--weights", "w", "--scores", tmp_path / "s.csv")
    rows = csv.reader((tmp_path / "s.csv").read_text().splitlines())
    assert [row[0] for row in rows] == ["w", "2", "1.50", "3"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_scores_as_one_column_of_vectors(dtype, tmp_path):
    data, model, out = (tmp_path / name for name in ("x.csv", "m.npz", "scores.parquet"))
    data.write_text("name,x,y\na,3,1\nb,3,-1\nc,,0\nd,-3,1\ne,-3,-1\n")
    run("fit", data, "-o", model, "--scores", out, "--vector", dtype)
    expected = {"name": list("abcde"), "scores": [[3, 1], [3, -1], None, [-3, 1], [-3, -1]]}
    assert pl.read_parquet(out).to_dict(as_series=False) == expected
    run("transform", model, data, "-o", out, "--vector", dtype, "-k", 1)
    assert pq.read_schema(out).field("scores").type.value_type == pa.type_for_alias(dtype)
    assert ".parquet" in refusal("transform", model, data, "--vector", dtype)
    data.write_text("name,x,y\na,70000,0\n")
    assert "too large" in refusal("transform", model, data, "-o", out, "--vector", "float16")
