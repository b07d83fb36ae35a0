"""`eigenspace merge`."""

from typing import Annotated

from typer import Argument, Option

from eigenspace.cli import options


def merge(
    models: Annotated[
        list[options.Location],
        Argument(
            metavar="MODEL...",
            parser=options.location,
            help="Models of separate rows, by fit or update.",
        ),
    ],
    output: Annotated[
        options.Location,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            parser=options.location,
            help="Save the merged model to this file.",
        ),
    ],
    components: Annotated[
        str | None,
        Option(
            "--components", "-k", metavar="K", help="How many to keep.", show_default="as the first"
        ),
    ] = None,
    as_json: options.Json = False,
    again: options.Again = False,
) -> None:
    """Combine models into the model of all their rows."""
    from eigenspace.cli.model_file import open_stream, save_stream
    from eigenspace.cli.outputs import check_model_name, check_outputs
    from eigenspace.cli.summary import print_summary

    check_outputs(models, output)
    check_model_name(output)
    if len({path.resolve() for path in models}) < len(models):
        raise ValueError("A model is named twice, and its rows would count twice.")
    stream, provenance = open_stream(models[0])
    if components:
        settings = stream.settings._replace(n_components=options.parse_components(components))
        stream = stream.configured(settings.checked(), stream.options)
    for path in models[1:]:
        other, theirs = open_stream(path)
        if not again and (n_shared := provenance.n_shared_files(theirs)):
            raise ValueError(
                f"{path} shares {n_shared:,} of its files with the models before it, so their rows "
                "would count twice. Add its other files with `update`, or pass --again."
            )
        provenance = provenance.merge(theirs)
        try:
            stream.merge(other)
        except ValueError as error:
            raise ValueError(f"{models[0]} and {path}: {error}") from None
    save_stream(output, stream, provenance)
    print_summary(stream.model(), as_json=as_json)
