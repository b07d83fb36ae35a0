"""`KernelPCA` as an estimator: decoding, files, refusals and scikit-learn's protocol."""

import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from kernel_reference import NAMED, Reference, cloud, sparse_cloud
from sklearn.datasets import load_digits, make_circles
from sklearn.decomposition import KernelPCA as SklearnKernelPCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from eigenspace import PCA, KernelPCA, load

X = cloud(60)


@estimator_checks.parametrize_with_checks(
    [
        KernelPCA(),
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        KernelPCA(2, kernel="rbf", n_landmarks=15),
        KernelPCA(2, kernel="precomputed"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
    ],
)
@pytest.mark.parametrize("n_landmarks", [None, 15])
def test_checks_of_names_and_output(check, n_landmarks):
    getattr(estimator_checks, check)("KernelPCA", KernelPCA(kernel="rbf", n_landmarks=n_landmarks))


def test_it_has_every_argument_and_attribute_of_scikit_learn():
    theirs, ours = (inspect.signature(cls).parameters for cls in (SklearnKernelPCA, KernelPCA))
    assert all(ours[name].default == theirs[name].default for name in theirs)
    theirs, ours = (
        cls(kernel="rbf", fit_inverse_transform=True).fit(X)
        for cls in (SklearnKernelPCA, KernelPCA)
    )
    for name in (name for name in dir(theirs) if not name.startswith("_")):
        if hasattr(theirs, name):
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
    assert "KernelPCA" in ours._repr_html_()


def test_circles_come_apart():
    points, ring = make_circles(400, factor=0.3, noise=0.05, random_state=0)
    pipeline = make_pipeline(KernelPCA(3, kernel="rbf", gamma="median"), LogisticRegression())
    assert cross_val_score(pipeline, points, ring).min() == 1


@pytest.mark.parametrize("n_landmarks", [None, 300])
def test_decoding_removes_more_noise_than_pca(n_landmarks):
    rng = np.random.default_rng(0)
    clean = rng.permutation(load_digits().data / 16)[:1200]
    noisy = clean + rng.normal(0, 0.25, clean.shape)

    def error(model):
        rebuilt = model.fit(noisy[:900]).inverse_transform(model.transform(noisy[900:]))
        return np.mean((rebuilt - clean[900:]) ** 2)

    ours = KernelPCA(32, kernel="rbf", gamma="median", fit_inverse_transform=True)
    ours.set_params(n_landmarks=n_landmarks)
    assert error(ours) < 0.85 * min(error(PCA(k)) for k in (8, 12, 16, 24, 32))


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("kernel", "n_landmarks"), [*((name, None) for name in NAMED), ("rbf", 40), ("linear", 40)]
)
def test_decoding_restores_the_mean_and_the_units(kernel, n_landmarks, learned):
    rows = cloud(200, 3) * [1, 100, 1e-3] + [50, -1e9, 7]
    model = KernelPCA(8, kernel=kernel, scale=True, n_landmarks=n_landmarks, alpha=0.1)
    rebuilt = model.inverse_transform(
        model.set_params(fit_inverse_transform=learned).fit_transform(rows)
    )
    errors = (rebuilt - rows) / rows.std(axis=0)
    saw_every_row = learned or not n_landmarks
    assert np.abs(errors.mean(axis=0)).max() < (1e-8 if saw_every_row else 0.05)
    lost = 0.2 if kernel == "cosine" else 0.05 if saw_every_row else 0.1  # cosines lose the length
    assert (errors**2).mean() < lost


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("law", ["lognormal", "normal"])
def test_the_landmarks_alone_decode_skewed_rows_to_their_mean(tmp_path, law, count):
    rows = getattr(np.random.default_rng(0), law)(size=(5000, 3))
    KernelPCA(count, kernel="rbf", n_landmarks=50).fit(rows).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    errors = (model.inverse_transform(model.transform(rows)) - rows) / rows.std(axis=0)
    assert np.abs(errors.mean(axis=0)).max() < 0.06
    assert (errors**2).mean() < (0.75 if law == "lognormal" else 0.55)


@pytest.mark.parametrize("alpha", [0, 1e-6, 1e-3])
def test_a_small_alpha_does_not_blow_up(alpha):
    train, new = np.split(np.random.default_rng(0).normal(size=(600, 3)), [400])
    model = KernelPCA(2, kernel="rbf", gamma=0.2, alpha=alpha).fit(train)
    assert np.mean((model.inverse_transform(model.transform(new)) - new) ** 2) < 0.55


def test_sparse_rows_decode_as_dense_ones():
    sparse, model = sparse_cloud(80), KernelPCA(5, kernel="rbf")
    found, expected = (
        model.inverse_transform(model.fit_transform(rows)) for rows in (sparse, sparse.toarray())
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_scores_far_from_all_rows_decode_to_their_middle():
    rebuilt = KernelPCA(2, kernel="rbf").fit(X + 50).inverse_transform([[1e3, -1e3]])
    np.testing.assert_allclose(rebuilt[0], X.mean(axis=0) + 50, atol=0.1)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        *(({"kernel": name, "scale": True}, X) for name in NAMED),
        ({"kernel": "rbf", "gamma": "median"}, pd.DataFrame(X.astype("f4")).add_prefix("x")),
        ({"kernel": "poly", "scale": True}, sparse_cloud(60)),
        ({"kernel": "rbf", "n_landmarks": 9, "fit_inverse_transform": True}, X),
    ],
)
def test_a_saved_model_comes_back(tmp_path, options, rows):
    model = KernelPCA(3, **options).fit(rows)
    model.save(tmp_path / "model.npz")
    again, scores = load(tmp_path / "model.npz"), model.transform(rows)
    assert (type(again), again.get_params()) == (KernelPCA, model.get_params())
    assert again.diagnostics_ == model.diagnostics_
    np.testing.assert_array_equal(again.transform(rows), scores)
    np.testing.assert_array_equal(again.inverse_transform(scores), model.inverse_transform(scores))
    np.testing.assert_array_equal(again.explained_variance_ratio_, model.explained_variance_ratio_)


@pytest.mark.parametrize(
    ("name", "damage"),
    [("rows_indices", lambda a: a + 500), ("bias", lambda a: a[1:]), ("scale", np.negative)],
)
def test_a_damaged_file_is_refused(tmp_path, name, damage):
    KernelPCA(3, kernel="rbf").fit(sparse_cloud(30)).save(path := tmp_path / "model.npz")
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {name: damage(arrays[name])})
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_callable_kernel_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="callable kernel cannot be saved"):
        KernelPCA(2, kernel=np.dot).fit(X).save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def test_the_model_owns_its_rows():
    rows = X.copy()
    model = KernelPCA(2, kernel="rbf").fit(rows)
    rows[:] = 0
    np.testing.assert_array_equal(model.X_fit_, X)


@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_rows_with_gaps_can_be_dropped(n_landmarks):
    model, rows = KernelPCA(2, kernel="rbf", n_landmarks=n_landmarks, missing="drop"), X.copy()
    rows[0, 1] = np.nan
    expected, scores = model.fit_transform(X[1:]), model.fit_transform(rows)
    np.testing.assert_allclose(scores, np.vstack([[np.nan] * 2, expected]), atol=1e-12)
    assert np.isnan(model.inverse_transform(scores)).sum() == 6


@pytest.mark.parametrize("gamma", [0, -1.0, np.nan, np.inf, "mean", True, [1.0]])
def test_a_bad_gamma(gamma):
    with pytest.raises(ValueError, match="'gamma' parameter must be a positive, finite number"):
        KernelPCA(kernel="rbf", gamma=gamma).fit(X)


LOPSIDED = Reference("rbf", cloud(400)).K
LOPSIDED[3, 390] += 0.01


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"kernel": "precomputed"}, X, "must be a square matrix, and this one is 60 × 6"),
        ({"kernel": "precomputed"}, LOPSIDED, r"not symmetric: .* \(3, 390\)"),
        ({"kernel": "precomputed", "n_landmarks": 2}, np.eye(3), "Cannot use n_landmarks"),
        ({"kernel": lambda x, y: x[0] * y[1]}, X, "callable kernel is not symmetric"),
        ({"kernel": lambda x, y: x @ y + (x[0] == X[40, 0])}, X, r"not symmetric: .*40"),
        ({"kernel": "precomputed"}, np.zeros((30_000, 2)), "must be a square matrix"),
        (
            {"kernel": "precomputed", "fit_inverse_transform": True},
            np.eye(3),
            "Cannot fit_inverse_transform with a precomputed kernel",
        ),
        ({"kernel": "rbf"}, X * np.nan, "missing='drop' or, without a kernel,"),
        ({"kernel": lambda x, y: x * y}, X, "one number for two rows"),
        ({"kernel": lambda x, y: np.nan}, X, "gives NaN"),
        ({"kernel": lambda x, y: np.tanh(x @ y), "n_landmarks": 20}, X, "positive semidefinite"),
        ({"kernel": "sigmoid", "n_landmarks": 9}, X, "positive semidefinite"),
        ({"kernel": "poly", "coef0": -1, "n_landmarks": 9}, X, "positive semidefinite"),
        ({"kernel": "poly", "degree": 2.5}, X, "gives NaN"),
        ({"kernel": "poly", "degree": 400}, 9 * X, "too large"),
        ({"kernel": "poly", "gamma": "median"}, X, "is a distance"),
        ({"kernel": "gauss"}, X, "'kernel' parameter must be one of"),
        ({"n_components": 0}, X, "'n_components' parameter"),
        ({"n_components": 9, "n_landmarks": 5}, X, "more than n_landmarks"),
        ({"missing": "impute"}, X, "does not impute"),
        ({"kernel": "rbf"}, X[:1], "1 sample"),
        ({"kernel": "rbf", "n_components": 2}, np.zeros((100_001, 1)), "100,000 rows.*n_landmarks"),
        ({"kernel": "rbf"}, np.zeros((20_001, 1)), "at most 1,000 with n_components"),
    ],
)
def test_clear_errors(options, rows, message):
    with pytest.raises(ValueError, match=message):
        KernelPCA(**options).fit(rows)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("kernel", NAMED)
def test_an_infinite_new_value_is_named(kernel, form):
    new = cloud(700)
    new[650, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 650, column 2"):
        KernelPCA(2, kernel=kernel).fit(X).transform(form(new))
