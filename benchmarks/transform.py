"""Scoring beside scikit-learn, and memory as rows grow: python -m benchmarks.transform"""

from functools import partial

import pandas as pd
from sklearn.decomposition import PCA as SklearnPCA

from benchmarks import data
from benchmarks.measure import (
    best_time,
    duration,
    peak_megabytes,
    print_header,
    print_machine,
    print_row,
)
from eigenspace import PCA


def compare(title, method, X, k, given=None):
    times = []
    for estimator in (PCA(k), SklearnPCA(k)):
        if method != "fit_transform":
            estimator.fit(X)
        argument = estimator.transform(X) if method == "inverse_transform" else given
        call = partial(getattr(estimator, method), X if argument is None else argument)
        times.append(best_time(call, repeats=3, patience=2)[1])
    print_row(f"`{method}`", title, *map(duration, times), f"**{times[1] / times[0]:.2f}×**")


def main():
    print_machine()
    print_header("Method", "Input", "eigenspace", "scikit-learn", "Ratio")
    fashion = data.fashion_mnist() / 255
    compare("one row, d=784, k=50", "transform", fashion, 50, given=fashion[:1])
    frame = pd.DataFrame(fashion[:5000]).add_prefix("pixel")
    compare("the same as a pandas row", "transform", frame, 50, given=frame[:1])
    inputs = [
        ("Fashion-MNIST, k=50", lambda: fashion, 50),
        ("2,000,000 × 32, k=8", partial(data.synthetic, 2_000_000, 32), 8),
        ("200,000 × 100, k=100", partial(data.synthetic, 200_000, 100), 100),
        ("30,000 × 768 float32, k=256", partial(data.synthetic, 30_000, 768, "float32"), 256),
        ("300 × 30,000, k=50", partial(data.synthetic, 300, 30_000), 50),
    ]
    for title, make, k in inputs:
        X = make()
        for method in ("transform", "fit_transform", "inverse_transform"):
            compare(title, method, X, k)
    sparse = data.sparse_counts(50_000, 10_000, 2_000_000)
    compare("sparse 50,000 × 10,000, k=20", "transform", sparse, 20)

    print()
    print_header("Rows × 128, k=16", "Data", "Extra memory of the fit")
    X = data.synthetic(2_000_000, 128) + 1000
    for n in (20_000, 200_000, 2_000_000):
        extra = peak_megabytes(partial(PCA(16).fit, X[:n]))
        print_row(f"{n:,}", f"{X[:n].nbytes / 1e6:,.0f} MB", f"{extra:.0f} MB")


if __name__ == "__main__":
    main()
