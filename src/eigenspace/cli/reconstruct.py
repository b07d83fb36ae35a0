"""`eigenspace reconstruct`."""

from typing import Annotated

from typer import BadParameter, Option

from eigenspace.cli import options
from eigenspace.cli.reading import open_data, open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions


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
        bool, Option("--gaps-only", help="Keep the observed values, and fill the missing ones.")
    ] = False,
    depth: Annotated[
        int | None,
        Option(metavar="BITS", help="8 or 16, for images.", show_default="that of DATA"),
    ] = None,
    device: options.Device = None,
) -> None:
    """Write rows as a saved model rebuilds them: to a table, NetCDF or a folder of images."""
    from eigenspace.analysis.columns import component_names
    from eigenspace.cli import results
    from eigenspace.cli.maps import NETCDF, write_field
    from eigenspace.cli.model_file import open_model
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.io.files import Model
    from eigenspace.models.missing import nan_for_incomplete
    from eigenspace.sources.device import through_device

    if from_scores and gaps_only:
        raise BadParameter("scores have no observed values to keep.", param_hint="--gaps-only")
    if depth not in (None, 8, 16):
        raise BadParameter("a pixel has 8 or 16 bits.", param_hint="--depth")
    saved = open_model(model_file, count)
    model = saved.model
    if from_scores:
        names = component_names(model.n_components, model.prefix)
        source = open_data(data, reading, model=Model(names, len(names), ReadOptions()))
        function = nan_for_incomplete(model.decode)
    else:
        source = open_data_for(saved.for_scoring, data, reading)
        policy = missing or saved.missing
        function = results.filler(model) if gaps_only else results.rebuilder(model, policy)
    check_outputs([model_file, *source.paths], output, folders=True)
    function = through_device(function, device)
    if output and output.suffix.lower() == NETCDF:
        write_field(output, function, source, saved.provenance.reading.grid)
    else:
        results.write_rows(function, model, source, output, depth)
