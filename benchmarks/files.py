"""From a file to a model, as whole processes beside pandas and scikit-learn; and imputation.

    python -m benchmarks.files [WORD...]    # only the workloads whose names have one of the words

The files go to a temporary folder, which needs 5 GB. Peak memory is measured as Linux reports it.
"""

import compileall
import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import eigenspace
from benchmarks.data import reference_variances, synthetic
from benchmarks.measure import (
    best_time,
    duration,
    print_header,
    print_machine,
    print_row,
    process,
    relative_error,
)
from eigenspace import PCA

K = 10
OURS = [sys.executable, "-m", "eigenspace"]

PEER = """
import sys
from pathlib import Path
import numpy as np
from sklearn.decomposition import PCA
path = Path(sys.argv[1])
{}
print(PCA(int(sys.argv[2])).fit(X).explained_variance_.tolist())
"""
CSV = "import pandas as pd; X = pd.read_csv(path{}).select_dtypes('number').dropna()"
PLAIN_CSV = "import pandas as pd; X = pd.read_csv(path)"
PARQUET = "import pandas as pd; X = pd.read_parquet(path)"
LISTS = "import pandas as pd; X = np.stack(pd.read_parquet(path)['vector'])"
PICTURES = "from PIL import Image; X = [np.ravel(Image.open(p)) for p in path.iterdir()]"


def table(X):
    return pl.DataFrame(X, schema=[f"x{i}" for i in range(X.shape[1])], nan_to_null=True)


def csv(n, d, copies=1):
    def write(path):
        X = (10 * synthetic(n, d)).round(5)
        with path.open("wb") as file:
            for copy in range(copies):
                table(X).write_csv(file, include_header=copy == 0)
        return X, copies

    return write


def european_csv(path):
    X = (10 * synthetic(500_000, 30)).round(3)
    X[np.random.default_rng(0).random(X.shape) < 0.002] = np.nan
    site = pl.Series("site", ["north", "east 2", "south; old"] * len(X))[: len(X)]
    options = {"separator": ";", "decimal_comma": True, "line_terminator": "\r\n"}
    table(X).insert_column(0, site).write_csv(path, null_value="NA", **options)
    return X[~np.isnan(X).any(axis=1)], 1


def parquet(copies):
    def write(path):
        X = synthetic(360_000, 64)
        pl.concat([table(X)] * copies).to_pandas().to_parquet(path)
        return X, copies

    return write


def embeddings(path):
    X = synthetic(100_000, 768, "float32")
    pl.DataFrame({"id": range(len(X)), "vector": X}).write_parquet(path)
    return X, 1


def pictures(path):
    X = (synthetic(400, 65_536) * 1000 + 128).clip(0, 255).astype(np.uint8)
    path.mkdir()
    for number, row in enumerate(X):
        Image.fromarray(row.reshape(256, 256)).save(path / f"{number}.png", compress_level=1)
    return X, 1


# name: the file, what writes it, and how the peer reads it
WORKLOADS = {
    "CSV, 1,000,000 × 50": ("t.csv", csv(1_000_000, 50), PLAIN_CSV),
    "CSV, tenfold": ("t.csv", csv(1_000_000, 50, copies=10), None),
    "Parquet, 360,000 × 64": ("t.parquet", parquet(1), PARQUET),
    "Parquet, tenfold": ("t.parquet", parquet(10), None),
    "wide CSV, 100 × 20,000": ("t.csv", csv(100, 20_000), PLAIN_CSV),
    "CSV, 50,000 × 500": ("t.csv", csv(50_000, 500), PLAIN_CSV),
    "European CSV with text and missing values, 500,000 × 30": (
        "t.csv",
        european_csv,
        CSV.format(", sep=';', decimal=','"),
    ),
    "embeddings in Parquet, 100,000 × 768": ("t.parquet", embeddings, LISTS),
    "400 images of 256 × 256": ("faces", pictures, PICTURES),
    "small CSV, 200 × 13": ("t.csv", csv(200, 13), PLAIN_CSV),
}


def compare(name, file, write, reading):
    with tempfile.TemporaryDirectory() as folder:
        path, model = Path(folder, file), Path(folder, "model.npz")
        X, copies = write(path)
        expected = reference_variances(X, K) * (len(X) - 1) * copies / (len(X) * copies - 1)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*")) / 1e6
        _, seconds, peak = process(*OURS, "fit", path, "-k", K, "-o", model)
        error = relative_error(np.load(model)["explained_variance"], expected[:K])
        theirs = ["", "", "", ""]
        if reading:
            output, *peer = process(sys.executable, "-c", PEER.format(reading), path, K)
            peer_error = relative_error(json.loads(output), expected[:K])
            theirs = duration(peer[0]), f"{peer[1]:,.0f}", f"{peer_error:.0e}"
            theirs += (f"{peer[0] / seconds:.1f}×",)
    print_row(name, f"{size:,.0f}", duration(seconds), f"{peak:,.0f}", f"{error:.0e}", *theirs)


def imputation(n, d, rank, noise=0.1):
    from statsmodels.multivariate.pca import PCA as Statsmodels

    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d)) + rng.standard_normal(d)
    X += noise * rng.standard_normal((n, d))
    gaps = rng.random((n, d)) < 0.2
    holed = np.where(gaps, np.nan, X)

    def fill_em():
        with warnings.catch_warnings(action="ignore"):
            return Statsmodels(holed, rank, standardize=False, missing="fill-em").projection

    ours = best_time(lambda: PCA(rank, missing="impute").fit(holed).complete(holed))
    theirs = best_time(fill_em, repeats=2)
    cells = [
        cell
        for filled, seconds in (ours, theirs)
        for cell in (duration(seconds), f"{np.sqrt(np.mean((filled - X)[gaps] ** 2)) / noise:.2f}")
    ]
    print_row(f"{n:,} × {d:,}, rank {rank}", *cells, f"{theirs[1] / ours[1]:.1f}×")


def main(words):
    def is_wanted(name):
        return not words or any(word in name for word in words)

    compileall.compile_dir(Path(eigenspace.__file__).parent, quiet=1)  # as installing would
    print_machine()
    print_header("Workload", "MB", "Time", "Peak MB", "Error", "Peer", "Peak MB", "Error", "Ratio")
    for name in filter(is_wanted, WORKLOADS):
        compare(name, *WORKLOADS[name])
    if is_wanted("help"):
        print(f"\n--help answers in {duration(process(*OURS, '--help', repeats=5)[1])}.")
    if is_wanted("impute"):
        print()
        print_header("20% missing", "Time", "Error / noise", "fill-em", "Error / noise", "Ratio")
        for shape in ((500, 30, 4), (2000, 100, 5), (200, 1000, 10)):
            imputation(*shape)


if __name__ == "__main__":
    main(sys.argv[1:])
