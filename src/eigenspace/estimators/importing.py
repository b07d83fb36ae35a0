"""The arrays and arguments with which our `PCA` gives the scores of scikit-learn's."""

from typing import Any

from sklearn import decomposition
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted


def arguments_of(fitted: Any) -> dict[str, Any]:
    """For `PCA.from_arrays`."""
    steps = [step for _, step in fitted.steps] if isinstance(fitted, Pipeline) else [fitted]
    *scalers, pca = steps
    is_pca = isinstance(pca, decomposition.PCA | decomposition.IncrementalPCA)
    if not is_pca or [type(step) for step in scalers] not in ([], [StandardScaler]):
        raise TypeError(
            "from_sklearn takes scikit-learn's PCA or IncrementalPCA, alone or in a pipeline after "
            f"one StandardScaler, and got {' and '.join(type(step).__name__ for step in steps)}. "
            "For other linear maps, use from_arrays."
        )
    check_is_fitted(pca)
    n_samples = int(getattr(pca, "n_samples_", None) or pca.n_samples_seen_)
    mean, scale = pca.mean_.astype(float), None
    for scaler in scalers:
        scale = scaler.scale_ if scaler.with_std else None
        mean = mean * (1 if scale is None else scale) + (scaler.mean_ if scaler.with_mean else 0)
    k, d = pca.components_.shape
    return {
        "components": pca.components_,
        "mean": mean,
        "scale": scale,
        "explained_variance": pca.explained_variance_,
        "noise_variance": _dropped_variance(pca, n_samples) / max(d - k, 1),
        "n_samples": n_samples,
        "feature_names": getattr(steps[0], "feature_names_in_", None),
        "whiten": pca.whiten,
    }


def _dropped_variance(pca: Any, n_samples: int) -> float:
    """scikit-learn's noise is a mean over min(n, d) − k, and in a stream that of one batch."""
    k, d = pca.components_.shape
    if k >= min(n_samples - 1, d):
        return 0.0
    if isinstance(pca, decomposition.PCA):
        return max(float(pca.noise_variance_), 0.0) * (min(n_samples, d) - k)
    total = pca.var_.sum() * n_samples / (n_samples - 1)
    return max(float(total - pca.explained_variance_.sum()), 0.0)
