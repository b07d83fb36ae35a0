"""Supplementary variables: columns left out of the fit, related to the scores of all rows."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats
from eigenspace.io.csv.cells import CellError, Spelling, rough_numbers

MOST_CATEGORIES = 10_000
FEW_VALUES = 12  # an integer column with at most this many distinct values is also categorical
_MISSING_TEXTS = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan")


class Correlations:
    """Streaming correlations of columns with the scores, skipping each column's missing values."""

    def __init__(self) -> None:
        self._origins: tuple[Floats, Floats] | None = None
        self._sums: Floats = np.zeros((6, 1, 1))

    @property
    def has_rows(self) -> bool:
        return self._origins is not None

    @np.errstate(all="ignore")
    def add(self, values: Floats, scores: Floats, weights: Floats) -> None:
        known = np.isfinite(values)
        if self._origins is None:
            if not known.any():
                return
            first = values[known.argmax(axis=0), np.arange(values.shape[1])]
            self._origins = np.nan_to_num(first), scores.mean(axis=0)
        x, t = np.where(known, values - self._origins[0], 0).T, scores - self._origins[1]
        w = known.T * weights
        wx = w * x
        own = [w.sum(axis=1), wx.sum(axis=1), np.vecdot(wx, x)]
        sums = np.broadcast_arrays(*(part[:, None] for part in own), w @ t, w @ t**2, wx @ t)
        self._sums = self._sums + np.array(sums)

    @np.errstate(all="ignore")
    def result(self) -> Floats:
        """A row for each column. It is NaN where the column or the score does not vary."""
        w, x, xx, t, tt, xt = self._sums
        spreads = np.sqrt(xx - x * x / w) * np.sqrt(tt - t * t / w)
        return np.clip(np.where(spreads > 0, (xt - x * t / w) / spreads, np.nan), -1, 1)


class Supplement:
    """A label column, accumulated both as numeric and as categorical until one is ruled out."""

    def __init__(self, name: str, n_components: int, spelling: Spelling):
        self.name = name
        self.is_numeric = self.is_whole = self.is_empty = True
        self._spelling = spelling
        self._correlations = Correlations()
        self._known: pl.Enum | None = pl.Enum([])  # the categories so far
        self._sums: Floats = np.zeros((0, 1 + n_components))  # Σ w and Σ w t, by category
        self._squares = np.zeros(n_components)

    def add(self, cells: pl.Series, scores: Floats, weights: Floats) -> None:
        if self.is_numeric:
            self._add_numbers(cells, scores, weights)
        if self._known is not None:
            self._add_categories(self._known, self.texts(cells), scores, weights)

    def numbers(self, cells: pl.Series) -> Floats:
        """NaN where a value is missing."""
        if cells.dtype.is_numeric():
            values = cells.cast(pl.Float64).to_numpy()
        else:
            cells = as_text(cells)
            self._spelling = self._spelling.informed(cells, doubt_points=False)
            values = self._spelling.numbers(cells)
        sentinels = rough_numbers(pl.Series(self._spelling.na, dtype=pl.String))
        return np.where(np.isfinite(values) & ~np.isin(values, sentinels), values, np.nan)

    def texts(self, cells: pl.Series) -> pl.Series:
        """Null where a value is missing. The text "None" is kept, as it may be a category."""
        texts = as_text(cells)
        is_missing = texts.is_in([*_MISSING_TEXTS, *self._spelling.na])
        return texts.set(is_missing, None) if is_missing.any() else texts

    @property
    def n_categories(self) -> int | None:
        """None if there are too many to track."""
        return None if self._known is None else len(self._known.categories)

    @property
    def is_categorical(self) -> bool:
        most = FEW_VALUES * self.is_whole if self.is_numeric else MOST_CATEGORIES
        return 0 < (self.n_categories or 0) <= most

    @property
    def correlations(self) -> Floats:
        return np.asarray(self._correlations.result()[0])

    @property
    def categories(self) -> list[str]:
        """In the order in which they first appear."""
        return [] if self._known is None else self._known.categories.to_list()

    @property
    def weights(self) -> Floats:
        return self._sums[:, 0]

    @property
    def means(self) -> Floats:
        return self._sums[:, 1:] / self._sums[:, :1]

    @property
    def explained(self) -> Floats:
        """The correlation ratio η²: the between-category fraction of each component's variance."""
        return np.asarray(np.minimum(self.weights @ self._offsets**2 / self.weights.sum(), 1))

    @property
    def v_tests(self) -> Floats:
        """The z-score of each category's mean, under sampling of rows without replacement."""
        sizes, total = self.weights, self.weights.sum()
        rest = np.where((sizes < total) & (total > 1), total - sizes, np.nan)
        return np.asarray(self._offsets * np.sqrt(sizes * (total - 1) / rest)[:, None])

    def commonest(self, count: int) -> NDArray[np.intp]:
        """The indices of the `count` largest categories, sorted by name."""
        indices = np.argsort(-self.weights, kind="stable")[:count]
        names = pl.Series(self.categories, dtype=pl.String)[indices]
        return indices[np.argsort(self.numbers(names)) if self.is_numeric else names.arg_sort()]

    @property
    def _offsets(self) -> Floats:
        """The category means minus the overall mean, in standard deviations."""
        total = self.weights.sum()
        mean = self._sums[:, 1:].sum(axis=0) / total
        variances = self._squares / total - mean**2
        return np.asarray((self.means - mean) / np.sqrt(np.where(variances > 0, variances, np.nan)))

    def _add_numbers(self, cells: pl.Series, scores: Floats, weights: Floats) -> None:
        try:
            values = self.numbers(cells)
        except CellError:
            self.is_numeric = self.is_empty = False
            return
        self.is_empty &= bool(np.isnan(values).all())
        self.is_whole &= bool(np.array_equal(values, np.rint(values), equal_nan=True))
        self._correlations.add(values[:, None], scores, weights)

    def _add_categories(
        self, known: pl.Enum, cells: pl.Series, scores: Floats, weights: Floats
    ) -> None:
        if cells.has_nulls():
            used = cells.is_not_null().to_numpy()
            cells, scores, weights = cells.drop_nulls(), scores[used], weights[used]
        if cells.is_empty():
            return
        if (coded := cells.cast(known, strict=False)).has_nulls():
            names = (
                known.categories.clone()
                .append(cells.filter(coded.is_null()))
                .unique(maintain_order=True)
            )
            self._known = pl.Enum(names) if len(names) <= MOST_CATEGORIES else None
            if self._known is None:
                return
            coded = cells.cast(known := self._known)
        indices, count = coded.to_physical().to_numpy().astype(np.intp), len(known.categories)
        terms = [weights, *(column * weights for column in scores.T)]
        sums = np.array([np.bincount(indices, term, count) for term in terms], np.float64).T
        sums[: len(self._sums)] += self._sums
        self._sums, self._squares = sums, self._squares + weights @ scores**2


def as_text(cells: pl.Series) -> pl.Series:
    cells = cells.alias("")  # Polars treats some names as regular expressions
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        spelled = [cell if cell is None else str(cell) for cell in cells.to_list()]
        return pl.Series(spelled, dtype=pl.String)
    texts = cells.cast(pl.String)
    is_padded = cells.dtype.is_float() or cells.dtype == pl.Datetime
    return texts.str.replace(r"( 00:00:00)?\.0+$", "") if is_padded else texts
