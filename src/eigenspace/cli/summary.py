"""Prints the summary of a model, as text tables or as JSON."""

import dataclasses
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from eigenspace.analysis.columns import (
    column_names,
    component_names,
    dominant_column,
)
from eigenspace.analysis.names import abbreviated
from eigenspace.cli.console import note, printable
from eigenspace.cli.reading import shortened
from eigenspace.models.base import Model
from eigenspace.parameters import argument
from eigenspace.report.curves import is_dominated_from_outside

_MOST_COMPONENTS = 20
_MOST_COLUMNS = 20
_MOST_DIRECTIONS = 5
_ONLY_NOISE = "No component stands out from noise. To keep some anyway, give -k a count."


def print_summary(
    model: Model,
    *,
    as_json: bool,
    set_aside: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """`set_aside` gives, for each column that was not analysed, the reason."""
    model = model.with_trace()
    if as_json:
        print(
            json.dumps({**_facts(model), "set_aside": dict(set_aside or {}), "notes": list(notes)})
        )
        return
    shape = f"{model.n_rows:,} rows, {model.n_columns:,} columns"
    if model.image_shape:
        height, width, *channels = model.image_shape
        shape += f" ({' × '.join(map(str, [width, height, *channels]))} images)"
    print(printable(f"{shape}, {', '.join(model.steps)}"))
    for line in [*_omissions(model, set_aside or {}), *shortened(notes)]:
        print(printable(line))
    print("", _variance_table(model) if model.n_components else _ONLY_NOISE, "", sep="\n")
    if model.n_components and model.image_shape is None and model.linear:
        print(_direction_table(model, shutil.get_terminal_size().columns), "", sep="\n")
    if correlations := _correlation_table(model):
        print(correlations, "", sep="\n")
    print(f"Solver: {model.diagnostics.solver} ({model.diagnostics.reason})")
    if model.diagnostics.error_bound:
        print(_error_bound_note(model))
    if advice := _scaling_advice(model):
        print(printable(advice))


def note_omissions(model: Model, set_aside: Mapping[str, str]) -> None:
    """Report omitted rows and columns on standard error, when no summary is printed."""
    for line in _omissions(model, set_aside):
        note(line)


def _omissions(model: Model, set_aside: Mapping[str, str]) -> Iterator[str]:
    if set_aside:
        named = [f"{name} ({reason})" for name, reason in set_aside.items()]
        more = f" and {len(named) - _MOST_COLUMNS:,} more" * (len(named) > _MOST_COLUMNS)
        yield f"Set aside: {', '.join(named[:_MOST_COLUMNS])}{more}"
    if model.diagnostics.missing:
        yield model.diagnostics.missing


def _error_bound_note(model: Model) -> str:
    bound, estimate = model.variance_errors
    likely = "often by far less" if estimate is None else f"likely by about {estimate:.1g}"
    return f"Each variance is off by at most {bound:.3g}, and {likely}."


def _facts(model: Model) -> dict[str, Any]:
    ratios = model.known_ratios
    return {
        "n_rows": model.n_rows,
        "columns": column_names(model),
        "n_components": model.n_components,
        "explained_variance": model.variances.tolist(),
        "explained_variance_ratio": None if ratios is None else ratios.tolist(),
        "mean": model.mean.tolist(),
        "scale": model.scale.tolist(),
        "image_shape": model.image_shape,
        "diagnostics": dataclasses.asdict(model.diagnostics),
        "advice": _scaling_advice(model) or (None if model.n_components else _ONLY_NOISE),
        **model.details(),
    }


def text_table(rows: list[list[str]]) -> str:
    """Left-align names and right-align numbers. Rich's tables cost a tenth of a small fit."""
    widths = [max(map(cell_len, cells)) for cells in itertools.zip_longest(*rows, fillvalue="")]
    lines = (
        [name + " " * (widths[0] - cell_len(name)), *map(str.rjust, numbers, widths[1:])]
        for name, *numbers in rows
    )
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def _variance_table(model: Model) -> str:
    rows = [["Component", "Variance", "Std. dev.", "Fraction", "Cumulative"]]
    count, ratios = model.n_components, model.known_ratios
    for i, name in enumerate(component_names(count, model.prefix)):
        if i < _MOST_COMPONENTS - 1 or i == count - 1:
            variance = model.variances[i]
            fractions = () if ratios is None else (ratios[i], ratios[: i + 1].sum())
            sizes = (f"{variance:#.7g}".rstrip("."), f"{variance**0.5:#.7g}".rstrip("."))
            rows.append([name, *sizes, *(f"{fraction:.2%}" for fraction in fractions)])
        elif i == _MOST_COMPONENTS - 1:
            rows.append(["..."])
    return text_table(rows)


def _direction_table(model: Model, width: int) -> str:
    """The first components' coefficients. Of many columns, only the largest contributors."""
    assert model.directions is not None
    directions = model.directions[: min(_MOST_DIRECTIONS, max(1, width // 9 - 3))]
    weights = model.variances[: len(directions)] @ directions**2
    shown = np.sort(np.argsort(-weights, kind="stable")[:_MOST_COLUMNS])
    title = "Column" if len(shown) == model.n_columns else f"Top {len(shown)} columns"
    rows, names = [[title, *component_names(len(directions), model.prefix)]], column_names(model)
    room = max(width - 9 * len(directions), 20)
    shorts = abbreviated([printable(names[column]) for column in shown], room)
    for column, name in zip(shown, shorts, strict=True):
        rows.append([name, *(f"{value:z.4f}" for value in directions[:, column])])
    return text_table(rows)


def _correlation_table(model: Model) -> str:
    """Of the first components with each other, if they are correlated."""
    shown = min(model.n_components, _MOST_DIRECTIONS)
    correlations = model.correlations[:shown, :shown]
    if np.abs(np.tril(correlations, -1)).max(initial=0) < 1e-6:
        return ""
    names = component_names(shown, model.prefix)
    rows = (
        [name, *map("{:z.4f}".format, row)] for name, row in zip(names, correlations, strict=True)
    )
    return text_table([["Correlation", *names], *rows])


def _scaling_advice(model: Model) -> str | None:
    if not (found := model.linear and dominant_column(model.linear)):
        return None
    column, fraction = found
    name, advice = (
        column_names(model)[column],
        "If the columns have different units, fit with --scale.",
    )
    if model.linear and is_dominated_from_outside(model.linear):
        advice = f"The others form a curve, so pass {argument('label', [name])} to set it aside."
    return f"Column {name!r} alone holds {fraction:.1%} of the variance. {advice}"
