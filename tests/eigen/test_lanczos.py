"""Block Lanczos on operators whose eigenpairs are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import SPECTRA

from eigenspace.backend.precision import TOLERANCES, Tolerance
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.lanczos import Krylov, Lanczos, StalledError

SIZE = 300
TOLERANCE = Tolerance(value=1e-10, angle=1e-7)


def solver(matrix, **options):
    none = Eigenpairs(np.empty(0), matrix[:0])
    return Krylov(
        lambda rows: rows @ matrix, none, matrix.trace(), TOLERANCE, 4, step_seconds=1e-3, **options
    )


def test_finds_the_eigenpairs_of_the_laplacian():
    laplacian = 2 * np.eye(SIZE) - np.eye(SIZE, k=1) - np.eye(SIZE, k=-1)
    angles = np.arange(SIZE, SIZE - 3, -1) * np.pi / (SIZE + 1)
    modes = np.sin(np.outer(angles, np.arange(1, SIZE + 1))) * np.sqrt(2 / (SIZE + 1))
    values, vectors = solver(laplacian).leading(3)
    assert_allclose(values, 2 - 2 * np.cos(angles), rtol=TOLERANCE.value)
    signs = np.sign(np.sum(vectors * modes, axis=1, keepdims=True))
    assert np.linalg.norm(signs * vectors - modes, axis=1).max() <= TOLERANCE.angle


@pytest.mark.parametrize("size", [40, SIZE])
@pytest.mark.parametrize("name", SPECTRA)
def test_finds_a_planted_spectrum_with_its_multiplicities_and_no_null_pairs(name, size):
    spectrum = SPECTRA[name](size)
    expected = spectrum[spectrum > 0][:14]
    values, vectors = solver(np.diag(spectrum)).leading(14, floor=1e-14).part(0, 14)
    assert_allclose(values, expected, rtol=TOLERANCE.value)
    assert_allclose(vectors @ vectors.T, np.eye(len(values)), atol=1e-12)
    outside = vectors * (spectrum != expected[:, None])
    assert np.linalg.norm(outside, axis=1).max() <= TOLERANCE.angle


def test_a_noisy_guess_of_other_eigenvectors_does_not_hide_the_leading_one():
    """Exact eigenvectors would converge at once and hide it, so the caller must add noise."""
    guess = np.eye(SIZE)[1:4] + 1e-4 * np.random.default_rng(0).standard_normal((3, SIZE))
    guess[:, 0] = 0
    spectrum = SPECTRA["decaying"](SIZE)
    values, _ = solver(np.diag(spectrum), guess=guess).leading(3)
    assert_allclose(values, spectrum[:3], rtol=TOLERANCE.value)


def test_a_flat_spectrum_stalls_on_a_small_budget():
    with pytest.raises(StalledError, match="too flat"):
        solver(np.diag(SPECTRA["flat"](SIZE)), budget=5).leading(3)


def test_ritz_residuals_are_the_true_residuals_across_restarts():
    rng, spectrum = np.random.default_rng(0), SPECTRA["flat"](SIZE)
    lanczos = Lanczos(lambda rows: rows * spectrum, rng.standard_normal((4, SIZE)), 24, rng)
    for _ in range(3):
        while not lanczos.full:
            lanczos.grow()
        ritz = lanczos.ritz()
        vectors = lanczos.vectors(ritz, lanczos.size)
        residuals = np.linalg.norm(vectors * (spectrum - ritz.values[:, None]), axis=1)
        assert_allclose(ritz.residuals, residuals, atol=1e-13, rtol=0)
        assert_allclose(vectors @ vectors.T, np.eye(24), atol=1e-13, rtol=0)
        lanczos.restart(ritz, 8)


def test_a_flat_spectrum_stalls_after_two_steps_and_a_falling_one_does_not():
    def solve(values):
        nothing = Eigenpairs(np.empty(0), np.empty((0, len(values))))
        tolerance = TOLERANCES["float64"]
        solver = Krylov(
            lambda rows: rows * values,
            nothing,
            values.sum(),
            tolerance,
            8,
            step_seconds=1,
            budget=35,
        )
        return solver.leading(40).values[:40]

    falling = 1 / np.arange(1, 2001)
    assert_allclose(solve(falling), falling[:40], rtol=1e-9)
    with pytest.raises(StalledError, match="in 2 Krylov steps"):
        solve(np.linspace(2, 1, 2000))
