"""Sparse, uncentred and robust PCA and the bootstrap beside their peers, and simulations.

python -m benchmarks.variants [sparse | svd | robust | bootstrap | simulations] [SEED]

robpy needs an old scikit-learn, so it runs in the Python that ROBPY_PYTHON names.
"""

import io
import os
import subprocess
import sys
import warnings

import numpy as np
import scipy.sparse
from scipy.linalg import subspace_angles
from sklearn import decomposition

from benchmarks.measure import (
    best_time,
    duration,
    print_header,
    print_machine,
    print_row,
    relative_error,
)
from eigenspace import PCA, RobustPCA, SparsePCA, TruncatedSVD

ROBPY = """
import io, sys, time, numpy as np
from robpy.pca import ROBPCA
X, times = np.load(io.BytesIO(sys.stdin.buffer.read())), []
while len(times) < 3 and sum(times) < 4:
    started = time.perf_counter()
    ROBPCA(n_components=int(sys.argv[1]), random_seed=0).fit(X)
    times.append(time.perf_counter() - started)
print(min(times))
"""


def timed(function):
    return best_time(function, repeats=3, patience=1.0, filling=0.2)


def ratio(theirs, ours):
    return duration(ours), duration(theirs), f"{theirs / ours:.1f}×"


def population(d, k, rng):
    """A function that draws Gaussian rows, their covariance, and its axes."""
    axes = np.linalg.qr(rng.standard_normal((d, k + 1)))[0].T
    signal = np.geomspace(8, 3, k)[:, None] * axes[:k] * max(1, d / 100) ** 0.5

    def draw(n):
        return rng.standard_normal((n, k)) @ signal + rng.normal(3, 0.5, (n, d))

    return draw, lambda: signal.T @ signal + 0.25 * np.eye(d), axes


def contaminated(n, d, k, rng, kind="tight"):
    """The first fifth of the rows are outliers."""
    draw, _, axes = population(d, k, rng)
    X, m = draw(n), n // 5
    if kind == "tight":
        X[:m] = 3 + 4 * axes[0] + (6 + d**0.5) * axes[k] + rng.normal(0, 0.01, (m, d))
    else:
        X[:m] += rng.normal(0, 1 + 30 / d**0.5, (m, d))
    return X, m


def angle(one, other):
    return np.degrees(subspace_angles(one.components_.T, other.components_.T).max())


def sparse(rng):
    print_header("SparsePCA", "Time", "scikit-learn's faster method", "Ratio", "Objective")
    for n, d, k in [
        (20_000, 300, 10),
        (2000, 200, 8),
        (100_000, 30, 4),
        (500, 40, 5),
        (60, 2000, 4),
        (30, 8, 8),
    ]:
        loadings = rng.standard_normal((k, d)) * (rng.random((k, d)) < 0.15)
        X = rng.standard_normal((n, k)) @ loadings + rng.normal(3, 0.7, (n, d))
        alpha = n**0.5 / 10
        ours, seconds = timed(lambda X=X, k=k, a=alpha: SparsePCA(k, alpha=a).fit(X))
        peers = [decomposition.SparsePCA(k, alpha=alpha, method=m) for m in ("lars", "cd")]
        theirs = min(best_time(lambda p=p, X=X: p.fit(X), 2, 0.5)[1] for p in peers)
        excess = ours.error_[-1] / min(peer.error_[-1] for peer in peers) - 1
        print_row(f"{n:,} × {d:,}, k={k}", *ratio(theirs, seconds), f"{excess:+.0e}")


def documents(n, d, length, rng):
    """Logarithms of word counts, from topics with Zipf's frequencies."""
    topics = np.array([rng.permutation(d) for _ in range(200)])
    ranks = (d ** rng.random((n, length))).astype(int) - 1
    own = topics[(200 * rng.random((n, 1)) ** 2).astype(int), ranks]
    words = np.where(rng.random((n, length)) < 0.5, own, ranks)
    rows = np.repeat(np.arange(n), length)
    return scipy.sparse.csr_matrix((np.ones(n * length), (rows, words.ravel())), (n, d)).log1p()


def svd(rng):
    print_header("TruncatedSVD", "Time", "arpack", "Ratio", "Difference", "randomized", "Its error")

    def dense(n, d):
        return rng.standard_normal((n, d)) * np.arange(1, d + 1) ** -0.5 + rng.random(d)

    for X, k in [
        (documents(20_000, 30_000, 150, rng), 100),
        (documents(100_000, 5000, 80, rng), 30),
        (documents(2000, 10_000, 100, rng), 10),
        (dense(50_000, 300), 20),
        (dense(500, 20_000), 30),
        (dense(5000, 3000), 5),
    ]:
        ours, seconds = timed(lambda X=X, k=k: TruncatedSVD(k).fit(X))
        (exact, theirs), (rough, quick) = (
            timed(lambda X=X, k=k, a=a: decomposition.TruncatedSVD(k, algorithm=a).fit(X))
            for a in ("arpack", "randomized")
        )
        kind = "sparse" if scipy.sparse.issparse(X) else "dense"
        ours, rough = (
            f"{relative_error(each.singular_values_**2, exact.singular_values_**2):.0e}"
            for each in (ours, rough)
        )
        name = f"{kind} {X.shape[0]:,} × {X.shape[1]:,}, k={k}"
        print_row(name, *ratio(theirs, seconds), ours, duration(quick), rough)


def robust(rng):
    print_header("RobustPCA", "Time", "robpy", "Ratio", "Angle to the clean fit")
    for n, d, k in [(40, 226, 2), (200, 10, 3), (1000, 50, 5), (200, 2000, 3), (10_000, 30, 4)]:
        X, m = contaminated(n, d, k, rng)
        ours, seconds = timed(lambda X=X, k=k: RobustPCA(k).fit(X))
        cells = duration(seconds), "", ""
        if python := os.environ.get("ROBPY_PYTHON"):
            np.save(buffer := io.BytesIO(), X)
            command = [python, "-W", "ignore", "-c", ROBPY, str(k)]
            printed = subprocess.check_output(command, input=buffer.getvalue())
            cells = ratio(float(printed), seconds)
        print_row(f"{n:,} × {d:,}, k={k}", *cells, f"{angle(ours, PCA(k).fit(X[m:])):.1f}°")
    X, m = contaminated(1_000_000, 100, 5, rng)
    (ours, seconds), (_, plain) = timed(lambda: RobustPCA(5).fit(X)), timed(lambda: PCA(5).fit(X))
    turned = angle(ours, PCA(5).fit(X[m:]))
    print(
        f"\n1,000,000 × 100: {duration(seconds)}, {seconds / plain:.1f} plain fits, {turned:.2f}°"
    )


def bootstrap(rng):
    print_header("200 resamples", "Time", "200 scikit-learn fits", "Ratio")
    for n, d, k, scale in [
        (200_000, 40, 4, False),
        (20_000, 200, 5, True),
        (5000, 600, 5, False),
        (2500, 25, 5, True),
        (300, 8000, 3, False),
        (150, 10, 2, True),
    ]:
        pca = PCA(k, scale=scale).fit(X := population(d, k, rng)[0](n))
        _, seconds = timed(lambda X=X, pca=pca: pca.bootstrap(X))
        _, theirs = timed(lambda X=X, k=k: decomposition.PCA(k).fit(X))
        print_row(f"{n:,} × {d:,}, k={k}{', scaled' * scale}", *ratio(200 * theirs, seconds))


def simulations(rng):
    print_header("Coverage of 95%", "Variances", "Ratios", "Components", "Loadings")
    for n, d, scale in [(50, 6, False), (200, 12, True), (2000, 60, False), (100, 200, False)]:
        draw, covariance, _ = population(d, 3, rng)
        truth, rates = PCA.from_covariance(covariance(), 10**6, n_components=3, scale=scale), []
        for _ in range(400):
            pca = PCA(3, scale=scale).fit(X := draw(n))
            signs = np.sign(np.vecdot(pca.components_, truth.components_))
            true = truth.explained_variance_, truth.explained_variance_ratio_
            true += truth.components_ * signs[:, None], truth.loadings_ * signs
            found = zip(pca.bootstrap(X, random_state=rng), true, strict=False)
            rates.append([np.mean((low <= t) & (t <= high)) for (low, high), t in found])
        print_row(f"{n:,} × {d}{', scaled' * scale}", *map("{:.1%}".format, np.mean(rates, axis=0)))
    print()
    print_header("Rows", "cv right", "Alarms of T², SPE", "Worst angle: scattered", "tight")
    for n, d, k in [(100, 10, 2), (500, 60, 6), (20_000, 30, 4), (100, 500, 3)]:
        right, alarms, angles = 0, [], []
        for _ in range(20):
            draw = population(d, k, rng)[0]
            right += PCA("cv").fit(X := draw(n)).n_components_ == k
            limits, new = (model := RobustPCA(k).fit(X)).limits(), draw(5000)
            alarms.append(
                [np.mean(model.t2(new) > limits.t2), np.mean(model.spe(new) > limits.spe)]
            )
            both = (contaminated(n, d, k, rng, kind) for kind in ("scattered", "tight"))
            angles.append([angle(RobustPCA(k).fit(X), PCA(k).fit(X[m:])) for X, m in both])
        rates = "{:.1%}, {:.1%}".format(*np.mean(alarms, axis=0))
        worst = map("{:.1f}°".format, np.max(angles, axis=0))
        print_row(f"{n:,} × {d}, k={k}", f"{right} of 20", rates, *worst)


def main():
    warnings.simplefilter("ignore")
    print_machine()
    parts = [sparse, svd, robust, bootstrap, simulations]
    seed = int(next(filter(str.isdecimal, sys.argv[1:]), 0))
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part(np.random.default_rng(seed))
        print()


if __name__ == "__main__":
    main()
