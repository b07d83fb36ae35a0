"""A pickle holds the versioned archive, and names no class of ours but the estimator's."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import assert_contract, planted
from sklearn.pipeline import Pipeline

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, migrate

X = planted(700, 6) + 3
KEPT = Path(__file__).parents[1] / "kept"


def product(x, y, power):
    return (x @ y) ** power


def restored(estimator):
    """The estimator after a round trip, in which only its own class may be looked up."""

    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("eigenspace") or name == type(estimator).__name__
            return super().find_class(module, name)

    return Strict(io.BytesIO(pickle.dumps(estimator))).load()


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "estimator",
    [
        PCA(2, scale=True, random_state=np.random.RandomState(0)),
        IncrementalPCA(2, half_life=50),
        IncrementalPCA(2, max_rank=4),
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        KernelPCA(2, kernel="rbf", n_landmarks=9),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_fitted_estimator(estimator, container):
    rows = container(X[:80])
    fitted = restored(estimator).fit(rows)
    assert_allclose(restored(fitted).transform(rows), fitted.transform(rows), atol=1e-12)
    assert restored(fitted).diagnostics_ == fitted.diagnostics_


@pytest.mark.parametrize("n_landmarks", [None, 4])
def test_a_callable_kernel(n_landmarks):
    model = KernelPCA(2, kernel=product, kernel_params={"power": 2}, n_landmarks=n_landmarks)
    twin = restored(model.fit(X[:20]))
    if n_landmarks:
        model.partial_fit(X[20:30]), twin.partial_fit(X[20:30])
    assert_allclose(twin.transform(X[:5]), model.transform(X[:5]))


@pytest.mark.parametrize("n_first", [1, 30, 600])
def test_a_landmark_stream_resumes_with_its_sample(n_first):
    model = KernelPCA(2, kernel="rbf", n_landmarks=9, fit_inverse_transform=True)
    twin = restored(model.partial_fit(X[:n_first]).partial_fit(X[:2]))
    scores = model.partial_fit(X).transform(X)
    assert_allclose(twin.partial_fit(X).transform(X), scores, atol=1e-10)
    assert_allclose(twin.inverse_transform(scores), model.inverse_transform(scores), atol=1e-8)


@pytest.mark.parametrize("max_rank", [None, 6])
@pytest.mark.parametrize("weight", [0, 1])
def test_a_stream_that_cannot_be_solved_yet(max_rank, weight):
    online = IncrementalPCA(3, max_rank=max_rank).partial_fit(X[:1], sample_weight=weight)
    assert_contract(restored(online).partial_fit(X[1:]), X[1 - weight :])


def test_a_column_that_is_still_empty_can_come_back():
    first = np.column_stack([X[:50, :5], np.full(50, np.nan)])
    online = IncrementalPCA(2, missing="drop").partial_fit(first)
    assert not online.components_[:, 5].any()
    assert_contract(restored(online).partial_fit(X[50:]), X[50:])


def test_the_advice_on_k_survives():
    pca = PCA(2).fit(X)
    assert str(restored(pca).how_many()) == str(pca.how_many())


def test_a_pickle_of_a_later_format_is_refused():
    content = pickle.dumps(PCA(2).fit(X)).replace(b'"version": 2', b'"version": 9')
    with pytest.raises(ValueError, match="Upgrade eigenspace"):
        pickle.loads(content)


def test_an_old_pipeline_from_joblib():
    pipeline = migrate(KEPT / "pipeline-v1.joblib")
    assert isinstance(pipeline, Pipeline)
    pca = restored(pipeline[-1])
    assert_allclose(pca.components_, migrate(KEPT / "pca-v1.pkl").components_)


class Subclass(PCA):
    def __init__(self, n_components=2, extra=1):
        super().__init__(n_components)
        self.extra = extra


def test_a_subclass_with_parameters_of_its_own(tmp_path):
    fitted = Subclass(extra=5).fit(X)
    assert restored(fitted).extra == 5
    fitted.save(tmp_path / "model.npz")
    for model in (restored(fitted), load(tmp_path / "model.npz")):
        assert_contract(model, X)
