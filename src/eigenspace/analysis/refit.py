"""A model's training rows, fitted again with all components."""

import numpy as np

from eigenspace.analysis.columns import settings_of
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import argument
from eigenspace.pca.fit import fit
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import blanked_matrix
from eigenspace.sources.source import Source

_LARGEST_RANK = 5000


def refitted(
    model: LinearModel, source: Source, missing: str, purpose: str
) -> tuple[LinearModel, MatrixSource]:
    """The full model, and the complete rows behind it. `source` is preprocessed already."""
    if model.robust_spe:
        raise ValueError(f"{purpose} needs a classical fit. Fit PCA to the rows without an alarm.")
    if model.imputation:
        raise ValueError(
            f"{purpose} would take imputed values for observed ones. Fit with "
            f"{argument('missing', 'drop')}."
        )
    if (rank := min(model.n_rows, model.n_columns)) > _LARGEST_RANK:
        raise ValueError(
            f"{purpose} needs all components, and takes at most {_LARGEST_RANK:,}. This data has "
            f"{rank:,}: use fewer columns, or a sample of the rows."
        )
    rows = source.materialize().as_matrix()
    rows = rows if missing == "drop" else blanked_matrix(rows, model.ignored)
    settings = settings_of(model, None, "error" if missing == "impute" else missing)
    full, _, complete = fit(rows, settings)
    k, found = model.n_components, full.variances
    if len(found) < k or not np.allclose(found[:k], model.variances, 1e-3, 1e-6 * found[0]):
        raise ValueError(
            f"{purpose} needs the rows and weights of the fit, and these give other variances."
        )
    return full, complete.as_matrix()
