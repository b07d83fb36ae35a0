"""`eigenspace merge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from eigenspace.cli import options

if TYPE_CHECKING:
    from eigenspace.sources.provenance import Provenance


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
    from eigenspace.cli.model_file import is_grouped, open_stream, save_stream
    from eigenspace.cli.outputs import check_model_name, check_outputs
    from eigenspace.cli.summary import print_summary

    check_outputs(models, output)
    check_model_name(output)
    if len({path.resolve() for path in models}) < len(models):
        raise ValueError("A model is named twice, and its rows would count twice.")
    if is_grouped(models[0]):
        _merge_groups(models, output, components, as_json, again)
        return
    stream, provenance = open_stream(models[0])
    if components:
        settings = stream.settings._replace(n_components=options.parse_components(components))
        stream = stream.configured(settings.checked(), stream.options)
    for path in models[1:]:
        other, theirs = open_stream(path)
        provenance = _merged(provenance, theirs, path, again)
        try:
            stream.merge(other)
        except ValueError as error:
            raise ValueError(f"{models[0]} and {path}: {error}") from None
    save_stream(output, stream, provenance)
    print_summary(stream.model(), as_json=as_json)


def _merge_groups(
    models: list[Path], output: Path, components: str | None, as_json: bool, again: bool
) -> None:
    from eigenspace.cli.grouped import Grouped, refuse
    from eigenspace.cli.model_file import is_grouped

    refuse(components=components)
    merged = Grouped.open(models[0])
    for path in models[1:]:
        if not is_grouped(path):
            raise ValueError(f"{models[0]} has a model for each key, and {path} does not.")
        other = Grouped.open(path)
        merged = merged._replace(
            provenance=_merged(merged.provenance, other.provenance, path, again)
        )
        merged.groups.merge(other.groups, later=False)
    merged.save(output)
    merged.print_summary(as_json=as_json)


def _merged(
    provenance: "Provenance", theirs: "Provenance", path: Path, again: bool
) -> "Provenance":
    if not again and (n_shared := provenance.n_shared_files(theirs)):
        raise ValueError(
            f"{path} shares {n_shared:,} of its files with the models before it, so their rows "
            "would count twice. Add its other files with `update`, or pass --again."
        )
    return provenance.merge(theirs)
