"""`eigenspace monitor`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from eigenspace.cli import explaining, options
from eigenspace.cli.console import note, progress
from eigenspace.cli.reading import open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions

if TYPE_CHECKING:
    from eigenspace.cli.verdicts import Judged
    from eigenspace.io.files import Files
    from eigenspace.sources.provenance import Provenance

_LEARNING = "Learning"
_WAIT = 0.002  # seconds to buffer rows from a pipe before parsing them


@with_reading_options
def monitor(
    model_file: options.ModelFile,
    reading: ReadOptions,
    data: Annotated[
        list[str] | None,
        Argument(metavar="[DATA...]", help="The rows to judge.", show_default="standard input"),
    ] = None,
    level: Annotated[
        float | None, Option(metavar="P", help=options.LEVEL, show_default="as calibrated, or 0.99")
    ] = None,
    rule: Annotated[
        str | None,
        Option(metavar="M/N", help="Raise an alarm only if M of the last N rows are over."),
    ] = None,
    calibrate: Annotated[
        str | None,
        Option(metavar="FILE", help="Set the limits by these normal rows, not by theory."),
    ] = None,
    count: options.Count = None,
    alarms_only: Annotated[
        bool, Option("--alarms-only", help="Leave the normal rows out of the output.")
    ] = False,
    output: options.Output = None,
    as_json: Annotated[bool, Option("--json", help="Write JSON Lines instead of CSV.")] = False,
    report: explaining.Page = None,
    by: options.By = None,
    time: options.Time = None,
    learn: Annotated[
        bool,
        Option(
            "--learn",
            help="Add the normal rows to MODEL, after judging them.",
            rich_help_panel=_LEARNING,
        ),
    ] = False,
    learn_alarms: Annotated[
        bool, Option("--learn-alarms", help="Add the alarms too.", rich_help_panel=_LEARNING)
    ] = False,
    again: options.Again = False,
    every: Annotated[
        float,
        Option(min=0, metavar="SECONDS", help="How often to save.", rich_help_panel=_LEARNING),
    ] = 30,
) -> None:
    """Judge each row of a file or a live pipe by T² and SPE, as it arrives."""
    from eigenspace.analysis.calibration import Calibration
    from eigenspace.analysis.columns import column_names
    from eigenspace.analysis.limits import DEFAULT_LEVEL, checked_level, saved_limits
    from eigenspace.analysis.run_rule import RunRule
    from eigenspace.analysis.verdicts import Monitor
    from eigenspace.cli.checkpoints import Updater
    from eigenspace.cli.model_file import is_grouped, monitored, open_model, open_stream
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.cli.verdicts import judged_by, reported, write_verdicts
    from eigenspace.io.writing import table_format

    if output:
        table_format(output)
    explaining.Explanation(report, None, None).check_names(as_json)
    data, learn, run_rule = data or ["-"], learn or learn_alarms, RunRule.of(rule)
    level = None if level is None else checked_level(level)
    if calibrate == "-" and "-" in data:
        raise BadParameter("the rows to judge take standard input.", param_hint="--calibrate")
    if learn:
        options.lockable(str(model_file))
    lenient = reading._replace(lenient=True, again=again)

    def opened(source: "Files", earlier: "Provenance", *others: Path) -> "Files":
        source.pace.wait = _WAIT
        check_outputs([model_file, *source.paths, *others], output, report)
        if not (learn and source.rereadable):  # fingerprints would delay the verdicts of a pipe
            return source
        source.check()
        return source.tracking(earlier, skip=False)

    def write(
        judged: Iterable["Judged"], names: list[str], limits: str, key: str | None = None
    ) -> None:
        method = [limits, f"An alarm needs the run rule {rule}." * bool(rule)]
        with reported(judged, report, names, key, source.paths, method) as rows:
            write_verdicts(rows, names, output, alarms_only=alarms_only, as_json=as_json)

    if is_grouped(model_file, by or time):
        from eigenspace.cli.grouped import Grouped, locked, refuse
        from eigenspace.grouped.judging import Policy

        refuse(components=count, calibrate=calibrate)
        with locked(model_file) if learn else nullcontext():
            grouped = Grouped.open(model_file, by, time)
            source = opened(grouped.rows(data, lenient, learning=learn), grouped.provenance)
            learns = "all" if learn_alarms else "normal" if learn else "none"
            policy = Policy(level or grouped.groups.level or DEFAULT_LEVEL, run_rule, learns)
            with (
                grouped.learning(source, model_file, every) if learn else _watching(source) as saver
            ):
                names = column_names(grouped.groups.columns)
                limits = f"Each key has its own limits, at {policy.level * 100:g}%."
                write(grouped.judged(source, policy, saver), names, limits, grouped.keying.groups)
        return
    model, normal = monitored(saved := open_model(model_file, count), model_file), None
    if calibrate:
        (normal := open_data_for(saved.for_monitoring(lenient=False), [calibrate], reading)).check()
    fixed = (
        Calibration.of(model, normal) if normal else saved_limits(saved.provenance, model, level)
    )
    stored = open_stream(model_file)[0] if learn or (saved.updatable and not fixed) else None
    stream = stored and stored.truncated(model.n_components)
    if stream:  # only complete rows update it
        stream.settings = stream.settings._replace(missing="error")
    watcher = Monitor(model, stream, level or DEFAULT_LEVEL, fixed, run_rule)
    saved = saved.for_monitoring(lenient=True)
    source = open_data_for(saved if learn else saved.for_scoring, data, lenient)
    source, updater = opened(source, saved.provenance, *(normal.paths if normal else ())), None
    if learn and stored:
        updater = Updater(source, stored.settings, stored.options, model_file, every, again=again)
    note(watcher.limits.described)
    with (
        updater.running() if updater else _watching(source),
        progress(source, "Judging", shown=output is not None),
    ):
        judged = judged_by(watcher, source, updater, from_alarms=learn_alarms)
        write(judged, column_names(model), watcher.limits.described)


@contextmanager
def _watching(source: "Files") -> Iterator[None]:
    """A signal ends a pipe in order, and interrupts a file."""
    from eigenspace.cli.checkpoints import stopping_on_signals

    with stopping_on_signals(source) as signals:
        yield
    if signals and source.rereadable:
        raise Exit(128 + signals[0])
