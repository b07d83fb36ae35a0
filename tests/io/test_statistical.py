"""The files of SPSS, Stata and SAS give what their table gives as CSV."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from command import cells, refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted, reference, shared

from eigenspace import PCA, ReadWarning, read
from eigenspace.backend import tuning
from eigenspace.io import arrow, statistical

X = planted(600, 3) + 10
TABLE = pd.DataFrame(X, columns=["A", "B", "C"])
CODES = np.random.default_rng(0).integers(1, 6, (600, 3))
WRITERS = {
    "plain.sav": pyreadstat.write_sav,
    "rows.SAV": lambda *given, **more: pyreadstat.write_sav(*given, row_compress=True, **more),
    "t.zsav": lambda *given, **more: pyreadstat.write_sav(*given, compress=True, **more),
    "t.por": pyreadstat.write_por,
    "t.dta": pyreadstat.write_dta,
    "t.xpt": pyreadstat.write_xport,
}
LABELLED = ["plain.sav", "t.dta"]
AGREEMENT = dict(enumerate(["Strongly disagree", "Disagree", "Neutral", "Agree", "Fully"], 1))


@pytest.fixture
def write(tmp_path):
    def written(name, table, **metadata):
        WRITERS[name](table, tmp_path / name, **metadata)
        return tmp_path / name

    return written


def labels(source):
    return pl.concat([batch.labels for batch in source.batches()])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("chunked", [False, True])
def test_a_table_is_read_like_its_csv(write, tmp_path, monkeypatch, name, chunked):
    if chunked:
        monkeypatch.setattr(statistical, "_CHUNK_CELLS", 1)
        monkeypatch.setattr(arrow, "PART_CELLS", 1)
        monkeypatch.setattr(tuning, "SMALL_CELLS", 1)
    table = TABLE.assign(ID=np.arange(600) * 7, SITE=["north", "south"] * 300, VOID=np.nan)
    table.loc[300, "B"] = np.nan
    table.to_csv(tmp_path / "t.csv", index=False)
    source, text = read(write(name, table)), read(tmp_path / "t.csv")
    source.check()
    assert_allclose(cells(source), table[["A", "B", "C"]], rtol=1e-13)
    assert source.set_aside == text.set_aside == {"ID": "row id", "SITE": "text", "VOID": "empty"}
    assert labels(source).equals(labels(text))


def test_missing_codes_of_spss(write):
    table = pd.DataFrame({"a": [1.5, -9, 2, 3], "b": [97, 4, 98.5, 5.5]})
    codes = {"a": [-9], "b": [{"lo": 97, "hi": 99}]}
    found = cells(read(write("plain.sav", table, missing_ranges=codes)))
    assert_array_equal(found, [[1.5, np.nan], [np.nan, 4], [2, np.nan], [3, 5.5]])


def test_missing_codes_of_stata(write):
    table = pd.DataFrame({"a": [1.5, "a", 2.0, "z"], "b": [1.0, 4, 2, 5.5]})
    path = write(
        "t.dta",
        table,
        missing_user_values={"a": ["a", "z"]},
        variable_value_labels={"a": {"a": "asleep", "z": "away"}},
    )
    assert_array_equal(cells(read(path))[:, 0], [1.5, np.nan, 2, np.nan])


@pytest.mark.parametrize("name", LABELLED)
def test_categories_are_labels_and_ratings_are_features(write, name):
    table = TABLE.assign(sex=CODES[:, 0] % 2 + 1, item=CODES[:, 1], ends=CODES[:, 2])
    meanings = {"sex": {1: "male", 2: "female"}, "item": AGREEMENT, "ends": {1: "left", 5: "right"}}
    levels = {"variable_measure": dict.fromkeys(meanings, "nominal")} if "sav" in name else {}
    source = read(path := write(name, table, variable_value_labels=meanings, **levels))
    assert source.set_aside == {"sex": "category"}
    with pytest.warns(ReadWarning, match="set aside 'sex'.* the codes of 'ends'"):
        variances = PCA().fit(source).explained_variance_
    assert_allclose(variances, reference(table.drop(columns="sex").to_numpy())[0])
    assert labels(source)["sex"].to_list() == table.sex.map(meanings["sex"]).tolist()
    assert_array_equal(cells(named := read(path, include="sex,ends")), table)
    assert not named.notes
    assert labels(read(path, label="item"))["item"].to_list() == table.item.map(AGREEMENT).tolist()


@pytest.mark.parametrize("name", LABELLED)
def test_items_that_share_their_labels_are_features_in_any_language(write, name):
    table = pd.DataFrame(CODES, columns=["q1", "q2", "q3"])
    scale = dict(enumerate(["nigdy", "rzadko", "czasem", "zwykle", "zawsze"], 1))
    path = write(name, table, variable_value_labels=dict.fromkeys(table, scale))
    assert_array_equal(cells(read(path)), CODES)


def test_an_item_that_starts_empty_is_a_feature(write, monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_CELLS", 1)
    table = TABLE.assign(item=np.where(np.arange(600) < 400, np.nan, CODES[:, 0]))
    source = read(write("plain.sav", table, variable_value_labels={"item": AGREEMENT}))
    source.check()
    assert_array_equal(cells(source), table)


def test_an_undeclared_non_answer_is_noted(write):
    table = TABLE.assign(item=np.where(CODES[:, 0] == 1, 8, CODES[:, 1]))
    path = write("plain.sav", table, variable_value_labels={"item": AGREEMENT | {8: "Don't know"}})
    assert '8 for "Don\'t know"' in read(path).notes[0]
    assert not read(path, na=8).notes


@pytest.mark.parametrize("name", ["plain.sav", "t.dta", "t.xpt"])
def test_dates_are_dates(write, tmp_path, name):
    day, moment = date(2024, 2, 29), datetime(1951, 3, 4, 5, 6, 7)
    path = write(name, TABLE.assign(seen=day, sent=moment))
    assert read(path).set_aside == {"seen": "date", "sent": "date"}
    assert labels(read(path)).row(0) == (day, moment)
    run("fit", path, "--scores", tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_text().splitlines()[1].startswith("2024-02-29,1951-03-04")


def test_stata_from_another_writer(tmp_path):
    table = TABLE.astype("float32").assign(wave=pd.Timestamp("2020-03-01"))
    table = table.assign(town=pd.Categorical(["Bonn", "Köln", "Ulm"] * 200))
    table.to_stata(tmp_path / "t.dta", write_index=False, convert_dates={"wave": "tm"}, version=118)
    source = read(tmp_path / "t.dta")
    assert source.set_aside == {"wave": "date", "town": "category"}
    assert source.precision == "float32"
    assert_array_equal(cells(source), X.astype("float32"))
    assert labels(source)["town"].to_list() == table.town.tolist()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fraction", [0.01, 0.503, 0.99])
def test_a_cut_file_is_refused(write, name, fraction):
    content = (path := write(name, TABLE)).read_bytes()
    path.write_bytes(content[: int(fraction * len(content)) | 1])
    assert f"{path} is cut off or damaged" in refusal("fit", path)


def test_the_big_five_inventory():
    values = cells(read(shared("bfi.sav"), columns="1:25"))
    assert np.isfinite(values).all(axis=1).sum() == 2436
