"""A user's program. `make lint` checks it with strict mypy, and a test runs it.

An unused `type: ignore` is an error there, so each mistake below must be found.
"""

import tempfile
from pathlib import Path
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import eigenspace
from eigenspace import PCA, IncrementalPCA, KernelPCA, RotatedPCA, SparsePCA, load


def main() -> float:
    X = np.random.default_rng(0).uniform(1, 2, (50, 4))
    pca = PCA(2, svd_solver="full", preprocess=["log", "l2"], scale="pareto").fit(X)
    assert_type(pca.set_params(missing="drop").truncate(1), PCA)
    assert_type(pca.n_components_ + pca.n_features_in_, int)
    assert_type(pca.diagnostics_.solver + eigenspace.__version__, str)
    pca.components_ *= -1

    online = IncrementalPCA("kaiser").partial_fit(X)
    assert_type(online.align_to(PCA().fit(X)), IncrementalPCA)
    assert_type(pca.align_to(pca, "rotation"), RotatedPCA)
    W, b = SparsePCA(2, method="cd").fit(X).affine()
    scores: NDArray[np.float64] = KernelPCA(2, kernel="rbf", gamma="median").fit_transform(
        X @ W + b
    )
    with tempfile.TemporaryDirectory() as folder, eigenspace.progress(print):
        pca.save(path := Path(folder, "model.npz"))
        assert_type(load(path, PCA).noise_variance_, float)
    return float(scores.var()) + pca.limits().t2


def mistakes(pca: PCA) -> None:
    PCA(svd_solver="ful")  # type: ignore[arg-type]
    PCA(preprocess=["logp1"])  # type: ignore[list-item]
    KernelPCA(missing="impute")  # type: ignore[arg-type]
    pca.rotate("varimix")  # type: ignore[arg-type]
    print(pca.componentz_)  # type: ignore[attr-defined]
    print(pca.components_.shapes)  # type: ignore[attr-defined]
    print(eigenspace.PCAA)  # type: ignore[attr-defined]
