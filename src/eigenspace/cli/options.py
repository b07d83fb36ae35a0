"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from eigenspace.io.paths import as_path, is_remote

if TYPE_CHECKING:
    Location = Path
else:
    Location = object  # Typer would turn a URL into a local `Path`


def location(text: str) -> Path:
    """The parser of a `Location`."""
    try:
        return as_path(text)
    except OSError as error:
        raise BadParameter(str(error)) from None


def lockable(text: str) -> Path:
    if is_remote(path := location(text)):
        raise BadParameter(
            "a model is locked while it is updated, which a URL cannot be. Copy it here."
        )
    return path


class Policy(StrEnum):
    drop = "drop"
    impute = "impute"
    mean = "mean"
    error = "error"


Data = Annotated[
    list[str],
    Argument(
        metavar="DATA",
        help="Tables, matrices or images: files, patterns, folders, URLs, or - for standard input.",
    ),
]
ModelFile = Annotated[
    Location, Argument(metavar="MODEL", parser=location, help="A file written by `fit -o`.")
]
LockedModel = Annotated[
    Location, Argument(metavar="MODEL", parser=lockable, help="A file written by `fit -o`.")
]
LEVEL = "The fraction of normal rows that each limit lets pass."
_KEYS = "A model for each key"
By = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of the keys.", rich_help_panel=_KEYS)
]
Time = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Event times, in which the half-life then counts.",
        rich_help_panel=_KEYS,
    ),
]
Lags = Annotated[
    int | None,
    Option(min=0, metavar="N", help="Add the N earlier rows as columns.", rich_help_panel=_KEYS),
]
ExpireAfter = Annotated[
    float | None,
    Option(
        metavar="SPAN",
        help="Forget keys that are idle for so many rows or seconds.",
        rich_help_panel=_KEYS,
    ),
]
MinRows = Annotated[
    int | None,
    Option(min=0, metavar="N", help="Judge a key once it has N rows.", rich_help_panel=_KEYS),
]
Components = Annotated[
    str | None,
    Option(
        "--components",
        "-k",
        metavar="K",
        help="How many to keep: a count, a fraction of the variance such as 0.95, or a rule: "
        "parallel, gavish-donoho, kaiser, mle or cv.",
        show_default="all, or 10 with --kernel",
    ),
]
Count = Annotated[
    int | None,
    Option("--components", "-k", metavar="K", min=1, help="Use only the first K components."),
]
Scale = Annotated[bool, Option("--scale", help="Divide each column by its standard deviation.")]
_VARIANTS = "Robust and rotated components"
Robust = Annotated[
    bool,
    Option("--robust", help="Fit the clean majority of the rows.", rich_help_panel=_VARIANTS),
]
Support = Annotated[
    float | None,
    Option(
        "--support-fraction",
        min=0.5,
        max=1,
        metavar="F",
        help="With --robust, the fraction of the rows that is surely clean.",
        show_default="0.75",
        rich_help_panel=_VARIANTS,
    ),
]
Rotate = Annotated[
    str | None,
    Option(
        metavar="METHOD", help="varimax, quartimax, promax or oblimin.", rich_help_panel=_VARIANTS
    ),
]
Normalize = Annotated[
    bool | None,
    Option(
        help="With --rotate, Kaiser normalization.",
        show_default="for varimax and promax",
        rich_help_panel=_VARIANTS,
    ),
]
_PREPROCESSING = "Preprocessing"
Preprocess = Annotated[
    str | None,
    Option(
        metavar="STEPS",
        help="Applied to each row first, such as total,log1p. Others: log, l2, snv and clr.",
        rich_help_panel=_PREPROCESSING,
    ),
]
ScaleBy = Annotated[
    str | None,
    Option(
        metavar="HOW",
        help="In place of --scale: pareto, binomial, or a divisor for each column, as 1,2,5.",
        rich_help_panel=_PREPROCESSING,
    ),
]
Clip = Annotated[
    float | None,
    Option(metavar="C", help="Hold standardized values within ±C.", rich_help_panel=_PREPROCESSING),
]
FeatureWeight = Annotated[
    str | None,
    Option(
        metavar="W,W,...",
        help="How many times each column counts in the variance. For a field, also coslat.",
        rich_help_panel=_PREPROCESSING,
    ),
]
Center = Annotated[bool, Option(help="Subtract the column means.")]
Whiten = Annotated[bool, Option("--whiten", help="Divide each score by its standard deviation.")]
Ddof = Annotated[float, Option(min=0, metavar="N", help="Variances divide by the rows minus N.")]
SaveModel = Annotated[
    Location | None,
    Option("--output", "-o", metavar="MODEL", parser=location, help="Save the model to this file."),
]
Output = Annotated[
    Location | None,
    Option(
        "--output",
        "-o",
        parser=location,
        metavar="FILE",
        help="Where to write: .csv, .tsv, .jsonl, .parquet or .npy.",
        show_default="CSV on standard output",
    ),
]
Missing = Annotated[Policy, Option(help="What to do about rows with missing values.")]
MissingAsFitted = Annotated[
    Policy | None,
    Option(
        help="What to do about rows with missing values.",
        show_default="impute or mean if the fit did, or drop",
    ),
]
Vector = Annotated[
    str | None,
    Option(
        metavar="TYPE",
        help="Write the scores as one Parquet column of float16, float32 or float64 vectors.",
    ),
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="A GPU for the arithmetic, such as cuda.", show_default="cpu"),
]
Again = Annotated[
    bool, Option("--again", help="Add rows even if the model has learned them before.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]


def parse_list(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def parse_numbers(text: str | None) -> str | list[str] | None:
    """A name, or a number for each column."""
    return text if text is not None and text.isalpha() else parse_list(text)


def parse_scale(scale: bool, how: str | None) -> bool | str | list[str] | None:
    if scale and how is not None:
        raise BadParameter("it does not go with --scale.", param_hint="--scale-by")
    return scale if how is None else parse_numbers(how)


def parse_components(text: str | None) -> int | float | str | None:
    """Parse `-k` into a value of `n_components`."""
    if text is None or text[:1].isalpha():
        return text
    try:
        wanted = int(text) if text.isdecimal() else float(text)
    except ValueError:
        wanted = 0
    if not (0 < wanted < 1 or (isinstance(wanted, int) and wanted)):
        raise BadParameter(
            f"{text!r} is neither a count from 1 nor a fraction between 0 and 1.", param_hint="-k"
        )
    return wanted
