"""An encoder as scikit-learn's own objects, which load where eigenspace is not installed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import decomposition
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from eigenspace.backend.arrays import Floats
from eigenspace.export.encoder import Encoder, inexpressible
from eigenspace.models.factors import SPARSE, FactorModel
from eigenspace.models.uncentred import UncentredModel
from eigenspace.preprocess.steps import TOTAL
from eigenspace.sources.labels import ColumnLabels

_NORMS = {"l2": "l2", "total": "l1"}
_FUNCTIONS = {"log1p": (np.log1p, np.expm1), "log": (np.log, np.exp)}


def to_sklearn(encoder: Encoder) -> Any:
    """A fitted decomposition, or a pipeline that ends in one."""
    model = encoder.model
    steps = list(_preprocessing(encoder))
    mean = model.mean
    if model.scaled:  # the scaler rounds the mean to the rows' type, so the rest comes after it
        origin, remainder = model.standardizer.shift(model.precision)
        steps.append(_scaler(origin if model.standardizer.centered else None, model.scale))
        mean = remainder / model.scale
    steps.append(_decomposition(encoder, mean))
    for step in steps:
        step.n_features_in_ = model.n_columns
    for step in steps if model.names and not isinstance(model.names, ColumnLabels) else ():
        step.feature_names_in_ = np.array(model.names, dtype=object)
        if getattr(step, "validate", True):  # it checks the names, and returns a bare array
            break
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _preprocessing(encoder: Encoder) -> Iterator[Any]:
    steps, fill, bounds, _ = encoder.preprocessor
    for name in steps:
        if name in _FUNCTIONS:
            yield _function(*_FUNCTIONS[name], validate=fill is None)
        elif name not in _NORMS:
            raise ValueError(f"scikit-learn has no step like {name!r}. Export the model to ONNX.")
        elif fill is not None:
            raise inexpressible(f"In scikit-learn the step {name!r} takes no missing values.")
        else:
            yield Normalizer(_NORMS[name])
        if name == "total":
            yield _scaler(None, np.full(encoder.model.n_columns, 1 / TOTAL))
    if fill is not None:
        yield SimpleImputer().fit(fill[None, :])
    if bounds is not None:
        yield _function(np.clip, kw_args={"a_min": bounds[0].copy(), "a_max": bounds[1].copy()})


def _function(*functions: Any, validate: bool = True, **options: Any) -> Any:
    """Validation refuses NaN. Without it, naming the outputs would rename columns unchecked."""
    options |= {"validate": True, "feature_names_out": "one-to-one"} if validate else {}
    return FunctionTransformer(*functions, accept_sparse=True, check_inverse=False, **options)


def _scaler(mean: Floats | None, scale: Floats) -> Any:
    scaler = StandardScaler(with_mean=mean is not None)
    return _fitted(scaler, mean_=mean, scale_=scale.copy(), var_=scale**2)


def _decomposition(encoder: Encoder, mean: Floats) -> Any:
    model = encoder.model
    common = {"n_components_": model.n_components, "mean_": mean}
    if isinstance(model, UncentredModel) and not mean.any():
        return _fitted(
            decomposition.TruncatedSVD(model.n_components),
            components_=encoder.matrix.T.copy(),
            explained_variance_=model.score_variances.copy(),
            explained_variance_ratio_=model.score_variances / (model.total_variance or 1),
            singular_values_=model.singular_values,
        )
    if isinstance(model, FactorModel) and model.method == SPARSE:
        sparse = decomposition.SparsePCA(model.n_components, ridge_alpha=_ridge_penalty(model))
        return _fitted(sparse, components_=model.components.copy(), **common)
    if isinstance(model, FactorModel):  # only FastICA has a decoder that is not a transpose
        return _fitted(
            decomposition.FastICA(model.n_components),
            components_=encoder.matrix.T.copy(),
            mixing_=model.decoding.T.copy(),
            **common,
        )
    stds = np.sqrt(model.variances)
    if model.whiten and (stds[stds > 0] < np.finfo(float).eps).any():
        raise ValueError(
            "scikit-learn cannot whiten a standard deviation under 2e-16. Change the units of the "
            "columns, or export the model to ONNX."
        )
    return _fitted(
        decomposition.PCA(model.n_components, whiten=model.whiten),
        # Whitened null directions score 0 here, so their rows are zeros.
        components_=(encoder.matrix * stds if model.whiten else encoder.matrix).T.copy(),
        explained_variance_=model.variances.copy(),
        explained_variance_ratio_=model.ratios,
        singular_values_=model.singular_values,
        noise_variance_=model.noise_variance,
        n_samples_=model.n_rows,
        **common,
    )


def _ridge_penalty(model: FactorModel) -> float:
    """The α that the model was fitted with: its encoder E solves (VVᵀ + αI) E = V."""
    v, e = model.components, model.encoding.T
    return max(round(float(np.vdot(v - v @ v.T @ e, e) / (np.vdot(e, e) or 1)), 13), 0.0)


def _fitted(estimator: Any, **attributes: Any) -> Any:
    vars(estimator).update(attributes)
    return estimator
