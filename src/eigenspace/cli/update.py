"""`eigenspace update`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from eigenspace.cli import options
from eigenspace.cli.reading import open_data, open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions

if TYPE_CHECKING:
    from eigenspace.grouped.rows import Keying

_NEW = "For a new model"


class Align(StrEnum):
    signs = "signs"
    rotation = "rotation"
    none = "none"


@with_reading_options
def update(
    model_file: Annotated[
        options.Location,
        Argument(
            metavar="MODEL",
            parser=options.lockable,
            help="The model to update. It is created if there is none.",
        ),
    ],
    reading: ReadOptions,
    data: Annotated[
        list[str] | None,
        Argument(metavar="[DATA...]", help="The new rows.", show_default="standard input"),
    ] = None,
    components: options.Components = None,
    every: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How often to save while rows keep coming.")
    ] = 30,
    as_json: options.Json = False,
    missing: Annotated[
        options.Policy | None,
        Option(
            help="What to do about rows with missing values.",
            show_default="as the model does, or drop",
        ),
    ] = None,
    again: options.Again = False,
    align: Annotated[
        Align | None,
        Option(
            help="Match the scores to those of the model before, now and in later updates.",
            show_default="as the model does, or none",
        ),
    ] = None,
    device: options.Device = None,
    preprocess: options.Preprocess = None,
    scale: Annotated[
        bool | None,
        Option(help="Divide each column by its standard deviation.", rich_help_panel=_NEW),
    ] = None,
    center: Annotated[
        bool | None, Option(help="Subtract the column means.", rich_help_panel=_NEW)
    ] = None,
    whiten: Annotated[
        bool | None,
        Option(help="Divide each score by its standard deviation.", rich_help_panel=_NEW),
    ] = None,
    ddof: Annotated[
        float | None,
        Option(min=0, metavar="N", help="Divide by the rows minus N.", rich_help_panel=_NEW),
    ] = None,
    half_life: Annotated[
        float | None,
        Option(
            metavar="SPAN",
            help="Halve a row's weight after so many rows, or seconds of --time.",
            rich_help_panel=_NEW,
        ),
    ] = None,
    max_rank: Annotated[
        int | None,
        Option(min=1, metavar="R", help="Keep only so many directions.", rich_help_panel=_NEW),
    ] = None,
    by: options.By = None,
    time: options.Time = None,
    lags: options.Lags = None,
    expire_after: options.ExpireAfter = None,
    min_rows: options.MinRows = None,
) -> None:
    """Update a model with more rows, from files or from a pipe that may never end."""
    from eigenspace.cli.checkpoints import Updater
    from eigenspace.cli.console import progress
    from eigenspace.cli.model_file import Saved, is_grouped, open_stream
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.cli.summary import print_summary
    from eigenspace.online.settings import StreamSettings
    from eigenspace.pca.settings import Settings, checked_steps
    from eigenspace.preprocess.preprocessor import Preprocessor
    from eigenspace.sources.device import on_device
    from eigenspace.sources.missing import blanked
    from eigenspace.sources.provenance import NO_PROVENANCE

    keyed = by or time or lags or expire_after or min_rows
    if is_grouped(model_file, by) if model_file.exists() else keyed:
        from eigenspace.cli import grouped
        from eigenspace.grouped.rows import Keying

        grouped.refuse(no_center=center is False, max_rank=max_rank, device=device, align=align)
        fixed = {
            "scale": scale,
            "whiten": whiten,
            "ddof": ddof,
            "lags": lags,
            "half_life": half_life,
        }
        fixed["preprocess"] = checked_steps(options.parse_list(preprocess))  # type: ignore[assignment]
        free = {
            "n_components": options.parse_components(components),
            "missing": missing and missing.value,
            "expire_after": expire_after,
            "min_rows": min_rows,
        }
        with grouped.locked(model_file):
            _update_groups(
                model_file,
                data or ["-"],
                reading._replace(again=again),
                Keying(by, time),
                fixed,
                free,
                every,
                as_json,
            )
        return
    if keyed:
        raise ValueError(f"{model_file} was started without keys, times or lags. Start a new one.")
    stored, earlier = open_stream(model_file) if model_file.exists() else (None, NO_PROVENANCE)
    settings, shape = Settings(missing="drop"), StreamSettings()
    fixed_by = model_file if stored else None
    if stored:
        settings, shape = stored.settings, stored.options
    if components:
        settings = settings._replace(n_components=options.parse_components(components))
    if missing == options.Policy.impute:
        raise ValueError("--missing impute needs all rows at once. Use `eigenspace fit`, or drop.")
    settings = settings._replace(missing=missing.value if missing else settings.missing)
    settings = _with(settings, fixed_by, scale=scale, center=center, whiten=whiten, ddof=ddof)
    settings = _with(settings, fixed_by, preprocess=checked_steps(options.parse_list(preprocess)))
    shape = _with(shape, fixed_by, half_life=half_life, max_rank=max_rank)
    if (align or (stored and stored.alignment)) == "rotation":
        _require_same_count(settings.fixed_count, stored.model().n_components if stored else None)
    data, reading = data or ["-"], reading._replace(again=again)
    if stored:
        shape.require_able_to_continue(stored.options, settings, stored.flushed().summary)
        saved = Saved(stored.model(), {}, True, earlier)
        source = open_data_for(saved, data, reading, summarized=not as_json)
    else:
        source = open_data(data, reading, summarized=not as_json)
        source = Preprocessor(settings.preprocess or ()).applied_to(source)
    check_outputs(source.paths, model_file)
    source, ignored = source.tracking(earlier, skip=True), stored.model().ignored if stored else ()

    def learn() -> Updater:
        updater = Updater(
            source,
            settings,
            shape,
            model_file,
            every,
            again=again,
            alignment=align.value if align else None,
        )
        with updater.running(), source.sharing_cores(), progress(source, "Learning"):
            for block in source.blocks():
                for rows in on_device(source.in_memory(block), device).blocks():
                    updater.add(blanked(rows, ignored))
        return updater

    model = source.retrying(learn).model()
    print_summary(model, as_json=as_json, set_aside=source.set_aside, notes=source.notes)


def _require_same_count(count: int | None, before: int | None) -> None:
    """Checked before any row is read, as a checkpoint that cannot be saved would lose them."""
    if count is None or before not in (None, count):
        raise ValueError(
            "--align rotation needs the same number of components in every update. Pass "
            f"-k {before or 'with a count'}, or --align signs."
        )


def _update_groups(
    path: Path,
    data: list[str],
    reading: ReadOptions,
    keying: "Keying",
    fixed: dict[str, Any],
    free: dict[str, Any],
    every: float,
    as_json: bool,
) -> None:
    """The `fixed` settings must match an existing model's, and the `free` ones replace its own."""
    from eigenspace.cli.console import progress
    from eigenspace.cli.grouped import Grouped
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.grouped.settings import GroupSettings

    if path.exists():
        model = Grouped.open(path, *keying)
        settings = _with(_with(model.groups.settings, path, **fixed), None, **free)
        model = model._replace(groups=model.groups.configured(settings))
        source = model.rows(data, reading, learning=True)
    else:
        settings = _with(GroupSettings(missing="drop"), None, **fixed, **free)
        model, source = Grouped.start(settings, keying, data, reading)
    check_outputs(source.paths, path)
    source = source.tracking(model.provenance, skip=True)
    with model.learning(source, path, every) as saver, progress(source, "Learning"):
        for rows in model.keying.rows(source):
            model.groups.extend([rows])
            source.mark_learned(rows.block.rows.stop)
            saver.save_if_due()
    model.print_summary(as_json=as_json, source=source)


def _with(settings: Any, fixed_by: Path | None, **given: object) -> Any:
    """`settings` with the options that were given, which must match an existing model's."""
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if fixed_by and value != getattr(settings, name):
            raise ValueError(
                f"{fixed_by} was started with {name} = {getattr(settings, name)}. Leave out the "
                f"option that sets it to {value}, or start a new model."
            )
    return settings._replace(**given).checked()
