"""`annotate`: a fitted model's results, written into an AnnData as scanpy's `pca` writes them."""

from typing import Any

import numpy as np

from eigenspace.estimators.base import Estimator
from eigenspace.io.reader import distinct_names
from eigenspace.sources.lazy import ANNDATA, is_instance


def annotate(adata: Any, pca: Estimator) -> None:
    """Write `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`, as `sc.pp.neighbors` expects them.

    The cells are read from the layer of the fit. A gene that the model lacks has coefficients of 0.
    """
    if not is_instance(adata, ANNDATA):
        raise TypeError(f"annotate takes an AnnData first, and got {type(adata).__name__}.")
    model, layer = pca._require_model(), pca._provenance.reading.layer
    scores = np.asarray(pca.transform(adata if model.names else adata.X))
    genes = distinct_names(map(str, adata.var_names))
    columns = {name: column for column, name in enumerate(model.names or genes)}
    is_used = np.array([gene in columns for gene in genes])
    is_masked = "highly_variable" in adata.var and not is_used.all()
    adata.obsm["X_pca"] = scores
    if linear := model.linear:
        components = np.zeros((len(genes), model.n_components), scores.dtype)
        components[is_used] = linear.components.T[[columns[g] for g in genes if g in columns]]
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
