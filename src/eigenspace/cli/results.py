"""Writes scores and reconstructions to a file, batch by batch."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from eigenspace.analysis.columns import column_names, component_names
from eigenspace.backend.arrays import Array, to_host
from eigenspace.backend.tiles import runs
from eigenspace.cli.console import note, progress
from eigenspace.io.files import Files
from eigenspace.io.writing import Result, write_table
from eigenspace.models.base import Model
from eigenspace.models.missing import completed, imputer, with_missing_policy
from eigenspace.models.scores import scores_of
from eigenspace.sources.device import through_device
from eigenspace.sources.source import Block, Source

_RESULT_CELLS = 1 << 21


def write_scores(
    model: Model,
    source: Files,
    missing: str,
    path: Path | None,
    device: str | None,
    vector: str | None,
    prepared: Source | None = None,
) -> None:
    """`prepared` are the same rows as a fit has left them, which may spare reading the files."""
    if not model.n_components:
        raise ValueError("The model has no components, so there are no scores. Give -k a count.")
    names = component_names(model.n_components, model.prefix)
    is_held = prepared and prepared.random_access
    if (is_held or source.by_columns) and (labels := source.labels()) is not None:
        rows = model.preprocessor.applied_to(prepared) if prepared else source
        scores = scores_of(model, rows, missing, device)
        write_table(path, names, [(labels, scores)], vector)
        _note_empty(_count_empty(scores))
        return
    encode = with_missing_policy(lambda b: model.encode(b, source.precision), model, missing)
    write_results(through_device(encode, device), names, source, path, vector)


def write_rows(
    function: Callable[[Block], Array],
    model: Model,
    source: Files,
    path: Path | None,
    depth: int | None,
) -> None:
    """Write rows in the original columns, or as images for an image model and a folder `path`."""
    if model.image_shape is None or path is None or (path.suffix and not path.is_dir()):
        write_results(function, column_names(model), source, path)
        return
    if (depth := depth or source.depth) is None:
        raise ValueError(
            "The data does not tell how many bits a pixel has. Pass --depth 8 for values from 0 to "
            "255 or --depth 16 for up to 65,535, or else write .npy."
        )
    from eigenspace.io.images import write_images

    with progress(source, "Writing"):
        results = _results(function, source, model.n_columns)
        write_images(path, results, model.image_shape, depth)


def rebuilder(model: Model, missing: str) -> Callable[[Block], Array]:
    return with_missing_policy(
        lambda b: model.decode(Block(model.encode(b, "float64"))), model, missing
    )


def filler(model: Model) -> Callable[[Block], Array]:
    linear = imputer(model)
    linear.preprocessor.require_values_kept()
    return lambda block: to_host(completed(linear, block).values)


def write_results(
    function: Callable[[Block], Array],
    names: list[str],
    source: Files,
    path: Path | None,
    vector: str | None = None,
) -> None:
    """Write each row's labels, followed by the output of `function` in the columns `names`."""

    def write() -> None:
        write_table(path, names, _results(function, source, len(names)), vector)

    with progress(source, "Writing", shown=path is not None):
        if path is None or path.is_fifo():
            write()
        else:  # writing a file is atomic, so it can be retried
            source.retrying(write)


def _results(function: Callable[[Block], Array], source: Files, width: int) -> Iterator[Result]:
    n_empty = 0
    for block, labels in source.batches():
        for rows in runs(block.values.shape[0], max(1, _RESULT_CELLS // width)):
            values = function(block.cut(rows)).astype(source.precision, copy=False)
            n_empty += _count_empty(values)
            yield labels[rows], values
    _note_empty(n_empty)


def _count_empty(values: Array) -> int:
    return int(np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).sum())


def _note_empty(n_empty: int) -> None:
    if n_empty:
        note(f"Rows with missing values keep their place, with empty results: {n_empty:,} of them.")
