"""onnxruntime, scikit-learn and a plain product give the scores of `transform`."""

import itertools
import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import skl2onnx
from command import WINE, refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from eigenspace import PCA, IncrementalPCA, KernelPCA, RobustPCA, SparsePCA, TruncatedSVD, load

rng = np.random.default_rng(0)
ROWS = np.exp(rng.standard_normal((260, 7)) @ rng.uniform(-0.3, 0.3, (7, 7))) * np.arange(1, 8)
X, NEW = ROWS[:200], ROWS[200:]
HOLES = np.where(rng.random(ROWS.shape) < 0.05, np.nan, ROWS)
STEPS = [None, ["total"], ["log1p"], ["log"], ["l2"], ["snv"], ["clr"], ["total", "log1p", "l2"]]


def in_onnx(exported, rows):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return session.run(None, {"X": rows})[0]


def assert_scores(found, expected, tolerance=1e-9):
    """Relative to each component's spread."""
    stds = np.nanstd(expected, axis=0)
    stds[stds == 0] = 1
    assert_allclose(found / stds, expected / stds, rtol=0, atol=tolerance)


@pytest.mark.parametrize("preprocess", STEPS)
@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_every_mix(preprocess, missing):
    rows, new = np.split(ROWS if missing == "error" else HOLES, [200])
    fills, steps = missing == "mean", set(preprocess or ())
    scalings = [{}, {"scale": True}, {"scale": "pareto", "feature_weight": np.arange(1.0, 8)}]
    for center, scaling, whiten, clip in itertools.product(
        [True, False], scalings, [False, True], [None, 1.5]
    ):
        if clip and not center and scaling.get("scale") is not True:
            continue  # nearly every value would be clipped
        pca = PCA(3, center=center, whiten=whiten, clip=clip, missing=missing, **scaling)
        expected = pca.set_params(preprocess=preprocess).fit(rows).transform(new)
        assert_scores(in_onnx(pca.to_onnx(), new), expected)
        single = new.astype(np.float32)
        exact = pca.transform(single.astype(float))
        assert_scores(in_onnx(pca.to_onnx("float32"), single), exact, 1e-4)

        if steps or clip or fills:
            with pytest.raises(ValueError, match="ONNX"):
                pca.affine()
        else:
            W, b = pca.affine()
            assert_scores(new @ W + b, expected)

        if steps & {"snv", "clr"} or (fills and steps & {"l2", "total"}):
            with pytest.raises(ValueError, match="scikit-learn"):
                pca.to_sklearn()
        else:
            kept = ~np.isnan(expected[:, 0])
            assert_scores(pca.to_sklearn().transform(new[kept]), expected[kept])


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"clip": 2}])
def test_float32_at_large_means(options):
    rows = (HOLES + 1e6).astype(np.float32)
    pca = PCA(3, missing="mean", **options).fit(rows)
    exported = pca.to_onnx()
    assert {each.data_type for each in exported.graph.initializer} == {onnx.TensorProto.FLOAT}
    found = in_onnx(exported, rows)
    assert found.dtype == np.float32
    assert_scores(found, pca.transform(rows.astype(float)), 1e-4)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (X[:, :1] + 1e-4 * X, {"whiten": True}),
        (X + 1e5, {"preprocess": ["clr"]}),
        (X * 1e-20, {"preprocess": ["log1p"]}),
        (X * 1e25, {"preprocess": ["l2"]}),
    ],
)
def test_float32_where_its_arithmetic_would_not_do(rows, options):
    single = rows.astype(np.float32)
    pca = PCA(3, **options).fit(single.astype(float))
    assert_scores(
        in_onnx(pca.to_onnx("float32"), single), pca.transform(single.astype(float)), 1e-4
    )


@pytest.mark.parametrize("step", ["total", "l2", "snv", "clr"])
def test_constant_and_zero_rows(step):
    rows = np.outer([0.1, 1e9 / 3, step == "clr"], np.ones(7))
    pca = PCA(3, preprocess=[step]).fit(X)
    assert_allclose(in_onnx(pca.to_onnx(), rows), pca.transform(rows), rtol=1e-9)


@pytest.mark.parametrize(
    ("step", "value"), [("log", 0), ("log", -1), ("total", -1), ("l2", np.inf)]
)
def test_a_row_that_transform_refuses_gets_nan(step, value):
    pca, rows = PCA(3, preprocess=[step], missing="mean", clip=2).fit(X), NEW[:2].copy()
    rows[1, 3] = value
    with pytest.raises(ValueError, match="row 1"):
        pca.transform(rows)
    assert_array_equal(np.isnan(in_onnx(pca.to_onnx(), rows)), [[False] * 3, [True] * 3])


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_empty_columns_and_null_directions(missing, whiten):
    rows = np.column_stack([X, X[:, 0], np.full(200, np.nan)])
    pca = PCA(8, missing=missing, whiten=whiten).fit(rows)
    assert_allclose(in_onnx(pca.to_onnx(), rows), pca.transform(rows), atol=1e-9)
    later = rng.standard_normal((5, 9))
    assert_allclose(pca.to_sklearn().transform(later), pca.transform(later), atol=1e-9)
    W, b = pca.set_params(missing="error").affine()
    assert_allclose(later @ W + b, pca.transform(later), atol=1e-9)


@pytest.mark.parametrize(
    ("fit", "kind"),
    [
        (lambda **options: RobustPCA(3, whiten=True, **options).fit(X), "PCA"),
        (lambda **options: TruncatedSVD(3, **options).fit(X), "TruncatedSVD"),
        (lambda **options: SparsePCA(3, ridge_alpha=0.3, **options).fit(X), "SparsePCA"),
        (lambda **options: SparsePCA(3, ridge_alpha=0, **options).fit(X), "SparsePCA"),
        (lambda **options: PCA(3, **options).fit(X).rotate("promax"), "FastICA"),
        (lambda **o: PCA(3, **o).fit(X).align_to(PCA(3, **o).fit(NEW), "rotation"), "FastICA"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"scale": True, "preprocess": ["log"]}])
def test_the_other_linear_models(fit, kind, options):
    model, single = fit(**options), NEW.astype(np.float32)
    expected, theirs = model.transform(NEW), model.to_sklearn()
    assert_scores(in_onnx(model.to_onnx(), NEW), expected)
    assert_scores(in_onnx(skl2onnx.to_onnx(make_pipeline(model), single), single), expected, 1e-4)
    assert type(theirs[-1] if options else theirs) is getattr(decomposition, kind)
    assert_scores(theirs.transform(NEW), expected)
    assert_allclose(theirs.inverse_transform(expected), model.inverse_transform(expected))
    if "preprocess" not in options:
        W, b = model.affine()
        assert_scores(NEW @ W + b, expected)


def test_what_has_no_export():
    pca = PCA(2, missing="impute").fit(HOLES)
    for export in (pca.affine, pca.to_onnx, pca.to_sklearn):
        with pytest.raises(ValueError, match="set missing='error'"):
            export()
    assert_scores(in_onnx(pca.set_params(missing="error").to_onnx(), NEW), pca.transform(NEW))
    with pytest.raises(ValueError, match="cannot whiten"):
        PCA(2, whiten=True).fit(X * 1e-20).to_sklearn()
    with pytest.raises(ValueError, match="dtype"):
        pca.to_onnx("float16")


def test_totals_over_other_genes_have_no_export():
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(X)
    cells.var["highly_variable"] = np.arange(7) < 5
    with pytest.raises(ValueError, match="total over 7 genes"):
        PCA(2, preprocess=["total"]).fit(cells).to_onnx()


@pytest.mark.parametrize("whiten", [False, True])
def test_a_plain_model_becomes_scikit_learns_pca(whiten):
    found = PCA(3, whiten=whiten).fit(X).to_sklearn()
    theirs = decomposition.PCA(3, whiten=whiten, svd_solver="full").fit(X)
    assert type(found) is decomposition.PCA
    for name in (name for name in vars(theirs) if name[-1] == "_"):
        assert_allclose(getattr(found, name), getattr(theirs, name), rtol=1e-9)
    assert_allclose(found.score_samples(NEW), theirs.score_samples(NEW))
    sparse = scipy.sparse.csr_array(NEW)
    assert_allclose(found.transform(sparse), theirs.transform(sparse))


def test_names_are_checked_before_missing_values_are_filled():
    frame = pd.DataFrame(HOLES, columns=list("abcdefg"))
    pca = PCA(3, preprocess=["log"], missing="mean", clip=1).fit(frame)
    assert_scores(pca.to_sklearn().transform(frame), pca.transform(frame))
    with pytest.raises(ValueError, match="feature names"):
        pca.to_sklearn().transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize("preprocess", [None, ["log"]])
def test_scikit_learns_objects_keep_names_and_decode(preprocess):
    frame = pd.DataFrame(X, columns=list("abcdefg"))
    pca = IncrementalPCA(3, scale=True, whiten=True, preprocess=preprocess).partial_fit(frame)
    pipeline = pca.to_sklearn()
    assert b"eigenspace" not in pickle.dumps(pipeline)
    assert_scores(scores := pipeline.transform(frame), pca.transform(frame))
    assert_allclose(pipeline.inverse_transform(scores), pca.inverse_transform(scores))
    with pytest.raises(ValueError, match="feature names"):
        pipeline.transform(frame.iloc[:, ::-1])
    assert json.loads(pca.to_onnx().metadata_props[0].value) == list(frame)


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
def test_skl2onnx_converts_a_pipeline(opset, dtype, tolerance):
    both = make_column_transformer(
        (PCA(2, scale=True, whiten=True), [0, 1, 2]),
        (PCA(2, preprocess=["snv"], clip=1, missing="mean"), [3, 4, 5, 6]),
    )
    pipeline = make_pipeline(both, IncrementalPCA(3), LinearRegression()).fit(X, X[:, :2])
    rows = NEW.astype(dtype)
    exported = skl2onnx.to_onnx(pipeline, rows[:1], target_opset=opset)
    assert_scores(in_onnx(exported, rows), pipeline.predict(rows.astype(float)), tolerance)


def test_skl2onnx_with_other_inputs():
    pca, whole = PCA(2, scale=True).fit(X), NEW.astype(np.int64)
    assert_scores(in_onnx(skl2onnx.to_onnx(pca, whole), whole), pca.transform(whole), 1e-4)
    with pytest.raises(ValueError, match="7 columns"):
        skl2onnx.to_onnx(pca, NEW[:, :3])


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("fit", WINE, "--scale", "-k", 3, "-o", "m.npz")
    frame = pd.read_csv(WINE).select_dtypes("number")
    expected, rows = load("m.npz").transform(frame)[:, :2], frame.to_numpy()
    for name in ("m.onnx", "m.joblib", "m.json"):
        run("export", "m.npz", "-o", name, "-k", 2)
    assert_scores(in_onnx(onnx.load("m.onnx"), rows), expected)
    assert_scores(joblib.load("m.joblib").transform(frame), expected)
    stored = json.loads((tmp_path / "m.json").read_text())
    assert_scores(frame[stored["columns"]].to_numpy() @ stored["W"] + stored["b"], expected)
    run("export", "m.npz", "-o", "m.onnx", "-k", 2, "--dtype", "float32")
    assert_scores(in_onnx(onnx.load("m.onnx"), rows.astype(np.float32)), expected, 1e-4)

    KernelPCA(2).fit(X).save("kernel.npz")
    PCA(2, missing="impute").fit(HOLES).save("imputing.npz")
    assert "kernel model" in refusal("export", "kernel.npz", "-o", "k.onnx")
    assert "--missing error" in refusal("export", "imputing.npz", "-o", "k.onnx")
    assert ".onnx" in refusal("export", "m.npz", "-o", "k.csv")
    assert "--dtype" in refusal("export", "m.npz", "-o", "k.json", "--dtype", "float32")
    assert not list(tmp_path.glob("k.*"))
    run("export", "imputing.npz", "-o", "k.onnx", "--missing", "error")


def test_the_command_needs_neither_scikit_learn_nor_at_first_onnx(tmp_path):
    PCA(2).fit(X).save(tmp_path / "m.npz")
    code = "import sys; sys.modules.update(sklearn=None, onnx=None); import eigenspace.__main__"
    command = [sys.executable, "-c", code, "export", "m.npz", "-o"]
    subprocess.run([*command, "m.json"], cwd=tmp_path, check=True)
    ended = subprocess.run([*command, "m.onnx"], cwd=tmp_path, capture_output=True, text=True)
    assert ".[onnx]" in ended.stderr


def test_float32_rows_of_a_scaled_model_with_large_means():
    rows = np.random.default_rng(0).normal(1e6, 1, (500, 4)).astype("f4")
    pca = PCA(3, scale=True).fit(rows)
    np.testing.assert_allclose(pca.to_sklearn().transform(rows), pca.transform(rows), atol=1e-5)


def test_float32_rows_under_arrays_without_variances():
    rng = np.random.default_rng(0)
    rows = (rng.normal(0, 1e4, (1000, 1)) + rng.normal(0, 0.01, (1000, 6))).astype("f4")
    pca = PCA(3).fit(rows.astype("f8"))
    found = PCA.from_arrays(pca.components_, pca.mean_).transform(rows)
    np.testing.assert_allclose(found, pca.transform(rows.astype("f8")), rtol=1e-6, atol=1e-7)
