"""From eigenpairs to a kernel model. Every route ends here, so all agree on rank and nulls."""

import dataclasses
from collections.abc import Callable

import numpy as np

from eigenspace.data.source import Block
from eigenspace.fitting.kernel_settings import KernelSettings
from eigenspace.fitting.rank import count_explaining
from eigenspace.linalg.arrays import Array, Floats, to_host
from eigenspace.linalg.basis import completion
from eigenspace.linalg.pairs import Pairs
from eigenspace.models.kernel import KernelModel
from eigenspace.summaries.marginals import Marginals


def unweighted_marginals(block: Block) -> Marginals:
    """The marginals of a block. It is the first look at the rows, so it finds what is wrong."""
    if block.weights is not None:
        raise ValueError("Kernel PCA takes no weights. Leave them out, or repeat the rows.")
    with np.errstate(all="ignore"):
        return Marginals.of(block)


def kept_pairs(
    leading: Callable[[int], Pairs], settings: KernelSettings, most: int, trace: float, noise: float
) -> Pairs:
    """The pairs that were asked for, on the host, without those that rounding could have made."""
    wanted = settings.n_components
    count = min(settings.fixed_count or most, most)
    if wanted is not None and settings.fixed_count is None and most:

        def values(count: int) -> Floats:
            found = leading(count).values
            return np.where(found > noise, found, 0) if len(found) else np.zeros(1)

        count = count_explaining(float(wanted), trace, values, most)
    pairs = leading(max(count, 1))
    pairs = pairs.part(0, min(count, int(np.count_nonzero(pairs.values > noise))))
    return Pairs(pairs.values.copy(), to_host(pairs.vectors))


def finished(model: KernelModel, settings: KernelSettings, sample: Array = None) -> KernelModel:
    """With null components up to the count, and with a decoder learned from `sample` if asked."""
    count = 0 if settings.remove_zero_eig else min(settings.fixed_count or 0, model.n_rows)
    if (missing := count - model.n_components) > 0:
        vectors = model.eigenvectors
        if vectors is not None:
            vectors = np.hstack([vectors, completion(vectors.T, missing).T])
        model = dataclasses.replace(
            model,
            coefficients=np.pad(model.coefficients, [(0, 0), (0, missing)]),
            bias=np.pad(model.bias, (0, missing)),
            eigenvalues=np.pad(model.eigenvalues, (0, missing)),
            eigenvectors=vectors,
        )
    if settings.fit_inverse_transform and settings.kernel != "linear" and model.n_components:
        return dataclasses.replace(model, learned_decoder=model.learn_decoder(sample))
    return model
