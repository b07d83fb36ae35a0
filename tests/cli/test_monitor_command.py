"""`eigenspace monitor`."""

import io
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from command import WINE, refusal, run, saved

from eigenspace import PCA, IncrementalPCA, load

NAMES = ["flow", "level", "heat", "load", "speed", "draw"]


def plant(n, seed=0):
    mixing = np.array([[1, 1, 1, 1, 1, 1], [1, -1, 1, -1, 1, -1]])
    rng = np.random.default_rng(seed)
    return 20 + rng.standard_normal((n, 2)) @ mixing + 0.1 * rng.standard_normal((n, 6))


def text(rows):
    return pl.DataFrame(rows, schema=NAMES, orient="row").write_csv()


def table(*arguments, input=None):
    return pl.read_csv(io.StringIO(run("monitor", *arguments, input=input).stdout))


@pytest.fixture
def model(tmp_path):
    run("fit", "-", "-k", 2, "--scale", "-o", tmp_path / "model.npz", input=text(plant(1000)))
    return tmp_path / "model.npz"


def test_it_agrees_with_python(model):
    rows = plant(400, 1)
    found, pca = table(model, "--level", 0.9, input=text(rows)), PCA(2, scale=True).fit(plant(1000))
    limits = pca.limits(0.9)
    assert found["row"].to_list() == list(range(1, 401))
    np.testing.assert_allclose(found["t2", "spe"], np.c_[pca.t2(rows), pca.spe(rows)])
    np.testing.assert_allclose(found["t2_limit", "spe_limit"].row(-1), limits[:2])
    np.testing.assert_array_equal(found["verdict"] == "alarm", pca.alarms(rows, limits))


def test_verdicts_and_suspects(model):
    rows = np.full((8, 6), 20.0)
    rows[1, 2] += 2
    rows[2] += 9
    rows[3, 0] = rows[4] = rows[5, 0] = np.nan
    rows[5, 4], rows[6, 1], rows[7, 3] = 23, np.inf, -1e300
    result = run("monitor", model, input=text(rows))
    found = pl.read_csv(io.StringIO(result.stdout))
    expected = ["normal", "alarm", "alarm", "incomplete", "incomplete", "alarm", "alarm", "alarm"]
    assert found["verdict"].to_list() == expected
    assert found["spe"][3:5].is_null().all()
    assert found["over"].to_list()[:3] == [None, "spe", "t2"]
    assert [found["suspects"][i].split()[0] for i in (1, 6, 7)] == ["heat", "level", "load"]
    assert "5 raised an alarm (62.5%), and 2 more with missing values" in result.stderr
    assert table(model, "--alarms-only", input=text(rows))["row"].to_list() == list(range(2, 9))
    assert table(model, "--alarms-only", input=text(rows[:1])).height == 0


def test_calibration(model, tmp_path):
    normal = plant(600, 1)
    normal[:, 0] += 0.3
    found = table(model, "--calibrate", saved(tmp_path / "n.csv", text(normal)), input=text(normal))
    assert (found["spe"] > found["spe_limit"]).sum() == 6


def test_labels_and_names_stay_text(tmp_path):
    frame = pl.DataFrame(plant(300), schema=["=cmd()", *NAMES[1:]], orient="row")
    run("fit", "-", "-k", 2, "-o", tmp_path / "m.npz", input=frame.write_csv())
    new = frame[:1].with_columns(pl.col("=cmd()") + 5, verdict=pl.lit("@x\x1b[2J"))
    line = run("monitor", tmp_path / "m.npz", input=new.write_csv()).stdout.splitlines()[1]
    assert line.startswith("'@x\ufffd[2J,1,alarm,spe,'=cmd() ")


def test_a_garbled_row_neither_passes_nor_stops_it(model):
    rows = text(np.full((9, 6), 20.0)) + "20,20,x,20,20,20\n20,20\n20,20,20,20,20,20\n"
    found = table(model, "--learn", input=rows)
    assert found["verdict"][8:].to_list() == ["normal", "incomplete", "incomplete", "normal"]
    assert load(model).n_samples_seen_ == 1010


def test_it_learns_no_fault_unless_told(model):
    rows = plant(300, 1)
    rows[100:200, 2] += 3
    found = table(model, "--learn", input=text(rows))
    assert (found["verdict"][100:200] == "alarm").all()
    over = (found["verdict"] == "alarm").to_numpy()
    normal = rows[~over & (np.convolve(over, np.ones(8))[:300] < 4)]  # nor while 4 of 8 are over
    expected = PCA(2, scale=True).fit(np.vstack([plant(1000), normal]))
    np.testing.assert_allclose(load(model).explained_variance_, expected.explained_variance_)
    table(model, "--learn-alarms", input=text(rows))
    assert load(model).n_samples_seen_ == 1300 + len(normal)


def test_a_row_is_judged_before_it_is_learnt(model):
    rows = plant(21, 1)  # the model is solved again after 2% more rows
    found = table(model, "--learn-alarms", input=text(rows))
    earlier, later = (PCA(2, scale=True).fit(np.vstack([plant(1000), rows[:n]])) for n in (0, 20))
    np.testing.assert_allclose(found["t2"], np.append(earlier.t2(rows[:20]), later.t2(rows[20:])))


@pytest.mark.parametrize(("level", "most"), [(0.99, 0.04), (0.9, 0.26)])
def test_learning_follows_a_drift(tmp_path, level, most):
    IncrementalPCA(2, half_life=200).fit(plant(1000)).save(tmp_path / "m.npz")
    rows = plant(5000, 1)
    rows[:, 0] += np.linspace(0, 0.7, 5000)
    np.save(tmp_path / "rows.npy", rows)
    arguments = (tmp_path / "m.npz", tmp_path / "rows.npy", "--level", level)
    assert (table(*arguments)["verdict"][-2000:] == "alarm").mean() > 0.7
    assert (table(*arguments, "--learn")["verdict"][-2000:] == "alarm").mean() < most


def test_a_model_that_imputes_learns_too(tmp_path):
    IncrementalPCA("parallel", missing="impute").fit(plant(500)).save(tmp_path / "m.npz")
    rows = np.full((30, 6), 20.0)
    rows[3, 3] = np.nan
    assert table(tmp_path / "m.npz", "--learn", input=text(rows))["verdict"][3] == "incomplete"
    assert load(tmp_path / "m.npz").n_samples_seen_ == 529


def test_sparse_rows(tmp_path):
    rows = scipy.sparse.random_array((3000, 20), density=0.2, format="csr", rng=0)
    scipy.sparse.save_npz(tmp_path / "rows.npz", rows)
    online = IncrementalPCA(3).fit(rows)
    online.save(tmp_path / "m.npz")
    found = table(tmp_path / "m.npz", tmp_path / "rows.npz")
    np.testing.assert_array_equal(found["verdict"] == "alarm", online.alarms(rows))
    assert table(tmp_path / "m.npz", tmp_path / "rows.npz", "--learn").height == 3000


@pytest.mark.parametrize("learn", [[], ["--learn"]])
def test_a_live_pipe_is_answered_row_by_row(model, learn):
    command = [sys.executable, "-m", "eigenspace", "monitor", model, *learn]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        process.stdin.write(",".join(NAMES) + "\n20,20,20,20,20,20\n")
        assert process.stdout.readline().startswith("row,verdict")
        assert process.stdout.readline().startswith("1,normal")
        process.stdin.write("20,20,25.5,20,20,20\n")
        assert process.stdout.readline().startswith("2,alarm")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert "Of 2 rows, 1 raised an alarm" in process.stderr.read()
    assert not learn or load(model).n_samples_seen_ == 1001


def test_refusals(model, tmp_path):
    other = tmp_path / "other.npz"
    run("fit", WINE, "-k", 2, "--kernel", "rbf", "-o", other)
    assert "kernel model" in refusal("monitor", other, WINE)
    run("fit", "-", "-k", 3, "-o", other, input=text(plant(5)))
    assert "Pass --calibrate with" in refusal("monitor", other, input=text(plant(5)))
    PCA(2).fit(plant(100)).save(other)
    assert "cannot be updated" in refusal("monitor", other, "--learn", input=text(plant(5)))
    assert "--level" in refusal("monitor", model, "--level", 99, input=text(plant(5)))
    rows = saved(tmp_path / "rows.csv", text(plant(5)))
    assert "overwritten" in refusal("monitor", model, rows, "-o", rows)
