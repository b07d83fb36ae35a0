"""The commands on a model for each key, and alarms as they are operated."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from command import facts, refusal, run
from numpy.testing import assert_allclose
from reference import planted, reference

from eigenspace import PCA, GroupedPCA, load, read

COLUMNS = list("uvwx")


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.vstack([planted(100, 4, seed=unit) * unit + 10 * unit**2 for unit in (1, 2, 3)])
    frame = pd.DataFrame(X, columns=COLUMNS).assign(unit=np.repeat([1, 2, 3], 100))
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    frame = frame.assign(at=pd.date_range("2024", periods=300, freq="min"))
    for name, rows in {"all": frame, "early": frame[:120], "late": frame[120:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    return frame


def variances(found):
    return [own["explained_variance"] for own in sorted(found["keys"], key=lambda k: str(k["key"]))]


def table(*arguments, input=None):
    return pd.read_csv(io.StringIO(run(*arguments, input=input).stdout))


EXPECTED = np.outer([1, 4, 9], [1, 0.5])


def test_fit_transform_and_show(frame):
    found = facts("fit", "all.csv", "--by", "unit", "-k", 2, "-o", "m.npz", "--scores", "s.csv")
    assert_allclose(variances(found), EXPECTED)
    scores, own = table("transform", "m.npz", "all.csv"), frame["unit"] == 2
    pd.testing.assert_frame_equal(scores, pd.read_csv("s.csv"))
    assert_allclose(scores[own][["PC1", "PC2"]], PCA(2).fit_transform(frame[own][COLUMNS]))
    assert_allclose(load("m.npz").transform(frame.drop(columns="at")), scores[["PC1", "PC2"]])
    assert_allclose(load("m.npz").transform(read("all.csv")), scores[["PC1", "PC2"]])
    assert "300 rows, 4 columns, 3 keys" in run("show", "m.npz").stdout
    assert_allclose(facts("show", "m.npz", "--key", 3)["explained_variance"], EXPECTED[2])
    assert [own["judged"] for own in facts("show", "m.npz", "all.csv")["keys"]] == [100] * 3
    assert "'9' is unknown" in refusal("show", "m.npz", "--key", 9)
    assert "a model for each key" in refusal("reconstruct", "m.npz", "all.csv")
    assert "--kernel does not go" in refusal("fit", "all.csv", "--by", "unit", "--kernel", "rbf")
    assert "no column 'machine'" in refusal("fit", "all.csv", "--by", "machine")


def test_update_and_merge_count_each_row_once(frame):
    for name in ("early", "late", "early"):
        found = facts("update", "m.npz", f"{name}.csv", "--by", "unit", "-k", 2)
    assert_allclose(variances(found), EXPECTED)
    for name in ("early", "late"):
        GroupedPCA(2).fit(read(f"{name}.csv"), groups="unit").save(f"{name}.npz")
    assert_allclose(variances(facts("merge", "early.npz", "late.npz", "-o", "both.npz")), EXPECTED)
    assert "count twice" in refusal("merge", "m.npz", "late.npz", "-o", "both.npz")
    assert "started with lags = 0" in refusal("update", "m.npz", "all.csv", "--lags", 1)


def test_a_half_life_in_event_time_and_lags(frame):
    options = ["--time", "at", "--half-life", 3600, "--ddof", 0, "--lags", 1, "-k", 2]
    X = frame[COLUMNS].to_numpy()
    found = facts("update", "m.npz", "all.csv", "--exclude", "unit", *options)
    expected = reference(np.hstack([X[1:], X[:-1]]), 2 ** (np.arange(299) / 60), ddof=0)[0][:2]
    assert_allclose(variances(found), [expected])


def test_json_lines_in_and_out(frame):
    run("fit", "all.csv", "--by", "unit", "-k", 2, "-o", "m.npz")
    normal = {"unit": 2, "u": 40, "v": 40, "w": 40, "x": 40}
    rows = [normal, normal | {"v": 90.5}, normal | {"unit": "new"}, normal | {"w": "n.d."}]
    lines = [*map(json.dumps, rows), "{broken", json.dumps(normal | {"v": 90.5})]
    result = run("monitor", "m.npz", "--json", "--rule", "2/5", input="\n".join(lines) + "\n")
    found = list(map(json.loads, result.stdout.splitlines()))
    verdicts = ["normal", "warning", "unknown key", "incomplete", "unknown key", "alarm"]
    assert [row["verdict"] for row in found] == verdicts
    assert found[-1]["suspects"].startswith("v ")
    text = frame.to_json(orient="records", lines=True, double_precision=15, date_format="iso")
    assert_allclose(
        variances(facts("update", "j.npz", "--by", "unit", "-k", 2, input=text)), EXPECTED
    )
    run("transform", "m.npz", "all.csv", "-o", "s.jsonl")
    assert pd.read_json("s.jsonl", lines=True).shape == (300, 4)


def test_a_monitor_learns_each_key(frame):
    run("fit", "early.csv", "--by", "unit", "-k", 2, "-o", "m.npz")
    verdicts = table("monitor", "m.npz", "late.csv", "--learn")["verdict"]
    run("monitor", "m.npz", "late.csv", "--learn")
    assert load("m.npz").n_samples_.sum() == 120 + (verdicts == "normal").sum()


@pytest.mark.parametrize("by", [["--by", "unit"], ["--label", "unit"]])
def test_calibrated_limits_stay_in_the_model(frame, by):
    run("fit", "early.csv", *by, "-k", 2, "-o", "m.npz")
    run("calibrate", "m.npz", "late.csv", "--level", 0.8)
    verdicts = table("monitor", "m.npz", "late.csv")
    assert (verdicts["spe"] > verdicts["spe_limit"]).mean() == pytest.approx(0.2, abs=0.02)
    run("update", "m.npz", "late.csv")
    assert_allclose(table("monitor", "m.npz", "late.csv")["spe_limit"], verdicts["spe_limit"])


def test_a_run_rule_on_one_model(frame):
    run("fit", "all.csv", "--label", "unit", "-k", 2, "-o", "m.npz")
    over = table("monitor", "m.npz", "all.csv", "--level", 0.7)["verdict"] == "alarm"
    found = table("monitor", "m.npz", "all.csv", "--level", 0.7, "--rule", "2/3")["verdict"]
    assert list(found == "alarm") == list(over.rolling(3, 1).sum() >= 2)
    assert "--rule option must be" in refusal("monitor", "m.npz", "all.csv", "--rule", "4/3")
