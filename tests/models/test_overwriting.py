"""Outputs replace neither a read-only file nor, if they are models, anything but a model."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import WINE, refusal, run, saved

from eigenspace import PCA, IncrementalPCA, KernelPCA, load
from eigenspace.io.atomic import atomic_folder
from eigenspace.models.file import require_replaceable

ROWS = np.random.default_rng(0).standard_normal((20, 3))


@pytest.fixture
def model(tmp_path):
    run("fit", WINE, "--scale", "-k", 2, "-o", tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("fit DATA -o", "a.npz"),
        ("fit DATA --kernel rbf -o", "a.npz"),
        ("fit DATA --scores", "a.csv"),
        ("fit DATA --report", "a.html"),
        ("transform MODEL DATA -o", "a.parquet"),
        ("reconstruct MODEL DATA -o", "a.npy"),
        ("monitor MODEL DATA -o", "a.csv"),
        ("merge MODEL -o", "a.npz"),
    ],
)
def test_a_read_only_file_is_refused(tmp_path, model, command, name):
    arguments = [{"DATA": WINE, "MODEL": model}.get(word, word) for word in command.split()]
    path = saved(tmp_path / name, "")
    path.chmod(0o444)
    assert f"{name}: it is read-only" in refusal(*arguments, path)
    assert not path.read_bytes()
    path.chmod(0o644)
    run(*arguments, path)
    assert path.read_bytes()


def test_a_read_only_model_is_neither_updated_nor_saved_over(tmp_path, model):
    before, link = model.read_bytes(), tmp_path / "link.npz"
    model.chmod(0o444)
    link.symlink_to(model)
    assert "read-only" in refusal("update", model, WINE)
    for path in (model, link):
        with pytest.raises(PermissionError, match="read-only"):
            PCA().fit(ROWS).save(path)
    assert model.read_bytes() == before


def test_a_read_only_folder_is_not_replaced(tmp_path):
    (folder := tmp_path / "out").mkdir(0o555)
    with pytest.raises(PermissionError, match="read-only"), atomic_folder(folder):
        pass


def test_refusals_come_before_any_work(tmp_path, model, monkeypatch):
    monkeypatch.setattr("eigenspace.pca.fit.fit", None)
    assert "not an eigenspace model" in refusal("fit", WINE, "-o", saved(tmp_path / "notes", "a"))
    model.chmod(0o444)
    assert "read-only" in refusal("fit", WINE, "-o", model)


@pytest.mark.parametrize("command", ["fit", "fit --kernel rbf", "merge"])
def test_a_command_saves_no_model_over_data(tmp_path, model, command):
    np.savez(path := tmp_path / "data.npz", rows=ROWS)
    arguments = [*command.split(), model if command == "merge" else WINE, "-o", path]
    before = path.read_bytes()
    assert "data.npz exists and is not an eigenspace model" in refusal(*arguments)
    assert path.read_bytes() == before
    path.unlink()
    run(*arguments)
    run(*arguments)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA, KernelPCA])
def test_python_saves_no_model_over_data(tmp_path, estimator):
    np.savez(path := tmp_path / "data.npz", rows=ROWS)
    before, fitted = path.read_bytes(), estimator(2).fit(ROWS)
    with pytest.raises(FileExistsError, match="Choose another name"):
        fitted.save(path)
    assert path.read_bytes() == before
    fitted.save(tmp_path / "other.npz")


def test_files_that_resemble_a_model_are_not_replaceable(tmp_path, model):
    np.savez(tmp_path / "a.npz", header=np.array(["x", "y", "z"]), rows=ROWS)
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as backup:
        backup.write(model, model.name)
    saved(tmp_path / "c.npz", (tmp_path / "b.npz").read_bytes()[:-100])
    for name in ("a.npz", "b.npz", "c.npz"):
        with pytest.raises(FileExistsError):
            require_replaceable(tmp_path / name)


def test_models_of_every_kind_are_replaceable(tmp_path, model):
    with np.load(model) as arrays:
        np.savez_compressed(tmp_path / "packed.npz", **dict(sorted(arrays.items())))
    for path in (tmp_path / "packed.npz", *Path(__file__).parents[1].glob("kept/*.npz")):
        require_replaceable(path)


def test_a_damaged_model_or_an_empty_file_is_replaced(model):
    whole = model.read_bytes()
    for content in (b"", whole[:50], whole[:-30], whole[:200] + bytes(100) + whole[300:]):
        run("fit", WINE, "-k", 1, "-o", saved(model, content))
        assert load(model).n_components_ == 1
