"""`eigenspace export`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from eigenspace.cli import options

_SUFFIXES = (".onnx", ".joblib", ".json")


class Dtype(StrEnum):
    float32 = "float32"
    float64 = "float64"


def export(
    model_file: options.ModelFile,
    output: Annotated[
        options.Location,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            parser=options.location,
            help="By its name: .onnx; .joblib, for scikit-learn; or .json, for W and b.",
        ),
    ],
    count: options.Count = None,
    missing: options.MissingAsFitted = None,
    dtype: Annotated[
        Dtype | None,
        Option(help="Of the rows and scores in ONNX.", show_default="as the fitted rows"),
    ] = None,
) -> None:
    """Write a linear model in a form that runs without eigenspace."""
    import json

    from eigenspace.cli.model_file import open_model
    from eigenspace.cli.outputs import check_outputs
    from eigenspace.export.encoder import Encoder, affine
    from eigenspace.io.atomic import atomic_write

    if (suffix := output.suffix.lower()) not in _SUFFIXES:
        raise ValueError(f"Cannot export to {output}. End its name in {', '.join(_SUFFIXES)}.")
    if dtype and suffix != ".onnx":
        raise ValueError("--dtype is for .onnx files. The others hold float64.")
    check_outputs([model_file], output)
    saved = open_model(model_file, count)
    model = saved.model
    encoder = Encoder.of(model, missing or saved.missing, saved.provenance.reading.n_totalled)
    with atomic_write(output) as file:
        if suffix == ".onnx":
            from eigenspace.export.onnx import to_onnx

            precision = dtype.value if dtype else model.precision
            file.write(to_onnx(encoder, precision).SerializeToString())
        elif suffix == ".joblib":
            import joblib

            from eigenspace.export.scikit_learn import to_sklearn

            joblib.dump(to_sklearn(encoder), file)
        else:
            weights, offset = affine(encoder)
            content = {"columns": model.names, "W": weights.tolist(), "b": offset.tolist()}
            file.write(json.dumps(content).encode())
