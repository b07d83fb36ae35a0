"""`eigenspace reconstruct`."""

from eigenspace.cli import options


def reconstruct(
    model_file: options.ModelFile,
    data: options.Data,
    output: options.Output = None,
    count: options.Count = None,
) -> None:
    """Write rows as a saved model rebuilds them from their scores."""
    from eigenspace.cli.model_file import open_model
    from eigenspace.cli.results import check_outputs, read_for, write_reconstruction

    model = open_model(model_file, count).model
    source = read_for(model, data)
    check_outputs([model_file, *source.paths], output)
    write_reconstruction(model, source, output)
