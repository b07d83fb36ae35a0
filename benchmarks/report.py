"""What `--report` adds to `eigenspace fit`, as whole processes, and the size of the page.

python -m benchmarks.report [WORD...]    # only the workloads whose names have one of the words
"""

import compileall
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse

import eigenspace
from benchmarks.data import sparse_counts, synthetic
from benchmarks.files import OURS, pictures, table
from benchmarks.measure import duration, print_header, print_machine, print_row, process


def labelled(n, d):
    """With a name for each row, and labels of 8 and of 5,000 categories."""
    rows = pl.int_range(n)
    return table((10 * synthetic(n, d)).round(5)).with_columns(
        name=pl.format("unit {}", rows),
        kind=pl.format("kind {}", rows % 8),
        batch=pl.format("batch {}", rows % 5000),
    )


def array(n, d):
    return lambda path: np.save(path, synthetic(n, d))


def counts(path):
    scipy.sparse.save_npz(path, sparse_counts(100_000, 20_000, 5_000_000), compressed=False)


# name: the file, what writes it, and the options
WORKLOADS = {
    "CSV, 200 × 13": ("t.csv", lambda path: labelled(200, 13).write_csv(path), []),
    "CSV with labels, 10,000 × 50": ("t.csv", lambda p: labelled(10**4, 50).write_csv(p), []),
    "CSV with labels, 1,000,000 × 50": ("t.csv", lambda p: labelled(10**6, 50).write_csv(p), []),
    "Parquet with labels, 1,000,000 × 50": (
        "t.parquet",
        lambda path: labelled(10**6, 50).write_parquet(path),
        [],
    ),
    ".npy, 1,000,000 × 5, with a robust fit for masked outliers": ("t.npy", array(10**6, 5), []),
    ".npy, 1,000,000 × 100": ("t.npy", array(10**6, 100), []),
    "wide CSV, 100 × 20,000": ("t.csv", lambda p: labelled(100, 20_000).write_csv(p), []),
    "wide .npy, 2,000 × 20,000, k = 10": ("t.npy", array(2000, 20_000), ["-k", 10]),
    "sparse, 100,000 × 20,000, k = 10": ("t.npz", counts, ["-k", 10]),
    "kernel with 500 landmarks, 1,000,000 × 20": (
        "t.npy",
        array(10**6, 20),
        ["--kernel", "rbf", "--landmarks", 500, "-k", 5],
    ),
    "400 images of 256 × 256": ("faces", pictures, []),
}


def measure(name, file, write, options):
    with tempfile.TemporaryDirectory() as folder:
        path, page = Path(folder, file), Path(folder, "report.html")
        write(path)
        _, alone, peak = process(*OURS, "fit", path, *options)
        _, both, both_peak = process(*OURS, "fit", path, *options, "--report", page)
        memory, size = f"{peak:,.0f} → {both_peak:,.0f} MB", f"{page.stat().st_size / 1e6:.2f} MB"
        print_row(name, duration(alone), duration(both - alone), memory, size)


if __name__ == "__main__":
    compileall.compile_dir(Path(eigenspace.__file__).parent, quiet=1)
    print_machine()
    print_header("Input", "Fit", "The report adds", "Peak memory", "Page")
    for name, workload in WORKLOADS.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            measure(name, *workload)
