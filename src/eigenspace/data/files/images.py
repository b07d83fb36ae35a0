"""Pictures of one size as rows of pixels."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
from PIL import ExifTags, Image, ImageOps

from eigenspace.data.files.reader import PART_CELLS, Part, Reader, Selection, take_columns
from eigenspace.data.files.streams import reporting_damage
from eigenspace.linalg.arrays import Array
from eigenspace.linalg.threads import thread_budget
from eigenspace.linalg.tiles import runs

FILE_LABEL = "file"
_MOST_PIXELS = 1 << 24
_DEEP_MODES = {"I;16": np.uint16, "I;16B": np.uint16, "I": np.int32, "F": np.float32}
_GREY_MODES = {"1", "L", "LA", *_DEEP_MODES}
_SIDEWAYS = range(5, 9)  # EXIF orientations


class ImageReader(Reader):
    """One value for each pixel if every picture is grey, and three if any is in colour."""

    def __init__(self, paths: Sequence[Path]):
        self._paths, self.n_rows = paths, len(paths)
        self._folder = Path(os.path.commonpath([path.absolute().parent for path in paths]))
        self.name = str(paths[0].parent)
        sizes, modes = zip(*map(_size_and_mode, paths), strict=True)
        width, height = usual = Counter(sizes).most_common(1)[0][0]
        depths = [_DEEP_MODES.get(mode, np.uint8) for mode in modes]
        for path, size, depth in zip(paths, sizes, depths, strict=True):
            if size != usual:
                raise ValueError(
                    f"{path} has {size[0]} × {size[1]} pixels, and {paths[sizes.index(usual)]} has "
                    f"{width} × {height}. Give all pictures one size."
                )
            if depth != depths[0]:
                raise ValueError(
                    f"{path} has {np.dtype(depth)} pixels, and {paths[0]} has "
                    f"{np.dtype(depths[0])}. Give all pictures one depth."
                )
        self._dtype: np.dtype = np.dtype(depths[0])
        self._mode = "L" if set(modes) <= _GREY_MODES else "RGB"
        self.image_shape = (height, width) if self._mode == "L" else (height, width, 3)
        self.n_columns = height * width * len(self._mode)

    def parts(self, selection: Selection) -> Iterator[Part]:
        with ThreadPoolExecutor(thread_budget()) as pool:
            for rows in runs(self.n_rows, max(2, PART_CELLS // self.n_columns)):
                paths = self._paths[rows]
                values = np.stack(list(pool.map(self._pixels, paths)))
                names = [path.absolute().relative_to(self._folder).as_posix() for path in paths]
                names = [os.fsencode(name).decode(errors="replace") for name in names]
                labels, place = pl.DataFrame({FILE_LABEL: names}), list(map(str, paths)).__getitem__
                yield Part(take_columns(values, selection.numeric), labels, place)

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        return self._dtype

    def _pixels(self, path: Path) -> Array:
        with _opened(path) as image:
            image.verify()  # decoding passes over checksums
        with _opened(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode == "P":  # Pillow wants a palette's transparency unpacked first
                image = image.convert("RGBA")
            if self._dtype == np.uint8 and image.mode != self._mode:
                image = image.convert(self._mode)
            pixels = np.asarray(image, dtype=self._dtype)
        if pixels.shape != self.image_shape:
            raise ValueError(f"{path} is marked as turned sideways, unlike the others. Turn it.")
        return pixels.ravel()


def _size_and_mode(path: Path) -> tuple[tuple[int, int], str]:
    with warnings.catch_warnings(action="ignore"), _opened(path) as image:
        size, mode = image.size, image.mode
        # Pillow decodes a whole PNG to look for its EXIF data.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            size = size[::-1]
        if mode == "P" and all(len(set(colour)) == 1 for colour in _palette(image)):
            mode = "L"
        frames = getattr(image, "n_frames", 1) if image.format != "MPO" else 1
    if size[0] * size[1] > _MOST_PIXELS:
        raise _too_large(path)
    if frames > 1:
        raise ValueError(f"{path} holds {frames} pictures. Save each in a file of its own.")
    return size, mode


def _palette(image: Image.Image) -> Array:
    return np.reshape(image.getpalette() or [], (-1, 3))


def _too_large(path: Path) -> ValueError:
    return ValueError(f"{path} has more than the limit of {_MOST_PIXELS:,} pixels. Shrink it.")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with reporting_damage(path), suppress(Image.DecompressionBombError), Image.open(path) as image:
        yield image
        return
    raise _too_large(path)
