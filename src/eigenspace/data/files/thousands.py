"""A `1,360` among 980 and 1402, in a table whose other columns make the comma a decimal mark."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from eigenspace.data.files.cells import NUMBER, CellError, Sample
from eigenspace.linalg.arrays import Floats

_EITHER_WAY = r"^\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_HALFWAY = 1000**0.5  # a number so many times too small is nearer the others as thousands
_FEWEST = 3  # whole numbers, to tell the size of a column


def sizes_of_counts(sample: Sample, columns: Sequence[int]) -> dict[int, float]:
    """The usual size of each of the columns that hold large numbers without decimals."""
    is_number, sizes = sample.classes == NUMBER, abs(sample.values)
    if not (((sizes > _HALFWAY) & (sizes == np.rint(sizes))).sum(axis=0)[list(columns)] > 1).any():
        return {}  # without a look at the text
    marked = sample.matches("[.,]") & is_number
    fractional = marked & ~sample.matches(_EITHER_WAY)
    plain = is_number & ~marked & (sizes > 0)
    counts = ~fractional.any(axis=0) & (plain.sum(axis=0) >= _FEWEST)
    ordered = np.sort(np.where(plain, sizes, np.inf), axis=0)
    medians = ordered[plain.sum(axis=0) // 2, np.arange(sample.width)]
    return {c: float(medians[c]) for c in columns if counts[c] and medians[c] > _HALFWAY}


def checked_counts(
    sizes: dict[int, float], columns: Sequence[int], cells: pl.Series, values: Floats
) -> dict[int, float]:
    """The `sizes` of the columns that still hold only plain whole numbers, after these rows."""
    usual = np.array([sizes.get(column, 0) for column in columns])
    places = np.flatnonzero(np.isfinite(values) & (usual > 0))
    text = cells.gather(places)
    is_odd = text.cast(pl.Int64, strict=False).is_null()
    places, text = places[is_odd.to_numpy()], text.filter(is_odd)
    homes, either_way = places % len(columns), text.str.contains(_EITHER_WAY).to_numpy()
    has_decimals = np.isin(homes, homes[text.str.contains("[.,]").to_numpy() & ~either_way])
    too_small = abs(values.ravel()[places]) < np.minimum(usual[homes] / _HALFWAY, 1000)
    for i in np.flatnonzero(either_way & too_small & ~has_decimals)[:1].tolist():
        raise CellError(
            int(places[i]),
            f"{text[i]!r} has the table's decimal mark, but stands among whole numbers of about "
            f"{usual[homes[i]]:.0f}. If it means thousands, remove the mark. If not, name the "
            "mark with --decimal . or --decimal ,",
        )
    gone = {columns[home] for home in np.unique(homes)}
    return {column: size for column, size in sizes.items() if column not in gone}
