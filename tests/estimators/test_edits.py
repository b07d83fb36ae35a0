"""Assigned and edited attributes, imported models and routing, beside scikit-learn's own."""

import copy
import pickle

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import eigenspace
from eigenspace import PCA, GroupedPCA, IncrementalPCA, KernelPCA, SparsePCA, load, read

rng = np.random.default_rng(0)
X = rng.standard_normal((80, 6)) @ rng.standard_normal((6, 6)) + 5
FRAME = pd.DataFrame(X, columns=list("abcdef"))
EDITS = [
    "p.components_ *= -1",
    "p.components_[1] *= -1",
    "p.components_ = -p.components_",
    "axis = p.components_.T; axis /= axis.std()",
    "np.copyto(p.components_, p.components_[::-1].copy())",
    "np.asarray(p.components_)[0, 0] = 3",
    "row = p.components_[0]; p.transform(X); row *= 2; del row",
    "C = p.components_.copy(); p.components_ = C; p.transform(X); C[0] += 1",
    "p.components_ = p.components_[1:]; p.explained_variance_ = p.explained_variance_[1:]",
    "p.n_components_ = 2; p.components_ = p.components_[:2]; "
    "p.explained_variance_ = p.explained_variance_[:2]",
    "p.mean_ = np.zeros(6)",
    "p.mean_ += 1",
    "p.explained_variance_[0] = 2",
    "p.explained_variance_ratio_ *= 100",
]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PCA", {}),
        ("PCA", {"whiten": True}),
        ("IncrementalPCA", {"whiten": True, "batch_size": 80}),
        ("TruncatedSVD", {}),
    ],
)
def test_an_edit_works_as_in_scikit_learn(name, options, edit):
    if "mean_" in edit and name == "TruncatedSVD":
        edit = "p.singular_values_ += 1"
    ours, theirs = (getattr(m, name)(3, **options).fit(X) for m in (eigenspace, decomposition))
    ours.transform(X)
    for p in (ours, theirs):
        exec(edit, {"p": p, "np": np, "X": X})
    expected = theirs.transform(X)
    for twin in (pickle.loads(pickle.dumps(ours)), copy.copy(ours), ours):
        assert_allclose(twin.transform(X), expected, atol=1e-9)
        assert_allclose(twin.transform(X[:1]), expected[:1], atol=1e-9)
        assert_allclose(twin.inverse_transform(expected), theirs.inverse_transform(expected))
        for attribute in ("components_", "explained_variance_"):
            assert_allclose(getattr(twin, attribute), getattr(theirs, attribute))
        assert twin.explained_variance_ratio_.max() > 1 or "ratio" not in edit
    assert_allclose(ours.fit(X).transform(X), theirs.fit(X).transform(X), atol=1e-9)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
def test_edits_are_saved_and_exported(kind, tmp_path):
    pca = kind(3, scale=True).fit(X)
    pca.mean_[:], pca.scale_[0] = 1, 7
    pca.components_[2] *= -1
    expected = (X - 1) / pca.scale_ @ pca.components_.T
    pca.save(tmp_path / "m.npz")
    assert_allclose(load(tmp_path / "m.npz").transform(X), expected)
    assert_allclose(pca.to_sklearn().transform(X), expected)
    assert_allclose(pca.truncate(2).transform(X), expected[:, :2])
    assert pca.limits().spe > 0
    pca.singular_values_ *= 2
    with pytest.warns(UserWarning, match="singular_values_ were not saved"):
        pca.save(tmp_path / "m.npz")


def test_likelihoods_follow_the_edits():
    ours, theirs = PCA(3).fit(X), decomposition.PCA(3).fit(X)
    for pca in (ours, theirs):
        pca.noise_variance_ /= 2
        pca.mean_ += 0.5
        pca.explained_variance_ *= 2
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert_allclose(ours.get_covariance(), theirs.get_covariance())


def test_new_signs_cost_nothing_else():
    rows = (X + 1000).astype(np.float32)
    pca = IncrementalPCA(3).fit(rows).calibrate(rows)
    scores, limits, components = pca.transform(rows), pca.limits(), pca.components_.copy()
    pca.components_ *= -1
    assert_array_equal(pca.transform(rows), -scores)
    assert pca.limits() == limits
    assert_allclose(pca.partial_fit(rows).components_, -components, atol=1e-4)


def test_an_array_that_was_read_belongs_to_one_estimator_and_one_fit():
    pca = IncrementalPCA(3).fit(X)
    held, twin, expected = pca.components_, copy.copy(pca), pca.transform(X)
    assert pca.components_ is held
    held[0] *= -1
    assert_array_equal(twin.transform(X), expected)
    pca.fit(X)
    held *= 5
    assert_array_equal(pca.transform(X), expected)


@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA", "TruncatedSVD"])
def test_attributes_in_place_of_a_fit(name):
    theirs, ours = getattr(decomposition, name)(3).fit(FRAME), getattr(eigenspace, name)(3)
    ours.n_features_in_ = 6
    with pytest.raises(NotFittedError):
        ours.transform(FRAME)
    for attribute in ours._editable & vars(theirs).keys():
        setattr(ours, attribute, getattr(theirs, attribute))
    assert_allclose(make_pipeline(ours).transform(FRAME), theirs.transform(FRAME))
    del ours.feature_names_in_
    assert not hasattr(ours, "feature_names_in_")
    assert_allclose(pickle.loads(pickle.dumps(ours)).transform(X), theirs.transform(FRAME))


@pytest.mark.parametrize(
    ("estimator", "edit", "use", "message"),
    [
        (PCA(3), "p.mean_ = [1, 2]", "p.transform(X)", r"mean_ has the shape \(2,\)"),
        (PCA(3), "p.components_[0, 0] = np.nan", "p.transform(X)", "finite"),
        (PCA(3), "p.scale_[0] = 0", "p.transform(X)", "positive"),
        (PCA(3), "p.n_components_ = 2", "p.transform(X)", "use truncate"),
        (PCA(3), "p.components_ *= 2", "p.spe(X)", "orthonormal"),
        (PCA(3), "p.components_ = np.eye(6)[:2]", "p.t2(X)", "variances"),
        (PCA(3, whiten=True), "p.components_ = np.eye(6)[:2]", "p.transform(X)", "Whitening"),
        (PCA(3), "", "p.loadings_ *= 2", "read-only"),
        (PCA(3), "", "p.diagnostics_ = None", "read-only"),
        (IncrementalPCA(3), "p.mean_ += 1", "p.partial_fit(X)", "cannot be updated"),
        (IncrementalPCA(3), "p.mean_ += 1", "type(p)().merge(p)", "cannot be updated"),
        (IncrementalPCA(3), "", "p.var_[0] = 1", "read-only"),
        (SparsePCA(3), "p.components_ *= 2", "p.transform(X)", "only new signs"),
        (KernelPCA(3), "", "p.eigenvectors_ *= -1", "read-only"),
    ],
)
def test_an_edit_that_cannot_work_is_an_error_each_time(estimator, edit, use, message):
    exec(edit, names := {"p": estimator.fit(X), "np": np, "X": X})
    for _ in range(2):
        with pytest.raises((ValueError, AttributeError), match=message):
            exec(use, names)


@pytest.mark.parametrize("fit", [SparsePCA(3).fit, lambda rows: PCA(3).fit(rows).rotate("promax")])
def test_signs_and_means_of_rotated_and_sparse_models(fit):
    model = fit(X)
    expected = model.transform(X) * [1, -1, 1]
    model.components_[1] *= -1
    model.mean_ += 2
    assert_allclose(model.transform(X + 2), expected)
    assert_allclose(model.inverse_transform(expected), expected @ model.components_ + model.mean_)


def test_another_array_library():
    rows = array_api_strict.asarray(X)
    pca = PCA(3).fit(rows)
    scores = np.from_dlpack(pca.transform(rows))
    pca.components_[0, :] *= -1
    with pytest.warns(UserWarning, match="leaves the model unchanged"):
        assert_array_equal(np.from_dlpack(pca.transform(rows)), scores)
    pca.components_ *= -1
    assert_allclose(np.from_dlpack(pca.transform(rows)), -scores)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA"])
@pytest.mark.parametrize("scaler", [None, {}, {"with_mean": False}, {"with_std": False}])
def test_from_sklearn(name, whiten, scaler, tmp_path):
    theirs = getattr(decomposition, name)(3, whiten=whiten)
    theirs = theirs if scaler is None else make_pipeline(StandardScaler(**scaler), theirs)
    scores = theirs.fit(FRAME).transform(FRAME)
    PCA.from_sklearn(theirs).save(tmp_path / "m.npz")
    ours, last = load(tmp_path / "m.npz", PCA), theirs if scaler is None else theirs[-1]
    assert_allclose(ours.transform(FRAME), scores, atol=1e-12)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    for attribute in ("explained_variance_ratio_", "singular_values_"):
        assert_allclose(getattr(ours, attribute), getattr(last, attribute))
    assert list(ours.feature_names_in_) == list(FRAME)


@pytest.mark.parametrize("rows", [X, X[:5]])
def test_an_imported_model_monitors_as_a_fitted_one(rows):
    imported, fitted = PCA.from_sklearn(decomposition.PCA(2).fit(rows)), PCA(2).fit(rows)
    for method in ("t2", "spe", "score_samples"):
        assert_allclose(getattr(imported, method)(X), getattr(fitted, method)(X))
    with pytest.raises(ValueError, match="normal="):  # scikit-learn keeps no dropped eigenvalues
        imported.limits()
    normal = X + rng.standard_normal(X.shape)
    assert_allclose(*(m.limits(0.9, normal=normal)[:2] for m in (imported, fitted)))
    assert imported.report(rows).findings


def test_what_is_not_imported():
    for other in (KernelPCA(2), make_pipeline(MinMaxScaler(), decomposition.PCA())):
        with pytest.raises(TypeError, match="from_arrays"):
            PCA.from_sklearn(other.fit(X))
    with pytest.raises(NotFittedError):
        PCA.from_sklearn(decomposition.PCA())


@pytest.mark.parametrize(("dtype", "offset", "error"), [("f8", 1e9, 1e-9), ("f4", 1e5, 1e-4)])
def test_from_arrays(dtype, offset, error):
    components, scale = rng.standard_normal((2, 6)), rng.uniform(1, 2, 6)
    rows, mean = (X + offset).astype(dtype), np.full(6, offset + 5.1)
    pca = PCA.from_arrays(components.tolist(), mean, scale=scale)
    assert_allclose(pca.transform(rows), (rows - mean) / scale @ components.T, atol=error)
    assert_allclose(PCA.from_arrays(components).transform(X), X @ components.T)
    assert np.isnan(pca.singular_values_).all()
    with pytest.raises(ValueError, match="n_samples"):
        PCA.from_arrays(np.eye(6)[:2], explained_variance=[2, 1]).how_many()
    with pytest.raises(ValueError, match="shape"):
        PCA.from_arrays(components, mean[:5])


@pytest.mark.parametrize(
    "name", ["PCA", "IncrementalPCA", "KernelPCA", "RobustPCA", "SparsePCA", "TruncatedSVD"]
)
def test_weights_for_another_step_pass_by(name):
    weights, step = np.resize([1, 5], len(X)), getattr(eigenspace, name)(2)
    with sklearn.config_context(enable_metadata_routing=True):
        last = LinearRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(step, last).fit(X, X[:, 0], sample_weight=weights)
    assert_allclose(pipeline[0].transform(X), sklearn.clone(step).fit(X).transform(X))


def test_a_vector_column_and_a_plain_array_stand_for_each_other(tmp_path):
    (frame := pl.DataFrame({"v": X})).write_parquet(tmp_path / "v.parquet")
    for data in (frame, read(tmp_path / "v.parquet")):
        assert_allclose(PCA(2).fit(data).transform(X), PCA(2).fit(X).transform(frame))
    with pytest.warns(UserWarning, match="feature names"):
        PCA(2).fit(FRAME).transform(X)


@pytest.mark.parametrize(
    ("options", "message"), [({"preprocess": "l2"}, "preprocess"), ({"scale": True}, "scale_")]
)
def test_assigned_arrays_leave_no_argument_without_effect(options, message):
    pca = PCA(2, **options)
    pca.components_, pca.mean_ = np.eye(2, X.shape[1]), X.mean(axis=0)
    with pytest.raises(ValueError, match=message):
        pca.transform(X)


def test_an_attribute_that_is_held_follows_the_edit_of_another():
    pca = PCA(3).fit(X)
    held = pca.explained_variance_
    pca.components_ = pca.components_[[2, 1]]
    pca.transform(X)
    np.testing.assert_allclose(pca.explained_variance_, held[[2, 1]])


def test_an_assigned_list_is_watched():
    pca = PCA(2).fit(X)
    pca.mean_ = mean = [0.0] * X.shape[1]
    before = pca.transform(X)
    mean[0] = 5
    np.testing.assert_allclose(pca.transform(X), before - 5 * pca.components_[:, 0])


def test_an_equal_value_is_no_edit():
    pca = PCA(2, ddof=0).fit(X).calibrate(X)
    limits, singular_values = pca.limits(), pca.singular_values_.copy()
    pca.mean_, pca.n_samples_ = pca.mean_.copy(), pca.n_samples_
    assert pca.limits() == limits
    np.testing.assert_array_equal(pca.singular_values_, singular_values)


def test_the_arrays_of_a_grouped_model_are_read_only():
    fleet = GroupedPCA(2).fit(X, groups=np.arange(len(X)) % 2)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "n_samples_"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(fleet, name)[0] = 0
