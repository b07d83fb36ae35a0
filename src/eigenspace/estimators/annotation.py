"""`annotate`: a fitted model's results, written into an AnnData as scanpy's `pca` writes them."""

from typing import Any

import numpy as np

from eigenspace.estimators.base import Estimator
from eigenspace.io.cells import gene_names
from eigenspace.sources.lazy import ANNDATA, is_instance


def annotate(adata: Any, pca: Estimator) -> None:
    """Write `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`, as `sc.pp.neighbors` expects them.

    The cells are read from the layer of the fit. A gene that the model lacks has coefficients of 0.
    """
    if not is_instance(adata, ANNDATA):
        raise TypeError(f"annotate takes an AnnData first, and got {type(adata).__name__}.")
    model, layer = pca._require_model(), pca._provenance.reading.layer
    scores = np.asarray(pca.transform(adata if model.names else adata.X))
    genes = gene_names(adata.var_names)
    columns = {name: column for column, name in enumerate(model.names or genes)}
    is_used = np.array([gene in columns for gene in genes])
    is_masked = np.array_equal(adata.var.get("highly_variable"), is_used)
    adata.obsm["X_pca"] = scores
    adata.varm.pop("PCs", None)
    linear, directions = model.linear, model.directions
    if directions is not None and is_used.sum() == model.n_columns:  # `raw` may have others
        components = np.zeros((len(genes), model.n_components), scores.dtype)
        components[is_used] = directions.T[[columns[g] for g in genes if g in columns]]
        adata.varm["PCs"] = components
    parameters = {
        "zero_center": not linear or linear.standardizer.centered,
        "use_highly_variable": is_masked,
        **({"mask_var": "highly_variable"} if is_masked else {}),
        **({"layer": layer} if layer in adata.layers else {}),
    }
    adata.uns["pca"] = {
        "params": parameters,
        "variance": model.variances.copy(),
        "variance_ratio": np.array(pca.explained_variance_ratio_),
    }
