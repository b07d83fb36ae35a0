"""Types, the version, logging and progress."""

import logging
import runpy
import tomllib
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from command import run

import eigenspace
from eigenspace import PCA, IncrementalPCA, KernelPCA, load, progress, read
from eigenspace.estimators import typed
from eigenspace.factors.rotation import METHODS
from eigenspace.kernel_pca import settings as kernel_settings
from eigenspace.kernels.functions import KERNELS
from eigenspace.pca import settings
from eigenspace.preprocess.steps import STEPS

HERE = Path(__file__).parent
TALL = np.random.default_rng(0).standard_normal((100_000, 30))


def test_the_typed_program_runs():
    assert runpy.run_path(str(HERE / "typed_program.py"))["main"]() > 0


@pytest.mark.parametrize(
    ("literal", "choices"),
    [
        (typed.Rule, settings.RULES),
        (typed.Solver, settings.SOLVERS),
        (typed.Missing, settings.MISSING),
        (typed.KernelSolver, kernel_settings.SOLVERS),
        (typed.KernelName, KERNELS),
        (typed.Step, STEPS),
        (typed.Rotation, METHODS),
    ],
)
def test_the_literals_are_the_choices(literal, choices):
    assert set(get_args(literal)) == set(choices)


def test_load_checks_the_kind(tmp_path):
    PCA(1).fit(TALL[:9]).save(tmp_path / "m.npz")
    with pytest.raises(TypeError, match="holds a PCA, not a KernelPCA"):
        load(tmp_path / "m.npz", KernelPCA)


def test_the_version():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    assert eigenspace.__version__ == project["version"]
    assert run("--version").stdout == f"eigenspace {project['version']}\n"


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, KernelPCA])
def test_a_fit_is_logged_only_on_request(kind, caplog):
    kind(2).fit(TALL[:50])
    assert not caplog.records
    with caplog.at_level(logging.INFO, "eigenspace"):
        solver = kind(2).fit(TALL[:50]).diagnostics_.solver
    (message,) = caplog.messages
    assert message.startswith(f"{kind.__name__} fitted 50 rows of 30 columns")
    assert f"{solver} solver" in message


@pytest.mark.parametrize(
    "work",
    [
        lambda _: PCA(2).fit_transform(TALL),
        lambda _: PCA(2).fit(TALL.reshape(100, -1)),
        lambda _: KernelPCA(2, kernel="rbf").fit(TALL[:1500]),
        lambda path: np.save(path, TALL) or IncrementalPCA(2).fit(read(path)),
    ],
)
def test_each_pass_is_reported_up_to_its_end(work, tmp_path):
    passes = {}
    with progress(lambda number, done: passes.setdefault(number, []).append(done)):
        work(tmp_path / "rows.npy")
    assert list(passes) == list(range(1, len(passes) + 1)) != []
    assert all(done == sorted(done) and done[-1] == 1 for done in passes.values())
    passes.clear()
    work(tmp_path / "rows.npy")
    assert not passes


def test_batches_have_no_known_length_and_a_callback_can_stop_the_fit():
    def stop(number, done):
        raise TimeoutError(number, done)

    with progress(stop), pytest.raises(TimeoutError) as error:
        PCA(2).fit(iter([TALL] * 20))
    assert error.value.args == (1, None)


def test_the_bar(capsys):
    with progress():
        PCA(2).fit(TALL)
    printed = capsys.readouterr()
    assert "Pass 1" in printed.err
    assert not printed.out
