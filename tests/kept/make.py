"""Writes what a release stores, from every sixth row of examples/wine.csv.

The files prove that later versions open them, so one that exists is never written again. Those of
version 1 were written by commit d683927. Run it in the repository's root, with `tests` on the path.
"""

import pickle
import shutil
import tempfile
from pathlib import Path

import joblib
import pandas as pd
from command import run
from sklearn.pipeline import make_pipeline
from spark_helpers import classic_session

from eigenspace import PCA, IncrementalPCA, KernelPCA, spark
from eigenspace.models.file import VERSION

HERE = Path(__file__).parent
ROWS = pd.read_csv(HERE.parents[1] / "examples" / "wine.csv").drop(columns="cultivar")[::6]


def unwritten(name, suffix=""):
    path = HERE / f"{name}-v{VERSION}{suffix}"
    return [] if path.exists() else [path]


def write_estimators():
    kernel = {"kernel": "rbf", "gamma": 0.05, "scale": True}
    models = {
        "pca": PCA(3, scale=True, whiten=True).fit(ROWS),
        "stream": IncrementalPCA(3, scale=True, half_life=100).partial_fit(ROWS),
        "low-rank": IncrementalPCA(3, max_rank=6).partial_fit(ROWS),
        "kernel": KernelPCA(3, **kernel, fit_inverse_transform=True).fit(ROWS),
        "landmarks": KernelPCA(3, **kernel, n_landmarks=12).fit(ROWS),
    }
    for name, model in models.items():
        for path in unwritten(name, ".pkl"):  # first, while a stream still buffers its rows
            path.write_bytes(pickle.dumps(model))
        for path in unwritten(name, ".npz"):
            model.save(path)
    for path in unwritten("pipeline", ".joblib"):
        joblib.dump(make_pipeline(models["pca"]), path, compress=3)


def write_with_the_command(scratch):
    ROWS.to_csv(table := scratch / "wine.csv", index=False)
    for path in unwritten("fit", ".npz"):
        run("fit", table, "-k", 3, "--scale", "-o", path)
    for path in unwritten("update", ".npz"):
        run("update", scratch / "update.npz", table, "-k", 3, "--scale")
        shutil.copy(scratch / "update.npz", path)


def write_with_spark(scratch):
    """The stream's rows are functions of a counter, so its checkpoint names no file."""
    with classic_session(scratch) as session:
        for path in unwritten("spark-model"):
            estimator = spark.PCA(k=3, inputCols=list(ROWS), outputCol="y", scale=True)
            estimator.fit(session.createDataFrame(ROWS)).save(str(path))
        for path in unwritten("spark-stream"):
            counter = session.readStream.format("rate-micro-batch").load(rowsPerBatch=20)
            rows = counter.selectExpr("array(sin(value), cos(2 * value), sqrt(value)) AS x")
            updater = spark.StreamingPCA(k=2, inputCol="x", outputCol="y")
            updater.start(rows, path, trigger={"once": True}).awaitTermination()
    for checksum in HERE.glob("spark-*/**/.*.crc"):
        checksum.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_estimators()
        write_with_the_command(Path(folder))
        write_with_spark(Path(folder))
