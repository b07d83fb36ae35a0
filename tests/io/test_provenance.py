"""A model remembers how its files were read, and learns each of their rows once."""

import gzip
import io
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from command import facts, refusal, run, saved
from numpy.testing import assert_allclose
from PIL import Image
from reference import assert_contract, planted, reference
from test_roles import any_size, in_scratch, written  # noqa: F401

from eigenspace import PCA, IncrementalPCA, load, read
from eigenspace.cli.checkpoints import Updater
from eigenspace.sources import provenance

X = (planted(600, 4) + 10).round(6)
TABLE = pd.DataFrame(X, columns=list("abcd"))


def assert_model_of(rows, path="m.npz"):
    found = facts("show", path)
    assert found["n_rows"] == len(rows)
    assert_allclose(found["explained_variance"], reference(rows)[0], rtol=1e-9)


def printed(*arguments):
    return pd.read_csv(io.StringIO(run(*arguments).stdout))


@pytest.mark.parametrize("code", [-200, "n.d."])
def test_missing_values_are_remembered(code):
    holed = TABLE.astype(object)
    holed.iloc[::10, 1], complete = code, X[np.arange(600) % 10 > 0]
    run("fit", written(holed[:300], "a.csv"), "--na", code, "-o", "m.npz")
    assert f"--na {code}" in run("update", "m.npz", written(holed[300:], "b.csv")).stderr
    assert_model_of(complete)
    assert printed("transform", "m.npz", "b.csv")["PC1"].isna().sum() == 30
    assert printed("reconstruct", "m.npz", "b.csv")["a"].isna().sum() == 30
    assert (printed("monitor", "m.npz", "b.csv")["verdict"][::10] != "normal").all()
    assert len(printed("show", "m.npz", "b.csv", "--table", "scores").dropna()) == 270
    assert f"--na {code}" in run("show", "m.npz").stdout
    load("m.npz").save("copy.npz")
    assert np.isnan(load("copy.npz").transform(read("b.csv"))[:, 0]).sum() == 30


def test_a_saved_option_can_be_overruled():
    holed = TABLE.assign(b=TABLE.b.mask(TABLE.index < 5, -200), w=2)
    run("fit", written(holed), "--na", -200, "--weights", "w", "-o", "m.npz")
    assert printed("transform", "m.npz", "t.csv", "--not-na", -200)["PC1"].notna().all()
    run("update", "m.npz", "t.csv", "--weights", "", "--again")
    assert load("m.npz").n_samples_seen_ == 3 * 595


def test_weights_are_remembered():
    table = TABLE.assign(w=np.arange(600) % 4)
    run("fit", written(table[:200], "a.csv"), "--weights", 5, "-o", "m.npz")
    run("update", "m.npz", written(table[200:400].iloc[:, ::-1], "b.csv"))
    online = load("m.npz").partial_fit(read(written(table[400:], "c.csv")))
    assert_contract(online, np.repeat(X, table.w, axis=0))
    assert len(printed("transform", "m.npz", written(table.assign(w=np.nan)))) == 600
    assert "each row counts once" in run("update", "m.npz", written(TABLE[400:])).stderr


def test_transposition_is_remembered():
    genes = TABLE.T.add_prefix("s").reset_index(names="gene")
    first, second = (genes.iloc[:, [0, *places]] for places in (range(1, 9), range(9, 30)))
    options = ["--transpose", "--label", "gene", "--exclude", "mass"]
    run("fit", written(first.assign(mass=3), "a.csv"), *options, "-o", "m.npz")
    run("update", "m.npz", written(second.assign(mass=3), "b.csv"))
    assert_model_of(X[:29])
    upright = printed("transform", "m.npz", written(TABLE[8:29]))
    assert_allclose(printed("transform", "m.npz", "b.csv").drop(columns="sample"), upright)
    assert_allclose(load("m.npz").transform(read("b.csv")), upright)


def test_python_remembers_too():
    written(TABLE.assign(b=TABLE.b.mask(TABLE.index < 5, -200)))
    pca = PCA(2, missing="drop").fit(read("t.csv", na=-200))
    assert np.isnan(pca.transform(read("t.csv"))[:, 0]).sum() == 5
    pca.save("m.npz")
    assert printed("transform", "m.npz", "t.csv")["PC1"].isna().sum() == 5
    with pytest.raises(ValueError, match="-200"):  # a new fit forgets
        pca.fit(TABLE).transform(read("t.csv"))


WRITERS = {
    "t.csv": lambda rows: written(pd.DataFrame(rows, columns=list("abcd"))),
    "t.parquet": lambda rows: written(pd.DataFrame(rows, columns=list("abcd")), "t.parquet"),
    "t.npy": lambda rows: np.save("t.npy", rows),
    "t.npz": lambda rows: scipy.sparse.save_npz("t.npz", scipy.sparse.csr_array(rows)),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("start", [5, 16, 100])
@pytest.mark.parametrize("command", ["fit", "update"])
def test_a_file_is_learned_once_as_it_grows(any_size, name, start, command):  # noqa: F811
    WRITERS[name](X[:start])
    run(*(("fit", name, "-o", "m.npz") if command == "fit" else ("update", "m.npz", name)))
    assert "skipped" in run("update", "m.npz", name).stderr
    WRITERS[name](X)
    assert f"the {600 - start} after them are new" in run("update", "m.npz", name).stderr
    WRITERS[name](X[:start])
    assert "skipped" in run("update", "m.npz", name).stderr
    assert_model_of(X)
    run("update", "m.npz", name, "--again")
    assert_model_of(np.vstack([X, X[:start]]))


def test_a_rotated_log_and_a_replayed_pipe_are_known(tmp_path):
    run("update", "m.npz", input=TABLE[:100].to_csv(index=False))
    run("update", "m.npz", input=TABLE[:300].to_csv(index=False))
    saved(tmp_path / "log.1.gz", gzip.compress(TABLE[:400].to_csv(index=False).encode()))
    run("update", "m.npz", "log.1.gz", written(TABLE[400:], "log.csv"), written(TABLE[400:]))
    assert_model_of(X)
    with np.load("m.npz") as file:
        assert "log" not in str(file["header"])


def test_a_pipe_may_send_the_same_reading_twice():
    run("update", "m.npz", written(TABLE))
    for _ in range(2):
        run("update", "m.npz", input=TABLE[7:8].to_csv(index=False))
    assert_model_of(X[[*range(600), 7, 7]])


def test_files_that_start_alike_by_chance_are_both_learned():
    idle = np.zeros((300, 4))
    for i, rows in enumerate((X[:100], X[100:])):
        np.save(f"{i}.npy", np.vstack([idle, rows]))
        run("update", "m.npz", f"{i}.npy")
    assert_model_of(np.vstack([idle, idle, X]))


def test_an_idle_log_of_another_day_is_new():
    for day in ("Monday", "Tuesday"):
        run("update", "m.npz", written(TABLE.iloc[[0] * 99 + [1]].assign(day=day)))
    assert load("m.npz").n_samples_seen_ == 200


def test_a_file_is_known_in_another_form():
    run("update", "m.npz", written(TABLE[:100]))
    run("update", "m.npz", written(TABLE[:200].iloc[:, ::-1].assign(note="a"), "t.parquet"))
    TABLE.to_csv("t.csv", sep=";", decimal=",", float_format="%.7f", index=False)
    run("update", "m.npz", "t.csv")
    assert_model_of(X)


def test_a_file_is_known_under_a_new_code_for_missing_values():
    holed = TABLE.assign(b=TABLE.b.mask(TABLE.index.isin([2, 200]), -200))
    run("update", "m.npz", written(holed[:100]))
    assert "--na -200" in refusal("update", "m.npz", written(holed))
    assert facts("update", "m.npz", "t.csv", "--na", -200)["n_rows"] == 599


def test_other_weights_or_columns_make_another_file():
    for counts in (np.arange(600) % 2, np.arange(600) % 3):
        run("update", "m.npz", written(TABLE.assign(n=counts)), "--weights", "n")
    assert load("m.npz").n_samples_seen_ == 900
    swapped = TABLE.assign(n=counts)
    swapped.iloc[20:, :2] = X[20:, 1::-1]
    assert "differs" in refusal("update", "m.npz", written(swapped))


def test_a_long_file_with_a_total_is_known(any_size):  # noqa: F811
    written(pd.concat([TABLE[:300], TABLE.sum().to_frame().T, TABLE[300:]]))
    for _ in range(2):
        assert facts("update", "m.npz", "t.csv")["n_rows"] == 600


@pytest.mark.parametrize("n_rows", [3, 10, 101])
def test_a_line_that_was_being_written_counts_once(tmp_path, n_rows):
    content = TABLE[:n_rows].to_csv(index=False)
    run("update", "m.npz", saved(tmp_path / "t.csv", content[:-3]))
    assert facts("update", "m.npz", written(TABLE))["n_rows"] == 600
    assert "skipped" in run("update", "m.npz", "t.csv").stderr


@pytest.mark.parametrize("sizes", [(10, 200), (20, 50), (100, 200), (300, 301)])
def test_two_states_of_one_log_do_not_merge(sizes):
    for size in sizes:
        run("fit", written(TABLE[:size]), "-o", f"{size}.npz")
    assert "count twice" in refusal("merge", *(f"{size}.npz" for size in sizes), "-o", "m.npz")


@pytest.mark.parametrize(
    "rows", [TABLE.drop(index=500), TABLE[:90], TABLE.iloc[[*range(599), 0, 1]]]
)
def test_a_changed_file_is_asked_about(any_size, rows):  # noqa: F811
    run("update", "m.npz", written(TABLE))
    assert "--again" in refusal("update", "m.npz", written(rows))
    assert_model_of(X)
    run("update", "m.npz", "t.csv", "--again")
    assert_model_of(np.vstack([X, rows]))


def test_each_image_is_learned_once(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 2, 2), dtype=np.uint8)
    (tmp_path / "faces").mkdir()
    for numbers in (range(1, 12, 2), range(0, 12, 2)):
        for i in numbers:
            Image.fromarray(images[i]).save(f"faces/{i}.png")
        run("update", "m.npz", "faces")
    assert_model_of(images.reshape(12, -1))


def test_the_record_is_bounded(monkeypatch):
    monkeypatch.setattr(provenance, "MOST_FILES", 3)
    for stop in range(20, 300, 5):
        run("update", "m.npz", written(TABLE[:stop]))
    assert len(np.load("m.npz")["learned"]) <= 21
    for start in range(295, 600, 61):
        run("update", "m.npz", written(TABLE[start : start + 61]))
    assert len(set(np.load("m.npz")["learned"][:, 0])) == 3
    assert_model_of(X)


def test_merging_keeps_the_record_and_refuses_shared_files():
    for name, rows in (("a", TABLE[:200]), ("b", TABLE[200:])):
        run("fit", written(rows, f"{name}.csv"), "-o", f"{name}.npz")
    run("merge", "a.npz", "b.npz", "-o", "m.npz")
    run("update", "m.npz", "a.csv", "b.csv")
    assert_model_of(X)
    assert "--again" in refusal("merge", "m.npz", "a.npz", "-o", "twice.npz")
    assert facts("merge", "m.npz", "a.npz", "-o", "twice.npz", "--again")["n_rows"] == 800


def test_partial_fit_learns_a_file_once():
    online = IncrementalPCA().fit(read(written(TABLE[:200])))
    assert_contract(online.partial_fit(files := read(written(TABLE))).partial_fit(files), X)
    assert len(online.transform(files)) == 600
    online.save("m.npz")
    assert facts("update", "m.npz", "t.csv")["n_rows"] == 600
    assert online.partial_fit(read("t.csv", again=True)).n_samples_seen_ == 1200


def test_a_monitor_judges_known_rows_but_does_not_learn_them():
    run("fit", written(TABLE[:300]), "-k", 2, "-o", "m.npz")
    for _ in range(2):
        assert len(printed("monitor", "m.npz", written(TABLE), "--learn-alarms")) == 600
        assert load("m.npz").n_samples_seen_ == 600


def test_two_commands_do_not_add_one_file_twice(monkeypatch):
    run("update", "m.npz", written(TABLE[:100], "a.csv"))
    add = Updater.add

    def overtaken(updater, block):
        subprocess.run([sys.executable, "-m", "eigenspace", "update", "m.npz", "t.csv"], check=True)
        add(updater, block)

    with monkeypatch.context() as patch:
        patch.setattr(Updater, "add", overtaken)
        assert "Run this one again" in refusal("update", "m.npz", written(TABLE[100:]))
    run("update", "m.npz", "t.csv")
    assert_model_of(X)


KILLED = """
import signal, sys
from eigenspace.cli import main
from eigenspace.backend import tuning
from eigenspace.io import dataset
from eigenspace.io import streams
tuning.SMALL_CELLS, streams._PIECE_BYTES, streams._CHUNK_BYTES, streams.HEAD_BYTES = 0, *[700] * 3
left = int(sys.argv.pop(1))

def count(frame, event, argument):
    global left
    if frame.f_code.co_filename.endswith(("checkpoints.py", "atomic.py", "fingerprints.py")):
        left -= 1
        if not left:
            signal.raise_signal(signal.SIGKILL)

sys.setprofile(count)
main()
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("seed", range(3))
def test_any_split_with_repeats_and_kills_equals_one_fit(seed):
    rng, n_kills = np.random.default_rng(seed), 0
    edges = [0, *np.sort(rng.choice(np.arange(20, 580, 20), 3, replace=False)), 600]
    names = [written(TABLE[a:b], f"{a}.csv") for a, b in itertools.pairwise(edges)]
    for _ in range(5):
        chosen = rng.choice(names, rng.integers(2, 5)).tolist()
        arguments = [str(rng.integers(100, 3000)), "update", "m.npz", *chosen, "--every", "0"]
        ended = subprocess.run([sys.executable, "-c", KILLED, *arguments], capture_output=True)
        assert ended.returncode in (0, -signal.SIGKILL), ended.stderr
        n_kills += bool(ended.returncode)
    assert n_kills
    assert Path("m.npz").exists()
    run("update", "m.npz", *rng.permutation(names))
    assert_model_of(X)


@pytest.fixture
def coded(tmp_path):
    """Three files of 200 rows, of which 4 have the code -999."""
    paths = [tmp_path / f"{number}.csv" for number in range(3)]
    for seed, path in enumerate(paths):
        X = np.random.default_rng(seed).normal(10, 1, (200, 3)).round(3)
        X[5:9, 1] = -999
        np.savetxt(path, X, "%g", ",", header="a,b,c", comments="")
    return paths


def test_a_code_that_merged_models_dispute_is_decided_again(coded):
    first = IncrementalPCA(2, missing="drop").fit(read(coded[0], na=-999))
    first.merge(IncrementalPCA(2, missing="drop").fit(read(coded[1], not_na=-999)))
    with pytest.raises(ValueError, match="not_na="):
        first.partial_fit(read(coded[2]))
    assert first.partial_fit(read(coded[2], na=-999)).n_samples_seen_ == 592


def test_an_update_does_not_replace_a_saved_code(tmp_path, coded):
    model = tmp_path / "model.npz"
    run("update", model, coded[0], "--na", -999, "--missing", "drop")
    run("update", model, coded[1], "--not-na", -999)
    assert facts("update", model, coded[2])["n_rows"] == 196 + 200 + 196
