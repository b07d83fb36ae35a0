"""Tables in text, as people save them."""

import bz2
import csv
import gzip
import io
import re

import numpy as np
import polars as pl
import pytest
from command import cells, facts, refusal, run, saved
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eigenspace import read
from eigenspace.io import streams
from eigenspace.io.files import Files
from eigenspace.sources.read_options import ReadOptions

X = np.random.default_rng(0).normal([5, -3, 2000], [1, 2, 300], (30, 3)).round(2)
NAMES = ("length", "width", "mass")
HEADER = "kind,length,width,mass\n"
BODY = "".join(f"{'abc'[i % 3]},{a},{b},{c}\n" for i, (a, b, c) in enumerate(X))
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def with_line(number, line, text=CLEAN):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[: number - 1], line + "\n", *lines[number - 1 :]])


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaces and tabs": CLEAN.replace(",", "  \t", 7).replace(",", " "),
    "decimal commas": GERMAN,
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": re.sub(r"(\d)(\d{3}\.\d+)", r'"\1,\2"', CLEAN),
    "thousands points": re.sub(r"(\d)(\d{3},)", r"\1.\2", GERMAN),
    "thousands spaces": re.sub(r"(\d)(\d{3},)", "\\1\u00a0\\2", GERMAN),
    "minus signs": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "long text": re.sub(r"(?m)^[abc],", "Some words. " * 100 + ",", CLEAN),
    "long quoted text": re.sub(r"(?m)^[abc],", '"' + "a; b c\n" * 50 + '",', CLEAN),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "title": 'Results of "run 5", 2024\n\n' + CLEAN,
    "padded title": "Results,,,\n,,,\n" + CLEAN,
    "export details": "Exported by,A. Person\nRows,30\nVersion,1.5\n\n" + CLEAN,
    "export details with numbers": "Wavelength,450,600,700\nGain,1,2,2\n\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "group names": ",size,size,weight\n" + CLEAN,
    "units": HEADER + ",cm,cm,g\n" + BODY,
    "dashes for units": HEADER + ",-,-,-\n" + BODY,
    "trailing minus signs": re.sub(r"-([0-9.]+)", r"\1-", CLEAN),
    "an exponent with a point": GERMAN.replace(f"{X[9, 2]}".replace(".", ","), f"{X[9, 2]:E}"),
    "commented header": "# " + CLEAN,
    "blank rows": with_line(9, ",,,", with_line(5, "  ", with_line(2, ""))) + "\n,,,\n\n",
    "empty trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator in rows": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in header": HEADER.replace("\n", ",\n") + BODY,
    "spaces around": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN).replace('"b"', '"b,c"'),
    "line breaks in text": CLEAN.replace("\nb,", '\n"b\n1,2,3,4\n",'),
    "NUL after text": GERMAN.replace("\nb;", "\nb, c\0;"),
    "inches": CLEAN.replace("\nb,", '\n5" disk,'),
    "words with spaces": CLEAN.replace("\nb,", "\nitem 12 of 3456 in all,"),
    "R with row names": "length width mass\n"
    + "".join(f'"{i + 1}" {a} {b} {c}\n' for i, (a, b, c) in enumerate(X)),
}


@pytest.fixture(params=[False, True], ids=["whole", "in chunks"])
def any_chunks(request, monkeypatch):
    for name in ("_PIECE_BYTES", "_CHUNK_BYTES", "HEAD_BYTES") * request.param:
        monkeypatch.setattr(streams, name, 64)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(tmp_path, form, any_chunks):
    source = read(saved(tmp_path / "t.csv", FORMS[form]))
    assert source.names == NAMES
    assert_array_equal(cells(source), X)


@pytest.mark.parametrize(
    "form", ["clean", "decimal commas", "runs of spaces", "spaces and decimal commas", "quotes"]
)
@pytest.mark.parametrize("start", ["", "\ufeff", "A title\n"])
def test_without_a_header_no_row_is_lost(tmp_path, form, start):
    source = read(saved(tmp_path / "t.csv", start + FORMS[form].partition("\n")[2]))
    assert source.names == ("column_2", "column_3", "column_4")
    assert_array_equal(cells(source), X)


@pytest.mark.parametrize("first", ["1.5,,", "NA,NA,NA", "1.5,NA,2.5"])
def test_a_first_row_with_gaps_is_no_header(tmp_path, first):
    source = read(saved(tmp_path / "t.csv", first + "\n2.5,1.5,0.5\n7.5,3.5,4.5\n0.5,9.5,2.5\n"))
    assert (source.names, len(cells(source))) == (None, 4)


@pytest.mark.parametrize(
    "header",
    ["0,1,2", "2019,2020,2022", ",400,410", "octane,900,902", ",".join(map(str, range(5, 50, 5)))],
)
def test_a_header_may_be_numbers(tmp_path, header):
    values = np.random.default_rng(0).normal(size=(12, header.count(",") + 1))
    np.savetxt(tmp_path / "t.csv", values, delimiter=",", header=header, comments="")
    source = read(tmp_path / "t.csv")
    assert source.names[1:] == tuple(header.split(",")[1:])
    assert "for column names" in source.notes[0]
    assert_array_equal(cells(source), values)


def test_a_doubtful_header_is_not_guessed(tmp_path):
    path = saved(tmp_path / "t.csv", "10,20,30\n14,11,35\n9,25,21\n12,18,40\n")
    assert "--header 1" in refusal("fit", path)
    assert "--header 1" in refusal("fit", saved(tmp_path / "u.csv", "0,1\n0.1,0.99\n0.2,0.98\n"))
    assert facts("fit", path, "--header", 1)["columns"] == ["10", "20", "30"]
    assert facts("fit", path, "--header", 0)["n_rows"] == 4


def test_lines_above_the_data_are_named(tmp_path):
    assert "lines 1, 2, 3" in run("fit", saved(tmp_path / "t.csv", FORMS["export details"])).stderr


@pytest.mark.parametrize("word", ["", " ", "NA", "NaN", "N/A", "n/a", "null", "#N/A"])
def test_words_for_missing(tmp_path, word, any_chunks):
    text = with_line(20, f"NA,1,2,{word}", with_line(3, f"NA,{word},2,3"))
    source = read(saved(tmp_path / "t.csv", text))
    assert np.argwhere(np.isnan(cells(source))).tolist() == [[1, 0], [18, 2]]
    assert pl.concat(batch.labels for batch in source.batches())["kind"][18] == "NA"


def test_other_words_and_numbers_for_missing(tmp_path):
    path = saved(tmp_path / "t.csv", with_line(2, "a,?,-99.0,1"))
    assert_array_equal(cells(read(path, na=["?", -99]))[0], [np.nan, np.nan, 1])


def test_names_and_compression(tmp_path):
    (tmp_path / "run [2]").mkdir()
    for name, content in {
        "run [2]/T[1].CSV": CLEAN,
        "t.csv.gz": gzip.compress(GERMAN.encode()),
        "t.TSV.BZ2": bz2.compress(FORMS["tabs"].encode()),
    }.items():
        assert_array_equal(cells(read(saved(tmp_path / name, content))), X)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["length", "länge", "T (°C)", "Fe µg", "coût €"])
def test_the_encoding_is_found(tmp_path, encoding, name):
    source = read(saved(tmp_path / "t.csv", CLEAN.replace("length", name).encode(encoding)))
    assert source.names == (name, *NAMES[1:])
    assert_array_equal(cells(source), X)


def test_the_encoding_can_be_named(tmp_path):
    path = saved(tmp_path / "t.csv", CLEAN.replace("length", "длина").encode("cp1251"))
    assert read(path, encoding="cp1251").names[0] == "длина"
    assert "--encoding" in refusal("fit", path, "--encoding", "utf-8")


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("Id", [7, 3, 9, 3]),
        ("customer_id", [7, 3, 9, 3]),
        ("PatientID", [7, 3, 9, 1]),
        ("", [7, 3, 9, 1]),
        ("subject", [7, 3, 9, 1]),
        ("date", [20240101, 20240102, 20240102, 20240105]),
        ("t", range(1001, 1013)),
        ("n", [3, 11, 0, 5, 9, 1, 10, 2, 8, 4, 7, 6]),
        ("SEQN", [7, 3, 9, 1]),
        ("employeeid", [7, 3, 9, 1]),
        ("Unnamed: 0", [0, 1, 0, 1]),
        ("Sample code number", [40, 40, *range(30, 0, -3)]),
    ],
)
def test_a_numeric_id_is_no_feature(tmp_path, name, ids):
    text = f"{name},x,y\n" + "".join(f"{i},{a},{b}\n" for i, (a, b, _) in zip(ids, X, strict=False))
    path = saved(tmp_path / "t.csv", text)
    assert read(path).names == ("x", "y")
    assert list(read(path).set_aside) == [name or "column_1"]
    assert read(path, columns=[1, 2, 3]).n_columns == 3


@pytest.mark.parametrize("name", ["acid", "NO", "humid", "width", "count"])
def test_whole_numbers_are_not_ids_by_themselves(tmp_path, name):
    assert read(saved(tmp_path / "t.csv", f"{name},x\n7,1.5\n3,2.5\n9,0.5\n")).n_columns == 2


def long_table(rows=40_000):
    return np.random.default_rng(1).integers(1000, 9999, (rows, 3)).astype(float)


def text_of(values, separator=","):
    lines = (separator.join("" if np.isnan(v) else f"{v:g}" for v in row) for row in values)
    return separator.join("abc") + "\n" + "\n".join(lines) + "\n"


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("start", ["whole", "counting", "empty"])
def test_a_column_may_show_its_decimals_late(tmp_path, mark, start):
    values = long_table()
    if start != "whole":
        values[:, 0] = np.arange(len(values)) if start == "counting" else np.nan
    values[-5:, 0] = 0.25
    path = saved(tmp_path / "t.csv", text_of(values, ";").replace(".", mark))
    assert_array_equal(cells(read(path)), values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1,two,3", "line 39000, column 'b': 'two' is not a number"),
        (b"1,2", "line 39000 has 2 cells, not 3: it ends before column 'c'"),
        (b"1,2,3,4", "line 39000 has 4 cells, not 3"),
        (b"1,inf,3", "infinity at .*t.csv, line 39000, column 'b'"),
        (b"1,\xe9,3", "line 39000 is not text in the encoding"),
        (b'1,"2,3', "line 39000 opens a quote"),
        (b'1,"1,234",3', "line 39000, column 'b': '1,234' is ambiguous"),
    ],
)
def test_a_fault_far_down_is_placed(tmp_path, line, message):
    lines = text_of(long_table()).encode().split(b"\n")
    lines[100], lines[38_999] = b"", line
    assert re.search(message, refusal("fit", saved(tmp_path / "t.csv", b"\n".join(lines))))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv is empty"),
        ("\n \n", "t.csv is empty"),
        (HEADER, "t.csv has no rows of numbers"),
        (with_line(2, "a,about 5,1,2"), "line 2, column 'length': 'about 5' is not a number"),
        (with_line(2, "a,1,2"), "line 2 has 3 cells, not 4"),
        (with_line(9, HEADER[:-1]), "line 9, column 'length'"),
        (with_line(7, "a,1,2,3,4", FORMS["empty trailing columns"]), "line 7"),
        (with_line(4, "a;1.5;2;3", GERMAN), "line 4, column 'length'.*decimal mark"),
        (FORMS["line breaks in text"] + "a,x,1,2", "line 52, column 'length'"),
        (CLEAN[: CLEAN.rindex(",")], "line 31 has 3 cells, not 4.*cut off"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "t.csv is cut off"),
        (CLEAN + "Total,1,2,3\n", "line 32 may be a row of totals"),
        ('a,b\n"1,234",5\n"2,500",7\n', "line 2, column 'a': '1,234' is ambiguous"),
        ("a;b\n1.234;5\n2.500;7\n", "'1.234' is ambiguous"),
        ("a,b\n1,5,2,5\n3,5,4,5\n1,25,6,5\n", "line 2 has 4 cells, not 2"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, content, message, any_chunks):
    assert re.search(message, refusal("fit", saved(tmp_path / "t.csv", content)))


def test_a_rare_row_that_comes_twice_is_no_total(tmp_path):
    text = "a,b,c\n1,1,0\n" + "0,0,1\n" * 6 + "1,1,0\n"
    assert facts("fit", saved(tmp_path / "t.csv", text))["n_rows"] == 8


def test_the_decimal_mark_can_be_named(tmp_path):
    path = saved(tmp_path / "t.csv", "a;b\n1,234;5\n2,500;7\n")
    assert_array_equal(cells(read(path, decimal="."))[:, 0], [1234, 2500])
    assert_array_equal(cells(read(path, decimal=","))[:, 0], [1.234, 2.5])


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "LONGEST_LINE", 1 << 20)
    assert "a line of over 1 MB" in refusal("fit", saved(tmp_path / "t.csv", "1," * (1 << 20)))


def test_a_wide_table_with_labels_and_gaps(tmp_path):
    values = np.random.default_rng(0).normal(size=(12, 2500)).round(3)
    values[3, 7] = np.nan
    frame = pl.DataFrame(values, nan_to_null=True).insert_column(0, pl.Series("s", ["a b"] * 12))
    frame.write_csv(tmp_path / "t.csv", null_value="NA", quote_style="non_numeric")
    assert_array_equal(cells(read(tmp_path / "t.csv")), values)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    labels=st.lists(st.text('ab ,;"\n\t.5', max_size=6), min_size=4, max_size=12),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    place=st.integers(0, 3),
)
def test_whatever_pythons_csv_module_writes(tmp_path_factory, labels, separator, quoting, place):
    labels, text = [f"x{label}x" for label in labels], io.StringIO()
    rows = [[*r[:place], label, *r[place:]] for r, label in zip(X.tolist(), labels, strict=False)]
    header = [*NAMES[:place], "kind", *NAMES[place:]]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([header, *rows])
    (batch,) = read(saved(tmp_path_factory.getbasetemp() / "t.csv", text.getvalue())).batches()
    assert_array_equal(batch.block.values, X[: len(labels)])
    assert batch.labels["kind"].to_list() == labels


@pytest.mark.parametrize(
    ("top", "line"),
    [
        (",Sales,Costs,Staff\nname,2019,2020,2021", 2),
        ("Sample,Absorbance,Absorbance,Absorbance\n,450.5,500,550", 2),
        ("Instrument,Cary 60,Operator,Bob\nsample,450,500,550", 2),
        ("sample,1007,1003,1012", 1),
        (",7157,672.5,1956", 1),
        ("gene,1,1,2", 1),
    ],
)
def test_a_line_that_may_hold_the_names_is_asked_about(tmp_path, top, line):
    path = saved(tmp_path / "t.csv", f"{top}\n{BODY}")
    assert f"Pass --header {line} if" in refusal("fit", path)
    assert_array_equal(cells(read(path, header=line)), X)


@pytest.mark.parametrize("header", [HEADER, ""])
def test_data_may_start_from_zeros(tmp_path, header):
    source = read(saved(tmp_path / "t.csv", header + "a,0,0,0\n" + BODY))
    assert len(cells(source)) == 31
    assert ("found no column names" in "".join(source.notes)) == (not header)


@pytest.mark.parametrize("names", ["2020-01,2020-02,2020-03", "0-14,15-64,65+", "# of rooms,b,c"])
def test_names_are_kept_as_written(tmp_path, names):
    body = re.sub("(?m)^[abc],", "", BODY)
    assert read(saved(tmp_path / "t.csv", f"{names}\n{body}")).names == tuple(names.split(","))


def test_a_first_row_is_not_taken_for_units(tmp_path):
    path = saved(tmp_path / "t.csv", with_line(2, "first,<0.1,NA,NA"))
    assert "line 2, column 'length'" in refusal("fit", path)
    assert "line 1, column 'column_2'" in refusal("fit", saved(path, "a,x,x,1.5\n" + BODY))
    path = saved(tmp_path / "t.csv", with_line(2, "unit,cm,cm,g"))
    assert "passed over line 2" in read(path).notes[0]
    assert_array_equal(cells(read(path)), X)


def test_rows_of_bare_separators_are_named(tmp_path):
    (note,) = read(saved(tmp_path / "t.csv", FORMS["blank rows"])).notes
    assert "line 9, where every cell is empty" in note


def test_one_column_of_decimal_commas(tmp_path):
    path = saved(tmp_path / "t.csv", "x\n1,5\n2,7\n3,1\n4,9\n")
    assert "line 2 could be one number or two" in refusal("fit", path)
    assert_array_equal(cells(read(path, decimal=",")), [[1.5], [2.7], [3.1], [4.9]])


def test_the_decimal_mark_does_not_depend_on_the_choice_of_columns(tmp_path):
    path = saved(tmp_path / "t.tsv", "pop\trate\n1.100\t0,5\n2.250\t1,5\n1.700\t0,25\n")
    assert_array_equal(cells(read(path, exclude="rate"))[:, 0], [1100, 2250, 1700])


def test_a_comma_in_a_number_for_missing(tmp_path):
    for word in ("99,999", "-99,-999"):
        assert "Pass each on its own" in refusal(
            "fit", saved(tmp_path / "t.csv", CLEAN), "--na", word
        )
    path = saved(tmp_path / "t.csv", GERMAN + "a;-99,9;1;2\n")
    assert_array_equal(cells(read(path, na="-99,9"))[-1], [np.nan, 1, 2])


@pytest.mark.parametrize("options", [[], ["--label", "kind"], ["--columns", "length:mass"]])
@pytest.mark.parametrize("foot", ["Total,1,2,3\n", "Mean,5,5,5\nSD,1,1,1\n"])
@pytest.mark.parametrize("ids", [False, True])
def test_totals_are_found_however_columns_are_chosen(tmp_path, options, foot, ids, any_chunks):
    numbered = "".join(f"{i},{a},{b},{c}\n" for i, (a, b, c) in enumerate(X))
    path = saved(tmp_path / "t.csv", HEADER + (numbered if ids else BODY) + foot)
    assert "line 32 may be a row of totals" in refusal("fit", path, *options)
    assert facts("fit", path, *options, "--drop-totals")["n_rows"] == 30
    assert facts("fit", path, *options, "--keep-totals")["n_rows"] == 30 + foot.count("\n")


def test_average_may_be_a_category(tmp_path):
    assert facts("fit", saved(tmp_path / "t.csv", CLEAN + "average,5,1,2\n"))["n_rows"] == 31


def test_text_that_turns_to_numbers_is_not_dropped(tmp_path):
    words = "".join(f"{i % 7},{i % 5},{['n.d.', '<0.1', '<0.5'][i % 3]}\n" for i in range(50_000))
    path = saved(tmp_path / "t.csv", "a,b,c\n" + words + text_of(long_table())[6:])
    assert re.search("column 'c': 'n.d.' is not a number", refusal("fit", path))


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("row", [3, 39_000])
@pytest.mark.parametrize("number", ["1,360", "2,000"])
def test_a_lone_mark_for_thousands_is_not_taken_for_decimals(tmp_path, mark, row, number):
    values = long_table() / [1, 1, 10]
    values[row, 1] = -1
    text = text_of(values, ";").replace("-1", number).replace(".", mark).replace(",", mark)
    path = saved(tmp_path / "t.csv", text)
    assert re.search(f"line {row + 2}, column 'b'.*thousands.*--decimal", refusal("fit", path))
    values[row, 1] = float(number.replace(",", "."))
    assert_array_equal(cells(read(path, decimal=mark)), values)


@pytest.mark.parametrize("column", [[2, 7, 1, 4, 1.125], [900, 870, 990, 0.5, 1.125]])
def test_three_decimals_may_be_at_home_among_whole_numbers(tmp_path, column):
    values = np.column_stack([column, X[:5, :2]])
    path = saved(tmp_path / "t.csv", text_of(values, ";").replace(".", ","))
    assert_array_equal(cells(read(path)), values)


@pytest.mark.parametrize(
    "header",
    ["400.5,410.2,433.7", "1650.25,720.5", "0.4,0.5,0.7,0.8", "0.412,0.443,0.49,0.51,0.555,0.67"],
)
@pytest.mark.parametrize("label", ["", "a,"])
def test_an_irregular_header_of_fractions_is_not_taken_for_data(tmp_path, header, label):
    values = np.random.default_rng(0).random((40, header.count(",") + 1)).round(3)
    lines = [header, *(",".join(map(str, row)) for row in values)]
    path = saved(tmp_path / "t.csv", "".join(f"{label}{line}\n" for line in lines))
    assert "Pass --header 1 if" in refusal("fit", path)
    assert_array_equal(cells(read(path, header=1)), values)


def test_a_lenient_reading_takes_garbled_cells_and_lines_for_gaps(tmp_path):
    path = saved(tmp_path / "t.csv", CLEAN + "a,1,2x,3\nb,4\nc,5,6,7,8\na,1,2,3\n")
    found = cells(Files([path], ReadOptions(lenient=True)))
    assert_array_equal(found, [*X, [1, np.nan, 3], [np.nan] * 3, [np.nan] * 3, [1, 2, 3]])
