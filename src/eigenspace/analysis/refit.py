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
    if not _are_alike(model, full):
        raise ValueError(
            f"{purpose} needs the rows, columns and weights of the fit. These have other means "
            "or variances."
        )
    return full, complete.as_matrix()


def _are_alike(model: LinearModel, full: LinearModel) -> bool:
    mine, theirs = (m.scale * np.sqrt(m.standardizer.variances) for m in (model, full))
    found = full.variances[: model.n_components]
    return bool(
        len(found) == model.n_components
        and np.allclose(found, model.variances, 1e-3, 1e-6 * full.variances[0])
        and np.allclose(mine, theirs, 1e-3, 0)
        and np.allclose(model.mean, full.mean, 1e-6, 1e-3 * mine)
    )
