"""A damaged file gives a clear error or what it says, and a failed save harms nothing."""

import csv
import io
import re
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xlwt
from command import WINE, cells, refusal, run, saved
from numpy.testing import assert_array_equal
from PIL import Image
from test_files import WRITERS, frame_of

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, read

X = np.random.default_rng(0).normal(10, 3, (12, 3)).round(2)
LABELLED = frame_of(X).with_columns(
    kind=pl.Series(["a", "größer", "a label of over twelve bytes"] * 4), day=pl.date(2020, 1, 2)
)


def damaged(content, seed):
    """Cut off, with a bit or a byte changed, or with a separator or a line dropped or doubled."""
    rng, content = np.random.default_rng(seed), bytearray(content)
    place, times = rng.integers(len(content)), 2 * rng.integers(2)
    match seed % 5:
        case 0:
            del content[place:]
        case 1:
            content[place] ^= 1 << rng.integers(8)
        case 2:
            content[place] = rng.choice([0, ord("9"), 0x7F, 0xFF])
        case kind:
            pattern = rb"[,;\t \n]|$" if kind == 3 else rb".*\n|$"
            spans = [match.span() for match in re.finditer(pattern, content)]
            span = slice(*spans[rng.integers(len(spans))])
            content[span] *= times
    return bytes(content)


def survivors(path, use, n_trials=60):
    """What `use` gives for those damaged forms of a file that it does not refuse by name."""
    whole, messages = path.read_bytes(), []
    for seed in range(n_trials):
        saved(path, damaged(whole, seed))
        try:
            result = use(path)
        except (ValueError, MemoryError) as error:
            messages.append(str(error))
        else:
            yield result
    assert messages
    assert [message for message in messages if path.name not in message] == []


def opened(path):
    source = read(path)
    for batch in source.batches():
        batch.labels.select(pl.col(pl.String)).rows()  # which decodes the text
    return source, cells(source)


def write_xls(path, rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for (i, j), value in np.ndenumerate(np.array(rows, dtype=object)):
        sheet.write(i, j, value)
    book.save(path)


@pytest.mark.parametrize(
    "name", ["t.tsv.gz", "t.csv.bz2", "t.csv.xz", "t.npz", "t.xlsx", "checked.parquet"]
)
def test_a_file_with_checksums_is_refused_or_unharmed(tmp_path, name):
    path = tmp_path / name
    if name == "checked.parquet":
        pq.write_table(frame_of(X).to_arrow(), path, write_page_checksum=True)
    else:
        WRITERS.get(name, WRITERS["t.tsv.gz"])(path, X)
    for _, found in survivors(path, opened):
        assert_array_equal(found, X)


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", "\t.", " ."])
def test_damaged_text_gives_the_numbers_that_it_has(tmp_path, separator, mark):
    path = tmp_path / "t.csv"
    frame_of(X).write_csv(path, separator=separator, decimal_comma=mark == ",")
    for source, found in survivors(path, opened, 80):
        lines = io.StringIO(path.read_bytes().decode(), newline=None).read().split("\n")
        rows = map(str.split, lines) if separator == " " else csv.reader(lines, delimiter=separator)
        rows = [row for row in rows if "".join(row).strip()]
        if len(rows) < 4:
            continue  # too few to tell a header by
        above = rows[: len(rows) - len(found)]
        assert len(above) <= 1 or "passed over" in "".join(source.notes)
        words = [[cell.replace(mark, ".") or "nan" for cell in row] for row in rows[len(above) :]]
        said = [[float(cell) for cell in row[: found.shape[1]]] for row in words]
        assert_array_equal(found, said)


def arrow_numbers(table):
    columns = [c for c in table.columns if pa.types.is_floating(c.type) or c.type.num_fields]
    return np.column_stack([np.array(column.to_pylist(), float) for column in columns])


TRUSTING = {  # formats without checksums: what writes one, and what reads it whole
    "t.npy": (lambda path: np.save(path, X), np.load),
    "t.parquet": (
        lambda path: pq.write_table(LABELLED.to_arrow(), path, compression=None),
        lambda path: arrow_numbers(pq.ParquetFile(path).read()),
    ),
    "t.arrow": (LABELLED.write_ipc, lambda path: arrow_numbers(pa.ipc.open_file(path).read_all())),
    "t.arrows": (
        pl.DataFrame({"v": X.tolist()}).write_ipc_stream,
        lambda path: arrow_numbers(pa.ipc.open_stream(path).read_all()),
    ),
    "t.xls": (
        lambda path: write_xls(path, [list("abc"), *X.tolist()]),
        lambda path: pd.read_excel(path, engine_kwargs={"logfile": io.StringIO()}).dropna(
            how="all"
        ),
    ),
    "t.mtx": (
        lambda path: scipy.io.mmwrite(path, X),
        lambda path: np.array(path.read_text().split()[-X.size :], float).reshape(3, -1).T,
    ),
    "t.png": (
        lambda path: Image.fromarray(X.astype(np.uint8)).save(path),
        lambda path: X.astype(np.uint8).reshape(1, -1),
    ),
}


@pytest.mark.parametrize("name", TRUSTING)
def test_other_files_give_what_their_own_library_finds(tmp_path, name):
    write, read_whole = TRUSTING[name]
    write(tmp_path / name)
    for _, found in survivors(tmp_path / name, opened, 100):
        with warnings.catch_warnings(action="ignore"):
            assert_array_equal(found, read_whole(tmp_path / name))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("2 2 2\n1 1 1,5\n2 2 3\n", "line 3, '1 1 1,5', is no entry"),
        ("2 2 2\n1 1 1 .5\n2 2 3\n", "line 3"),
        ("2 2 2\n1 1 1.5\n2 2 3E", "line 4"),
        ("2 2 2\n1 1 1.\x005\n2 2 3\n", "line 3"),
        ("2 2 2000000000\n1 1 1.5\n", "too few lines"),
        ("2000000000000 2 1\n1 1 1.5\n", "GiB of memory"),
    ],
)
def test_matrix_market_is_not_taken_on_trust(tmp_path, rest, message):
    path = saved(tmp_path / "t.mtx", "%%MatrixMarket matrix coordinate real general\n" + rest)
    assert message in refusal("fit", path)


def test_an_old_workbook_keeps_typed_cells_apart_from_text(tmp_path):
    rows = [["id", "a", "b"], [7, 1 / 3, "4,5"], [8, 2.125, "1.250"], [3, "", 7.375]]
    write_xls(tmp_path / "t.xls", rows)
    (batch,) = read(tmp_path / "t.xls").batches()
    assert_array_equal(batch.block.values, [[1 / 3, 4.5], [2.125, 1250], [np.nan, 7.375]])
    assert batch.labels["id"].to_list() == ["7", "8", "3"]


def test_a_date_beyond_the_calendar_is_an_empty_label(tmp_path):
    days = pl.Series([0, 2**31 - 1] * 6, dtype=pl.Int32).cast(pl.Date)
    frame_of(X).with_columns(until=days).write_parquet(tmp_path / "t.parquet")
    run("fit", tmp_path / "t.parquet", "--scores", tmp_path / "s.csv")
    assert pl.read_csv(tmp_path / "s.csv")["until"].to_list() == ["1970-01-01", None] * 6


@pytest.mark.parametrize(
    "model",
    [
        PCA(2),
        IncrementalPCA(2, max_rank=2),
        KernelPCA(2, kernel="rbf"),
        KernelPCA(2, kernel="rbf", n_landmarks=5),
    ],
    ids=repr,
)
def test_a_damaged_model_is_refused_or_unharmed(tmp_path, model):
    model.fit(X).save(tmp_path / "m.npz")
    for found in survivors(tmp_path / "m.npz", load, 150):
        assert_array_equal(found.transform(X), model.transform(X))


SAVES = {
    "model": ("m.npz", ["fit", WINE, "-o", "m.npz"]),
    "checkpoint": ("m.npz", ["update", "m.npz", WINE, "--again"]),
    **{
        name: (name, ["transform", "m.npz", WINE, "-o", name])
        for name in ("s.csv", "s.csv.gz", "s.parquet", "s.npy")
    },
}


@pytest.fixture
def unchanged(tmp_path, monkeypatch):
    """A folder with a model and earlier scores, which the test must leave as it is."""
    monkeypatch.chdir(tmp_path)
    run("update", "m.npz", WINE)
    for name, _ in list(SAVES.values())[2:]:
        saved(tmp_path / name, "earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    yield
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("save", SAVES)
def test_a_full_disk_harms_nothing(unchanged, save):
    resource = pytest.importorskip("resource")
    name, arguments = SAVES[save]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))  # writes fail from there on
    try:
        message = refusal(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{name}: File too large" in message


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a draft has a name")
@pytest.mark.parametrize("save", ["model", "checkpoint", "s.csv"])
def test_a_kill_during_a_save_harms_nothing(unchanged, save):
    script = (
        "import os, signal; os.fsync = lambda _: signal.raise_signal(signal.SIGKILL);"
        "from eigenspace.cli import main; main()"
    )
    killed = subprocess.run([sys.executable, "-c", script, *SAVES[save][1]], timeout=60)
    assert killed.returncode == -signal.SIGKILL
