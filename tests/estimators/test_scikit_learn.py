"""`PCA` as a scikit-learn estimator."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from reference import SOLVERS
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from eigenspace import PCA, IncrementalPCA, RobustPCA, RotatedPCA, SparsePCA, TruncatedSVD, load

WINE, CULTIVAR = load_wine(as_frame=True, return_X_y=True)
VARIANTS = [RobustPCA, RotatedPCA, SparsePCA, TruncatedSVD]


@estimator_checks.parametrize_with_checks(
    [
        IncrementalPCA(),
        PCA(),
        *(kind() for kind in VARIANTS),
        *(PCA(svd_solver=s) for s in SOLVERS[1:]),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA, *VARIANTS])
def test_checks_of_names_and_output(check, estimator):
    getattr(estimator_checks, check)(estimator.__name__, estimator())


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA, SparsePCA, TruncatedSVD])
def test_it_has_every_argument_and_attribute(estimator):
    peer = getattr(sklearn.decomposition, estimator.__name__)
    theirs, ours = (inspect.signature(cls).parameters for cls in (peer, estimator))
    assert all(ours[name].default == theirs[name].default for name in theirs)
    public = {name for name in dir(peer().fit(WINE)) if not name.startswith("_")}
    assert public <= set(dir(estimator().fit(WINE)))


@pytest.mark.parametrize("kind", VARIANTS)
def test_files_and_pickles_hold_the_whole_model(kind, tmp_path):
    model = RotatedPCA(PCA(3), "promax") if kind is RotatedPCA else kind(3, preprocess="log1p")
    model.fit(WINE).save(tmp_path / "model.npz")
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    for twin in load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert repr(twin) == repr(model)
        np.testing.assert_allclose(twin.transform(WINE), model.transform(WINE), atol=1e-10)
        for name in names:
            np.testing.assert_equal(getattr(twin, name), getattr(model, name))


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(PCA(scale=True), LogisticRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 4]}).fit(WINE, CULTIVAR)
    assert search.best_params_ == {"pca__n_components": 4}
    assert search.best_score_ > 0.9


def test_weights_are_routed():
    weights = np.resize([1, 5], len(WINE))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            PCA(2, scale=True).set_fit_request(sample_weight=True),
            LogisticRegression().set_fit_request(sample_weight=False),
        ).fit(WINE, CULTIVAR, sample_weight=weights)
    np.testing.assert_allclose(pipeline[0].mean_, np.average(WINE, axis=0, weights=weights))


def test_output_as_a_frame():
    scores = PCA(2).set_output(transform="pandas").fit_transform(WINE[5:9])
    assert list(scores.columns) == ["pca0", "pca1"]
    pd.testing.assert_index_equal(scores.index, WINE.index[5:9])


def test_a_pickle_holds_the_model_once():
    pca = PCA(3).fit(WINE.astype("f4"))
    size = len(pickle.dumps(pca))
    scores = pca.transform(WINE), pca.components_
    assert len(pickle.dumps(pca)) == size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pca)).transform(WINE), scores[0])


def test_a_notebook_can_show_it():
    assert "PCA" in PCA(2).fit(WINE)._repr_html_()
