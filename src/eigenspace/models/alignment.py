"""Match a model's scores to those of an earlier model, so that stored scores stay usable."""

import dataclasses
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.models.base import Model
from eigenspace.models.factors import PROCRUSTES, FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import invalid, parameter
from eigenspace.sources.schema import Schema

Alignment: TypeAlias = Literal["signs", "rotation"]
Signed: TypeAlias = LinearModel | FactorModel


def require_alignment(method: object) -> None:
    if method not in get_args(Alignment):
        raise invalid("method", method, "'signs' or 'rotation'")


def with_signs_of(model: Signed, older: Model) -> Signed:
    """Each score covaries positively with the older one of its number, if there is one."""
    signs, shared = np.ones(model.n_components), _covariances(model, older).diagonal()
    signs[: len(shared)][shared < 0] = -1
    return flipped(model, signs)


def flipped(model: Signed, signs: Floats) -> Signed:
    components = model.components * signs[:, None]
    if isinstance(model, FactorModel):
        return dataclasses.replace(model, components=components, mixing=model.mixing * signs)
    imputation = model.imputation and model.imputation._replace(
        correlations=model.imputation.correlations * signs
    )
    return dataclasses.replace(model, components=components, imputation=imputation)


def rotated_to(model: Model, older: Model) -> FactorModel:
    """The rotation of the scores that is closest to the older ones in least squares.

    This is the orthogonal Procrustes problem (Schönemann, 1966).
    """
    if not isinstance(model, LinearModel):
        raise ValueError("A rotation would undo rotated or sparse components. Align their signs.")
    if model.n_components != older.n_components:
        raise ValueError(
            f"A rotation cannot match {model.n_components} components to {older.n_components}. "
            f"Give both models the same count as {parameter('n_components')}, or align the signs."
        )
    left, _, right = np.linalg.svd(_covariances(model, older))
    rotation = left @ right
    return FactorModel.within(
        model,
        mixing=rotation * model.inverse_stds[:, None] if model.whiten else rotation,
        components=rotation.T @ model.decoding,
        variances=model.variances @ rotation**2,
        method=PROCRUSTES,
    )


def _covariances(model: Signed, older: Any) -> Floats:
    """Of each new score with each old one, on the new model's rows.

    Those are not needed, as the principal axes are eigenvectors of their covariance matrix.
    """
    _require_comparable(model, older)
    axes = model.linear
    old = axes.components @ (older.encoding * (model.scale / older.scale)[:, None])
    return (axes.components @ model.encoding).T * axes.variances @ old


def _require_comparable(model: Model, older: Model) -> None:
    if older.linear is None:
        raise ValueError("A kernel model has no directions in the columns to align to.")
    if difference := Schema.of(model).difference(Schema.of(older)):
        raise ValueError(f"These models cannot be aligned: {difference}.")
    if model.preprocessor.steps != older.preprocessor.steps:
        raise ValueError(
            f"These models cannot be aligned: they differ in {parameter('preprocess')}."
        )
