"""`eigenspace update` and `eigenspace merge`."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import facts, invoke, refusal, run
from numpy.testing import assert_allclose
from reference import assert_contract, planted, reference

from eigenspace import PCA, IncrementalPCA, load
from eigenspace.cli.checkpoints import Updater
from eigenspace.io import streams as pipes

TABLE = pd.DataFrame(planted(300, 80) + 1e6).add_prefix("x")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(3):
        TABLE[100 * number : 100 * number + 100].to_csv(f"{number}.csv", index=False)


def assert_model_of(path, rows, k=3, **options):
    model = load(path)
    assert model.n_samples_seen_ == len(rows)
    assert_allclose(model.explained_variance_, reference(rows, **options)[0][:k], rtol=1e-9)


@pytest.mark.parametrize("start", [("update", "m.npz", "0.csv"), ("fit", "0.csv", "-o", "m.npz")])
def test_updates_give_the_batch_model(start):
    run(*start, "-k", 3, "--scale")
    TABLE[100:200].iloc[:, ::-1].to_csv("1.csv", index=False)  # columns are found by name
    run("update", "m.npz", "1.csv")
    assert facts("update", "m.npz", "2.csv")["n_rows"] == 300
    assert_model_of("m.npz", TABLE, scale=True)
    assert facts("show", "m.npz")["n_components"] == 3
    assert load("m.npz").partial_fit(TABLE).n_samples_seen_ == 600


def test_checkpoints_do_not_disturb_forgetting():
    run("update", "m.npz", "0.csv", "1.csv", "-k", 3, "--half-life", 50, "--every", 0)
    run("update", "m.npz", "2.csv", "-k", 4)
    expected = IncrementalPCA(4, half_life=50).fit(TABLE)
    assert_allclose(load("m.npz").explained_variance_, expected.explained_variance_, rtol=1e-9)


def test_a_low_rank_model_reports_its_bound():
    assert "off by at most" in run("update", "m.npz", "0.csv", "-k", 3, "--max-rank", 10).stdout
    found = facts("update", "m.npz", "1.csv", "2.csv")
    shortfall = reference(TABLE)[0][:3] - found["explained_variance"]
    assert 0 < shortfall.min() < shortfall.max() < found["diagnostics"]["error_bound"]


def test_models_from_every_entry_point_merge():
    run("fit", "0.csv", "-o", "a.npz")
    run("update", "b.npz", "1.csv")
    IncrementalPCA(2).partial_fit(TABLE[200:]).save("c.npz")
    assert facts("merge", "a.npz", "b.npz", "c.npz", "-k", 3, "-o", "all.npz")["n_rows"] == 300
    assert_model_of("all.npz", TABLE)


def test_refusals_say_why_and_change_nothing(tmp_path):
    run("update", "m.npz", "0.csv")
    run("update", "scaled.npz", "1.csv", "--scale")
    TABLE[:5].to_csv("wide.csv", index=False)
    run("fit", "wide.csv", "--solver", "dual", "-o", "wide.npz")
    PCA(2).fit(TABLE).save("plain.npz")
    TABLE.drop(columns="x7").to_csv("fewer.csv", index=False)
    TABLE.mask(TABLE.iloc[-1, 3] == TABLE, np.inf).to_csv("bad.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.npz")}
    for arguments, reason in [
        (("update", "wide.npz", "1.csv"), "dual solver"),
        (("update", "plain.npz", "1.csv"), "without the covariance matrix"),
        (("update", "m.npz", "1.csv", "--scale"), "started with scale = False"),
        (("update", "m.npz", "1.csv", "--half-life", 9), "started with half_life = None"),
        (("update", "m.npz", "fewer.csv"), "x7"),
        (("update", "m.npz", "1.csv", "bad.csv"), "line 301, column 'x3'"),
        (("update", "0.csv", "1.csv"), "not an eigenspace model"),
        (("merge", "m.npz", "scaled.npz", "-o", "out.npz"), "scale=True"),
        (("merge", "m.npz", "wide.npz", "-o", "out.npz"), "cannot be updated"),
        (("merge", "m.npz", "m.npz", "-o", "out.npz"), "twice"),
        (("merge", "m.npz", "scaled.npz", "-o", "m.npz"), "is an input"),
    ]:
        assert reason in refusal(*arguments)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.npz")} == before


@pytest.fixture
def start():
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "eigenspace", "update", "m.npz", "-k", "3", *arguments]
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, text=True, **ends))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def send(process, rows, header=False):
    process.stdin.write(rows.to_csv(index=False, header=header))
    process.stdin.flush()


def wait_for_rows(count):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if load("m.npz").n_samples_seen_ == count:
                return
        except FileNotFoundError:
            pass
        time.sleep(0.05)
    pytest.fail(f"no checkpoint of {count} rows")


def test_a_quiet_pipe_is_checkpointed_and_survives_a_kill(start):
    process = start("--every", "0.05")
    send(process, TABLE[:100], header=True)
    wait_for_rows(100)
    send(process, TABLE[100:])
    process.kill()
    process.wait()
    n_rows = load("m.npz").n_samples_seen_
    assert_model_of("m.npz", TABLE[:n_rows])
    (draft := Path(".m.npz.0123abcd.tmp")).touch()
    run("update", "m.npz", "0.csv", "--again")
    assert not draft.exists()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_saves_all_whole_rows(start, name):
    process = start("--every", "3")
    send(process, TABLE[:100], header=True)
    wait_for_rows(100)
    send(process, TABLE[100:])
    process.stdin.write(TABLE[:1].to_csv(index=False, header=False)[:-15])  # cut in a number
    process.stdin.flush()
    time.sleep(1)
    process.send_signal(signal.Signals[name])
    assert "300 rows were added" in process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert_model_of("m.npz", TABLE)


def test_a_bad_row_in_a_pipe_keeps_what_came_before(start):
    process = start("--every", "0")
    send(process, TABLE[:100], header=True)
    wait_for_rows(100)
    errors = process.communicate("1,2,3\n", timeout=60)[1]
    assert process.returncode == 1
    assert "first 100 rows were added" in errors


def test_two_writers_lose_no_rows(start):
    writers = [start("--every", "0"), start("--every", "0")]
    for step, begin in enumerate(range(0, 300, 30)):
        send(writers[step % 2], TABLE[begin : begin + 30], header=step < 2)
        if step % 2:
            wait_for_rows(begin + 30)
    for writer in writers:
        writer.communicate(timeout=60)
    assert_model_of("m.npz", TABLE)


def test_rows_are_rescued_if_the_model_is_replaced(start, tmp_path):
    process = start("--every", "0")
    send(process, TABLE[:100], header=True)
    wait_for_rows(100)
    PCA(2).fit(TABLE).save("m.npz")
    errors = process.communicate(TABLE[100:120].to_csv(index=False, header=False), timeout=60)[1]
    assert "was replaced" in errors
    assert_model_of(next(tmp_path.glob("m.unsaved-*.npz")), TABLE[100:120])


def test_a_checkpoint_waits_until_there_are_rows_enough(start):
    process = start("--every", "0", "--ddof", "50")
    send(process, TABLE[:20], header=True)
    time.sleep(2.5)
    process.communicate(TABLE[20:].to_csv(index=False, header=False), timeout=60)
    assert_model_of("m.npz", TABLE, ddof=50)


def test_the_model_keeps_its_way_with_gaps():
    TABLE.mask(TABLE.iloc[0, 3] == TABLE).to_csv("gap.csv", index=False)
    run("fit", "gap.csv", "-k", 2, "--missing", "impute", "-o", "m.npz")
    assert facts("update", "m.npz", "gap.csv", "--again")["n_rows"] == 599
    assert load("m.npz").missing == "impute"
    run("update", "strict.npz", "0.csv", "--missing", "error")
    assert "NaN" in refusal("update", "strict.npz", "gap.csv")


@pytest.mark.parametrize(
    "bad", ["1,2", "1,x,1", "1,inf,1", "1,NA,1", "1,1e200,1", "1,2,-1", '1,"2"3,1', '1,"2,1']
)
@pytest.mark.parametrize("place", [37, 100])
def test_a_bad_row_in_a_pipe_costs_no_row_of_its_batch(bad, place):
    rows = TABLE[["x0", "x1"]].assign(w=1)[:100]
    lines = rows.to_csv(index=False).splitlines()
    lines.insert(place + 1, bad)
    options = ["-k", 2, "--weights", "w", "--missing", "error"]
    result = invoke("update", "m.npz", *options, input="\n".join(lines))
    assert result.exit_code == 1
    assert f"The first {place} rows were added" in result.stderr
    assert_model_of("m.npz", rows[["x0", "x1"]][:place], k=2)


@pytest.mark.parametrize("piped", [False, True])
def test_gaps_are_judged_over_the_whole_run(piped, monkeypatch):
    monkeypatch.setattr(pipes, "_MOST_PIECES", 1)  # so that a pipe has many batches
    holed = TABLE.assign(x7=TABLE["x7"].where(TABLE.index >= 200))
    holed[:200].to_csv("gaps.csv", index=False)
    data, text = ([], holed.to_csv(index=False)) if piped else (["gaps.csv", "2.csv"], None)
    run("update", "m.npz", "0.csv", "-k", 3)
    message = refusal("update", "m.npz", *data, "--every", 0, input=text)
    assert "200 of 300 rows have missing values, in 'x7'" in message
    assert load("m.npz").n_samples_seen_ == (200 if piped else 100)


def test_the_count_of_dropped_rows_goes_on_after_a_fit():
    holed = TABLE.assign(x7=TABLE["x7"].where(TABLE.index >= 7))
    holed.to_csv("gaps.csv", index=False)
    run("fit", "gaps.csv", "-k", 2, "-o", "m.npz")
    assert "14 rows had missing values" in run("update", "m.npz", "gaps.csv", "--again").stdout
    for rank in (None, 5):
        online = IncrementalPCA(2, max_rank=rank, missing="drop").fit(holed).partial_fit(holed)
        assert "14 rows had missing values" in online.diagnostics_.missing


@pytest.mark.parametrize("last", ["Total,9,9,", "r,1,2,7", "r\xe9,1,2,"])
def test_a_row_that_a_pipe_refuses_is_not_learned(last):
    rows = pd.DataFrame(planted(20_000, 2), ["r"] * 20_000, ["x", "y"])
    text = rows.assign(spare=np.nan).to_csv() + last
    assert "line 20002" in refusal(
        "update", "m.npz", "--encoding", "utf-8", input=text.encode("cp1252")
    )
    assert_model_of("m.npz", rows)


def test_a_signal_among_files_saves_the_rows_that_were_read(monkeypatch):
    add = Updater.add

    def interrupted(updater, block):
        signal.raise_signal(signal.SIGTERM)
        add(updater, block)

    monkeypatch.setattr(Updater, "add", interrupted)
    result = invoke("update", "m.npz", "0.csv", "1.csv", "2.csv", "-k", 3)
    assert result.exit_code == 128 + signal.SIGTERM
    n_rows = load("m.npz").n_samples_seen_
    assert n_rows < 300
    assert f"The first {n_rows} rows were added" in result.stderr
    assert_model_of("m.npz", TABLE[:n_rows])


def test_a_model_of_the_fit_command_is_updated_in_python(tmp_path):
    X, path = planted(300, 6) + 9, tmp_path / "model.npz"
    for number, part in enumerate(np.split(X, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    run("fit", tmp_path / "0.npy", "-k", 3, "--scale", "-o", path)
    load(path).save(path)  # keeps the summary
    assert_contract(IncrementalPCA(2, scale=True).merge(load(path)), X[:100], scale=True)
    pca = load(path).truncate(2).partial_fit(X[100:200])
    assert type(pca) is PCA
    assert_contract(pca, X[:200], scale=True)
    pca.save(path)
    run("update", path, tmp_path / "0.npy", tmp_path / "2.npy")
    assert load(path).n_components_ == 2
    assert_contract(load(path), X, scale=True)
    assert not hasattr(pca.fit(X), "partial_fit")
