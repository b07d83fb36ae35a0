"""Pairs the blocks of a source with their keys and times."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import polars as pl

from eigenspace.backend.arrays import is_sparse, to_local
from eigenspace.backend.tiles import dense, runs
from eigenspace.backend.tuning import VIEW_CELLS
from eigenspace.grouped.keys import Keyed, as_arrow
from eigenspace.sources.source import Source


class Keying(NamedTuple):
    """Each is the name of a label column, an Arrow array with a value for each row, or None."""

    groups: Any = None
    time: Any = None

    @property
    def names(self) -> list[str]:
        return [own for own in self if isinstance(own, str)]

    def rows(self, source: Source) -> Iterator[Keyed]:
        return (rows for rows, _ in self.batches(source, labelled=False))

    def batches(
        self, source: Source, *, labelled: bool = True
    ) -> Iterator[tuple[Keyed, pl.DataFrame]]:
        """The keyed rows of `source`, with their labels."""
        n_rows = 0
        pairs = source.batches() if labelled or self.names else zip(source.blocks(), repeat(None))
        for whole, labels in pairs:
            most = VIEW_CELLS // (8 if is_sparse(whole.values) else 2)
            for run in runs(whole.values.shape[0], max(1, most // source.n_columns)):
                block, own = whole.cut(run), pl.DataFrame() if labels is None else labels[run]
                n_rows = block.rows.stop
                self._require_length(n_rows, at_least=True)
                columns = [
                    as_arrow(own.get_column(given), given)
                    if isinstance(given, str)
                    else None
                    if given is None
                    else given[block.rows]
                    for given in self
                ]
                yield Keyed.of(block._replace(values=dense(to_local(block.values))), *columns), own
        self._require_length(n_rows, at_least=False)

    def _require_length(self, n_rows: int, *, at_least: bool) -> None:
        for name, given in self._asdict().items():
            if given is None or isinstance(given, str):
                continue
            if len(given) < n_rows or (len(given) > n_rows and not at_least):
                raise ValueError(
                    f"{name} has {len(given):,} values for {'at least ' * at_least}{n_rows:,} "
                    "rows. Pass one for each row."
                )
