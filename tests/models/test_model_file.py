"""Saving and loading."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted

from eigenspace import PCA, load

TABLE = pd.DataFrame(planted(50, 4) + 1.7e9, columns=["a", "b", "größe", "d"])


@pytest.fixture
def saved(tmp_path):
    PCA(2, scale=True).fit(TABLE).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, header=(), **arrays):
    with np.load(path) as stored:
        contents = dict(stored)
    contents["header"] = json.dumps(json.loads(str(contents["header"])) | dict(header))
    np.savez(path, **{name: a for name, a in (contents | arrays).items() if a is not None})


@pytest.mark.parametrize("X", [TABLE, planted(6, 30).astype("f4")])
def test_the_same_estimator_comes_back(tmp_path, X):
    pca = PCA(np.int64(3), whiten=True, scale=True, ddof=0, random_state=4).fit(X)
    pca.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is PCA
    assert loaded.get_params() == pca.get_params()
    assert loaded.diagnostics_ == pca.diagnostics_
    assert loaded.components_.dtype == pca.components_.dtype
    assert_array_equal(loaded.transform(X), pca.transform(X))
    assert_array_equal(loaded.score_samples(X), pca.score_samples(X))
    assert os.listdir(tmp_path) == ["model"]  # noqa: PTH208


def test_numpy_alone_can_use_it(saved):
    with np.load(saved, allow_pickle=False) as file:
        header = json.loads(str(file["header"]))
        centred = TABLE.to_numpy() - file["mean"] - file["mean_remainder"]
        scores = centred / file["scale"] @ file["components"].T
    assert (header["format"], header["version"]) == ("eigenspace", 2)
    assert header["columns"] == list(TABLE.columns)
    assert_allclose(scores, load(saved).transform(TABLE), atol=1e-12)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        PCA(1).fit(TABLE).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_a_private_file_stays_private(saved):
    saved.chmod(0o600)
    load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_newer_file(saved):
    rewrite(saved, {"version": 3})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        load(saved)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: None,
        lambda file: file.write(b"a,b\n1,2\n"),
        lambda file: np.save(file, np.eye(2)),
        lambda file: np.savez(file, x=np.eye(2)),
        lambda file: np.savez(file, header=np.array([{}], dtype=object)),
    ],
)
def test_a_foreign_file(saved, write):
    with saved.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not an eigenspace model"):
        load(saved)


@pytest.mark.parametrize(
    "change",
    [
        {"scale": None},
        {"scale": np.zeros(4)},
        {"components": np.eye(3)},
        {"mean": np.full(4, np.nan)},
        {"header": {"columns": ["a"]}},
        {"header": {"parameters": {"speed": 11}}},
    ],
)
def test_inconsistent_contents(saved, change):
    rewrite(saved, **change)
    with pytest.raises(ValueError, match="damaged"):
        load(saved)


def test_damage_is_reported_or_harmless(saved):
    whole, expected = saved.read_bytes(), load(saved).transform(TABLE)
    rng, messages = np.random.default_rng(0), []
    for trial in range(400):
        damaged, place = bytearray(whole), rng.integers(len(whole))
        damaged[place] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged if trial % 4 else whole[:place])
        try:
            scores = load(saved).transform(TABLE)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert_array_equal(scores, expected)
    assert len(messages) > 300
    assert all("not an eigenspace model" in message for message in messages)
