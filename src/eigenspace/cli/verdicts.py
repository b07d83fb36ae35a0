"""The output table of `eigenspace monitor`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from eigenspace.analysis.columns import column_names
from eigenspace.analysis.verdicts import Monitor, Verdicts
from eigenspace.backend.arrays import Floats
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.cli.checkpoints import Updater
from eigenspace.cli.console import note, progress
from eigenspace.io.files import Files
from eigenspace.io.reader import labelled
from eigenspace.io.writing import Result, write_table

_NUMBERS = ["t2", "t2_limit", "spe", "spe_limit"]
_VERDICTS = pl.Series("verdict", ["normal", "incomplete", "alarm"])
_CAUSES = pl.Series("over", [None, "t2", "spe", "both"])
_SUSPECTS = 3


def write_verdicts(
    monitor: Monitor,
    source: Files,
    path: Path | None,
    alarms_only: bool,
    updater: Updater | None = None,
    from_alarms: bool = False,
) -> None:
    """The limits and the final counts go to standard error."""
    t2, spe, level, method = monitor.limits
    note(f"Limits at {level * 100:g}%: T² {t2:.5g}, SPE {spe:.5g} ({method}).")
    names, counts = pl.Series(column_names(monitor.model)), Counter[str]()

    def results() -> Iterator[Result]:
        for verdicts, labels in _judged(monitor, source, updater, from_alarms):
            words = _words(verdicts, names)
            counts.update(dict(words["verdict"].value_counts().iter_rows()))
            words = labelled(labels, words)
            numbers = np.insert(verdicts.values, [1, 2], verdicts.limits[:2], axis=1)
            numbers[verdicts.incomplete & ~verdicts.alarms, ::2] = np.nan  # biased low
            shown = verdicts.alarms | verdicts.incomplete
            yield (words.filter(shown), numbers[shown]) if alarms_only else (words, numbers)

    with progress(source, "Judging", shown=path is not None):
        write_table(path, _NUMBERS, results())
    fraction = counts["alarm"] / max(counts.total(), 1)
    unsure = f", and {counts['incomplete']:,} more with missing values" * bool(counts["incomplete"])
    note(
        f"Of {counts.total():,} rows, {counts['alarm']:,} raised an alarm ({fraction:.1%}){unsure}."
    )


def _judged(
    monitor: Monitor, source: Files, updater: Updater | None, from_alarms: bool
) -> Iterator[tuple[Verdicts, pl.DataFrame]]:
    for block, labels in source.batches():
        for run in runs(block.values.shape[0], 8 * tile_height(source.n_columns, at_least=1)):
            if updater is None or source.is_repeating:
                yield monitor.judge(block.cut(run)), labels[run]
                continue
            for verdicts, accepted in monitor.judge_and_learn(
                block.cut(run), from_alarms=from_alarms
            ):
                rows = verdicts.block.rows
                yield verdicts, labels[rows.start - block.start : rows.stop - block.start]
                updater.add(accepted, up_to=rows.stop)


def _words(verdicts: Verdicts, names: pl.Series) -> pl.DataFrame:
    over, alarms, rows = verdicts.over, verdicts.alarms, verdicts.block.rows
    suspects = pl.repeat(None, len(alarms), dtype=pl.String, eager=True).alias("suspects")
    if alarms.any():
        suspects.scatter(np.flatnonzero(alarms), _listed(names, *verdicts.suspects(_SUSPECTS)))
    numbers = pl.Series("row", np.arange(rows.start, rows.stop) + 1)
    verdict = _VERDICTS.gather(np.where(alarms, 2, verdicts.incomplete))
    return pl.DataFrame([numbers, verdict, _CAUSES.gather(over @ (1, 2)), suspects])


def _listed(names: pl.Series, columns: np.ndarray, contributions: Floats) -> pl.Series:
    """Such as "flow 61% | level 20%"."""
    listed = names.gather(columns.ravel()) + " "
    percents = pl.Series(np.rint(100 * contributions.ravel()).astype(int))
    listed = (listed + percents.cast(pl.String) + "%").set(percents == 0, None)
    return listed.reshape(columns.shape).arr.join(" | ")
