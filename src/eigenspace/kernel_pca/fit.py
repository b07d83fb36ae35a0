"""A kernel fit of all rows at once: exact, or with landmarks."""

from typing import NamedTuple

from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.kernel_pca.exact import fit_exact, refuse_the_impossible
from eigenspace.kernel_pca.nystrom import LandmarkStream
from eigenspace.kernel_pca.settings import KernelSettings
from eigenspace.models.kernel import KernelModel
from eigenspace.sources.missing import drop_incomplete
from eigenspace.sources.source import Source


class KernelFit(NamedTuple):
    model: KernelModel
    stream: LandmarkStream | None  # to which more rows can be added


@translate_gpu_oom
def fit_kernel(source: Source, settings: KernelSettings) -> KernelFit:
    """Fit `source` as the checked `settings` ask."""
    if settings.n_landmarks is None:
        if not source.random_access:  # unread files only estimate their rows
            refuse_the_impossible(source, settings, doubt=2)
        source = source.materialize()
    source = source.prepare()
    if settings.missing == "drop":
        source = drop_incomplete(source)
    if source.random_access and source.n_rows < 2:
        raise ValueError("The data has 1 sample, and a variance needs two. Pass more rows.")
    if settings.n_landmarks is None:
        return KernelFit(fit_exact(source.as_matrix(), settings), None)
    stream = LandmarkStream.start(source, settings).flushed(source)
    return KernelFit(stream.model(source.missing_note), stream)
