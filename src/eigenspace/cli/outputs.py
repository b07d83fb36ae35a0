"""Checks of the output paths, made before any work is done."""

from collections.abc import Sequence
from pathlib import Path

from eigenspace.io.atomic import require_writable
from eigenspace.io.formats import holds_data, require_no_input
from eigenspace.io.paths import is_remote
from eigenspace.models.file import require_replaceable


def check_outputs(inputs: Sequence[Path], *outputs: Path | None, folders: bool = False) -> None:
    """Check that each output's folder exists, and that it replaces no input or read-only file."""
    wanted = [path for path in outputs if path is not None]
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise ValueError(f"Two outputs would go to {wanted[0]}. Give each its own file.")
    for path in wanted:
        if not (is_remote(path) or path.resolve().parent.is_dir()):
            raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.is_dir() and not folders:
            raise ValueError(f"Cannot write {path}: it is a folder. Name a file.")
        require_no_input(path, inputs)
        require_writable(path)


def check_model_name(path: Path | None) -> None:
    if path is None:
        return
    if holds_data(path):
        raise ValueError(
            f"-o saves a model, and {path} is named like data. Name it .npz, and write scores "
            "with `fit --scores`."
        )
    require_replaceable(path)
