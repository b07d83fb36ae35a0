"""The command's defaults for a kernel, and the warning about a degenerate one."""

import numpy as np
import pandas as pd
import pytest
from command import WINE, facts, run
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from sklearn import datasets

from eigenspace import KernelPCA, load

TABLE = pd.read_csv(WINE).drop(columns="cultivar")
NOISE = np.random.default_rng(0).standard_normal((300, 4))


@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_the_command_takes_the_median_bandwidth_and_10_components(tmp_path, kernel, metric):
    distances, centring = pdist(TABLE, metric), np.eye(178) - 1 / 178
    matrix = np.exp(-squareform(distances) / np.median(distances))
    expected = np.linalg.eigvalsh(centring @ matrix @ centring)[::-1][:10]
    assert not run("fit", WINE, "--kernel", kernel, "-o", tmp_path / "m.npz").stderr
    assert_allclose(load(tmp_path / "m.npz").eigenvalues_, expected, 1e-9)
    approximate = facts("fit", WINE, "--kernel", kernel, "--landmarks", 100)
    assert approximate["gamma"] == pytest.approx(1 / np.median(distances))
    assert approximate["n_components"] == 10


@pytest.mark.parametrize(
    ("rows", "options", "count"),
    [
        (6, "rbf", 5),
        (6, "rbf --landmarks 50", 5),
        (300, "rbf --landmarks 7", 7),
        (300, "linear", 4),
        (300, "cosine --landmarks 50", 4),
        (300, "poly", 10),
        (300, "sigmoid", 10),
        (300, "rbf -k 30", 30),
    ],
)
def test_the_default_count_has_no_null_components(tmp_path, rows, options, count):
    np.save(path := tmp_path / "rows.npy", NOISE[:rows])
    eigenvalues = facts("fit", path, "--kernel", *options.split())["eigenvalues"]
    assert len(eigenvalues) == np.count_nonzero(eigenvalues) == count


def test_many_rows_need_no_dense_solver(tmp_path):
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).standard_normal((8000, 13)))
    assert facts("fit", path, "--kernel", "rbf")["diagnostics"]["solver"] == "krylov"


@pytest.mark.parametrize("landmarks", [(), ("--landmarks", 40)])
@pytest.mark.parametrize(("gamma", "shape"), [(0.1, "the identity"), (1e-10, "constant")])
def test_the_command_names_a_degenerate_gamma(gamma, shape, landmarks):
    arguments = ("fit", WINE, "--kernel", "rbf", "--json", *landmarks)
    (warning,) = run(*arguments, "--gamma", gamma).stderr.splitlines()
    assert f"nearly {shape}. Pass --gamma median." in warning
    assert "use --scale" in warning
    assert not run(*arguments, "--gamma", "median").stderr


@pytest.mark.parametrize("n_landmarks", [None, 40])
@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
@pytest.mark.parametrize(
    ("kernel", "unit", "shape"),
    [
        ("rbf", 1, "the identity"),
        ("rbf", 1e-6, "constant"),
        ("laplacian", 10, "the identity"),
        ("laplacian", 1e-6, "constant"),
    ],
)
def test_python_keeps_its_default_and_warns_once(kernel, unit, shape, form, n_landmarks):
    rows = form(TABLE.to_numpy() * unit)
    estimator = KernelPCA(3, kernel=kernel, n_landmarks=n_landmarks)
    with pytest.warns(UserWarning, match=f"nearly {shape}. Pass gamma='median'") as caught:
        estimator.fit(rows).transform(rows)
    assert [warning.filename for warning in caught] == [__file__]
    assert estimator.gamma_ == 1 / 13
    assert estimator.set_params(gamma="median").fit(rows).explained_variance_ratio_[0] > 0.25


@pytest.mark.parametrize(("kernel", "gamma"), [("sigmoid", None), ("poly", 1e-14)])
def test_a_constant_kernel_of_products_is_named(kernel, gamma):
    with pytest.warns(UserWarning, match="nearly constant. Leave out gamma, and use scale=True"):
        KernelPCA(2, kernel=kernel, gamma=gamma).fit(TABLE)
    assert KernelPCA(2, kernel=kernel, scale=True).fit(TABLE).eigenvalues_[0] > 1


def test_a_stream_warns_when_it_is_solved():
    estimator = KernelPCA(2, kernel="rbf", n_landmarks=20).partial_fit(TABLE)
    with pytest.warns(UserWarning, match="nearly the identity"):
        estimator.transform(TABLE)
    estimator.transform(TABLE)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "sigmoid"])
def test_ordinary_data_gives_no_warning(kernel):
    loaders = (datasets.load_iris, datasets.load_breast_cancer, datasets.load_digits)
    wide = np.random.default_rng(0).standard_normal((50, 5000))
    equal = np.full((30, 3), 0.1)
    for rows in (*(loader().data for loader in loaders), TABLE, NOISE, NOISE[:2], wide, equal):
        for n_landmarks in [None] if kernel == "sigmoid" else [None, 1, 30]:
            KernelPCA(1, kernel=kernel, scale=True, n_landmarks=n_landmarks).fit(rows)


def test_a_narrow_kernel_that_joins_neighbours_gives_no_warning():
    KernelPCA(2, kernel="rbf", gamma=100).fit(datasets.make_moons(200, random_state=0)[0])
