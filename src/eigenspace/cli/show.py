"""`eigenspace show`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from eigenspace.cli import explaining, options
from eigenspace.cli.reading import open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions


@with_reading_options
def show(
    model_file: options.ModelFile,
    reading: ReadOptions,
    data: Annotated[
        list[str] | None, Argument(metavar="DATA", help="The rows for a report or its tables.")
    ] = None,
    count: options.Count = None,
    as_json: options.Json = False,
    missing: options.MissingAsFitted = None,
    report: explaining.Page = None,
    tables: explaining.Folder = None,
    table: explaining.Name = None,
    maps: explaining.Maps = None,
    by: options.By = None,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="Show the model of this key alone.")
    ] = None,
) -> None:
    """Print the summary of a saved model, or explain it."""
    from eigenspace.cli.maps import check_maps, write_maps
    from eigenspace.cli.model_file import is_grouped, open_model
    from eigenspace.cli.summary import note_omissions, print_summary

    explanation = explaining.Explanation(report, tables, table)
    explanation.check_names(as_json)
    if report and not data:
        raise BadParameter("it needs DATA after MODEL.", param_hint="--report")
    grouped = None
    if is_grouped(model_file, by or key):
        from eigenspace.cli.grouped import Grouped, refuse

        grouped = Grouped.open(model_file, by)
        refuse(components=count, missing=missing)
        if key is None:
            refuse(tables=tables, table=table, maps=maps)
            rows = grouped.rows(data, reading, keep=bool(report)) if data else None
            if report and rows:
                explanation.check_outputs([model_file, *rows.paths])
                grouped.write_report(report, rows)
            grouped.print_summary(as_json=as_json, source=rows, judged=True)
            return
    if data and not explanation.is_wanted:
        raise BadParameter("it needs --report, --tables or --table.", param_hint="DATA")
    saved = grouped.one(str(key)) if grouped else open_model(model_file, count)
    source = open_data_for(saved, data, reading, keep=True) if data else None
    explanation.check_outputs([model_file, *(source.paths if source else ())], maps)
    if maps:
        check_maps(maps, grid := saved.provenance.reading.grid, is_linear=bool(saved.model.linear))
        write_maps(maps, saved.model, grid)
    if explanation.is_wanted:
        is_chosen = count is not None or saved.parameters.get("n_components") is not None
        explanation.give(saved.model, source, missing or saved.missing, is_chosen=is_chosen)
    if table is None:
        from eigenspace.analysis.limits import Limits

        arguments = saved.provenance.reading.as_arguments()
        notes = [f"Files are read with {' '.join(arguments)}"] * bool(arguments)
        if saved.provenance.limits:
            notes.append(Limits._make(saved.provenance.limits[1:]).described)
        print_summary(saved.model, as_json=as_json, notes=notes + (source.notes if source else []))
    else:
        note_omissions(saved.model, {})
