"""The dense eigensolvers against closed forms, planted spectra and mpmath."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import SPECTRA, exact_variances, planted, standardized

from eigenspace.eigen.dense import Eigensystem, Tridiagonal, strongest_rows


def graded_columns():
    return planted(30, 8) * 10.0 ** np.array([0, -9, 6, -3, 12, -12, 3, 9])


@pytest.mark.parametrize("count", [1, 3, 20, 64])
def test_tridiagonal_reduction_finds_the_eigenpairs_of_a_permuted_laplacian(count):
    order = np.random.default_rng(0).permutation(64)
    laplacian = 2 * np.eye(64) - np.eye(64, k=1) - np.eye(64, k=-1)
    angles = np.arange(64, 64 - count, -1) * np.pi / 65
    modes = np.sin(np.outer(angles, order + 1)) * np.sqrt(2 / 65)
    values, vectors = Tridiagonal(laplacian[np.ix_(order, order)]).leading(count)
    assert_allclose(values, 2 - 2 * np.cos(angles), atol=1e-13, rtol=0)
    assert_allclose(np.abs(vectors @ modes.T), np.eye(count), atol=1e-11, rtol=0)


@pytest.mark.parametrize(
    ("size", "precision", "error"),
    [(20, "float64", 1e-9), (150, "float64", 1e-9), (450, "float64", 1e-9), (450, "float32", 1e-4)],
)
@pytest.mark.parametrize("name", SPECTRA)
def test_finds_a_planted_spectrum_as_more_pairs_are_requested(name, size, precision, error):
    spectrum = SPECTRA[name](size)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    matrix = (rotation * spectrum) @ rotation.T
    system = Eigensystem(matrix.copy(), precision)
    for count in (3, 9):
        values, vectors = system.leading(count).part(0, count)
        assert_allclose(values, spectrum[:count], rtol=error)  # null eigenvalues are exactly 0
        assert_allclose(vectors @ vectors.T, np.eye(count), atol=error, rtol=0)
        assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=error, rtol=0)


def test_eigenvalues_of_a_graded_matrix_keep_their_relative_accuracy():
    X = graded_columns()
    assert_allclose(Eigensystem(np.cov(X.T)).leading(8).values, exact_variances(X), rtol=1e-9)


def test_strongest_rows_of_graded_columns_keep_their_relative_accuracy():
    X = graded_columns()
    factor, lost = strongest_rows(standardized(X), 7)
    assert_allclose([*np.sum(factor**2, axis=1), lost], exact_variances(X), rtol=1e-9)


@pytest.mark.parametrize("scale", [None, np.geomspace(0.1, 10, 12)], ids=["raw", "scaled"])
def test_strongest_rows_are_the_truncated_svd(scale):
    rows, divisor = planted(9, 12), 1 if scale is None else scale
    _, singular, directions = np.linalg.svd(rows / divisor)
    factor, lost = strongest_rows(rows, 4, scale)
    assert_allclose(
        np.abs(factor / divisor @ directions.T), np.eye(4, 12) * singular[:4, None], atol=1e-12
    )
    assert_allclose(lost, singular[4] ** 2, rtol=1e-12)
