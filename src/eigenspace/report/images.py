"""Figures for image data: eigen-images, reconstructions and outliers."""

import numpy as np
from PIL import Image

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.names import abbreviated
from eigenspace.analysis.tables import Tables
from eigenspace.backend.arrays import Floats
from eigenspace.report.charts import component_title
from eigenspace.report.marks import DIVERGING, Gallery, Thumbnail
from eigenspace.report.words import percent

_ACROSS = 8
_LONGEST_SIDE = 112  # pixels
_DIVERGING = np.array([list(bytes.fromhex(colour[1:])) for colour in DIVERGING])


def eigen_images(analysis: Analysis) -> Gallery:
    model, shape = analysis.linear, _shape(analysis)
    images = [
        _thumbnail("mean", _rescaled(model.mean, model.mean), shape)
    ] * model.standardizer.centered
    for i in range(min(analysis.rank, 2 * _ACROSS - len(images))):
        direction = (analysis.factors or model).directions[i]
        direction = direction / (np.abs(direction).max() or 1)
        if shape[2] == 1:
            stops = np.linspace(-1, 1, len(_DIVERGING))
            pixels = np.column_stack([np.interp(direction, stops, part) for part in _DIVERGING.T])
        else:
            pixels = 127.5 * (1 + direction)
        images.append(_thumbnail(component_title(analysis, i), pixels, shape))
    caption = (
        "A high score brightens the blue pixels and darkens the orange ones."
        if shape[2] == 1
        else "A high score moves each pixel towards the colour shown. Mid-grey is no change."
    )
    rows = tuple(tuple(images[i : i + _ACROSS]) for i in range(0, len(images), _ACROSS))
    return Gallery("Eigen-images", caption, rows)


def reconstructions(analysis: Analysis) -> Gallery:
    if analysis.factors:
        raise ValueError("Rotated or sparse components rebuild a row only all together.")
    model, shape, notable = analysis.linear, _shape(analysis), analysis.row_statistics.notable
    originals = notable.values[notable.examples()]
    most = min(analysis.rank, max(analysis.kept, model.n_columns // 4))
    counts = np.unique(np.geomspace(1, most, _ACROSS - 1).round().astype(int)).tolist()
    scores = model.standardizer.apply(originals) @ model.components[:most].T
    fractions = np.cumsum(model.ratios)
    rows: list[tuple[Thumbnail, ...]] = []
    for original, own in zip(originals, scores, strict=True):
        stages = {
            f"k = {k:,} ({percent(fractions[k - 1])})": model.mean
            + own[:k] @ model.components[:k] * model.standardizer.scale
            for k in counts
        }
        stages["original"] = original
        last = len(rows) == len(originals) - 1
        images = (
            _thumbnail(n * last, _rescaled(row, originals), shape) for n, row in stages.items()
        )
        rows.append(tuple(images))
    caption = "Some rows as the first k components rebuild them, with the fraction of the variance."
    return Gallery("Reconstructions", caption, tuple(rows))


def unusual_images(analysis: Analysis, tables: Tables) -> Gallery:
    rows, shape = analysis.unusual.rows, _shape(analysis)
    names = abbreviated(tables.row_names(rows)[:_ACROSS], 24)
    images = (
        _thumbnail(name, _rescaled(values, rows.values[:_ACROSS]), shape)
        for name, values in zip(names, rows.values, strict=False)
    )
    return Gallery("The most unusual images", "", (tuple(images),))


def _shape(analysis: Analysis) -> tuple[int, int, int]:
    if (shape := analysis.model.image_shape) is None:
        raise ValueError("The rows are not known to be images. Pass image_shape=(height, width).")
    return shape[0], shape[1], shape[2] if len(shape) > 2 else 1


def _rescaled(values: Floats, reference: Floats) -> Floats:
    """Scale to 0–255: black at the minimum of `reference` and white at its maximum."""
    return np.asarray(255 * np.clip((values - reference.min()) / (np.ptp(reference) or 1), 0, 1))


def _thumbnail(caption: str, pixels: Floats, shape: tuple[int, int, int]) -> Thumbnail:
    cells = np.rint(pixels).astype(np.uint8).reshape(*shape[:2], -1)
    image = Image.fromarray(np.broadcast_to(cells, (*shape[:2], 3)).copy())
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return Thumbnail(caption, np.asarray(image))
