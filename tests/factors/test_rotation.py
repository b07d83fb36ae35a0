"""Rotated models, against R's figures and statsmodels."""

import numpy as np
import pytest
from reference import shared
from sklearn.datasets import load_wine
from statsmodels.multivariate.factor_rotation import rotate_factors

from eigenspace import PCA, IncrementalPCA, KernelPCA, RobustPCA, RotatedPCA, load, read
from eigenspace.factors.rotation import rotation_of

WINE = load_wine().data
METHODS = ["varimax", "quartimax", "promax", "oblimin"]


@pytest.fixture(scope="module")
def bfi():
    import pyreadstat

    return pyreadstat.read_sav(shared("bfi.sav"))[0].iloc[:, :25].dropna()


def test_bfi(bfi):
    pca = PCA(5, scale=True).fit(bfi)
    squares = [3.18459, 3.10002, 2.61904, 2.37797, 2.14776]
    np.testing.assert_allclose(pca.rotate().explained_variance_, squares, atol=5e-6)
    for method, published in ("promax", [0.329, 0.235, 0.225]), ("oblimin", [0.219, 0.207, 0.145]):
        sizes = np.abs(pca.rotate(method).component_correlations_[np.triu_indices(5, 1)])
        rounding, convergence = 5e-4, 1e-5  # R stops there, and 0.1445 is on the edge
        np.testing.assert_allclose(np.sort(sizes)[:-4:-1], published, atol=rounding + convergence)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("method", "theirs"),
    [("varimax", ["varimax"]), ("quartimax", ["quartimax"]), ("oblimin", ["quartimin"])],
)
def test_statsmodels(method, theirs, normalize):
    pca = PCA(4, scale=True).fit(WINE)
    lengths = np.linalg.norm(pca.loadings_, axis=1, keepdims=True) if normalize else 1
    expected = rotate_factors(pca.loadings_ / lengths, *theirs, algorithm="gpa")[0] * lengths
    found = pca.rotate(method, normalize=normalize).pattern_
    for column in found.T:
        assert min(np.abs(s * expected.T - column).max(axis=1).min() for s in (1, -1)) < 1e-4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [1, 3, 13])
def test_scores_pattern_and_structure_agree(method, k):
    pca = PCA(k, scale=True, whiten=True).fit(WINE)
    rotated = pca.rotate(method)
    scores = rotated.transform(WINE)
    both = np.corrcoef(WINE.T, scores.T)
    np.testing.assert_allclose(scores.std(axis=0, ddof=1), 1)
    np.testing.assert_allclose(rotated.structure_, both[:13, 13:], atol=1e-10)
    np.testing.assert_allclose(rotated.component_correlations_, both[13:, 13:], atol=1e-10)
    np.testing.assert_allclose(rotated.pattern_ @ both[13:, 13:], rotated.structure_, atol=1e-10)
    np.testing.assert_allclose(
        rotated.inverse_transform(scores), pca.inverse_transform(pca.transform(WINE))
    )
    assert rotated.explained_variance_.sum() == pytest.approx(pca.explained_variance_.sum())
    assert (np.diff(rotated.explained_variance_) <= 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_many_components_recover_a_simple_structure(method):
    k, rng = 40, np.random.default_rng(0)
    simple = np.kron(np.diag(np.linspace(1.2, 1, k)), [[1], [0.8], [0.6]])
    mixed = simple @ np.linalg.qr(rng.normal(size=(k, k)))[0]
    np.testing.assert_allclose(mixed @ rotation_of(mixed, method), simple, atol=1e-7)


@pytest.mark.parametrize("method", ["promax", "oblimin"])
def test_one_large_column_does_not_merge_the_components(method):
    pca = PCA(3).fit(WINE / WINE.std(axis=0) * np.append(np.ones(12), 10))
    rotated = pca.rotate(method)
    assert rotated.explained_variance_.sum() == pytest.approx(pca.explained_variance_.sum())
    assert np.abs(np.triu(rotated.component_correlations_, 1)).max() < 0.8


def test_the_search_ends_on_nearly_collinear_spectra():
    pca = PCA(10).fit(np.loadtxt(shared("octane.csv"), delimiter=",", skiprows=1))
    total = pca.rotate("quartimax").explained_variance_.sum()
    assert total == pytest.approx(pca.explained_variance_.sum())


def test_units_and_constant_columns_do_not_matter():
    expected = PCA(3).fit(WINE[:, :4]).rotate("promax").pattern_
    for unit in (1e-100, 1e100):
        rows = np.column_stack([WINE[:, :4], np.ones(len(WINE))]) * unit
        found = PCA(3).fit(rows).rotate("promax").pattern_ / unit
        np.testing.assert_allclose(found, np.vstack([expected, np.zeros(3)]), atol=1e-7)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, RobustPCA])
def test_a_saved_rotation_fits_again(kind, tmp_path):
    rotated = kind(3, scale=True).fit(WINE).rotate("oblimin", normalize=True)
    rotated.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert (type(loaded), type(loaded.estimator)) == (RotatedPCA, kind)
    np.testing.assert_allclose(loaded.transform(WINE), rotated.transform(WINE), atol=1e-12)
    np.testing.assert_allclose(loaded.fit_transform(WINE), rotated.transform(WINE), atol=1e-8)


def test_rows_stored_by_columns():
    data = read(shared("hapmap3.bed"))
    rotated = RotatedPCA(PCA(3, scale="binomial", missing="mean")).fit(data)
    np.testing.assert_allclose(np.cov(rotated.transform(data).T), np.eye(3), atol=1e-3)


def test_refusals():
    with pytest.raises(ValueError, match="too correlated"):
        PCA(3).fit(WINE).rotate("promax")
    with pytest.raises(ValueError, match="one of 'varimax'"):
        PCA(2).fit(WINE).rotate("equamax")
    with pytest.raises(ValueError, match="'estimator' parameter"):
        RotatedPCA(KernelPCA()).fit(WINE)
