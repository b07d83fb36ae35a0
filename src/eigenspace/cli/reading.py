"""The options that say how to read files, which every command that reads any shares."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from eigenspace.cli.console import note
from eigenspace.data.files.options import ReadOptions

if TYPE_CHECKING:
    from eigenspace.data.files.source import Files
    from eigenspace.statistics.columns import AnyModel

_column = functools.partial(Option, metavar="NAMES", rich_help_panel="Columns")
_format = functools.partial(Option, rich_help_panel="Format")
_OPTIONS = {
    "columns": Annotated[
        list[str] | None,
        _column(help="Analyse only these: names, places from 1, first:last or x*, with commas."),
    ],
    "exclude": Annotated[list[str] | None, _column(help="Leave these out.")],
    "label": Annotated[list[str] | None, _column(help="Carry these along without analysing them.")],
    "weights": Annotated[str | None, _column(metavar="NAME", help="How often each row counts.")],
    "na": Annotated[
        list[str] | None, _column(metavar="VALUE", help="A word or number that means missing.")
    ],
    "transpose": Annotated[
        bool, Option("--transpose", help="The variables are in rows.", rich_help_panel="Columns")
    ],
    "separator": Annotated[str | None, _format(metavar="CHAR", help="A character, tab or space.")],
    "decimal": Annotated[str | None, _format(metavar="MARK", help="A point or a comma.")],
    "header": Annotated[
        int | None, _format(metavar="LINE", min=0, help="The line of the names, or 0 for none.")
    ],
    "sheet": Annotated[str | None, _format(metavar="NAME", help="A name, or a place from 1.")],
    "encoding": Annotated[str, _format(metavar="NAME", help="Such as cp1252 or utf-16.")],
    "keep_totals": Annotated[
        bool, _format("--keep-totals", help="Last rows that look like totals are data.")
    ],
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offers the options above in place of the command's parameter `reading: ReadOptions`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        command(**arguments, reading=ReadOptions(**given))

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    defaults = ReadOptions._field_defaults
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if defaults[name] == () else defaults[name],
            annotation=annotation,
        )
        for name, annotation in _OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
    return run


def open_data(data: Sequence[str], reading: ReadOptions, *, keep: bool = False) -> "Files":
    """The files as a source. What was passed over in them goes to standard error."""
    from eigenspace.data.files.source import Files

    source = Files(data, reading, keep=keep)
    for text in source.notes[:10]:
        note(text)
    if len(source.notes) > 10:
        note(f"There are {len(source.notes) - 10:,} more such notes.")
    return source


def open_data_for(
    model: "AnyModel", data: Sequence[str], reading: ReadOptions, *, keep: bool = False
) -> "Files":
    """The model's columns of the files."""
    source = open_data(data, reading, keep=keep).with_columns(model.names)
    if source.image_shape and model.image_shape and source.image_shape != model.image_shape:
        raise ValueError(
            f"The pictures in {data[0]} have the shape {source.image_shape}, and those of the "
            f"model {model.image_shape}. Pass pictures of that height, width and colour."
        )
    if source.n_columns != model.n_columns:
        raise ValueError(
            f"{data[0]} has {source.n_columns:,} numeric columns, and the model has "
            f"{model.n_columns:,}. Choose those that it was fitted on with --columns."
        )
    return source
