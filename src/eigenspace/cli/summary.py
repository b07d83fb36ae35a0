"""A model on standard output: as tables for people, or as JSON."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table

from eigenspace.cli.console import in_options, printable
from eigenspace.linalg.arrays import Floats
from eigenspace.models.kernel import KernelModel
from eigenspace.models.linear import LinearModel
from eigenspace.statistics.columns import (
    AnyModel,
    column_names,
    column_scales,
    component_names,
    is_scaled,
    swamping_column,
)

_MOST_COMPONENTS = 20
_MOST_COLUMNS = 20
_MOST_DIRECTIONS = 5
_ONLY_NOISE = "No component stands out from noise. To keep some anyway, give -k a count."


def print_summary(
    model: AnyModel, *, as_json: bool, set_aside: Mapping[str, str] | None = None
) -> None:
    """`set_aside` gives, for each column that was not analysed, the reason."""
    if isinstance(model, KernelModel):
        model = model.with_trace()
    if as_json:
        print(json.dumps({**_facts(model), "set_aside": dict(set_aside or {})}))
        return
    # Names come from the user's file, so nothing in them may count as markup.
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    shape = f"{model.n_rows:,} rows, {model.n_columns:,} columns"
    if model.image_shape:
        height, width, *channels = model.image_shape
        shape += f" ({' × '.join(map(str, [width, height, *channels]))} pictures)"
    console.print(printable(f"{shape}, {', '.join(_steps(model))}"))
    if set_aside:
        named = [f"{name} ({reason})" for name, reason in set_aside.items()]
        more = f" and {len(named) - _MOST_COLUMNS:,} more" * (len(named) > _MOST_COLUMNS)
        console.print(printable(f"Set aside: {', '.join(named[:_MOST_COLUMNS])}{more}"))
    if model.diagnostics.missing:
        console.print(printable(model.diagnostics.missing))
    console.print("", _variance_table(model) if model.n_components else f"\n{_ONLY_NOISE}\n", "")
    if model.n_components and model.image_shape is None and isinstance(model, LinearModel):
        console.print(_direction_table(model, console.width), "")
    console.print(f"Route: {model.diagnostics.solver} ({in_options(model.diagnostics.reason)})")
    if model.diagnostics.error_bound:
        console.print(_shortfall(model))
    if advice := _swamping(model):
        console.print(printable(advice))


def _steps(model: AnyModel) -> list[str]:
    scaled = ["scaled"] * is_scaled(model)
    if isinstance(model, LinearModel):
        centred = "centred" if model.units.centered else "not centred"
        return [centred, *scaled, *["whitened"] * model.whiten]
    parameters = (f"{name} {value:.6g}" for name, value in model.kernel.parameters.items())
    return [*scaled, f"{model.kernel.name} kernel", *parameters]


def _shortfall(model: AnyModel) -> str:
    """A kernel model has its errors in the units of its eigenvalues."""
    divisor = max(model.n_rows - 1, 1) if isinstance(model, KernelModel) else 1
    bound, estimate = model.diagnostics.error_bound / divisor, model.diagnostics.error_estimate
    likely = (
        "often by far less" if estimate is None else f"likely by about {estimate / divisor:.1g}"
    )
    return f"Each variance is low by at most {bound:.3g}, and {likely}."


def _facts(model: AnyModel) -> dict[str, Any]:
    ratios = _ratios(model)
    facts = {
        "n_rows": model.n_rows,
        "columns": column_names(model),
        "n_components": model.n_components,
        "explained_variance": model.variances.tolist(),
        "explained_variance_ratio": None if ratios is None else ratios.tolist(),
        "mean": model.mean.tolist(),
        "scale": column_scales(model).tolist(),
        "image_shape": model.image_shape,
        "diagnostics": dataclasses.asdict(model.diagnostics),
        "advice": _swamping(model) or (None if model.n_components else _ONLY_NOISE),
    }
    if isinstance(model, LinearModel):
        own = {"components": model.components.tolist(), "noise_variance": model.noise_variance}
        return facts | own
    return facts | {
        "kernel": model.kernel.name,
        **model.kernel.parameters,
        "eigenvalues": model.eigenvalues.tolist(),
        "n_landmarks": model.rows.shape[0] if model.eigenvectors is None else None,
    }


def _ratios(model: AnyModel) -> Floats | None:
    """None for an indefinite kernel of too many rows."""
    return None if isinstance(model, KernelModel) and model.trace is None else model.ratios


def _table(title: str, headers: Iterable[str]) -> Table:
    numbers = (Column(header, justify="right", no_wrap=True) for header in headers)
    return Table(Column(title, overflow="fold"), *numbers, box=None, pad_edge=False)


def _variance_table(model: AnyModel) -> Table:
    table = _table("Component", ["Variance", "Deviation", "Share", "Cumulative"])
    count, ratios = model.n_components, _ratios(model)
    for i, name in enumerate(component_names(count)):
        if i < _MOST_COMPONENTS - 1 or i == count - 1:
            variance = model.variances[i]
            shares = () if ratios is None else (ratios[i], ratios[: i + 1].sum())
            sizes = (f"{variance:#.7g}".rstrip("."), f"{variance**0.5:#.7g}".rstrip("."))
            table.add_row(name, *sizes, *(f"{share:.2%}" for share in shares))
        elif i == _MOST_COMPONENTS - 1:
            table.add_row("...")
    return table


def _direction_table(model: LinearModel, width: int) -> Table:
    """Of many columns, those that weigh most in the first components."""
    directions = model.components[: min(_MOST_DIRECTIONS, max(1, width // 9 - 3))]
    weights = model.variances[: len(directions)] @ directions**2
    shown = np.sort(np.argsort(-weights, kind="stable")[:_MOST_COLUMNS])
    title = "Column" if len(shown) == model.n_columns else f"Top {len(shown)} columns"
    table, names = _table(title, component_names(len(directions))), column_names(model)
    for column in shown:
        table.add_row(printable(names[column]), *(f"{v:z.4f}" for v in directions[:, column]))
    return table


def _swamping(model: AnyModel) -> str | None:
    if isinstance(model, KernelModel) or not (found := swamping_column(model)):
        return None
    column, share = found
    return (
        f"Column {column_names(model)[column]!r} alone holds {share:.1%} of the variance. "
        "If the columns have different units, fit with --scale."
    )
