"""`Preprocessor`: what is done to a row before it is centred and scaled."""

import functools
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    first_true,
    in_place,
    is_sparse,
    like,
    namespace,
    to_local,
)
from eigenspace.backend.sparse import shift_sparse
from eigenspace.parameters import parameter
from eigenspace.preprocess.steps import STEPS, cells_of, of_total
from eigenspace.sources.source import Block, BlockMap, Source, SourceKind


class Preprocessor(NamedTuple):
    """Row-wise `steps`, then filling, then clipping. It is false if it does nothing."""

    steps: tuple[str, ...] = ()
    fill: Floats | None = None  # for each column, what a missing value becomes
    bounds: Floats | None = None  # 2 × d: the least and the greatest value of each column
    lenient: bool = False  # whether a value outside a step's domain becomes infinite, not an error

    def __bool__(self) -> bool:
        return bool(self.steps) or self.fill is not None or self.bounds is not None

    def applied_to(self, source: SourceKind) -> SourceKind:
        """New rows for a model. Filling is left to the caller's policy for missing values."""
        if not self.steps and self.bounds is None:
            return source
        return source.mapped(self._replace(fill=None).function(source), by_cell=not self.steps)

    def for_monitoring(self, *, lenient: bool = False) -> "Preprocessor":
        """Without clipping, which would hide the values that monitoring looks for."""
        return Preprocessor(self.steps, lenient=lenient)

    def function(self, source: Source) -> BlockMap:
        return functools.partial(self.apply, precision=source.precision)

    @np.errstate(invalid="ignore")
    def apply(self, block: Block, precision: Precision) -> Array:
        """New rows, sparse if the block's are. Infinities are kept, to be reported later."""
        rows = _editable(block.values, precision)
        cells = cells_of(rows)
        infinite = np.isinf(cells) if self.steps or self.bounds is not None else None
        for index, name in enumerate(self.steps):
            assert infinite is not None
            if self.lenient and (refuses := STEPS[name].refuses):
                infinite |= refuses(cells_of(rows))
            cells_of(rows)[infinite] = np.nan
            _require_domain(name, rows, block)
            if (index, name) == (0, "total") and block.totals is not None:
                rows = of_total(rows, block.totals)
            else:
                rows = STEPS[name].apply(rows)
        cells = cells_of(rows)
        if self.fill is not None:
            np.copyto(cells, _per_cell(rows, self.fill[block.columns]), where=np.isnan(cells))
        bounds = None if self.bounds is None else self.bounds[:, block.columns]
        if bounds is not None:
            np.clip(cells, *(_per_cell(rows, bound) for bound in bounds), out=cells)
        if infinite is not None:
            cells[infinite] = np.inf
        if bounds is not None and is_sparse(rows):
            rows = _with_clipped_zeros(rows, bounds)
        return rows if namespace(block.values) is np else like(block.values, rows, precision)

    def undo(self, rows: Array) -> Array:
        """Invert the steps from the last, as far as they can be. `rows` may be overwritten."""
        for name in reversed(self.steps):
            if (inverse := STEPS[name].inverse) is None:
                break
            rows = in_place(inverse, rows)
        return rows

    def require_totals(self, source: Source, n_totalled: int) -> None:
        """Totals over a selection of the genes would silently be another normalization."""
        n_given = source.n_totalled or source.n_columns
        if self.steps[:1] == ("total",) and 2 * n_given <= n_totalled:
            raise ValueError(
                f"The model divides each cell by its total over {n_totalled:,} genes, and these "
                f"cells have only {n_given:,}. Pass an AnnData or a file with all their genes."
            )

    def require_values_kept(self) -> None:
        if self.steps or self.bounds is not None:
            raise ValueError(
                f"This model changes observed values, by {parameter('preprocess')} or "
                f"{parameter('clip')}, so it cannot fill only the missing ones. Reconstruct whole "
                "rows instead."
            )

    @property
    def words(self) -> list[str]:
        filled, clipped = self.fill is not None, self.bounds is not None
        return [*self.steps, *["missing values set to the mean"] * filled, *["clipped"] * clipped]


NO_PREPROCESSOR = Preprocessor()


def _editable(values: Array, precision: Precision) -> Array:
    if not is_sparse(values):
        return np.array(to_local(values), precision)
    rows = values.tocsr()
    if not rows.has_canonical_format:  # a step must see the sum of repeated entries
        (rows := rows.astype(precision)).sum_duplicates()
    return type(rows)((rows.data.astype(precision), rows.indices, rows.indptr), rows.shape)


def _per_cell(rows: Array, by_column: Floats) -> Array:
    by_column = by_column.astype(rows.dtype)
    return by_column[rows.indices] if is_sparse(rows) else by_column


def _with_clipped_zeros(rows: Array, bounds: Floats) -> Array:
    """The few columns whose bounds exclude zero fill in."""
    if not (zeros := np.clip(0, *bounds).astype(rows.dtype)).any():
        return rows
    cells_of(rows)[:] -= _per_cell(rows, zeros)
    return shift_sparse(rows, -zeros.astype(np.float64)).astype(rows.dtype)


def _require_domain(name: str, rows: Array, block: Block) -> None:
    step, cells = STEPS[name], cells_of(rows)
    if is_sparse(rows) and not step.keeps_zeros:
        raise ValueError(f"The step {name!r} does not keep zeros, so it needs dense data.")
    if step.refuses is None or (index := first_true(step.refuses(cells))) is None:
        return
    row, column = divmod(index, rows.shape[1])
    if is_sparse(rows):
        row, column = int(np.searchsorted(rows.indptr, index, "right")) - 1, rows.indices[index]
    location = block.location(block.start + row, int(column))
    raise ValueError(
        f"The step {name!r} needs {step.domain}, and is given {cells.flat[index]:g} at {location}. "
        f"Correct it, or change {parameter('preprocess')}."
    )
