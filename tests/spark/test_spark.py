"""Batch fits, scores and saved models on `local[2]`."""

import decimal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from deltalake import write_deltalake
from reference import assert_contract, box, planted
from spark_helpers import assert_same, classic_session, frame, from_arrow, marks, scores, table

# isort: split
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import StandardScaler, VectorAssembler
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import eigenspace
from eigenspace.spark import PCA, PCAModel, fitting, storage
from eigenspace.spark.columns import Request
from eigenspace.spark.partitions import repartition_by_id
from eigenspace.spark.source import FrameSource
from eigenspace.spark.tasks import Pass
from eigenspace.spark.udf import map_arrow
from eigenspace.summaries.columns import ColumnStatistics

pytestmark = marks
X = planted(300, 6) + np.arange(6) * 100
NAMES = ["a.b", "c`d", "e f", "g", "h", "i"]
VECTORS = StructType().add("id", "long").add("x", VectorUDT())


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with classic_session(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


@pytest.fixture(scope="module")
def rows(spark):
    return frame(spark, X, **dict(zip(NAMES, X.T, strict=True))).cache()


@pytest.fixture(scope="module")
def model(rows):
    return PCA(k=3, inputCol="x", outputCol="y").fit(rows)


def vectors(spark, matrix, dense_every=7):
    def vector(place, row):
        if place % dense_every == 1:
            return Vectors.dense(row.toarray().ravel())
        return Vectors.sparse(matrix.shape[1], row.tocoo().coords[-1].tolist(), row.data.tolist())

    return spark.createDataFrame(list(enumerate(map(vector, range(10**9), matrix))), VECTORS)


def test_arrays_give_the_local_fit(rows, model):
    local = eigenspace.PCA(3).fit(X)
    assert_same(model, local)
    assert (model.passes, model.numRows, model.skippedRows) == (1, 300, 0)
    assert model.diagnostics.reason.endswith("1 pass over the rows")
    scored = model.transform(rows)
    assert scored.columns == [*rows.columns, "y"]
    assert scored.schema["y"].dataType == VectorUDT()
    np.testing.assert_allclose(scores(scored), local.transform(X), atol=1e-9)
    assert type(model.to_local()) is eigenspace.PCA
    assert_contract(model.to_local(), X)


def test_scalar_columns_with_every_option(rows):
    weights, options = np.arange(300) % 4, {"scale": True, "whiten": True, "ddof": 0}
    pca = PCA(k=0.8, inputCols=NAMES, outputCol="y", errorCol="e", weightCol="w", **options)
    model = pca.fit(rows.withColumn("w", F.col("id") % 4))
    local = eigenspace.PCA(0.8, **options).fit(X, sample_weight=weights)
    assert_same(model, local)
    assert list(model.to_local().feature_names_in_) == NAMES
    scored = model.setInputCols(NAMES[::-1]).transform(rows)  # the same names, matched by name
    np.testing.assert_allclose(scores(scored), local.transform(X), atol=1e-9)
    np.testing.assert_allclose(scores(scored, "e"), local.reconstruction_error(X), atol=1e-9)


def test_preprocessing_is_fitted_saved_and_applied(spark, tmp_path):
    counts = np.random.default_rng(0).poisson(np.linspace(0.2, 3, 12), (200, 12))
    options = {"preprocess": ["total", "log1p"], "scale": "pareto", "clip": 1.5}
    weights, rows = np.arange(1.0, 13), vectors(spark, scipy.sparse.csr_array(counts * 1.0))
    local = eigenspace.PCA(3, feature_weight=weights, **options).fit(counts)
    pca = PCA(k=3, inputCol="x", outputCol="y", featureWeight=weights, **options)
    pca.fit(rows).save(str(tmp_path / "model"))
    model = PCAModel.load(str(tmp_path / "model"))
    assert_same(model, local)
    np.testing.assert_allclose(scores(model.transform(rows)), local.transform(counts), atol=1e-9)


def test_dense_and_sparse_vectors_share_a_column(spark):
    matrix = scipy.sparse.random_array((200, 30), density=0.1, rng=0, format="csr")
    local, rows = eigenspace.PCA(3).fit(matrix), vectors(spark, matrix)
    model = PCA(k=3, inputCol="x", outputCol="y").fit(rows)
    assert_same(model, local)
    np.testing.assert_allclose(scores(model.transform(rows)), local.transform(matrix), atol=1e-9)


@pytest.mark.parametrize("kind", ["float", "smallint", "decimal(12,2)"])
def test_other_types_of_numbers(spark, kind):
    whole = np.rint(X * 50)
    rows = frame(spark, whole).withColumn("x", F.col("x").cast(f"array<{kind}>"))
    local = PCA(k=3, inputCol="x").fit(rows).to_local()
    assert local.components_.dtype == (np.float32 if kind == "float" else np.float64)
    assert_contract(local, whole.astype(local.components_.dtype))


def test_dense_vectors_travel_without_null_lists(rows):
    sent, _ = Request("x", None, None, False).rows(rows.select(sized("x", 6)))
    assert sent.first().features.indices == []


def test_scores_are_centred(spark):
    rows = frame(spark, box() + 50).withColumn("x", array_to_vector("x"))
    found = scores(PCA(k=3, inputCol="x", outputCol="y").fit(rows).transform(rows))
    np.testing.assert_allclose(found, box(), atol=1e-12)


def test_a_large_offset_beside_zero_columns(spark):
    rows = frame(spark, np.hstack([box() + 1.7e9, np.zeros((40, 7))]))
    model = PCA(k=3, inputCol="x").fit(rows)
    np.testing.assert_allclose(model.explainedVariance, np.array([9, 4, 1]) / 14, rtol=1e-12)


def test_three_rows_of_30000_columns(spark):
    model = PCA(k=1, inputCol="x").fit(frame(spark, np.outer([1.0, 2, 3], np.ones(30_000))))
    np.testing.assert_allclose(model.explainedVariance, [1])
    np.testing.assert_allclose(model.pc.toArray(), 30_000**-0.5)
    assert model.passes == 1


@pytest.mark.parametrize("solver", ["auto", "svd"])
def test_weak_components_meet_the_contract(spark, solver):
    graded = planted(400, 14, "graded")
    model = PCA(inputCol="x", solver=solver).fit(frame(spark, graded))
    assert_contract(model.to_local(), graded)
    assert model.passes == 2


def test_wide_rows_are_iterated_in_few_passes(spark, monkeypatch):
    monkeypatch.setattr(fitting, "_MESSAGE_CELLS", 16 * 100_000)  # or the workers' 96 take long
    rng, d = np.random.default_rng(0), 100_000
    columns = np.minimum(rng.zipf(1.3, 4000), d) - 1
    entries = (rng.random(4000) / (1 + columns) ** 0.5, (rng.integers(0, 400, 4000), columns))
    matrix = scipy.sparse.csr_array(entries, shape=(400, d))
    rows = vectors(spark, matrix, dense_every=4).cache()  # the dense ones exceed a message
    model = PCA(k=2, inputCol="x").fit(rows)
    assert model.diagnostics.solver == "krylov"
    assert model.diagnostics.reason.endswith(f"; {model.passes} passes over the rows")
    assert model.passes == 1 + int(model.diagnostics.reason.split("; ")[1].split()[0]) <= 8
    assert_same(model, eigenspace.PCA(2, svd_solver="dual").fit(matrix), atol=1e-7)
    rows.unpersist()


def test_the_driver_gets_few_summaries_from_many_partitions(spark, monkeypatch):
    received, result = [], Pass.result
    monkeypatch.setattr(Pass, "result", lambda s, rows: received.append(rows) or result(s, rows))
    rows = frame(spark, X[:30], partitions=40)  # some are empty
    first, second = (PCA(k=3, inputCol="x").fit(rows) for _ in range(2))
    assert_same(first, eigenspace.PCA(3).fit(X[:30]))
    assert first.pc == second.pc
    assert [len(rows) for rows in received] == [4, 4]
    for partitions in (9, 2):  # those of a cached frame are counted, and few need no tree
        rows = frame(spark, X, partitions).cache()
        assert_same(PCA(k=3, inputCol="x").fit(rows), eigenspace.PCA(3).fit(X))
        rows.unpersist()
    assert [len(rows) for rows in received[2:]] == [4, 2]


def test_more_partitions_than_a_stream_expected_go_through_the_tree(spark):
    rows, layout = Request("x", None, None, False).rows(frame(spark, X, partitions=12))
    source = FrameSource(rows, layout, n_tasks=2)
    np.testing.assert_allclose(ColumnStatistics.of_source(source).mean, X.mean(axis=0), atol=1e-12)
    assert (source.n_rows, source.n_tasks) == (300, 12)


def test_rows_that_change_between_passes_are_refused(spark, tmp_path):
    mark = tmp_path / "read"

    def dwindling(batches):
        for batch in batches:
            yield batch.slice(mark.exists())
        mark.touch()

    rows = frame(spark, X, partitions=1).select("x").mapInArrow(dwindling, "x array<double>")
    with pytest.raises(ValueError, match=r"300 rows in one pass and 299 in the next.*cache"):
        PCA(inputCol="x", solver="svd").fit(rows.withColumn("x", sized("x", 6)))


def sized(column, size):
    """With its width in the schema, so that no rows are read to find it."""
    return array_to_vector(column).alias(column, metadata={"ml_attr": {"num_attrs": size}})


def test_workers_read_parquet_themselves(spark, tmp_path):
    folder, weights = tmp_path / "a folder", 1.0 + np.arange(300) % 3
    folder.mkdir()
    whole = table(X, w=weights, **dict(zip(NAMES, X.T, strict=True)))
    for place, part in enumerate([whole[:200], whole[200:290], whole[290:], whole[:0]]):
        pq.write_table(part, folder / f"{place}.parquet", row_group_size=30)
    local = eigenspace.PCA(3).fit(X, sample_weight=weights)
    assert_same(PCA(k=3, inputCol="x", weightCol="w").fit_parquet(folder), local)
    alone = PCA(k=3, inputCols=NAMES).fit_parquet(folder / "0.parquet")  # shared by row groups
    assert_same(alone, eigenspace.PCA(3).fit(X[:200]))


def test_parquet_that_spark_wrote(spark, tmp_path):
    matrix = scipy.sparse.random_array((60, 9), density=0.3, rng=0, format="csr")
    rows = vectors(spark, matrix).withColumn("half", F.col("id") % 2)
    rows.write.partitionBy("half").parquet(str(tmp_path / "rows"))
    model = PCA(k=2, inputCol="x").fit_parquet(tmp_path / "rows")
    assert_same(model, eigenspace.PCA(2).fit(matrix))
    with pytest.raises(ValueError, match=r"no column 'half' in .*names of folders"):
        PCA(k=2, inputCol="x", weightCol="half").fit_parquet(tmp_path / "rows")


@pytest.fixture(scope="module")
def flawed(spark):
    bad = [[1.0] * 5, None, [1.0] * 7, [], [None] * 6, [np.inf] * 6]  # 5 and 7 make two rows' worth
    return from_arrow(spark, pa.table({"id": range(-6, 300), "x": bad + X.tolist()}))


def test_an_invalid_row_stops_the_job(flawed, model):
    with pytest.raises(ValueError, match=r"^Column 'x' has a row of 5 values, where 6 belong\."):
        PCA(inputCol="x").fit(flawed)
    with pytest.raises(Exception, match=r"Column 'x' has a row of 5 values.*handleInvalid"):
        model.transform(flawed).collect()


def test_invalid_rows_are_skipped_and_counted(flawed):
    model = PCA(k=3, inputCol="x", outputCol="y", handleInvalid="skip").fit(flawed)
    local = eigenspace.PCA(3).fit(X)
    assert_same(model, local)
    assert (model.numRows, model.skippedRows) == (300, 6)
    assert model.diagnostics.missing.startswith("6 of 306 rows")
    np.testing.assert_allclose(scores(model.transform(flawed)), local.transform(X), atol=1e-9)
    kept = model.setHandleInvalid("keep").transform(flawed).collect()
    assert [row.y is None for row in kept] == [True] * 6 + [False] * 300


def test_odd_first_rows_do_not_make_the_others_invalid(spark):
    rows = from_arrow(spark, pa.table({"x": [[1.0, i, i * i] for i in range(70)] + X.tolist()}))
    model = PCA(k=3, inputCol="x", handleInvalid="skip").fit(rows)
    assert (model.numRows, model.skippedRows) == (300, 70)


def test_no_rows(spark, flawed):
    with pytest.raises(ValueError, match="no valid rows"):
        PCA(inputCol="x").fit(flawed.limit(0))
    with pytest.raises(ValueError, match="All 1 were skipped"):
        PCA(inputCol="x", handleInvalid="skip").fit(flawed.where("x is null"))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "Set either inputCol"),
        ({"inputCol": "z"}, "no column 'z'. The DataFrame has 'id', 'x'"),
        ({"inputCol": "g"}, "'g' holds double.*use inputCols"),
        ({"inputCols": ["g", "x"]}, "'x' holds array<double>, and inputCols"),
        ({"inputCol": "x", "weightCol": "x"}, "weightCol takes only scalar"),
        ({"inputCol": "x", "k": 7}, "^k=7 must be between 0 and"),
        ({"inputCol": "x", "k": -1}, "'k' parameter must be a count"),
        ({"inputCol": "x", "handleInvalid": "drop"}, "'handleInvalid' parameter"),
        ({"inputCol": "x", "solver": "dual"}, "'solver' parameter"),
        ({"n_components": 2}, "no parameter 'n_components'"),
    ],
)
def test_mistakes_are_named(rows, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PCA(**params).fit(rows)


def test_a_model_refuses_other_columns(rows, model):
    with pytest.raises(ValueError, match="inputCols names 2 features, and the model has 6"):
        model.copy().setParams(inputCol=None, inputCols=["g", "h"]).transform(rows)
    with pytest.raises(ValueError, match="'x' exists already"):
        model.transform(rows, {model.outputCol: "x"})
    with pytest.raises(ValueError, match=r"'y' exists already\. Choose another errorCol"):
        model.transform(rows, {model.errorCol: "y"})
    named = PCAModel.from_local(eigenspace.PCA(1).fit(pa.table({"g": X[:, 0], "h": X[:, 1]})))
    named.setInputCols(["g", "i"]).transform(rows)
    with pytest.raises(ValueError, match="inputCols has 'h' where the model has 'g'"):
        named.setInputCols(["h", "i"]).transform(rows)


@pytest.mark.parametrize("rule", ["parallel", "mle"])
def test_rules_choose_k(rows, rule):
    assert_same(PCA(k=rule, inputCol="x").fit(rows), eigenspace.PCA(rule).fit(X))


def test_a_rule_may_keep_nothing(rows):
    with pytest.warns(UserWarning, match="no component stands out from noise"):
        model = PCA(k="kaiser", inputCols=["g"], outputCol="y").fit(rows)
    assert scores(model.transform(rows)).shape == (300, 0)


@pytest.mark.filterwarnings("ignore:unclosed running multiprocessing pool")  # CrossValidator's
def test_a_cross_validator_chooses_k(rows, tmp_path):
    third = eigenspace.PCA(3).fit_transform(X)[:, 2]
    pca = PCA(inputCol="x", outputCol="features")
    search = CrossValidator(
        estimator=Pipeline(stages=[pca, LinearRegression()]),
        estimatorParamMaps=[{pca.k: 1}, {pca.k: 4}],
        evaluator=RegressionEvaluator(),
        numFolds=2,
        parallelism=2,
    )
    search.fit(frame(rows.sparkSession, X, 2, label=third)).save(str(tmp_path / "search"))
    best = CrossValidatorModel.load(str(tmp_path / "search")).bestModel.stages[0]
    assert_same(best, eigenspace.PCA(4).fit(X))


def test_a_pipeline_is_saved_and_loaded(rows, tmp_path):
    stages = [
        VectorAssembler(inputCols=NAMES[3:], outputCol="v"),
        PCA().setK(2).setInputCol("v").setOutputCol("t"),
        StandardScaler(inputCol="t", outputCol="y"),
    ]
    Pipeline(stages=stages).save(str(tmp_path / "unfitted"))
    pipeline = Pipeline.load(str(tmp_path / "unfitted"))
    assert (pipeline.getStages()[1].getK(), pipeline.getStages()[1].uid) == (2, stages[1].uid)
    pipeline.fit(rows).save(str(tmp_path / "fitted"))
    found = scores(PipelineModel.load(str(tmp_path / "fitted")).transform(rows))
    expected = eigenspace.PCA(2, whiten=True).fit_transform(X[:, 3:])
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_save_never_loses_a_model(spark, model, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_PIECE_BYTES", 3000)
    path, other = tmp_path / "model [a]{b}*", PCAModel.from_local(eigenspace.PCA(1).fit(X))
    model.save(path)
    with pytest.raises(FileExistsError, match="overwrite"):
        other.save(path)
    other.write().overwrite().save(path)
    assert PCAModel.load(path).pc == other.pc
    next(path.glob("records/1/part-*")).unlink()  # as if the second save had been cut short
    loaded = PCAModel.load(path)
    assert (loaded.pc, loaded.getOutputCol(), loaded.passes) == (model.pc, "y", 1)
    with pytest.raises(ValueError, match="holds a PCAModel, not a PCA"):
        PCA.load(path)
    with pytest.raises(FileNotFoundError, match="No PCAModel has been saved"):
        PCAModel.load(tmp_path / "nothing")


def test_a_save_leaves_other_files_alone(model, tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "v1.json").write_text("a table's")
    with pytest.raises(FileExistsError, match="holds files that are not a model"):
        model.write().overwrite().save(tmp_path)
    assert (tmp_path / "metadata" / "v1.json").exists()
    StandardScaler().save(str(tmp_path / "mllib"))
    model.write().overwrite().save(tmp_path / "mllib")
    assert PCAModel.load(tmp_path / "mllib").pc == model.pc


@pytest.mark.parametrize(
    "local",
    [
        eigenspace.IncrementalPCA(2, whiten=True),
        eigenspace.KernelPCA(2, kernel="rbf"),
        eigenspace.KernelPCA(2, kernel="rbf", n_landmarks=40),
    ],
    ids=["incremental", "kernel", "landmarks"],
)
def test_any_saved_model_scores_a_frame(rows, local, tmp_path):
    local.fit(X).save(tmp_path / "model.npz")
    model = PCAModel.from_local(tmp_path / "model.npz", inputCol="x", outputCol="y")
    np.testing.assert_allclose(scores(model.transform(rows)), local.transform(X), atol=1e-9)
    assert type(model.to_local()) is type(local)


def test_a_rotated_model_keeps_its_own_components(rows):
    local = eigenspace.PCA(3).fit(X).rotate("promax")
    model = PCAModel.from_local(local, inputCol="x", outputCol="y")
    np.testing.assert_allclose(scores(model.transform(rows)), local.transform(X), atol=1e-9)
    np.testing.assert_array_equal(model.pc.toArray(), local.components_.T)


def test_a_local_model_finds_its_columns_by_name(spark):
    columns = {"p": [decimal.Decimal(i) for i in range(4)], "q": [True, False, False, True]}
    local = eigenspace.PCA(1).fit(pa.table({"p": [0.0, 1, 2, 5], "q": [1.0, 0, 0, 3]}))
    rows = from_arrow(spark, pa.table({"id": range(4), **columns})).select("q", "id", "p")
    found = scores(PCAModel.from_local(local, outputCol="y").transform(rows))
    expected = ([[0, 1], [1, 0], [2, 0], [3, 1]] - local.mean_) @ local.components_.T
    np.testing.assert_allclose(found, expected)


def test_the_session_is_left_as_it_was(spark, model):
    for limit in ("maxBytesPerBatch", "maxRecordsPerBatch"):
        assert spark.conf.get(f"spark.sql.execution.arrow.{limit}", None) is None


def test_imports_are_few():
    code = """if True:
        import sys
        import eigenspace.spark.parquet, eigenspace.spark.rows, eigenspace.spark.fitting
        assert not {"sklearn", "polars", "scipy"} & set(sys.modules), "on a worker"
        from eigenspace.spark import PCA, StreamingPCA
        assert not {"sklearn", "polars"} & set(sys.modules), "on the driver"
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_pyspark_the_extra_is_named():
    code = "import sys; sys.modules['pyspark'] = None; import eigenspace.spark"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError: eigenspace.spark needs PySpark" in error
    assert 'pip install ".[spark]"' in error


def test_an_old_pyspark_is_named():
    code = "import pyspark; pyspark.__version__ = '3.4.4'; import eigenspace.spark"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError: eigenspace.spark needs PySpark 3.5 or newer, and this is 3.4.4." in error


def test_rows_go_to_the_partition_of_their_number(spark):
    rows = repartition_by_id(spark.range(100), 32, "id").select("id", F.spark_partition_id())
    assert sorted(rows.collect()) == [(number, number % 32) for number in range(100)]


def test_an_arrow_function_gets_its_columns_unchanged(spark):
    given = [(2**60 + 1, "a", [1, None]), (None, None, None), (3, "é", [])]
    schema = "key long, name string, x array<int>"
    rows = spark.createDataFrame(given, schema).coalesce(1)

    def describe(keys, names, lists):
        texts = pa.array(map(str, lists.to_pylist()))
        return pa.StructArray.from_arrays([keys, names, texts], ["key", "name", "x"])

    results = "key long, name string, x string"
    found = rows.select(map_arrow(describe, rows, [rows.key, rows["name"], rows.x], results))
    assert [row[0] for row in found.collect()] == [(key, name, str(x)) for key, name, x in given]


def test_the_folder_of_a_delta_table_is_refused(spark, tmp_path):
    for _ in range(2):
        rows = table(X, half=np.arange(len(X)) % 2)
        write_deltalake(tmp_path / "lake", rows, mode="overwrite", partition_by=["half"])
    with pytest.raises(ValueError, match="is a Delta table"):
        PCA(k=2, inputCol="x").fit_parquet(tmp_path / "lake")
