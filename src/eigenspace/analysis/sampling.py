"""What a finite sample does to the components, in closed form."""

import dataclasses

import numpy as np

from eigenspace.analysis.limits import knows_residual
from eigenspace.backend.arrays import Floats
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel


def north_errors(variances: Floats, n_samples: float) -> Floats:
    """The standard error λ√(2/n) of each eigenvalue (North, Bell, Cahalan and Moeng, 1982)."""
    return variances * np.sqrt(2 / n_samples)


def shrinkage(model: LinearModel) -> Floats:
    """The spread of new rows' scores over that of the fitted rows' (Lee, Zou and Wright, 2010).

    In white noise of variance 1, with γ = d/n, a true variance λ is found as λ + γλ/(λ − 1), and
    the factor is (λ − 1)/(λ − 1 + γ). Correlated columns act as fewer, so the noise variance and
    γ are those that give the dropped eigenvalues their sum and their sum of squares.
    """
    freedom = model.sample_size - model.standardizer.centered - model.rank
    if freedom < 1 and np.count_nonzero(model.standardizer.variances) > model.rank:
        raise ValueError(
            "The shrinkage depends on the variance that the model leaves, and it leaves none. "
            "Truncate it to the components that stand out from noise."
        )
    if not model.dropped_variance:
        return np.ones(model.n_components)
    product = model.dropped_variance / max(freedom, 1)  # σ²γ
    noise = model.noise_variance
    if model.residual_spectrum and knows_residual(model):
        norm = model.residual_spectrum.norms()[0]
        noise = max(noise, norm * (norm / model.dropped_variance) - product)
    ratio = product / noise
    half = (model.variances / noise - 1 - ratio) / 2
    excess = half + np.sqrt(np.maximum(half**2 - ratio, 0))  # λ − 1
    excess = np.where(half > ratio**0.5, excess, ratio**0.5)  # within the noise, as at its edge
    return excess / (excess + ratio)


def unshrunk(model: Model) -> LinearModel:
    """A model that only scores new rows, on the scale of the fitted ones."""
    if model.linear is not model:
        raise ValueError(
            "The shrinkage is known only for plain PCA: not rotated, sparse or kernel."
        )
    return dataclasses.replace(model, components=model.components / shrinkage(model)[:, None])
