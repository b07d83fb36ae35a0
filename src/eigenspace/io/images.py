"""Reads equal-sized images as rows of the stored pixel values, and writes rows as images."""

import math
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from eigenspace.backend.arrays import Array
from eigenspace.backend.threads import thread_budget
from eigenspace.backend.tiles import runs
from eigenspace.io.atomic import atomic_folder
from eigenspace.io.reader import PART_CELLS, Part, Reader, Selection, take_columns
from eigenspace.io.streams import reporting_damage

FILE_LABEL = "file"
_MOST_PIXELS = 1 << 24
_DEEP_MODES = {"I;16", "I;16B", "I", "F"}
_GREY_MODES = {"1", "L", "LA", *_DEEP_MODES}
_SIDEWAYS = range(5, 9)  # EXIF orientations
# Pillow raw modes. The last two are BMP with 16 bits per pixel.
_DEEP_GREY_ALPHA = "LA;16B"
_LOW_MAXIMA: dict[str, Any] = {"L;2": 3, "L;4": 15, "BGR;15": 31, "BGR;16": (31, 63, 31)}
_AS_ARRAY = "stack the images in one .npy file"


class _Depth(NamedTuple):
    dtype: np.dtype
    maximum: Any  # the value of white, or one for each channel; None for signed types

    def __str__(self) -> str:
        return f"pixels from 0 to {self.maximum}" if self.maximum else f"{self.dtype} pixels"


class _Header(NamedTuple):
    size: tuple[int, int]
    grey: bool
    depth: _Depth


class ImageReader(Reader):
    """One column per pixel if every image is greyscale, and three if any is in colour."""

    has_file_per_row = True

    def __init__(self, paths: Sequence[Path]):
        self._paths, self.n_rows = paths, len(paths)
        self._folder = Path(os.path.commonpath([path.absolute().parent for path in paths]))
        self.name = str(paths[0].parent)
        self._headers = list(map(_read_header, paths))
        sizes, greys, depths = zip(*self._headers, strict=True)
        self._size = Counter(header.size for header in self._headers).most_common(1)[0][0]
        width, height = self._size
        for path, size, depth in zip(paths, sizes, depths, strict=True):
            if size != self._size:
                raise ValueError(
                    f"{path} has {size[0]} × {size[1]} pixels, and "
                    f"{paths[sizes.index(self._size)]} has {width} × {height}. "
                    "Give all images one size."
                )
            if depth != depths[0]:
                raise ValueError(
                    f"{path} has {depth}, and {paths[0]} has {depths[0]}. "
                    f"Give all images one depth, or {_AS_ARRAY}."
                )
        self._dtype: np.dtype = depths[0].dtype
        self._grey = all(greys)
        self.image_shape = (height, width) if self._grey else (height, width, 3)
        self.n_columns = math.prod(self.image_shape)

    def parts(self, selection: Selection) -> Iterator[Part]:
        with ThreadPoolExecutor(thread_budget()) as pool:
            for rows in runs(self.n_rows, max(2, PART_CELLS // self.n_columns)):
                paths = self._paths[rows]
                values = np.stack(list(pool.map(self._pixels, paths, self._headers[rows])))
                names = [path.absolute().relative_to(self._folder).as_posix() for path in paths]
                names = [os.fsencode(name).decode(errors="replace") for name in names]
                labels, place = pl.DataFrame({FILE_LABEL: names}), list(map(str, paths)).__getitem__
                yield Part(take_columns(values, selection.numeric), labels, place)

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        return self._dtype

    def _pixels(self, path: Path, header: _Header) -> Array:
        with _opened(path) as image:
            image.verify()  # decoding ignores checksums
        with _opened(path) as image:
            pixels = _stored_values(image, path, header).astype(self._dtype, copy=False)
        if pixels.shape[:2] != self._size[::-1]:
            raise ValueError(f"{path} is marked as turned sideways, unlike the others. Turn it.")
        return pixels.ravel() if header.grey == self._grey else pixels.repeat(3)


def _read_header(path: Path) -> _Header:
    with warnings.catch_warnings(action="ignore"), _opened(path) as image:
        size, depth = image.size, _depth(image)
        grey = image.mode in _GREY_MODES or _raw_mode(image) == _DEEP_GREY_ALPHA
        readable = grey or depth.dtype == np.uint8 or _has_plain_channels(image)
        # Pillow decodes a whole PNG to look for its EXIF data.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            size = size[::-1]
        if image.mode == "P":
            grey = all(len(set(colour)) == 1 for colour in _palette(image))
        frames = getattr(image, "n_frames", 1) if image.format != "MPO" else 1
    if size[0] * size[1] > _MOST_PIXELS:
        raise _too_large(path)
    if frames > 1:
        raise ValueError(f"{path} holds {frames} images. Save each in a file of its own.")
    if not readable:
        raise ValueError(
            f"{path} has 16-bit colour as CMYK, in separate planes or with premultiplied alpha, "
            f"which would be cut to 8 bits. Save it as a 16-bit PNG, or {_AS_ARRAY}."
        )
    return _Header(size, grey, depth)


def _depth(image: Any) -> _Depth:
    """The bit depth in the file. Pillow's mode gives only the depth it would convert to."""
    raw_mode = _raw_mode(image)
    if image.mode == "1":
        return _Depth(np.dtype(np.uint8), 1)
    if _is_scaled_netpbm(image):
        maximum = image.tile[0].args[-1]
        return _Depth(np.min_scalar_type(maximum), maximum)
    if low := _LOW_MAXIMA.get(raw_mode.rstrip("IR")):  # inverted, or with reversed bits
        return _Depth(np.dtype(np.uint8), low)
    if image.mode == "F":
        return _Depth(np.dtype(np.float32), None)
    bits, kind = 16 if ";16" in raw_mode else 8, "u"
    if image.format == "TIFF" and image.mode not in ("P", "PA"):
        bits = image.tag_v2[ExifTags.Base.BitsPerSample][0]
        kind = "i" if 2 in image.tag_v2.get(ExifTags.Base.SampleFormat, ()) else "u"
    return _Depth(np.dtype(f"{kind}{-(-bits // 8)}"), 2**bits - 1 if kind == "u" else None)


def _stored_values(image: Image.Image, path: Path, header: _Header) -> Array:
    """The stored pixel values. Pillow rescales to its mode's range, and has only 8-bit colour."""
    dtype, maximum = header.depth
    if _is_scaled_netpbm(image):
        return _netpbm_values(image, path, header)
    if image.mode in _DEEP_MODES:
        return np.asarray(_upright(image))
    raw_mode = _raw_mode(image)
    if raw_mode == _DEEP_GREY_ALPHA:
        return _unpacked(image, "RGBA").view(">u2")[..., 0]  # the four raw bytes
    if dtype == np.uint16:  # unpacking in the opposite byte order keeps the low byte
        order = raw_mode[-1].replace("N", sys.byteorder[0].upper())
        with Image.open(path) as again:
            low = _unpacked(again, raw_mode[:-1] + ("L" if order == "B" else "B"))
        return (np.asarray(_upright(image), np.uint16) << 8 | low)[..., :3]
    image, mode = _upright(image), "L" if header.grey else "RGB"
    if image.mode == "P":  # Pillow needs palette transparency expanded first
        image = image.convert("RGBA")
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels if maximum in (255, None) else np.rint(pixels * np.divide(maximum, 255))


def _is_scaled_netpbm(image: Any) -> bool:
    """Whether Pillow would scale it by the maximum in its header."""
    return bool(image.format == "PPM" and image.mode != "1" and image.tile[0].codec_name != "raw")


def _netpbm_values(image: Any, path: Path, header: _Header) -> Array:
    shape = (image.height, image.width, len(image.getbands()))
    content, count = path.read_bytes()[image.tile[0].offset :], math.prod(shape)
    if image.tile[0].codec_name == "ppm_plain":
        values = np.fromiter(map(int, re.sub(rb"#[^\r\n]*", b"", content).split()), int, count)
    else:
        values = np.frombuffer(content, header.depth.dtype.newbyteorder(">"), count)
    if values.min() < 0 or values.max() > header.depth.maximum:
        raise ValueError(f"it has values outside its range of 0 to {header.depth.maximum}")
    return values.reshape(shape)


def _has_plain_channels(image: Any) -> bool:
    """Whether both bytes of each channel of a 16-bit colour image can be read as stored."""
    planar = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    return not planar and _raw_mode(image).partition(";")[0] in ("RGB", "RGBA", "RGBX")


def _raw_mode(image: Any) -> str:
    """Pillow's name for the pixel layout in the file. It is available only before decoding."""
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _unpacked(image: Any, raw_mode: str) -> Array:
    """The pixels, decoded as if the file had this layout."""
    image.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in image.tile
    ]
    return np.asarray(_upright(image))


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _palette(image: Image.Image) -> Array:
    return np.reshape(image.getpalette() or [], (-1, 3))


def _too_large(path: Path) -> ValueError:
    return ValueError(f"{path} has more than the limit of {_MOST_PIXELS:,} pixels. Shrink it.")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with reporting_damage(path):
        try:
            # Given a name, Pillow 11 and 12.0 map a sideways TIFF into memory with the wrong shape.
            with path.open("rb") as file, Image.open(file) as image:
                yield image
            return
        except Image.DecompressionBombError:
            error = _too_large(path)
        except UnidentifiedImageError:
            error = ValueError(
                f"{path} is cut off or damaged, or has a pixel type that is not read, such as "
                f"12-bit JPEG or float64 TIFF. Copy it again, or {_AS_ARRAY}."
            )
    raise error


def write_images(
    folder: Path, parts: Iterable[tuple[pl.DataFrame, Array]], shape: Sequence[int], depth: int
) -> None:
    """Write each row as an 8-bit or 16-bit PNG, named after its source image."""
    if len(shape) == 3 and shape[2] not in (1, 3, 4):
        raise ValueError(f"Images of {shape[2]} channels cannot be saved as PNG. Write .npy.")
    if depth == 16 and len(shape) == 3 and shape[2] > 1:
        raise ValueError("Images in colour cannot be saved with 16 bits. Write .npy.")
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
    """An unused relative path that stays inside the folder, whatever the label contains."""
    steps = PurePosixPath(str(label or "").replace("\\", "/").replace(":", "_")).parts
    inside = PurePosixPath(*(step for step in steps if step.strip("./")))
    stem = str(inside.with_suffix("")) if inside.name else f"{len(taken) + 1:06}"
    while stem.lower() in taken:
        stem += f"_{len(taken) + 1}"
    taken.add(stem.lower())
    return f"{stem}.png"
