"""No array in a model file or a pickle is a row of the data, or gives one away."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse
from command import run
from numpy.testing import assert_allclose
from reference import SOLVERS, assert_contract, assert_no_row, planted

from eigenspace import PCA, IncrementalPCA, load
from eigenspace.backend.precision import PRODUCT_ROUNDING


def pickled_arrays(estimator):
    found = []

    class Spy(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                found.append(value)
            return NotImplemented

    Spy(io.BytesIO()).dump(estimator)
    return found


def saved_arrays(path):
    with np.load(path) as file:
        return [file[name] for name in file if name != "header"]


@pytest.mark.parametrize("seed", range(60))
def test_any_fit_or_stream(tmp_path, seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([3, 20, 200, 300]), rng.choice([6, 13, 260 if seed % 5 == 0 else 7])
    X = rng.uniform(20, 120, (n, d)).astype(rng.choice(["f8", "f4", "u1", "i8"]))
    weights = [None, rng.integers(1, 4, n), 1 + 999 * np.eye(n)[1]][rng.integers(3)]
    rows = scipy.sparse.csr_array(X) if seed % 7 == 0 else X
    options = {"scale": bool(rng.integers(2)), "center": bool(rng.integers(4))}
    shape = {"max_rank": [None, 3][rng.integers(2)], "half_life": [None, 50][rng.integers(2)]}
    online = IncrementalPCA(2, **options, **shape)
    for part in (slice(0, 1), slice(1, n)):
        online.partial_fit(rows[part], sample_weight=None if weights is None else weights[part])
        if part.stop == 1 and seed % 2:
            online.transform(X)  # this model's mean is the first row
    for model in (
        online,
        IncrementalPCA(2, **options, **shape).fit(rows, sample_weight=weights),
        PCA(2, svd_solver=rng.choice(SOLVERS), **options).fit(rows, sample_weight=weights),
    ):
        assert_no_row(pickled_arrays(model), X)
        restored = pickle.loads(pickle.dumps(model))
        model.save(tmp_path / "model.npz")
        assert_no_row(saved_arrays(tmp_path / "model.npz"), X)
        assert_allclose(restored.transform(X), model.transform(X), atol=1e-3)


@pytest.mark.parametrize("command", ["fit", "update"])
def test_a_model_of_the_command(tmp_path, command):
    X, data, path = planted(100, 6) + 9, tmp_path / "rows.npy", tmp_path / "model.npz"
    np.save(data, X)
    run(*(("fit", data, "-o", path) if command == "fit" else ("update", path, data)))
    assert_no_row(saved_arrays(path), X)
    with np.load(path) as file:  # this once was 1 + z² of the first row
        growth = file["stream_rounding"] / file["stream_squares"] / PRODUCT_ROUNDING["float64"]
    assert_allclose(growth, 16)
    run("update", path, data, "--again")
    assert_contract(load(path), np.vstack([X, X]))


def test_signs_follow_the_last_read_through_a_pickle():
    online = IncrementalPCA(1, half_life=4)
    for angle in np.linspace(0, 2 * np.pi, 100):
        axis = np.array([np.cos(angle), np.sin(angle)])
        online = pickle.loads(pickle.dumps(online.partial_fit([axis, -axis])))
        assert online.components_[0] @ axis > 0.7
