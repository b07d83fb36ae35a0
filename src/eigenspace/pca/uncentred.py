"""The truncated SVD of the rows as they are: an uncentred fit, and the variances of its scores."""

import numpy as np

from eigenspace.backend.arrays import Floats, like, to_host
from eigenspace.models.uncentred import UncentredModel
from eigenspace.pca.covariance import CovarianceSpectrum
from eigenspace.pca.fit import Fit, fit
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.standardized import Standardized
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.source import Source

_MOSTLY_MEAN = 0.9  # of a score's mean square, beyond which subtracting the mean loses digits


def fit_uncentred(source: Source, settings: Settings) -> UncentredModel:
    result = fit(source, settings._replace(center=False, ddof=0))
    model, statistics = result.model, result.spectrum.statistics
    centred = Standardizer.of(
        statistics, center=True, scale=tuple(model.scale) * model.scaled, divisor=model.divisor
    )
    variances = model.variances - (model.components @ (statistics.mean / model.scale)) ** 2
    if (cancelled := variances < (1 - _MOSTLY_MEAN) * model.variances).any():
        variances[cancelled] = _variances_along(model.components[cancelled], result, centred)
    return UncentredModel.of(model, np.maximum(variances, 0), float(centred.variances.sum()))


def _variances_along(directions: Floats, result: Fit, centred: Standardizer) -> Floats:
    """From the scatter matrix if the solver formed it, and otherwise in a pass over the rows."""
    if isinstance(result.spectrum, CovarianceSpectrum):
        scatter, scaled = result.spectrum.moments.scatter, directions / centred.scale
        return np.vecdot(to_host(like(scatter, scaled) @ scatter), scaled) / centred.divisor
    z = Standardized(result.rows, centred, careful=True)
    return to_host(z.covariance_within(like(result.rows.prototype, directions))).diagonal()
