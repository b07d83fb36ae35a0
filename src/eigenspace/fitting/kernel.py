"""A kernel fit of all rows at once: exact, or with landmarks."""

from typing import NamedTuple

from eigenspace.data.gaps import drop_incomplete
from eigenspace.data.matrix import MatrixSource
from eigenspace.data.source import Source
from eigenspace.fitting.kernel_exact import fit_exact, refuse_the_impossible
from eigenspace.fitting.kernel_settings import KernelSettings
from eigenspace.fitting.kernel_stream import LandmarkStream
from eigenspace.linalg.devices import naming_a_full_card
from eigenspace.models.kernel import KernelModel


class KernelFit(NamedTuple):
    model: KernelModel
    stream: LandmarkStream | None  # to which more rows can be added


@naming_a_full_card
def fit_kernel(source: Source, settings: KernelSettings) -> KernelFit:
    """Fit `source` as the checked `settings` ask."""
    if settings.n_landmarks is None:
        if not isinstance(source, MatrixSource):  # unread files only estimate their rows
            refuse_the_impossible(source, settings, doubt=2)
        source = source.gathered()
    source = source.at_hand()
    if settings.missing == "drop":
        source = drop_incomplete(source)
    if isinstance(source, MatrixSource) and source.n_rows < 2:
        raise ValueError("The data has 1 sample, and a variance needs two. Pass more rows.")
    if settings.n_landmarks is None:
        assert isinstance(source, MatrixSource)
        return KernelFit(fit_exact(source, settings), None)
    stream = LandmarkStream.start(source, settings).absorbing(source)
    return KernelFit(stream.model(source.gaps_note), stream)
