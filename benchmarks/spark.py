"""Fits on Spark against MLlib, and the streaming updater against the delivery of its rows.

    python -m benchmarks.spark [PART...]

Each of the PARTS below runs in a JVM of its own. The native ones need libopenblas0-pthread.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml import Pipeline, feature
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType
from scipy.sparse import csr_array

from benchmarks.cases import fraction_of_contract, mixed, reference
from benchmarks.data import reference_variances, sparse_counts, synthetic
from benchmarks.measure import (
    best_time,
    duration,
    print_header,
    print_machine,
    print_row,
    relative_error,
)
from eigenspace.spark import PCA, PCAModel, StreamingPCA
from eigenspace.spark.rows import as_lists

K = 10
SHAPES = {"tall": (400_000, 256), "wide": (60_000, 784)}
# A library that is not there makes Spark use its Java BLAS, as on a machine without OpenBLAS.
NO_NATIVE = " ".join(f"-Ddev.ludovic.netlib.{name}.nativeLib=none" for name in ("blas", "lapack"))
_warm = []


def session(java_options=""):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    options = {
        "spark.driver.memory": "6g",
        "spark.driver.extraJavaOptions": java_options,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master("local[2]").config(map=options).getOrCreate()


def write(folder, X, n_files=4, scalars=False):
    folder.mkdir()
    for place, part in enumerate(np.array_split(X, n_files)):
        columns = {f"x{j}": c for j, c in enumerate(part.T)} if scalars else {"x": as_lists(part)}
        pq.write_table(pa.table(columns), folder / f"{place:03}.parquet", use_dictionary=False)
    return str(folder)


def cached(frame):
    frame.sparkSession.catalog.clearCache()
    frame.cache().count()
    return frame


def as_vectors(arrays):
    return arrays.select(array_to_vector("x").alias("x"))


def sparse_vectors(matrix):
    fields = {
        "type": np.zeros(matrix.shape[0], "int8"),
        "size": np.full(matrix.shape[0], matrix.shape[1], "int32"),
        "indices": pa.ListArray.from_arrays(matrix.indptr, matrix.indices),
        "values": pa.ListArray.from_arrays(matrix.indptr, matrix.data.astype(np.float64)),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def report(X, name, fit, data, ratios):
    if not _warm:  # a new JVM takes some fits to compile its loops and to grow its heap
        _warm.append(best_time(lambda: fit(data), repeats=8, patience=8))
    model, seconds = best_time(lambda: fit(data), repeats=6, patience=9)
    error = relative_error(model.explainedVariance, ratios)
    print_row("{:,} × {}".format(*X.shape), name, duration(seconds), f"{error:.0e}")


def problem(shape):
    X = synthetic(*SHAPES[shape])
    variances = reference_variances(X, K)
    return X, variances / variances.sum()


def ours(folder, shape):
    spark, (X, ratios) = session(), problem(shape)
    arrays, scalars = write(folder / "arrays", X), write(folder / "scalars", X, scalars=True)
    read = spark.read.parquet
    by_row, by_column = PCA(k=K, inputCol="x"), PCA(k=K, inputCols=read(scalars).columns)
    for name, pca, path, convert in (
        ("Vector", by_row, arrays, as_vectors),
        ("array", by_row, arrays, lambda frame: frame),
        ("scalar columns", by_column, scalars, lambda frame: frame),
    ):
        report(X, f"{name}, cached", pca.fit, cached(convert(read(path))), ratios)
        spark.catalog.clearCache()
        report(X, f"{name}, from Parquet", pca.fit, convert(read(path)), ratios)
    report(X, "array, fit_parquet", by_row.fit_parquet, arrays, ratios)
    report(X, "scalar columns, fit_parquet", by_column.fit_parquet, scalars, ratios)


def mllib(folder, native, threads=1):
    """Spark advises one thread of OpenBLAS, which by itself takes one for each core."""
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    spark, pca = session("" if native else NO_NATIVE), feature.PCA(k=K, inputCol="x")
    blas = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
    if native != (blas == "JNIBLAS"):
        sys.exit(f"Spark's BLAS is {blas}. For the native one, install libopenblas0-pthread.")
    for shape in SHAPES:
        X, ratios = problem(shape)
        path = write(folder / shape, X)
        frame = cached(as_vectors(spark.read.parquet(path)))
        report(X, f"MLlib, {blas}, cached", pca.fit, frame, ratios)
        spark.catalog.clearCache()
        frame = as_vectors(spark.read.parquet(path))
        report(X, f"MLlib, {blas}, from Parquet", pca.fit, frame, ratios)
        frame = cached(spark.read.parquet(write(folder / f"{shape} scalars", X, scalars=True)))
        frame = feature.VectorAssembler(inputCols=frame.columns, outputCol="x").transform(frame)
        report(X, f"MLlib, {blas}, scalar columns, cached", pca.fit, frame, ratios)


def deliver(batches):
    yield pa.record_batch({"rows": [sum(batch.num_rows for batch in batches)]})


def stream(folder, rows, n_batches, d=64):
    """The median batch of each query, in the better of two runs."""
    spark, trigger, rates = session(), {"availableNow": True}, {}
    inbox = Path(write(folder / "inbox", synthetic(rows, d), n_files=2))
    for place in range(2, 2 * n_batches):
        (inbox / f"{place:03}.parquet").hardlink_to(inbox / f"{place % 2:03}.parquet")
    reader = spark.readStream.schema("x array<double>").option("maxFilesPerTrigger", 2)
    source = reader.parquet(str(inbox))
    delivery = source.mapInArrow(deliver, "rows long").writeStream.format("noop").trigger(**trigger)
    exact, low_rank = StreamingPCA(k=K, inputCol="x"), StreamingPCA(k=K, inputCol="x", maxRank=16)
    queries = {
        "delivery alone": lambda path: delivery.start(checkpointLocation=path),
        "exact": lambda path: exact.start(source, path, trigger=trigger),
        "maxRank=16": lambda path: low_rank.start(source, path, trigger=trigger),
    }
    for name, start in 2 * list(queries.items()):
        query = start(path := tempfile.mkdtemp(dir=folder))
        query.awaitTermination()
        times = [progress.durationMs["triggerExecution"] for progress in query.recentProgress]
        rates[name] = max(rates.get(name, 0), 1000 * rows / statistics.median(times))
        assert name == "delivery alone" or PCAModel.load(path).numRows == rows * n_batches
    for name, rate in rates.items():
        share = rate / rates["delivery alone"]
        print_row(f"{rows:,} × {d} in a batch", name, f"{rate:,.0f} rows/s", f"{share:.2f}×")


def keyed(folder, rows, n_batches, d=16):
    """Streams with a model for each key, as `stream` times them, and the size of their state."""
    spark, trigger = session(), {"availableNow": True}
    spark.conf.set("spark.sql.shuffle.partitions", 2)
    inbox = Path(write(folder / "inbox", synthetic(rows, d), n_files=2))
    for place in range(2, 2 * n_batches):
        (inbox / f"{place:03}.parquet").hardlink_to(inbox / f"{place % 2:03}.parquet")
    source = (
        spark.readStream.schema("x array<double>")
        .option("maxFilesPerTrigger", 2)
        .parquet(str(inbox))
    )

    def run(start):
        (query := start(tempfile.mkdtemp(dir=folder))).awaitTermination()
        times = [progress.durationMs["triggerExecution"] for progress in query.recentProgress]
        states = [
            p.stateOperators[0].customMetrics["stateOnCurrentVersionSizeBytes"]
            for p in query.recentProgress
            if p.stateOperators
        ]
        return 1000 * rows / statistics.median(times), states

    for n_keys in (1, 100, 10_000):
        keys = source.selectExpr("x", f"pmod(hash(x[0]), {n_keys}) AS unit")
        delivery = (
            keys.mapInArrow(deliver, "rows long").writeStream.format("noop").trigger(**trigger)
        )
        alone = max(
            run(lambda path, own=delivery: own.start(checkpointLocation=path))[0] for _ in "12"
        )
        print_row(f"{rows:,} × {d}, {n_keys:,} keys", "delivery alone", f"{alone:,.0f} rows/s", "")
        for name, more in {"learning": {}, "judging and learning": {"verdictCol": "v"}}.items():
            pca = StreamingPCA(k=3, inputCol="x", inputSize=d, groupCol="unit", **more)
            sink = (lambda rows, _: rows.where("v.verdict = 'alarm'").count()) if more else None
            rate, states = run(partial(pca.start, keys, sink=sink, trigger=trigger))
            size = f"state {states[1] / 1e3:,.0f} kB, and at the end {states[-1] / 1e3:,.0f} kB"
            print_row("", name, f"{rate:,.0f} rows/s", f"{rate / alone:.2f}×; {size}")


def krylov(folder, d=100_000):
    spark = session()
    spark.conf.set("spark.sql.parquet.columnarReaderBatchSize", 64)  # of rows as wide as these
    dense, sparse = synthetic(600, d, "float32"), sparse_counts(200_000, d, 10_000_000)
    pq.write_table(
        pa.table({"x": sparse_vectors(sparse)}), folder / "sparse", row_group_size=50_000
    )
    as_vector = spark.read.schema(StructType().add("x", VectorUDT()))
    for name, X, frame in (
        ("float arrays", dense, spark.read.parquet(write(folder / "dense", dense, 2))),
        ("sparse Vectors", sparse, as_vector.parquet(str(folder / "sparse"))),
    ):
        frame, started = cached(frame.repartition(2)), time.perf_counter()
        model = PCA(k=K, inputCol="x").fit(frame)
        seconds = time.perf_counter() - started
        error = relative_error(model.variances, reference_variances(X, K))
        route = f"{name}, {model.diagnostics.solver}, {model.passes} passes"
        print_row("{:,} × {:,}".format(*X.shape), route, duration(seconds), f"{error:.0e}")


def drawn(folder, seeds=range(12)):
    """Cases that nothing was tuned to, as cached Vectors, beside MLlib from pip."""
    spark = session(NO_NATIVE)
    for seed in seeds:
        case = mixed(seed, 2e7, forms=("C", "CSR"))
        X, weights = case.values()
        X = X.astype(np.float64)  # as in any Vector
        expected, sparse = reference(X, weights, case.scale), case.density < 1
        columns = {"x": sparse_vectors(csr_array(X)) if sparse else as_lists(X)}
        columns["w"] = np.ones(len(X)) if weights is None else weights
        pq.write_table(pa.table(columns), path := folder / str(seed), -(-len(X) // 4))
        reader = spark.read
        if sparse:
            reader = reader.schema(StructType().add("x", VectorUDT()).add("w", "double"))
        frame = reader.parquet(str(path)).repartition(2)
        frame = cached(frame if sparse else frame.withColumn("x", array_to_vector("x")))
        pca = PCA(k=case.k, inputCol="x", scale=case.scale, weightCol="w" * case.weighted)
        model, seconds = best_time(partial(pca.fit, frame), repeats=3)
        share = fraction_of_contract(
            model.variances.toArray(), model.pc.toArray().T, expected, False
        )
        beside = "MLlib not run"
        if not case.weighted and case.d <= 1000:  # beyond, its SVD takes minutes
            stages = [feature.StandardScaler(inputCol="x", outputCol="z")] * case.scale
            stages.append(feature.PCA(k=len(model.variances), inputCol="xz"[case.scale]))
            _, theirs = best_time(partial(Pipeline(stages=stages).fit, frame), repeats=3)
            beside = f"MLlib {duration(theirs)}"
        print_row(case, model.passes, f"{duration(seconds)}, {beside}", f"{share:.0e} of contract")
        assert share <= 1, case


PARTS = {
    "tall": lambda folder: ours(folder, "tall"),
    "wide": lambda folder: ours(folder, "wide"),
    "mllib": lambda folder: mllib(folder, native=False),
    "mllib-native": lambda folder: mllib(folder, native=True),
    "mllib-native-threads": lambda folder: mllib(folder, native=True, threads=os.cpu_count()),
    "krylov": krylov,
    "drawn": drawn,
    "stream": lambda folder: stream(folder, 100_000, 20),
    "stream-large": lambda folder: stream(folder, 1_000_000, 7),
    "keys": lambda folder: keyed(folder, 1_000_000, 7),
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[sys.argv[1]](Path(scratch))
    else:
        print_machine()
        print_header("Shape", "Input", "Time or rate", "Error, or share of delivery alone")
        for part in sys.argv[1:] or PARTS:
            subprocess.run([sys.executable, "-m", "benchmarks.spark", part], check=False)
