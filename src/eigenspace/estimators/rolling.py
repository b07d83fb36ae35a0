"""`rolling_pca`, the principal components of each moving window."""

from typing import Any

import numpy as np

from eigenspace.backend.arrays import to_host
from eigenspace.io.opening import open_source
from eigenspace.online.rolling import Rolling, solve_windows
from eigenspace.parameters import invalid
from eigenspace.pca.settings import Settings, is_count
from eigenspace.sources.streamed import joined
from eigenspace.summaries.sums import require_squarable


def rolling_pca(
    X: Any, window: int, n_components: int | None = None, *, scale: bool = False, ddof: float = 1
) -> Rolling:
    """Exact PCA of every `window` consecutive rows. Result i is that of the rows from i on.

    Each component's sign follows that of the window before. `scale` and `ddof` are as for `PCA`.

    Returns
    -------
    With one entry for each of the n − window + 1 windows along their first axis:
    `.explained_variance`, `.explained_variance_ratio`, `.components`, `.mean`, `.scale`, and the
    `.scores` of the window's newest row.

    Examples
    --------
    >>> rolling_pca([[0], [2], [6]], window=2, ddof=0).explained_variance
    array([[1.],
           [4.]])
    """
    if not (n_components is None or (is_count(n_components) and n_components)):
        raise invalid("n_components", n_components, "a positive count, or None for all")
    if not isinstance(scale, bool | np.bool_):
        raise invalid("scale", scale, "True or False")
    settings = Settings(n_components, scale=scale, ddof=ddof).checked()
    source = open_source(X)
    block = source.retrying(lambda: joined(source.blocks()))
    if not (is_count(window) and max(2, ddof + 1e-9) <= window <= block.values.shape[0]):
        raise invalid("window", window, f"a count from 2 to the {block.values.shape[0]:,} rows")
    if block.weights is not None:
        raise ValueError("A window counts each row once. Read the files without weights.")
    require_squarable(block)
    found = solve_windows(to_host(block.values), int(window), settings)
    return Rolling._make(part.astype(source.precision, copy=False) for part in found)
