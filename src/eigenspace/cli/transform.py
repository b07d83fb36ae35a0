"""`eigenspace transform`."""

from typing import Annotated

from typer import Option

from eigenspace.cli import options
from eigenspace.cli.reading import open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions


@with_reading_options
def transform(
    model_file: options.ModelFile,
    data: options.Data,
    reading: ReadOptions,
    output: options.Output = None,
    vector: options.Vector = None,
    count: options.Count = None,
    missing: options.MissingAsFitted = None,
    device: options.Device = None,
    by: options.By = None,
    unshrink: Annotated[
        bool,
        Option("--unshrink", help="The rows are new: undo the shrinkage of their scores."),
    ] = False,
) -> None:
    """Write the scores of rows under a saved model."""
    from eigenspace.cli.model_file import is_grouped, open_model
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.cli.results import write_scores

    if is_grouped(model_file, by):
        from eigenspace.cli.grouped import Grouped, refuse

        refuse(missing=missing, device=device, unshrink=unshrink)
        source = (grouped := Grouped.open(model_file, by)).rows(data, reading)
        check_outputs([model_file, *source.paths], output)
        grouped.write_scores(source, output, vector, count)
        return
    saved = open_model(model_file, count)
    model = saved.model
    if unshrink:
        from eigenspace.analysis.sampling import unshrunk  # it loads SciPy

        model = unshrunk(model)
    source = open_data_for(saved.for_scoring, data, reading)
    check_outputs([model_file, *source.paths], output)
    write_scores(model, source, missing or saved.missing, output, device, vector)
