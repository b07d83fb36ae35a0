"""Merging models with landmarks, against the exact kernel PCA of all their rows."""

import functools

import numpy as np
import pandas as pd
import pytest
from kernel_reference import Reference, assert_same_scores, cloud, sparse_cloud
from numpy.testing import assert_allclose, assert_array_equal

from eigenspace import PCA, KernelPCA, load


def merged(parts, count=3, **options):
    return functools.reduce(KernelPCA.merge, [KernelPCA(count, **options).fit(X) for X in parts])


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "cosine"])
def test_it_is_exact_if_every_row_is_a_landmark(kernel):
    X = cloud(150)
    model, exact = (
        merged(np.split(X, [20, 90]), kernel=kernel, n_landmarks=150),
        Reference(kernel, X),
    )
    assert_allclose(model.eigenvalues_, exact.values[:3], rtol=1e-7)
    assert_allclose(model.explained_variance_ratio_, exact.ratios[:3], rtol=1e-7)
    assert_same_scores(model.transform(X), exact.scores(X, 3), 1e-6)
    assert model.n_samples_ == 150


def test_sparse_rows():
    X = sparse_cloud(120)
    model = merged([X[:50], X[50:]], kernel="rbf", n_landmarks=120)
    assert_allclose(model.eigenvalues_, Reference("rbf", X.toarray()).values[:3], rtol=1e-7)


@pytest.mark.parametrize("n_landmarks", [10, 40, 150])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_bound_holds_both_ways(n_landmarks, is_sorted):
    X = cloud(1200, 3)
    X = X[X[:, 0].argsort()] if is_sorted else X
    model = merged(np.split(X, 4), kernel="rbf", n_landmarks=n_landmarks)
    errors = np.abs(model.eigenvalues_ - Reference("rbf", X).values[:3])
    assert errors.max() <= model.diagnostics_.error_bound
    assert model.diagnostics_.error_estimate is None
    assert len(model.landmarks_) == n_landmarks
    assert n_landmarks < 150 or (errors < 1e-3 * model.eigenvalues_).all()


def test_a_merged_model_is_saved_and_updated(tmp_path):
    X = cloud(1500, 2)
    model = merged([X[:500], X[500:1000]], kernel="rbf", n_landmarks=120)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz").partial_fit(X[1000:])
    assert_allclose(loaded.eigenvalues_, Reference("rbf", X).values[:3], rtol=1e-5)
    bound = model.partial_fit(X[1000:]).diagnostics_.error_bound
    assert loaded.diagnostics_.error_bound == pytest.approx(bound, 1e-3)  # saving coarsens rounding


def test_rows_that_are_still_buffered_and_empty_models():
    X = cloud(620, 2)
    make = functools.partial(KernelPCA, 3, kernel="rbf", n_landmarks=120)
    few, many = make().partial_fit(X[:20]), make().fit(X[20:])
    before = many.eigenvalues_
    model = make().merge(few).merge(make()).merge(many)
    assert_allclose(model.eigenvalues_, Reference("rbf", X).values[:3], rtol=1e-5)
    assert_array_equal(many.eigenvalues_, before)
    assert few.n_samples_ == 20


@pytest.mark.parametrize("options", [{"gamma": "median"}, {"scale": True}])
def test_kernels_that_came_from_the_rows_are_refused(options):
    X = cloud(200)
    one, other = (KernelPCA(2, kernel="rbf", n_landmarks=20, **options).fit(x) for x in (X, 2 * X))
    with pytest.raises(ValueError, match="gave it a different kernel"):
        one.merge(other)
    assert one.n_samples_ == 200


def test_other_mismatches_are_named():
    X = pd.DataFrame(cloud(50, 2), columns=["a", "b"])
    model = KernelPCA(2, kernel="rbf", n_landmarks=9).fit(X)
    for other, message in [
        (KernelPCA(2, kernel="poly", n_landmarks=9).fit(X), "they differ in kernel"),
        (KernelPCA(2, kernel="rbf", n_landmarks=9).fit(X[["b", "a"]]), "column 0 is 'a' in one"),
        (KernelPCA(2, kernel="rbf").fit(X), "fitted without landmarks"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.merge(other)
    with pytest.raises(TypeError, match="cannot be merged with a PCA"):
        model.merge(PCA().fit(X))
    assert not hasattr(KernelPCA(), "merge")


@pytest.mark.parametrize("order", [1, -1])
def test_buffered_rows_elsewhere_get_landmarks_and_keep_their_names(order):
    X = np.vstack([cloud(300, 2), cloud(300, 2, seed=1) + 10])
    make = functools.partial(KernelPCA, 3, kernel="rbf", gamma=0.05, n_landmarks=60)
    parts = [make().fit(X[:300]), make().partial_fit(pd.DataFrame(X[300:], columns=["a", "b"]))]
    model = KernelPCA.merge(*parts[::order])
    assert_allclose(model.eigenvalues_, Reference("rbf", X, gamma=0.05).values[:3], rtol=1e-4)
    assert model.feature_names_in_.tolist() == ["a", "b"]


@pytest.mark.filterwarnings("ignore:The rbf kernel is degenerate")
def test_a_few_scattered_rows_do_not_take_the_landmarks_of_many():
    many, few = cloud(20_000, 4), 15 * cloud(60, 4, seed=1)
    options = {"kernel": "rbf", "gamma": 0.05, "n_landmarks": 60}
    together = KernelPCA(3, **options).fit(np.vstack([many, few]))
    assert_allclose(merged([many, few], **options).eigenvalues_, together.eigenvalues_, rtol=0.01)
