"""`eigenspace monitor`."""

from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from eigenspace.cli import options
from eigenspace.cli.reading import open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions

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
        float, Option(metavar="P", help="The share of normal rows that each limit lets pass.")
    ] = 0.99,
    calibrate: Annotated[
        str | None,
        Option(metavar="FILE", help="Set the limits by these normal rows, not by theory."),
    ] = None,
    count: options.Count = None,
    alarms_only: Annotated[
        bool, Option("--alarms-only", help="Leave the normal rows out of the output.")
    ] = False,
    output: options.Output = None,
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
    from eigenspace.analysis.limits import checked_level
    from eigenspace.analysis.verdicts import Monitor
    from eigenspace.cli.checkpoints import Updater, stopping_on_signals
    from eigenspace.cli.model_file import open_model, open_stream
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.cli.verdicts import write_verdicts
    from eigenspace.io.writing import table_format

    if output:
        table_format(output)
    data, learn, level = data or ["-"], learn or learn_alarms, checked_level(level)
    if calibrate == "-" and "-" in data:
        raise BadParameter("the rows to judge take standard input.", param_hint="--calibrate")
    saved = open_model(model_file, count)
    if (model := saved.model.linear) is None:
        raise ValueError(
            f"{model_file} is a kernel model, and T² and SPE need a linear one. "
            "Fit one without --kernel."
        )
    normal = (
        open_data_for(saved.for_monitoring(lenient=False), [calibrate], reading)
        if calibrate
        else None
    )
    if normal:
        normal.check()
    stored = open_stream(model_file)[0] if learn or (saved.updatable and not normal) else None
    stream = stored and stored.truncated(model.n_components)
    if stream:  # only complete rows update it
        stream.settings = stream.settings._replace(missing="error")
    watcher = Monitor(model, stream, level, Calibration.of(model, normal) if normal else None)
    reading = reading._replace(lenient=True, again=again)
    saved = saved.for_monitoring(lenient=True)
    source = open_data_for(saved if learn else saved.for_scoring, data, reading)
    source.pace.wait = _WAIT
    check_outputs([model_file, *source.paths, *(normal.paths if normal else ())], output)
    if learn and stored:
        if source.rereadable:  # fingerprinting the rows of a pipe would delay their verdicts
            source.check()
            source = source.tracking(saved.provenance, skip=False)
        updater = Updater(source, stored.settings, stored.options, model_file, every, again=again)
        with updater.running():
            write_verdicts(watcher, source, output, alarms_only, updater, learn_alarms)
        return
    with stopping_on_signals(source) as signals:
        write_verdicts(watcher, source, output, alarms_only)
    if signals and source.rereadable:
        raise Exit(128 + signals[0])
