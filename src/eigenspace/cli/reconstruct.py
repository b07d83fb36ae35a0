"""`eigenspace reconstruct`."""

from typing import Annotated

from typer import BadParameter, Option

from eigenspace.cli import options
from eigenspace.cli.reading import open_data, open_data_for, with_reading_options
from eigenspace.data.files.options import ReadOptions


@with_reading_options
def reconstruct(
    model_file: options.ModelFile,
    data: options.Data,
    reading: ReadOptions,
    output: options.Output = None,
    count: options.Count = None,
    missing: options.MissingAsFitted = None,
    from_scores: Annotated[
        bool, Option("--from-scores", help="DATA holds the scores that transform wrote.")
    ] = False,
    gaps_only: Annotated[
        bool, Option("--gaps-only", help="Keep the observed values, and fill the gaps.")
    ] = False,
    depth: Annotated[
        int | None,
        Option(metavar="BITS", help="8 or 16, for pictures.", show_default="that of DATA"),
    ] = None,
    device: options.Device = None,
) -> None:
    """Write rows as a saved model rebuilds them. For pictures, -o may name a new folder."""
    from eigenspace.cli import results
    from eigenspace.cli.model_file import open_model
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.data.device import through_device
    from eigenspace.data.files.source import Model
    from eigenspace.models.gaps import leaving_gaps
    from eigenspace.statistics.columns import component_names

    if from_scores and gaps_only:
        raise BadParameter("scores have no observed values to keep.", param_hint="--gaps-only")
    if depth not in (None, 8, 16):
        raise BadParameter("a pixel has 8 or 16 bits.", param_hint="--depth")
    saved = open_model(model_file, count)
    model = saved.model
    if from_scores:
        names = component_names(model.n_components)
        source = open_data(data, reading, model=Model(names, len(names), ReadOptions()))
        function = leaving_gaps(model.decode)
    else:
        source = open_data_for(saved.for_scoring, data, reading)
        policy = missing or saved.missing
        function = results.filler(model) if gaps_only else results.rebuilder(model, policy)
    check_outputs([model_file, *source.paths], output, folders=True)
    results.write_rows(through_device(function, device), model, source, output, depth)
