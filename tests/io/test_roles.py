"""Which columns of a table are analysed, and which of its values are missing."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from command import FAULTS, advised, cells, facts, refusal, run, saved
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, reference

from eigenspace import PCA, IncrementalPCA, KernelPCA, ReadWarning, read
from eigenspace.backend import tuning
from eigenspace.io import arrow, streams
from eigenspace.io.csv import reader as text

N = 60
RNG = np.random.default_rng(0)
X = RNG.normal([5, -3, 20], [1, 2, 3], (N, 3)).round(2)
TABLE = pd.DataFrame(X, columns=list("xyz"))


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """A large table is judged by its first rows, and then checked in its first pass."""
    if request.param == "large":
        monkeypatch.setattr(tuning, "SMALL_CELLS", 0)
        monkeypatch.setattr(arrow, "SAMPLE_ROWS", 12)
        monkeypatch.setattr("eigenspace.io.csv.sniff.HEAD_BYTES", 300)
        monkeypatch.setattr(text, "HEAD_BYTES", 300)
        for name in ("_PIECE_BYTES", "_CHUNK_BYTES", "HEAD_BYTES"):
            monkeypatch.setattr(streams, name, 300)


def written(frame, name="t.csv"):
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name, index=False)
    return name


def first_variances(*arguments):
    return np.round(facts("fit", *arguments, "--scale")["explained_variance"][:2], 3).tolist()


@pytest.mark.parametrize(
    ("name", "options", "n_rows", "variances", "first"),
    [
        ("year_and_class.csv", [], 12, [1.560, 0.971], "Fe"),
        ("yyyymm.csv", [], 12, [1.0], "Value"),
        ("counts_with_length.tsv", ["--transpose"], 6, [10.362, 1.424], "g0"),
        ("spectra_in_columns.csv", ["--transpose"], 10, [11.767, 0.203], "700.5"),
        ("notice_below.csv", [], 12, [1.560, 0.971], "a"),
        ("series_matrix.txt", ["--transpose"], 6, [10.584, 1.320], "probe0"),
        ("three_header_lines.csv", [], 14, [2.529, 0.984], "Q1"),
        ("price_ticker_date.csv", [], 12, [3.120, 1.943], "Close_AAA"),
        ("data_on_second_sheet.xlsx", [], 12, [1.560, 0.971], "Fe"),
    ],
)
def test_files_that_need_no_advice(name, options, n_rows, variances, first):
    found = facts("fit", FAULTS / name, *options)
    assert (found["n_rows"], found["columns"][0]) == (n_rows, first)
    assert first_variances(FAULTS / name, *options) == variances


def test_several_header_lines_agree_with_pandas():
    table = pd.read_csv(FAULTS / "price_ticker_date.csv", header=[0, 1], index_col=0)
    files = read(FAULTS / "price_ticker_date.csv")
    assert files.names == tuple(map("_".join, table.columns))
    assert list(files.set_aside) == ["Date"]
    assert_array_equal(cells(files), table)


def test_two_lines_of_axes():
    path = FAULTS / "two_axis_lines.csv"
    assert first_variances(path, *advised(refusal("fit", path), "--header")[:2]) == [11.767, 0.203]


def test_a_code_for_missing_values():
    message = refusal("fit", path := FAULTS / "sentinel.csv")
    assert advised(message, "--na") == ["--na", "-99.99"]
    assert first_variances(path, *advised(message, "--na")) == [4.206, 0.274]
    assert first_variances(path, *advised(message, "--not-na")) == [3.031, 1.638]


def test_all_words_are_listed_at_once():
    message = refusal("fit", path := FAULTS / "several_words.csv")
    assert advised(message, "--na")[1::2] == ["n.d.", "<0.5", "<0.02"]
    complete = pd.read_csv(path, na_values=["n.d.", "<0.5", "<0.02"]).dropna()
    found = facts("fit", path, *advised(message, "--na"))
    assert_allclose(found["explained_variance"], reference(complete)[0])


def test_words_and_codes_in_many_files_take_one_correction(any_size):
    written(TABLE.assign(x=TABLE.x.mask(TABLE.index > 55, -999)), "a.csv")
    written(TABLE.assign(y=TABLE.y.astype(object).mask(TABLE.index == 59, "it's low")), "b.csv")
    message = refusal("fit", "*.csv").replace("""'it'"'"'s low'""", "'w'")
    assert advised(message, "--na")[1::2] == ["w", "-999"]
    assert facts("fit", "*.csv", "--na", "it's low", "--na", -999)["n_rows"] == 2 * N - 5


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(
    ("column", "code", "count"),
    [
        (X[:, 0], -999, 1),
        (X[:, 0], -99.99, 2),
        (X[:, 0].astype(np.float32), -99.9, 9),
        (X[:, 0], 9999, 3),
        (X[:, 0], 1e20, 2),
        (np.arange(N) % 5 + 1, 99, 4),
        (np.arange(N) % 5 + 1, -9, 4),
        (abs(X[:, 1]) * 5000, -999, 2),
        (X[:, 0], -200, 20),
        *[(X[:, 0], code, 4) for code in (-7999, -555, 9000, -8888.8, -1e34)],
        (np.full(N, 5.0), -999, 3),
    ],
)
def test_codes_stop_the_fit(any_size, name, column, code, count):
    table = TABLE.assign(y=np.append(column[count:], np.full(count, code, column.dtype)))
    found = facts("fit", name, *advised(refusal("fit", written(table, name)), "--na"))
    assert_allclose(found["explained_variance"], reference(table[:-count])[0], 1e-6, 1e-30)


def test_one_code_does_not_hide_another():
    written(TABLE.assign(x=[*np.arange(N - 5) % 5, 98, 98, 99, 99, 99]))
    assert advised(refusal("fit", "t.csv"), "--na")[1::2] == ["98", "99"]


COLUMNS = {  # the name and values of a first column, and why it is set aside
    "sorted prices": ("price", np.sort(RNG.integers(100, 9000, N)), None),
    "counting at first": ("t", [*range(N - 1), 5], None),
    "counting with a hole": ("t", [*range(N - 1), N], None),
    "counter": ("t", np.arange(N) + 1001, "row counter"),
    "reynolds": ("Reynolds number", RNG.permutation(N) * 37 + 1000, None),
    "copies": ("copy_number", RNG.permutation(N) * 3, None),
    "cells": ("cell_number", RNG.permutation(N) * 7, None),
    "diameter": ("ID_mm", RNG.integers(5, 50, N), None),
    "diameter, late fraction": ("ID", [*RNG.integers(5, 50, N - 1), 7.5], None),
    "id": ("id_cliente", RNG.integers(5, 50, N), "row id"),
    "order": ("OrderNo", RNG.permutation(N) * 3, "row id"),
    "class": ("class", np.arange(N) % 3, "label"),
    "target": ("Target", np.arange(N) % 2, "label"),
    "labels": ("labels", np.arange(N) % 10, "label"),
    "group": ("age_group", np.arange(N) % 4, "label"),
    "gruppe": ("Gruppe", np.arange(N) % 4, "label"),
    "regression": ("target", RNG.integers(25, 350, N), None),
    "per class": ("pupils_per_class", np.arange(N) % 5 + 20, None),
    "year": ("Année", np.arange(N) % 7 + 1990, "date"),
    "revenue": ("Revenue last month", RNG.uniform(2e8, 3e9, N).round(2), None),
    "sales": ("Sales last year", RNG.integers(1000, 2200, N), None),
    "duration": ("cpu_time_ns", RNG.integers(2e8, 3e9, N), None),
    "code": ("lines of code", RNG.permutation(N) * 41, None),
    "abbreviated": ("Reynolds No.", RNG.permutation(N) * 41, None),
    "milliseconds": ("time", RNG.integers(1000, 2000, N), None),
    "month": ("期間", 201001 + np.arange(N) // 12 * 100 + np.arange(N) % 12, "date"),
    "day": ("fecha", 20240301 + np.arange(N) % 3, "date"),
    "house prices": ("value", RNG.integers(190, 215, N) * 1000, None),
    "epoch": ("timestamp", 1_700_000_000 + np.arange(N) // 4 * 60, "date"),
    "epoch in ms": ("created_at", 1.7e12 + np.arange(N) * 0.5, "date"),
    "empty": ("spare", np.full(N, np.nan), "empty"),
    "empty at first": ("spare", [*np.full(25, np.nan), *X[25:, 0] ** 2], None),
}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("case", COLUMNS)
def test_the_order_of_the_rows_never_matters(any_size, name, case):
    column, values, role = COLUMNS[case]
    table = pd.concat([pd.DataFrame({column: values}), TABLE], axis=1)
    expected = reference(TABLE if role else table.dropna())[0]
    orders = [table, table[::-1], table.sort_values(column), table.sample(frac=1, random_state=1)]
    for rows in orders:
        found = facts("fit", written(rows, name))
        assert found["set_aside"] == ({column: role} if role else {})
        assert_allclose(found["explained_variance"], expected, rtol=1e-9)


@pytest.mark.parametrize("seed", range(25))
def test_shuffling_a_drawn_table_changes_nothing(any_size, seed):
    rng = np.random.default_rng(seed)
    names, columns, _ = zip(*(COLUMNS[c] for c in rng.choice(list(COLUMNS)[:-1], 3)), strict=True)
    table = TABLE.assign(**dict(zip(names, columns, strict=True)))
    table["ticket"] = [f"A/{i}" if i % 5 < 3 else str(17 * i) for i in range(N)]
    table = table[rng.permutation(table.columns)]
    first = facts("fit", written(table))
    for key in ("ticket", *names):
        for rows in (table.sort_values(key), table.sample(frac=1, random_state=seed)):
            found = facts("fit", written(rows))
            assert (found["columns"], found["set_aside"]) == (first["columns"], first["set_aside"])


def test_a_column_that_rises_for_20_000_rows():
    values = np.column_stack([np.arange(30_000) % 20_000, RNG.normal(size=(30_000, 2)).round(3)])
    assert_contract(PCA().fit(read(written(pd.DataFrame(values, columns=list("txy"))))), values)


def test_ranks_are_no_counters():
    ranks = pd.DataFrame({f"judge{i}": RNG.permutation(N) + 1 for i in range(4)})
    assert not read(written(ranks)).set_aside


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA, KernelPCA])
def test_a_fit_starts_over_when_the_first_rows_misled(any_size, estimator):
    table = TABLE.assign(t=RNG.permutation(N))
    fitted = estimator(2).fit(files := read(written(table)))
    assert_allclose(fitted.explained_variance_, reference(X)[0][:2])
    assert files.set_aside == {"t": "row counter"}
    assert_contract(IncrementalPCA().partial_fit(read("t.csv")), X)
    assert facts("update", "m.npz", "t.csv", "--every", 0)["columns"] == list("xyz")


@pytest.mark.parametrize("option", ["--include", "--label"])
def test_a_long_pipe_asks_when_its_first_rows_misled(option):
    values = np.column_stack([np.arange(30_000) % 20_000, RNG.normal(size=(30_000, 2))])
    content = pd.DataFrame(values, columns=list("txy")).to_csv(index=False)
    found = facts("fit", "-", *advised(refusal("fit", "-", input=content), option), input=content)
    assert found["columns"] == list("txy" if option == "--include" else "xy")


def test_a_guess_can_be_overruled():
    table = TABLE.assign(year=COLUMNS["year"][1], group=np.arange(N) % 3)
    assert facts("fit", written(table), "--include", "year")["columns"] == [*"xyz", "year"]


def test_formatted_numbers_are_read_as_from_a_workbook(tmp_path):
    values = np.array([[0.125, 19.99, -1234.5], [0.5, 5, 20], [-0.03, 1200, 7.25], [1, -3, 0]])
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([list("abc"), *values.tolist()]):
            sheet.write_row(i, 0, row, book.add_format({"num_format": "0.0%"}))
    forms = [
        'a,b,c\n12.5%,$19.99,"($1,234.50)"\n50%,$5,£20\n-3%,"$1,200.00",USD 7.25\n100 %,-$3,$0\n',
        "a;b;c\n12,5%;19,99 €;-1.234,50 €\n50%;5 €;20 zł\n-3%;1.200,00 €;7,25€\n100%;-3 €;0 €\n",
    ]
    assert_array_equal(cells(read("t.xlsx")), values)
    for form in forms:
        assert_allclose(cells(read(saved(tmp_path / "t.csv", form))), values, rtol=1e-15)


@pytest.mark.parametrize(
    "mark", ["#DIV/0!", "#VALUE!", "#NAME?", "#REF!", "#WERT!", "#NV", "-", "–", ".", "..", "?"]
)
def test_marks_for_missing_values(mark):
    table = TABLE.astype(object)
    table.iloc[[0, 30], 1] = mark
    found = facts("fit", written(table))
    assert_allclose(found["explained_variance"], reference(np.delete(X, [0, 30], 0))[0])


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index(RNG.integers(0, 100, N), name="mass"),
        pd.Index(X[:, 0] * 10),
        pd.MultiIndex.from_arrays([np.arange(N) % 7, X[:, 1] * 9], names=["a", "b"]),
    ],
)
def test_the_index_of_pandas_names_the_rows(name, index):
    frame = TABLE.set_index(index)
    (frame.to_parquet if name == "t.parquet" else frame.to_feather)(name)
    assert_contract(PCA().fit(files := read(name)), X)
    assert set(files.set_aside.values()) == {"row id"}
    assert_array_equal(next(files.batches()).labels[:, -1], index.get_level_values(-1))


def test_several_columns_of_lists():
    boxes = RNG.integers(0, 500, (N, 4)).tolist()
    pq.write_table(pa.table({"emb": X.tolist(), "bbox": boxes}), "t.parquet")
    chosen = advised(refusal("fit", "t.parquet"), "--columns")
    assert_allclose(facts("fit", "t.parquet", *chosen)["explained_variance"], reference(X)[0])
    outputs = ["--scores", "s.parquet", "-o", "m.npz", "--report", "r.html"]
    assert facts("fit", "t.parquet", "--label", "bbox", *outputs)["set_aside"] == {"bbox": "label"}
    assert pl.read_parquet("s.parquet")["bbox"].to_list() == boxes
    assert run("transform", "m.npz", "t.parquet").stdout.startswith(
        f'bbox,PC1,PC2,PC3\n"{boxes[0]}'
    )


@pytest.mark.parametrize(
    ("name", "axis"),
    [
        ("波長", np.linspace(400, 900, N)),
        ("Raman shift", np.geomspace(1, 2, N)),
        ("Kanal", np.arange(N)),
    ],
)
def test_an_axis_names_the_variables(name, axis):
    spectra = RNG.normal(size=(N, 5))
    table = pd.DataFrame(np.c_[axis, spectra], columns=[name, *"abcde"])
    for rows in (table, table.sample(frac=1, random_state=0)):
        found = facts("fit", written(rows), "--transpose")
        assert_allclose(list(map(float, found["columns"])), rows[name], rtol=1e-9)
        assert_allclose(found["explained_variance"][:4], reference(spectra.T)[0][:4])


@pytest.mark.parametrize("option", ["--exclude", "--include"])
def test_a_column_unlike_the_samples_is_asked_about(option):
    counts = pd.DataFrame(RNG.poisson(30, (N, 5)), columns=list("abcde"))
    genes = pd.DataFrame({"Gen": [f"g{i}" for i in range(N)], "Länge": RNG.integers(500, 5000, N)})
    message = refusal("fit", written(pd.concat([genes, counts], axis=1)), "--transpose")
    found = facts("fit", "t.csv", "--transpose", *advised(message, option))
    assert (found["n_rows"], found["columns"][0]) == (5 + (option == "--include"), "g0")


def test_assumptions_are_said_everywhere(tmp_path):
    table = TABLE.assign(year=COLUMNS["year"][1], kind="a")
    saved(tmp_path / "t.csv", "Title\n" + table.to_csv(index=False) + "\nSource: none\n")
    said = ["year (date)", "passed over line 1", "1 line of text below"]
    found = facts("fit", "t.csv", "--report", "r.html")
    page = (tmp_path / "r.html").read_text().replace("<bdi>", "").replace("</bdi>", "")
    assert found["set_aside"] == {"year": "date", "kind": "text"}
    for shown in (run("fit", "t.csv").stdout, run("fit", "t.csv", "--table", "cos2").stderr, page):
        assert all(words in shown for words in said)
    assert all(words in json.dumps(found["notes"]) for words in said[1:])
    with pytest.warns(ReadWarning, match=r"'year' \(date\).*line 1.*below") as caught:
        PCA().fit_transform(read("t.csv"))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_plain_table_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert PCA().fit(read(written(TABLE.assign(kind="a")))).n_features_in_ == 3
