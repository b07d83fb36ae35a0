"""Rows through a model and out to a file, a batch at a time."""

from collections.abc import Callable, Sequence
from pathlib import Path

from eigenspace.cli.summary import column_names, component_names
from eigenspace.data.files.source import Files, read
from eigenspace.data.files.writing import write_table
from eigenspace.data.source import Block
from eigenspace.linalg.arrays import Array
from eigenspace.models.linear import LinearModel


def read_for(model: LinearModel, data: Sequence[str]) -> Files:
    """The model's columns of the files: by name where both have names, or else by place."""
    source = read(*data, columns=model.names)
    if source.n_columns != model.n_columns:
        raise ValueError(
            f"{data[0]} has {source.n_columns:,} numeric columns, and the model has "
            f"{model.n_columns:,}. Pass the columns that it was fitted on."
        )
    return source


def check_outputs(inputs: Sequence[Path], *outputs: Path | None) -> None:
    """Before any work: each output has a folder to go in, and replaces no input."""
    wanted = [path for path in outputs if path is not None]
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise ValueError(f"Two outputs would go to {wanted[0]}. Give each its own file.")
    for path in wanted:
        if not path.resolve().parent.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.is_file() and any(path.samefile(other) for other in inputs):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another name.")


def write_scores(model: LinearModel, source: Files, path: Path | None) -> None:
    names = component_names(model.n_components)
    _write(lambda block: model.encode(block, source.precision), names, source, path)


def write_reconstruction(model: LinearModel, source: Files, path: Path | None) -> None:
    def rebuild(block: Block) -> Array:
        return model.decode(Block(model.encode(block, source.precision)))

    _write(rebuild, column_names(model), source, path)


def _write(
    function: Callable[[Block], Array], names: list[str], source: Files, path: Path | None
) -> None:
    parts = (
        (labels, function(block).astype(source.precision)) for block, labels in source.batches()
    )
    write_table(path, names, parts)
