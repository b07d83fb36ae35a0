"""skops and MLflow save and load the estimators. Both must be told to trust a class of ours."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import eigenspace
from eigenspace import PCA

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (60, 4)), columns=list("abcd"))
NAMES = ["PCA", "IncrementalPCA", "KernelPCA", "RobustPCA", "SparsePCA", "TruncatedSVD"]


@pytest.mark.parametrize(
    "estimator",
    [
        *(getattr(eigenspace, name)(2) for name in [*NAMES, "GroupedPCA"]),
        eigenspace.RotatedPCA(PCA(2)),
        PCA(2, preprocess=["log"], scale=True, clip=2, missing="mean"),
    ],
    ids=repr,
)
def test_skops_needs_to_trust_only_public_classes(estimator):
    data = skops.io.dumps(estimator.fit(X))
    trusted = skops.io.get_untrusted_types(data=data)
    assert {name.rpartition(".")[2] for name in trusted} <= set(eigenspace.__all__)
    assert_allclose(skops.io.loads(data, trusted=trusted).transform(X), estimator.transform(X))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    from mlflow.sklearn import load_model, save_model

    pipeline = make_pipeline(PCA(2, scale=True)).fit(X)
    trusted = skops.io.get_untrusted_types(data=skops.io.dumps(pipeline))
    save_model(pipeline, "ours", skops_trusted_types=trusted, pip_requirements=[])
    assert_array_equal(load_model("ours").transform(X), pipeline.transform(X))
    save_model(pipeline[0].to_sklearn(), "theirs", pip_requirements=[])
    assert_allclose(load_model("theirs").transform(X), pipeline.transform(X))
