"""Rows of pixels as pictures."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl
from PIL import Image

from eigenspace.data.atomic import atomic_folder
from eigenspace.data.files.images import FILE_LABEL
from eigenspace.linalg.arrays import Array
from eigenspace.linalg.threads import thread_budget


def write_images(
    folder: Path, parts: Iterable[tuple[pl.DataFrame, Array]], shape: Sequence[int], depth: int
) -> None:
    """A PNG of 8 or 16 bits for each row, named after the picture that it came from."""
    if len(shape) == 3 and shape[2] not in (1, 3, 4):
        raise ValueError(f"Pictures of {shape[2]} channels cannot be saved as PNG. Write .npy.")
    if depth == 16 and len(shape) == 3 and shape[2] > 1:
        raise ValueError("Pictures in colour cannot be saved with 16 bits. Write .npy.")
    dtype = np.uint16 if depth == 16 else np.uint8
    taken: set[str] = set()

    def save(path: Path, row: Array) -> None:
        pixels = np.clip(np.rint(np.nan_to_num(row)), 0, np.iinfo(dtype).max).astype(dtype)
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = pixels.reshape(shape[:2] if shape[-1] == 1 else shape)
        Image.fromarray(pixels).save(path, "PNG", compress_level=1)

    with atomic_folder(folder) as draft, ThreadPoolExecutor(thread_budget()) as pool:
        for labels, values in parts:
            names = labels.get_column(FILE_LABEL, default=[None] * len(values))
            list(pool.map(save, [draft / _free_name(name, taken) for name in names], values))


def _free_name(label: object, taken: set[str]) -> str:
    """A path that stays inside the folder, whatever the label says."""
    steps = PurePosixPath(str(label or "").replace("\\", "/").replace(":", "_")).parts
    inside = PurePosixPath(*(step for step in steps if step.strip("./")))
    stem = str(inside.with_suffix("")) if inside.name else f"{len(taken) + 1:06}"
    while stem.lower() in taken:
        stem += f"_{len(taken) + 1}"
    taken.add(stem.lower())
    return f"{stem}.png"
