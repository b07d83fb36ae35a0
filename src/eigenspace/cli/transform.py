"""`eigenspace transform`."""

from eigenspace.cli import options


def transform(
    model_file: options.ModelFile,
    data: options.Data,
    output: options.Output = None,
    count: options.Count = None,
) -> None:
    """Write the scores of rows under a saved model."""
    from eigenspace.cli.model_file import open_model
    from eigenspace.cli.results import check_outputs, read_for, write_scores

    model = open_model(model_file, count).model
    source = read_for(model, data)
    check_outputs([model_file, *source.paths], output)
    write_scores(model, source, output)
