"""The public names are a promise, so a change of them must be on purpose."""

import importlib
import subprocess
import sys

import pytest

import eigenspace

MODULES = {
    "eigenspace": "PCA GroupedPCA rolling_pca IncrementalPCA KernelPCA ReadWarning annotate load "
    "migrate progress read RobustPCA RotatedPCA SparsePCA TruncatedSVD",
    "eigenspace.plot": "biplot correlation_circle cumulative eigen_images geometry loadings "
    "outlier_map reconstructions scores scree pairs scores_over_time control_chart keys "
    "components_by_key",
    "eigenspace.spark": "PCA GroupedPCAModel PCAModel StreamingPCA",
}
OF_ALL = "diagnostics_ feature_names_in_ fit fit_transform inverse_transform n_components_ "
OF_ALL += "n_features_in_ report save transform explained_variance_ explained_variance_ratio_ "
OF_LINEAR = (
    "alarms calibrate complete components_ get_covariance get_precision how_many information_ratio "
)
OF_LINEAR += "limits loadings_ mean_ noise_variance_ reconstruction_error scale_ score "
OF_LINEAR += "score_samples shares singular_values_ spe t2 truncate "
OF_EXPORT = "affine align_to onnx_converter onnx_shape_calculator to_onnx to_sklearn "
OF_LINEAR += OF_EXPORT + "adequacy bootstrap north_errors rotate shrinkage "
OF_PROJECTION = OF_ALL + OF_EXPORT + "components_ mean_ scale_ n_samples_ "
CLASSES = {
    "PCA": OF_ALL + OF_LINEAR + "n_samples_ partial_fit from_covariance from_arrays from_sklearn",
    "RobustPCA": OF_ALL + OF_LINEAR + "n_samples_ n_inliers_",
    "RotatedPCA": OF_PROJECTION + "loadings_ pattern_ structure_ component_correlations_ "
    "n_components missing device",
    "SparsePCA": OF_PROJECTION + "error_ n_iter_",
    "TruncatedSVD": OF_PROJECTION + "singular_values_",
    "IncrementalPCA": OF_ALL + OF_LINEAR + "batch_size_ merge n_samples_seen_ partial_fit var_",
    "KernelPCA": OF_ALL + "X_fit_ X_transformed_fit_ dual_coef_ eigenvalues_ eigenvectors_ gamma_ "
    "landmarks_ n_samples_ partial_fit merge",
}


@pytest.mark.parametrize("name", MODULES)
def test_modules(name):
    if name.endswith("spark"):
        pytest.importorskip("pyspark")
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(MODULES[name].split())
    assert all(callable(getattr(module, each)) for each in module.__all__)


@pytest.mark.parametrize("name", CLASSES)
def test_estimators(name):
    ours = [k for k in getattr(eigenspace, name).__mro__ if k.__module__.startswith("eigenspace")]
    found = {each for kind in ours for each in vars(kind) if not each.startswith(("_", "set_"))}
    assert found == set(CLASSES[name].split())


def test_names_load_lazily():
    code = "import sys, eigenspace; assert not {'sklearn', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
