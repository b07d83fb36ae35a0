"""What the commands do with a model that has one model for each key."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import typer
from filelock import FileLock, Timeout

from eigenspace.analysis.columns import column_names, component_names
from eigenspace.cli.checkpoints import stopping_on_signals
from eigenspace.cli.console import note, printable, progress
from eigenspace.cli.model_file import Saved
from eigenspace.cli.reading import open_data
from eigenspace.cli.summary import text_table
from eigenspace.cli.verdicts import Judged
from eigenspace.grouped.file import pack_groups, unpack_groups
from eigenspace.grouped.fit import fit_groups, scores_of
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.judging import Policy, judge
from eigenspace.grouped.keys import key_of
from eigenspace.grouped.overview import alarm_counts, key_models, ratios_of
from eigenspace.grouped.rows import Keying
from eigenspace.grouped.settings import GroupSettings
from eigenspace.io.files import Files, Model
from eigenspace.io.writing import Result, write_table
from eigenspace.models.file import open_archive, unpack_provenance, with_provenance, write_archive
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.provenance import NO_PROVENANCE, Provenance
from eigenspace.sources.read_options import ReadOptions

_MOST_KEYS, _MOST_COMPONENTS = 30, 5  # that are printed


class Grouped(NamedTuple):
    groups: Groups
    keying: Keying  # the names of the columns of keys and times
    provenance: Provenance = NO_PROVENANCE

    @classmethod
    def open(cls, path: Path, by: str | None = None, time: str | None = None) -> "Grouped":
        """`by` and `time` replace the names that the model has."""
        with open_archive(path) as archive:
            keying = Keying(by or archive.header["by"], time or archive.header["time"])
            found = cls(unpack_groups(archive), keying, unpack_provenance(archive))
        if time and not found.groups.timed:
            raise ValueError(f"{path} was started without --time. Leave it out.")
        return found

    @classmethod
    def start(
        cls,
        settings: GroupSettings,
        keying: Keying,
        data: Sequence[str],
        reading: ReadOptions,
        *,
        keep: bool = False,
    ) -> tuple["Grouped", Files]:
        """An empty model for these files, and their rows."""
        settings, reading = (
            settings.checked(),
            reading._replace(label=[*reading.label, *keying.names]),
        )
        source = Preprocessor(settings.preprocess or ()).applied_to(
            open_data(data, reading, keep=keep)
        )
        source.check()
        return cls(Groups(settings, source.schema, timed=bool(keying.time)), keying), source

    def rows(
        self,
        data: Sequence[str],
        reading: ReadOptions,
        *,
        learning: bool = False,
        keep: bool = False,
    ) -> Files:
        """Open files as the model's were. Only rows that are learned need weights and times."""
        groups, saved = self.groups, self.provenance.reading
        if not self.keying.groups and groups.is_keyed:
            raise ValueError("This model has a model for each key. Name their column with --by.")
        if learning and groups.timed and not self.keying.time:
            raise ValueError("The rows of this model have times. Name their column with --time.")
        names = (self.keying if learning else self._untimed).names
        saved = saved if learning else saved._replace(weights=None)
        model = Model(groups.schema.names, groups.schema.n_columns, saved)
        labels = [*reading.label, *names]
        source = open_data(data, reading._replace(label=labels), keep=keep, model=model)
        if source.n_columns != model.n_columns:
            raise ValueError(
                f"{data[0]} has {source.n_columns:,} numeric columns, and the model has "
                f"{model.n_columns:,}."
            )
        source.check()
        steps = groups.settings.preprocess or ()
        return Preprocessor(steps, lenient=reading.lenient).applied_to(source)

    def fitted(self, source: Files) -> "Grouped":
        source = source.tracking(NO_PROVENANCE, skip=False)
        with progress(source, "Fitting"):
            fit_groups(self.groups, lambda: self.keying.rows(source), rereadable=source.rereadable)
        return self._replace(provenance=source.provenance)

    def save(self, path: Path) -> None:
        archive = pack_groups(self.groups, by=self.keying.groups, time=self.keying.time)
        write_archive(path, with_provenance(archive, self.provenance))

    def one(self, key: str) -> Saved:
        """The model of one key, as any other."""
        model = self.groups.model(self.groups.index_of_model(key_of(key)))
        return Saved(model, self.groups.settings.of_one_key._asdict(), False, NO_PROVENANCE)

    def write_scores(
        self, source: Files, path: Path | None, vector: str | None, count: int | None = None
    ) -> None:
        groups, recent = self.groups, self.groups.recent()
        if (count or 0) > groups.count:
            raise ValueError(f"-k {count} is more than the model's {groups.count} components.")

        def results() -> Iterator[Result]:
            n_lacking = 0
            for rows, labels in self._untimed.batches(source):
                scores, has_model = scores_of(groups, rows, recent, strict=False)
                n_lacking += int((~has_model).sum())
                yield labels, scores[:, :count].astype(source.precision)
            if n_lacking:
                note(
                    f"{n_lacking:,} rows have empty scores: their key is unknown, or has too few "
                    "rows."
                )

        write_table(path, component_names(count or groups.count), results(), vector)

    def judged(self, source: Files, policy: Policy, saver: "Saver | None") -> Iterator[Judged]:
        """Rows that the model has already are judged, and not learned again."""
        for rows, labels in (self._untimed if policy.learns == "none" else self.keying).batches(
            source
        ):
            own = policy._replace(learns="none") if source.is_repeating else policy
            judgement = judge(self.groups, rows, own)
            source.mark_learned(rows.block.rows.stop)
            yield Judged(judgement, rows.block.rows, labels)
            if saver:
                saver.save_if_due()

    @contextmanager
    def learning(self, source: Files, path: Path, every: float) -> Iterator["Saver"]:
        """Save what is learned every so often, and at the end. From a pipe, also after an error."""
        saver = Saver(self, source, path, every)
        source.pace.meanwhile = saver.save_if_due
        with stopping_on_signals(source) as signals:
            try:
                yield saver
            except (ValueError, OSError):
                if not source.rereadable and self.groups.keys:
                    saver.save()
                raise
            saver.save()
        if signals and source.rereadable:
            raise typer.Exit(128 + signals[0])

    def write_report(self, path: Path, source: Files) -> None:
        """The page that compares the keys, with the alarms of these rows."""
        from eigenspace.report.keys import GroupedReport

        models = key_models(self.groups, self.keying.groups, self._untimed.rows(source))
        GroupedReport(models, source.paths).save(path)

    def print_summary(
        self, *, as_json: bool, source: Files | None = None, judged: bool = False
    ) -> None:
        """A line for each key. If the rows of `source` are `judged`, it counts their alarms."""
        groups, models = self.groups, self.groups.models()
        ratios = ratios_of(models)
        counts = alarm_counts(groups, self._untimed.rows(source)) if source and judged else {}
        keys = [
            {
                "key": key,
                "n_rows": int(n_rows),
                "explained_variance": model["variances"].tolist() if model["exists"] else None,
                "explained_variance_ratio": own.tolist() if model["exists"] else None,
                **{name: int(found[i]) for name, found in counts.items()},
            }
            for i, (key, n_rows, model, own) in enumerate(
                zip(groups.keys, groups.records["sums"]["n_rows"], models, ratios, strict=True)
            )
        ]
        set_aside = source.set_aside if source else {}
        if as_json:
            facts = {
                "by": self.keying.groups,
                "columns": column_names(groups.columns),
                "keys": keys,
            }
            facts |= {"n_dropped": groups.n_dropped, "n_expired": groups.n_expired}
            print(json.dumps({**facts, "set_aside": set_aside}))
            return
        n_rows, shown = (
            int(groups.records["sums"]["n_rows"].sum()),
            min(groups.count, _MOST_COMPONENTS),
        )
        print(f"{n_rows:,} rows, {groups.columns.n_columns:,} columns, {len(keys):,} keys")
        if set_aside:
            print(
                printable("Set aside: " + ", ".join(f"{n} ({why})" for n, why in set_aside.items()))
            )
        if groups.n_dropped or groups.n_expired:
            print(
                f"{groups.n_dropped:,} incomplete rows were dropped, and {groups.n_expired:,} idle "
                "keys expired."
            )
        table = [["Key", "Rows", *map(str.capitalize, counts), *component_names(shown)]]
        for i, key in enumerate(groups.keys[:_MOST_KEYS]):
            fractions = (
                [f"{x:.2%}" for x in ratios[i, :shown]] if models["exists"][i] else ["too few rows"]
            )
            sizes = (f"{keys[i][name]:,}" for name in ("n_rows", *counts))
            table.append([printable(str(key)), *sizes, *fractions])
        print("", text_table(table), sep="\n")
        if len(keys) > _MOST_KEYS:
            print(f"... and {len(keys) - _MOST_KEYS:,} more keys, which --json lists")

    @property
    def _untimed(self) -> Keying:
        return self.keying._replace(time=None)


class Saver:
    def __init__(self, grouped: Grouped, source: Files, path: Path, every: float):
        self._grouped, self._source, self._path, self._every = grouped, source, path, every
        self._due = time.monotonic() + every

    def save(self) -> None:
        provenance = self._grouped.provenance.followed_by(self._source.provenance)
        self._grouped._replace(provenance=provenance).save(self._path)
        self._due = time.monotonic() + self._every

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due and self._grouped.groups.keys:
            self.save()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One command at a time updates a grouped model, and holds it from start to end."""
    target = path.resolve()
    try:
        with FileLock(target.with_name(f".{target.name}.lock"), timeout=0):
            yield
    except Timeout:
        raise ValueError(
            f"Another command is updating {path}. Wait for it, or merge later."
        ) from None


def refuse(**options: object) -> None:
    """For options that only a single model has."""
    for name in (name for name, value in options.items() if value):
        raise ValueError(f"--{name.replace('_', '-')} does not go with a model for each key.")
