"""`eigenspace show`."""

from eigenspace.cli import options


def show(
    model_file: options.ModelFile, count: options.Count = None, as_json: options.Json = False
) -> None:
    """Print the summary of a saved model."""
    from eigenspace.cli.model_file import open_model
    from eigenspace.cli.summary import print_summary

    print_summary(open_model(model_file, count).model, as_json=as_json)
