"""`open_source`: anything that a caller passes as rows, as a `Source`."""

import os
from typing import Any

import numpy as np

from eigenspace.sources.inputs import as_source, checked_weights
from eigenspace.sources.labels import given_names
from eigenspace.sources.lazy import is_labelled, open_lazy
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.source import Source


def open_source(data: Any, sample_weight: Any = None, saved: ReadOptions | None = None) -> Source:
    """`saved` are the read options of a fitted model."""
    if type(data) is np.ndarray or isinstance(data, Source):
        return as_source(data, sample_weight)
    if is_labelled(data):
        from eigenspace.io.read import read_as_saved

        source = read_as_saved(data, saved)
        if sample_weight is not None:
            source.row_weights = checked_weights(sample_weight, source.n_rows)
        return source
    if isinstance(data, list | tuple) and data and is_labelled(data[0]):
        raise TypeError(f"Join these {type(data[0]).__name__}s with their library's concat first.")
    if isinstance(data, str | os.PathLike):
        raise TypeError(f"Expected rows, got the name {str(data)!r}. Pass read({str(data)!r}).")
    return open_lazy(data, sample_weight) or as_source(data, sample_weight)


def with_names(source: Source, feature_names: Any) -> Source:
    """A bare matrix, with names for its columns."""
    if feature_names is None:
        return source
    if source.paths or source.row_coordinates is not None:
        raise ValueError("feature_names is for a bare matrix. For one in a file, pass it to read.")
    source.names = given_names(feature_names, source.names, source.n_columns)
    return source
