"""The output table of `eigenspace monitor`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from eigenspace.analysis.judgement import NUMBERS, VERDICTS, Judgement
from eigenspace.analysis.verdicts import Monitor
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.cli.checkpoints import Updater
from eigenspace.cli.console import note
from eigenspace.io.files import Files
from eigenspace.io.reader import labelled
from eigenspace.io.writing import Result, write_table

_OTHERS = {
    "incomplete": "with missing values",
    "warning": "over a limit, short of the run rule",
    "too few rows": "of keys with too few rows",
    "unknown key": "of unknown keys",
}


class Judged(NamedTuple):
    judgement: Judgement
    rows: slice  # in the input
    labels: pl.DataFrame


def write_verdicts(
    judged: Iterable[Judged],
    names: Sequence[str],
    path: Path | None,
    *,
    alarms_only: bool,
    as_json: bool,
) -> None:
    """The final counts go to standard error."""
    counts, columns = np.zeros(len(VERDICTS), int), pl.Series(names)

    def results() -> Iterator[Result]:
        for judgement, rows, labels in judged:
            codes, numbers = judgement.codes, pl.Series("row", np.arange(rows.start, rows.stop) + 1)
            counts[:] += np.bincount(codes, minlength=len(VERDICTS))
            words = labelled(labels, judgement.words(columns).insert_column(0, numbers))
            shown = judgement.fails if alarms_only else None
            yield (
                (words, judgement.numbers)
                if shown is None
                else (words.filter(shown), judgement.numbers[shown])
            )

    write_table(path, NUMBERS, results(), as_json=as_json)
    n_rows, of = int(counts.sum()), dict(zip(VERDICTS, counts.tolist(), strict=True))
    others = "".join(
        f", and {of[name]:,} more {what}" for name, what in _OTHERS.items() if of[name]
    )
    note(
        f"Of {n_rows:,} rows, {of['alarm']:,} raised an alarm "
        f"({of['alarm'] / max(n_rows, 1):.1%}){others}."
    )


@contextmanager
def reported(
    judged: Iterable[Judged],
    page: Path | None,
    names: Sequence[str],
    by: str | None,
    inputs: Sequence[Path],
    method: Sequence[str],
) -> Iterator[Iterable[Judged]]:
    """Pass the verdicts on. If a `page` is wanted, record them, and write it when they end."""
    if page is None:
        yield judged
        return
    from eigenspace.analysis.history import History
    from eigenspace.report.monitor import MonitorReport

    history = History(names, by)

    def recorded() -> Iterator[Judged]:
        for part in judged:
            yield part  # first, so that a verdict does not wait for its record
            history.add(part.judgement, part.labels)

    yield recorded()
    if history.n_rows:
        MonitorReport(history, inputs, method).save(page)


def judged_by(
    monitor: Monitor, source: Files, updater: Updater | None = None, *, from_alarms: bool = False
) -> Iterator[Judged]:
    for block, labels in source.batches():
        for run in runs(block.values.shape[0], 8 * tile_height(source.n_columns, at_least=1)):
            own = block.cut(run)
            if updater is None or source.is_repeating:
                yield Judged(monitor.judge(own), own.rows, labels[run])
                continue
            for judgement, part, accepted in monitor.judge_and_learn(own, from_alarms=from_alarms):
                rows = part.rows
                yield Judged(
                    judgement, rows, labels[rows.start - block.start : rows.stop - block.start]
                )
                updater.add(accepted, up_to=rows.stop)
