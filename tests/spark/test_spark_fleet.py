"""Verdicts, and a model for each key, in batch and in streams."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import planted, reference, shared
from spark_helpers import arrive, classic_session, files_stream, frame, learn, marks, scores, table

# isort: split
from pyspark.errors import StreamingQueryException
from pyspark.ml.functions import array_to_vector

import eigenspace
from eigenspace import GroupedPCA
from eigenspace.spark import PCA, GroupedPCAModel, PCAModel, StreamingPCA

pytestmark = marks
KEYS = np.random.default_rng(0).integers(0, 7, 900)
X = planted(900, 5) * (1 + KEYS[:, None]) + 100 * KEYS[:, None]
SCHEMA = "id long, x array<double>, unit long"
NUMBERS = ["t2", "t2_limit", "spe", "spe_limit"]
OUTPUTS = {"inputCol": "x", "outputCol": "y", "errorCol": "e", "verdictCol": "v"}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with classic_session(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


def verdicts(scored):
    rows = [row.asDict() for row in scored.selectExpr("id", "e", "v.*").collect()]
    return pl.DataFrame(rows, infer_schema_length=None).sort("id")


def assert_same_verdicts(found, expected):
    for name in ("verdict", "over", "suspects"):
        assert found[name].to_list() == expected[name].to_list()
    assert_allclose(found[NUMBERS].cast(float), expected[NUMBERS], 1e-7)


def assert_lone_fits(model, rows=X, keys=KEYS):
    models = model.to_local().models_
    assert sorted(models) == sorted(set(keys))
    for key, found in models.items():
        lone = eigenspace.PCA(2).fit(rows[keys == key])
        assert_allclose(found.explained_variance_, lone.explained_variance_, 1e-9)
        assert_allclose(found.components_, lone.components_, atol=1e-9)


def batches(rows, count, **columns):
    whole = table(rows, **columns)
    return [whole.take(part) for part in np.array_split(np.arange(len(rows)), count)]


class Sink:
    """Keeps the last delivery of each batch, and fails once after one of them."""

    def __init__(self, fails_at=None):
        self.parts, self.fails_at = {}, fails_at

    def __call__(self, scored, batch_id):
        self.parts[batch_id] = verdicts(scored)
        if batch_id == self.fails_at:
            self.fails_at, self.parts[batch_id] = None, None
            raise OSError("the sink is down")

    def run(self, pca, stream, path):
        if self.fails_at is not None:
            with pytest.raises(StreamingQueryException, match="the sink is down"):
                learn(pca, stream, path, sink=self)
        learn(pca, stream, path, sink=self)
        return pl.concat(self.parts.values(), how="vertical_relaxed")


def test_verdicts_in_batch_with_saved_limits(spark):
    rows = planted(300, 5)
    found = verdicts(
        PCA(k=2, level=0.9, **OUTPUTS).fit(frame(spark, rows)).transform(frame(spark, rows))
    )
    assert_same_verdicts(found, GroupedPCA(2).fit(rows).verdicts(rows, level=0.9))
    local = eigenspace.PCA(2).fit(rows).calibrate(2 * rows, level=0.8)
    found = verdicts(PCAModel.from_local(local, **OUTPUTS).transform(frame(spark, 2 * rows)))
    assert (found["verdict"] == "alarm").to_list() == local.alarms(2 * rows).tolist()


def test_a_batch_fit_for_each_key(spark, tmp_path):
    model = PCA(k=2, groupCol="unit", **OUTPUTS).fit(frame(spark, X, unit=KEYS))
    model.save(tmp_path / "model")
    assert_lone_fits(model := GroupedPCAModel.load(tmp_path / "model"))
    local, keys = GroupedPCA(2).fit(X, groups=KEYS), np.append(KEYS[:-1], 99)
    scored = model.transform(frame(spark, X, unit=keys))
    assert_allclose(scores(scored.where("unit < 99")), local.transform(X, KEYS)[:-1], atol=1e-8)
    assert_same_verdicts(found := verdicts(scored), local.verdicts(X, keys))
    assert_allclose(found["e"], found["spe"], 1e-7)
    assert scored.where("unit = 99").first()["y"] is None


def test_invalid_rows_and_many_small_keys(spark):
    rows, keys = X.copy(), [None, *(f"k{i % 300}" for i in range(1, 900))]
    rows[1, 2] = np.nan
    data = frame(spark, rows, unit=keys)
    with pytest.raises(ValueError, match="handleInvalid='skip'"):
        PCA(k=1, inputCol="x", groupCol="unit").fit(data)
    model = PCA(k=1, inputCol="x", groupCol="unit", handleInvalid="skip").fit(data)
    assert (len(model.keys), model.numRows, model.skippedRows) == (300, 898, 2)
    expected = reference(X[7::300])[0][:1]
    assert_allclose(model.to_local().models_["k7"].explained_variance_, expected)


def test_a_stream_judges_before_it_learns(spark, tmp_path):
    """The fault lasts for two batches, of which the first is replayed."""
    rows = np.vstack([planted(300, 5), planted(300, 5) + 9 * np.eye(5)[4]])
    stream = files_stream(spark, arrive(tmp_path / "in", *batches(rows, 4)))
    found = Sink(fails_at=2).run(StreamingPCA(k=2, **OUTPUTS), stream, tmp_path / "model")
    local = GroupedPCA(2).fit(rows[:150])
    assert found[:150].select("verdict", "e").unique().rows() == [("too few rows", None)]
    assert_allclose(found["e"][150:300], local.models_[""].reconstruction_error(rows[150:300]))
    assert_same_verdicts(found[150:], pl.concat(map(local.monitor, np.split(rows[150:], 3))))
    assert set(found["verdict"][300:]) == {"alarm"}
    assert PCAModel.load(tmp_path / "model").numRows == local.n_samples_[0] <= 300


def test_a_stream_of_keys_resumes_and_checks_its_checkpoint(spark, tmp_path):
    first, *later = batches(X, 3, unit=KEYS)
    stream, path = files_stream(spark, arrive(tmp_path / "in", first), SCHEMA), tmp_path / "model"
    pca = StreamingPCA(k=2, inputCol="x", groupCol="unit", numShards=3)
    with pytest.raises(ValueError, match="Set inputSize"):
        pca.start(stream, path)
    learn(pca.setInputSize(5), stream, path)
    arrive(tmp_path / "in", *later)
    learn(pca, stream, path)
    assert_lone_fits(GroupedPCAModel.load(path))
    assert len(list(path.glob("shards/slot=*/*.parquet"))) <= 6
    with pytest.raises(ValueError, match="does not belong"):
        pca.start(stream, path, checkpointLocation=tmp_path / "fresh")
    with pytest.raises(ValueError, match="numShards cannot change"):
        pca.setNumShards(4).start(stream, path)


def test_a_stream_of_keys_is_the_local_monitor(spark, tmp_path):
    """With a run rule, lags and a half-life in event time, and one batch replayed."""
    times = np.arange(900.0)
    folder = arrive(tmp_path / "in", *batches(X, 3, unit=KEYS, at=times))
    stream = files_stream(spark, folder, SCHEMA + ", at double")
    stream = stream.withColumn("a.vector", array_to_vector("x"))
    options = {"groupCol": "unit", "timeCol": "at", "inputSize": 5, "numShards": 2, "level": 0.9}
    pca = StreamingPCA(k=2, lags=1, halfLife=500, runRule="2/3", **options, **OUTPUTS)
    found = Sink(fails_at=1).run(pca, stream, tmp_path / "model")
    local = GroupedPCA(2, lags=1, half_life=500).fit(X[:300], None, KEYS[:300], times[:300])
    parts = np.split(np.arange(300, 900), 2)
    expected = pl.concat(
        local.monitor(X[p], KEYS[p], times[p], level=0.9, rule="2/3") for p in parts
    )
    assert set(found["verdict"][:300]) == {"too few rows"}
    assert_same_verdicts(found[300:], expected)
    assert {"normal", "warning", "alarm"} <= set(expected["verdict"])
    assert GroupedPCAModel.load(tmp_path / "model").numRows == local.n_samples_.sum()


def test_twenty_tennessee_eastman_units(spark, tmp_path):
    """Units take turns at fault 1, fault 4 and no fault, each at its own operating point."""
    rng, train = np.random.default_rng(0), np.loadtxt(shared("tep_d00.dat")).T
    runs = [np.vstack([train, np.loadtxt(shared(f"tep_d0{n}_te.dat"))]) for n in (1, 4, 0)]
    rows = np.stack([runs[unit % 3] for unit in range(20)], axis=1)
    rows = rows * rng.uniform(0.5, 2, (20, 52)) + rng.normal(0, 5, (20, 52)) * train.std(0)
    whole = table(rows.reshape(-1, 52), unit=np.tile(np.arange(20), 1460))
    parts = [whole[:10_000], *(whole[i : i + 2400] for i in range(10_000, len(whole), 2400))]
    options = {"groupCol": "unit", "inputSize": 52, "numShards": 2, "runRule": "5/6"}
    stream = files_stream(spark, arrive(tmp_path / "in", *parts), SCHEMA)
    found = Sink().run(StreamingPCA(k=11, scale=True, **options, **OUTPUTS), stream, tmp_path / "m")
    alarms = (found["verdict"] == "alarm").to_numpy().reshape(1460, 20)[500:]
    rates = [alarms[start:, fault::3].mean() for fault in (0, 1) for start in (160, 860)]
    assert min(rates) > 0.97
    assert max(alarms[:160].mean(), alarms[:, 2::3].mean()) < 0.02
