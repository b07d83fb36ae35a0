"""A linear model read as a Gaussian (probabilistic PCA; Tipping and Bishop, 1999).

In standardized units its covariance is W diag(λ) Wᵀ + σ²(I − WWᵀ), where σ² is the noise variance.
If it is singular, the Gaussian is confined to a subspace: the precision is the pseudo-inverse, and
rows off the subspace have zero density.
"""

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like
from eigenspace.backend.memory import require_memory
from eigenspace.models.linear import LinearModel
from eigenspace.sources.source import Block

_OFF_SUBSPACE = 1e-10


def covariance(model: LinearModel) -> Floats:
    return _matrix(model, model.variances, model.noise_variance, model.standardizer.scale)


def precision(model: LinearModel) -> Floats:
    noise = model.noise_variance
    return _matrix(model, model.inverse_stds**2, noise and 1 / noise, 1 / model.standardizer.scale)


def log_likelihood(model: LinearModel, block: Block) -> Array:
    """The log density of each row, as one column."""
    noise, sizes, weights = (
        model.noise_variance,
        model.standardizer.variances,
        np.ones(model.n_columns),
    )
    if not noise:  # residuals then only detect rows off the subspace, relative to each column
        weights = np.maximum(sizes, sizes[sizes > 0].min(initial=1)) ** -0.5
    model = model.without_nulls
    scores, residuals = model.split(block, weights)
    distances = ((scores * model.inverse_stds) ** 2).sum(axis=1)
    log_volume = np.log(2 * np.pi * model.variances).sum()
    log_volume += 2 * np.log(model.standardizer.scale).sum()
    if noise:
        distances += residuals / noise
        log_volume += model.n_residual * np.log(2 * np.pi * noise)
    else:
        distances[residuals > _OFF_SUBSPACE * model.n_columns] = np.inf
    return like(block.values, -0.5 * (distances + log_volume)[:, None])


def _matrix(model: LinearModel, inside: Floats, outside: float, factors: Floats) -> Floats:
    size = model.n_columns
    require_memory(
        8 * size**2,
        f"A matrix of {size:,} × {size:,}",
        "Work with components_, explained_variance_ and noise_variance_, which define it.",
    )
    matrix: Floats = (model.components.T * (inside - outside)) @ model.components
    matrix[np.diag_indices(size)] += outside
    matrix *= factors
    matrix *= factors[:, None]
    return matrix
