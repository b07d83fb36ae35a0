"""What an export needs of a model, and the simplest export: a matrix and an offset."""

from typing import Any, NamedTuple

from eigenspace.backend.arrays import Floats
from eigenspace.models.base import Model
from eigenspace.parameters import argument, parameter
from eigenspace.preprocess.preprocessor import Preprocessor


class Encoder(NamedTuple):
    """The preprocessor, then the model's standardizer, then a product with `matrix`."""

    model: Any  # it has a `standardizer`, an `encoding` and a `decoding`
    preprocessor: Preprocessor  # it fills only if the policy for missing values does
    matrix: Floats  # d × k, with zeros for the ignored columns

    @classmethod
    def of(cls, model: Model, missing: str, n_totalled: int | None) -> "Encoder":
        """`n_totalled` counts the genes that the fit took each cell's total over."""
        if model.linear is None:
            raise ValueError("A kernel model is not linear in its columns, so it has no export.")
        if missing == "impute":
            raise inexpressible("Imputation solves a system for each row, so it has no export.")
        preprocessor = model.preprocessor
        if preprocessor.steps[:1] == ("total",) and (n_totalled or 0) > model.n_columns:
            raise ValueError(
                f"The model divides each cell by its total over {n_totalled:,} genes, and an "
                f"export would see only its {model.n_columns:,}. Normalize the cells first, and "
                "fit without the step 'total'."
            )
        if missing != "mean":
            preprocessor = preprocessor._replace(fill=None)
        elif preprocessor.fill is None:
            raise ValueError(f"The model was not fitted with {argument('missing', 'mean')}.")
        linear: Any = model
        matrix = linear.encoding.copy()
        matrix[list(model.ignored)] = 0
        return cls(model, preprocessor, matrix)

    @property
    def weights(self) -> Floats:
        """`matrix`, for rows that are centred but not scaled."""
        return self.matrix / self.model.scale[:, None]


def affine(encoder: Encoder) -> tuple[Floats, Floats]:
    """W and b, with which the scores are X W + b."""
    steps, fill, bounds, _ = encoder.preprocessor
    if steps or bounds is not None:
        raise ValueError(
            f"With {parameter('preprocess' if steps else 'clip')} the scores are not an affine "
            "function of the rows. Export the model to ONNX."
        )
    if fill is not None:
        raise inexpressible("A matrix cannot fill missing values, as an ONNX export does.")
    weights = encoder.weights
    return weights, -encoder.model.mean @ weights


def inexpressible(reason: str) -> ValueError:
    """For a way of filling missing values, which rows without any do not need."""
    return ValueError(f"{reason} To export for complete rows, set {argument('missing', 'error')}.")
