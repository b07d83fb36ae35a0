"""Whether the columns are correlated enough for components to summarize them."""

from typing import NamedTuple

import numpy as np
from scipy import special

from eigenspace.backend.arrays import Floats
from eigenspace.backend.precision import NULL
from eigenspace.models.linear import LinearModel
from eigenspace.sources.source import column_label


class Adequacy(NamedTuple):
    """The Kaiser–Meyer–Olkin measure (Kaiser, 1974) and Bartlett's test of sphericity (1951)."""

    kmo: float
    kmo_by_column: Floats
    chi2: float
    df: int
    p_value: float

    def __str__(self) -> str:
        p = f"= {self.p_value:.2g}" if self.p_value >= 1e-16 else "< 1e-16"
        return f"KMO {self.kmo:.3f}. Bartlett's χ² {self.chi2:,.1f} on {self.df:,} df, p {p}."


def adequacy(model: LinearModel) -> Adequacy:
    """`model` has all components, so its loadings give the correlation matrix."""
    d, variances = model.n_columns, model.standardizer.variances
    if d < 2 or not model.standardizer.centered:
        raise ValueError(
            "KMO and Bartlett's test need the correlations of two or more centred columns."
        )
    if model.robust_spe:
        raise ValueError("KMO needs a classical fit. Fit PCA to the rows without an alarm.")
    if not variances.all():
        label = column_label(int(variances.argmin()), model.names)
        raise ValueError(
            f"There is no variance in {label}, so it has no correlations. Leave it out."
        )
    rows = model.loadings / np.sqrt(variances)[:, None]
    left, sizes, _ = np.linalg.svd(rows, full_matrices=False)
    if model.rank < d or sizes[-1] ** 2 < NULL:
        raise ValueError(
            "The correlation matrix is singular, so KMO and Bartlett's test are undefined. They "
            "need more rows than columns, and no column that is a combination of the others."
        )
    inverse = left / sizes
    inverse /= np.linalg.norm(inverse, axis=1, keepdims=True)
    plain, partial = (_off_diagonal_squares(factor) for factor in (rows, inverse))
    chi2 = max(0.0, -(model.sample_size - 1 - (2 * d + 5) / 6) * 2 * float(np.log(sizes).sum()))
    df, both = d * (d - 1) // 2, plain + partial
    with np.errstate(invalid="ignore"):  # exactly uncorrelated columns have no KMO
        kmo, by_column = plain.sum() / both.sum(), plain / both
    return Adequacy(float(kmo), by_column, chi2, df, float(special.chdtrc(df, chi2)))


def _off_diagonal_squares(factor: Floats) -> Floats:
    matrix = factor @ factor.T
    np.fill_diagonal(matrix, 0)
    return np.vecdot(matrix, matrix)
