"""Which rows of files and folders are data."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
import xlwt
from command import FAULTS, cells, facts, refusal, run, saved
from deltalake import write_deltalake
from honest import honest_table
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import reference
from test_roles import any_size, in_scratch, written  # noqa: F401

from eigenspace import PCA, read
from eigenspace.io import streams as pipes
from eigenspace.io import totals

X = np.random.default_rng(0).normal([50, 300, -2], [8, 40, 3], (24, 3)).round(1)
REGIONS = np.repeat(["North", "East", "South", "West"], [5, 1, 8, 10])
TABLE = pd.DataFrame(X, columns=list("xyz")).assign(region=REGIONS)[["region", *"xyz"]]
CLEAN = TABLE.to_csv(index=False)


def row(label, values, places=6):
    return pd.DataFrame([[label, *np.round(values, places)]], columns=TABLE.columns)


def with_subtotals(word, above=False):
    parts = []
    for name, rows in TABLE.groupby("region", sort=False):
        parts += [rows, row(f"{name} {word}", rows[list("xyz")].sum())][:: -1 if above else 1]
    return parts


SUM, MEAN = row("Yhteensä", X.sum(axis=0)), row("Keskiarvo", X.mean(axis=0), 2)
TOTALS = {
    "below": [TABLE, SUM],
    "above": [SUM, TABLE],
    "in the middle": [TABLE[:9], SUM, TABLE[9:]],
    "without a label": [TABLE, row(None, X.sum(axis=0))],
    "rounded": [TABLE, row("all", X.sum(axis=0), 0)],
    "partly filled": [TABLE, row("all", X.sum(axis=0) * [1, 1, np.nan])],
    "mean": [TABLE[:9], MEAN, TABLE[9:]],
    "named mean": [TABLE, row("Average", X.mean(axis=0), 1)],
    "sums and a mean": [TABLE, row("all", [*X.sum(axis=0)[:2], X[:, 2].mean()])],
    "sum, mean and more": [TABLE, SUM, MEAN, row("Hajonta", X.std(axis=0, ddof=1), 2)],
    "named statistics": [TABLE, row("Mean", X.mean(axis=0)), row("SEM", X.std(axis=0) / 5)],
    "subtotals": with_subtotals("Total"),
    "subtotals in any language": [*with_subtotals("yht."), SUM],
    "subtotals above": with_subtotals("yht.", above=True),
    "sum and mean, shuffled": [pd.concat([TABLE, SUM, MEAN]).sample(frac=1, random_state=0)],
    "subtotals, sorted": [pd.concat(with_subtotals("Total")).sort_values("x")],
}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("form", TOTALS)
def test_totals_are_left_out_and_said(any_size, name, form):  # noqa: F811
    table = pd.concat(TOTALS[form])
    found = facts("fit", written(table, name), "--scores", "s.csv", "-o", "m.npz")
    assert_allclose(found["explained_variance"], reference(X)[0])
    assert "left out a row of totals" in found["notes"][0]
    run("transform", "m.npz", name, "-o", "again.csv")
    assert len(pd.read_csv("s.csv")) == len(pd.read_csv("again.csv")) == len(X)
    assert facts("fit", name, "--keep-totals")["n_rows"] == len(table.dropna(subset=list("xyz")))


@pytest.mark.parametrize("form", ["below", "above", "subtotals", "subtotals in any language"])
def test_totals_in_a_long_table(monkeypatch, any_size, form):  # noqa: F811
    monkeypatch.setattr(totals, "MOST_HELD", 6)
    assert PCA().fit(read(written(pd.concat(TOTALS[form])))).n_samples_ == len(X)


def test_a_total_above_a_footnote_and_below_numbered_rows(tmp_path):
    table = pd.concat([TABLE.assign(region=np.arange(24)), SUM])
    saved(tmp_path / "t.csv", table.to_csv(index=False) + "* provisional,,,\n")
    assert_array_equal(cells(read("t.csv")), X)


def test_a_column_of_totals_is_no_sample():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(200, (30, 6)), columns=list("abcdef"))
    table = counts.assign(alla=counts.sum(axis=1), gene=[f"g{i}" for i in range(30)])
    assert_array_equal(cells(read(written(table), transpose=True)), counts.T)


def test_totals_in_a_pipe(monkeypatch):
    monkeypatch.setattr(pipes, "_MOST_PIECES", 1)  # so that it has many parts
    assert facts("fit", "-", input=pd.concat([SUM, TABLE]).to_csv(index=False))["n_rows"] == 24
    long = pd.concat([*[TABLE] * 2000, row("alla", 2000 * X.sum(axis=0))]).to_csv(index=False)
    assert "--drop-totals" in refusal("fit", "-", input=long)
    assert facts("fit", "-", "--drop-totals", input=long)["n_rows"] == 48_000


def test_the_centre_of_a_design_is_data():
    design = [[a, b, 3 * a + 7 * b] for a in (10.5, 20.5, 30.5) for b in (1.25, 2.5, 3.75)]
    assert len(cells(read(written(pd.DataFrame(design, columns=list("abc")))))) == 9


@pytest.mark.parametrize("seed", range(150))
def test_an_honest_table_is_read_as_it_is(seed):
    table = honest_table(seed)
    assert_array_equal(cells(read(written(table))), table)


@pytest.mark.parametrize(
    "notes",
    [
        "Source: Smith, 2020\n",
        "\nConfidential,,,\n",
        ",,,\n* estimated,,,\nNote: in tonnes,,,\n\n",
        '"Copyright 2024, Some Body"\nAll rights reserved',
        "# end of file\n",
        "Generated on:,2024,,\n",
    ],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_notes_below_the_table(tmp_path, any_size, notes, labelled):  # noqa: F811
    table = TABLE if labelled else TABLE.assign(region=np.arange(24))
    files = read(saved(tmp_path / "t.csv", table.to_csv(index=False) + notes))
    assert_array_equal(cells(files), X)
    assert "of text below the data" in files.notes[-1]


@pytest.mark.parametrize(
    "line",
    ["New York,13.2", "Saint Vincent and the Grenadines,1,2", "1.5", "West,1,2\nSource: none"],
)
def test_a_line_that_is_cut_off_still_stops(tmp_path, line):
    assert "cut off" in refusal("fit", saved(tmp_path / "t.csv", CLEAN + line))


def test_a_last_row_without_values_keeps_its_place(tmp_path):
    assert len(cells(read(saved(tmp_path / "t.csv", CLEAN + "Far North,,,\n")))) == 25


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("name,x,y,z\nunit,cm,-,g\ntype,float,float,float", "x y z"),
        (",left,,right\nname,x,y,x", "left_x left_y right_x"),
        ("name,T,T,p\n,in,out,in", "T_in T_out p_in"),
    ],
)
def test_several_header_lines(tmp_path, header, names):
    files = read(saved(tmp_path / "t.csv", header + CLEAN[CLEAN.index("\n") :]))
    assert files.names == tuple(names.split())
    assert_array_equal(cells(files), X)


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls"])
def test_the_first_visible_table_of_a_workbook(name):
    sheets = {
        "old": [list("ab"), [1.5, 2], [3, 4.5], [7, 1]],
        "cover": [["Report"], ["Version", 2], ["Year", 2024]],
        "data": [list("xyz"), *X.tolist()],
    }
    book = xlwt.Workbook() if name == "t.xls" else xlsxwriter.Workbook(name)
    for title, rows in sheets.items():
        sheet = book.add_sheet(title) if name == "t.xls" else book.add_worksheet(title)
        for i, values in enumerate(rows):
            for j, value in enumerate(values):
                sheet.write(i, j, value)
    if name == "t.xls":
        book.get_sheet(0).visibility = 1
        book.save(name)
    else:
        sheet.activate()
        book.get_worksheet_by_name("old").hide()
        book.close()
    assert_array_equal(cells(files := read(name)), X)
    assert "read the sheet 'data'" in files.notes[0]
    assert read(name, sheet="old").names == ("a", "b")


@pytest.mark.parametrize("extra", ["_temporary/0/part.csv", "_old.csv", "a/_copy/part.csv"])
@pytest.mark.parametrize("name", ["_job", "_job/**/*.csv"])
def test_names_with_an_underscore_are_passed_over(tmp_path, extra, name):
    (tmp_path / "_job" / extra).parent.mkdir(parents=True)
    for path in ("part.csv", extra):
        saved(tmp_path / "_job" / path, CLEAN)
    assert_array_equal(cells(files := read(name)), X)
    assert extra in files.notes[0]


@pytest.mark.parametrize("name", ["lake/a table", "lake", "lake/**/*.parquet"])
def test_a_delta_table_gives_its_live_rows(name):
    table = pa.Table.from_pandas(TABLE)
    for rows, mode in ((table[5:], "append"), (table[:10], "overwrite"), (table[10:], "append")):
        write_deltalake("lake/a table", rows, mode=mode, partition_by=["region"])
    assert_allclose(facts("fit", name)["explained_variance"], reference(X)[0])


def test_a_folder_stands_for_its_commonest_format_of_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 4, 4), dtype=np.uint8)
    for i, pixels in enumerate(images):
        Image.fromarray(pixels).save(tmp_path / f"_DSC{i}.pgm")
    Image.new("RGB", (9, 9)).save(tmp_path / "cover.jpg")
    assert_array_equal(cells(files := read(tmp_path)), images.reshape(6, -1))
    assert "cover.jpg" in files.notes[0]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ((FAULTS / "nominal_last.arff").read_bytes(), "ARFF"),
        (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5"),
        (gzip.compress(b"##fileformat=VCFv4.2\n#CHROM\tPOS\n1\t5\n1\t70\n2\t9\n", mtime=0), "VCF"),
        (b"$FL2@(#) SPSS DATA FILE" + bytes(100), "SPSS"),
        (json.dumps(X.tolist(), indent=1), "JSON"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, content, kind):
    assert kind in refusal("fit", saved(tmp_path / "data", content))
    assert kind in refusal("fit", "-", input=content)


def test_json_lines_need_their_extension_in_a_file_but_not_on_a_pipe(tmp_path):
    content = TABLE.to_json(orient="records", lines=True)
    assert "JSON Lines" in refusal("fit", saved(tmp_path / "data", content))
    named = saved(tmp_path / "data.jsonl", content)
    assert run("fit", "-", input=content).stdout == run("fit", named).stdout


def test_the_first_version_of_feather_is_named(tmp_path):
    assert "version 1 of Feather" in refusal("fit", saved(tmp_path / "t.feather", b"FEA1" * 9))


def test_a_sum_that_may_be_chance_is_asked_about(tmp_path):
    path = saved(tmp_path / "t.csv", "a,b\n1,0\n0,1\n3,4\n1,1\n0,1\n1,1\n")
    assert "line 4 may be a row of totals" in refusal("fit", path)
    assert [facts("fit", path, f"--{way}-totals")["n_rows"] for way in ("drop", "keep")] == [5, 6]


@pytest.mark.parametrize("seed", [17051, 17189, 17291, 17458, 17777, 18075, 18087, 18278])
def test_a_total_takes_no_other_row_with_it(seed):
    table = honest_table(seed)
    rows = pd.concat([table, table.sum().round(4).to_frame().T]).sample(frac=1, random_state=seed)
    assert len(cells(read(written(rows)))) == len(table)


@pytest.mark.parametrize("grand", [False, True])
def test_shuffled_subtotals_in_any_language(grand):
    groups = [TABLE[start : start + 6] for start in range(0, 24, 6)]
    sums = [row("Razem", rows[list("xyz")].sum()) for rows in groups] + [SUM] * grand
    table = pd.concat([*groups, *sums]).sample(frac=1, random_state=0)
    assert_allclose(facts("fit", written(table))["explained_variance"], reference(X)[0])


@pytest.mark.parametrize("size", [3000, 6000])
def test_subtotals_of_long_runs(size):
    rows = pd.DataFrame(np.random.default_rng(0).normal(20, 3, (2 * size, 3)).round(2))
    halves = [half.assign(name="a") for half in (rows[:size], rows[size:])]
    parts = [[half, half.sum().to_frame().T.assign(name="a Total")] for half in halves]
    table = pd.concat([part for pair in parts for part in pair]).add_prefix("v")
    assert_array_equal(cells(read(written(table))), rows)


def test_a_label_like_a_statistic_may_be_a_name():
    states = TABLE.assign(region=[*"ABCDEFGHIJKLMNOPQRSTU", "Max", "WY", "SD"])
    assert len(cells(read(written(pd.concat([states, row("Total", X.sum(axis=0))]))))) == 24


def test_a_total_beside_ratios():
    table = TABLE.assign(p=TABLE.x / TABLE.y, q=TABLE.z / TABLE.y, r=TABLE.z / TABLE.x)
    total = row("United States", X.sum(axis=0)).assign(p=0.17, q=-0.007, r=-0.04)
    assert len(cells(read(written(pd.concat([total, table]))))) == 24


@pytest.mark.parametrize("word", ["<0.5", "n.d."])
def test_a_first_row_without_results_is_no_header(tmp_path, word):
    path = saved(tmp_path / "t.csv", CLEAN.replace("\n", f"\nWest,{word},{word},{word}\n", 1))
    assert f"line 2, column 'x': '{word}'" in refusal("fit", path)


def test_spaces_in_a_timestamp_are_no_separators(tmp_path):
    lines = [f"Mon Jan {i + 1} 13:00:00 UTC 2027,{x},{y},{z}\n" for i, (x, y, z) in enumerate(X)]
    assert "cut off" in refusal(
        "fit", saved(tmp_path / "t.csv", "t,x,y,z\n" + "".join(lines)[:-12])
    )
