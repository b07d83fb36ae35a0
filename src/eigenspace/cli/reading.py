"""The file-reading options shared by the commands, and opening the input files with them."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import FileText, Option

from eigenspace.cli.console import note
from eigenspace.sources.read_options import ReadOptions

if TYPE_CHECKING:
    from eigenspace.cli.model_file import Saved
    from eigenspace.io.files import Files, Model


_MOST_NOTES = 10
_column = functools.partial(Option, metavar="NAMES", rich_help_panel="Columns")
_format = functools.partial(Option, rich_help_panel="Format")
_OPTIONS = {
    "columns": Annotated[
        list[str] | None,
        _column(help="Analyse only these: names, places from 1, first:last or x*, with commas."),
    ],
    "include": Annotated[
        list[str] | None, _column(help="Analyse these too, whatever they look like.")
    ],
    "exclude": Annotated[list[str] | None, _column(help="Leave these out.")],
    "label": Annotated[list[str] | None, _column(help="Carry these along without analysing them.")],
    "weights": Annotated[str | None, _column(metavar="NAME", help="How often each row counts.")],
    "na": Annotated[
        list[str] | None, _column(metavar="VALUE", help="A word or number that means missing.")
    ],
    "not_na": Annotated[
        list[str] | None, _column(metavar="VALUE", help="A number such as -999 that is real.")
    ],
    "transpose": Annotated[
        bool | None, Option(help="The variables are in rows.", rich_help_panel="Columns")
    ],
    "feature_names": Annotated[
        FileText | None,
        _column(
            metavar="FILE",
            help="A name on each line, for the columns of a bare matrix.",
            encoding="utf-8-sig",
        ),
    ],
    "separator": Annotated[str | None, _format(metavar="CHAR", help="A character, tab or space.")],
    "decimal": Annotated[str | None, _format(metavar="MARK", help="A point or a comma.")],
    "header": Annotated[
        int | None, _format(metavar="LINE", min=0, help="The line of the names, or 0 for none.")
    ],
    "sheet": Annotated[str | None, _format(metavar="NAME", help="A name, or a place from 1.")],
    "layer": Annotated[
        str | None, _format(metavar="NAME", help="Of an .h5ad: X, raw or one of its layers.")
    ],
    "highly_variable": Annotated[
        bool,
        Option(
            help="Use only the genes that an .h5ad marks so.",
            rich_help_panel="Columns",
        ),
    ],
    "variable": Annotated[str | None, _format(metavar="NAME", help="Of a NetCDF file.")],
    "encoding": Annotated[str | None, _format(metavar="NAME", help="Such as cp1252 or utf-16.")],
    "keep_totals": Annotated[
        bool, _format("--keep-totals", help="Rows that look like totals are data.")
    ],
    "drop_totals": Annotated[
        bool, _format("--drop-totals", help="Leave out all rows that look like totals.")
    ],
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand the command's parameter `reading: ReadOptions` into the options above."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        if "feature_names" in given:
            given["feature_names"] = given["feature_names"].read().strip().splitlines()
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


def open_data(
    data: Sequence[str],
    reading: ReadOptions,
    *,
    keep: bool = False,
    model: "Model | None" = None,
    summarized: bool = False,
) -> "Files":
    """Open the files as a source. Notes on what the reader assumed go to standard error.

    If the fit will be `summarized` on a terminal, the notes appear in that summary instead.
    """
    from eigenspace.io.files import Files

    source, told = Files(data, reading, keep=keep, model=model), set()

    def tell(files: Files) -> None:
        new = [text for text in files.notes if text not in told]
        told.update(new)
        for text in shortened(new):
            note(text)

    if not (summarized and source.rereadable and sys.stdout.isatty()):
        source.tell = tell
    return source


def shortened(notes: Sequence[str]) -> list[str]:
    more = [f"There are {len(notes) - _MOST_NOTES:,} more such notes."]
    return [*notes[:_MOST_NOTES], *more * (len(notes) > _MOST_NOTES)]


def open_data_for(
    saved: "Saved", data: Sequence[str], reading: ReadOptions, **how: bool
) -> "Files":
    """Open the model's columns of the files, with the read options of its training data."""
    from eigenspace.io.files import Model

    model = saved.model
    known = Model(model.names, model.n_columns, saved.provenance.reading)
    source = open_data(data, reading, model=known, **how)
    if arguments := source.options_from_model():
        note(f"Reading as the model's data was read: {' '.join(arguments)}")
    if source.image_shape and model.image_shape and source.image_shape != model.image_shape:
        raise ValueError(
            f"The images in {data[0]} have the shape {source.image_shape}, and those of the "
            f"model {model.image_shape}. Pass images of that height, width and colour."
        )
    if source.n_columns != model.n_columns:
        raise ValueError(
            f"{data[0]} has {source.n_columns:,} numeric columns, and the model has "
            f"{model.n_columns:,}. Choose those that it was fitted on with --columns."
        )
    model.preprocessor.require_totals(source, known.reading.n_totalled)
    return model.preprocessor.applied_to(source)
