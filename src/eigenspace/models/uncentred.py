"""The model of a truncated SVD: uncentred components, and the variances of their scores."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from eigenspace.backend.arrays import Floats
from eigenspace.models.file import Archive, pack_linear, unpack_linear
from eigenspace.models.linear import LinearModel

_PART = "about_mean"


@dataclass(frozen=True, eq=False, kw_only=True)
class UncentredModel(LinearModel):
    """Its `variances` are mean squares about zero, as in any uncentred model."""

    score_variances: Floats  # about the scores' means
    total_variance: float  # of the columns about their means

    @classmethod
    def of(cls, model: LinearModel, score_variances: Floats, total_variance: float) -> Self:
        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
        return cls(**fields, score_variances=score_variances, total_variance=total_variance)

    def truncated(self, count: int) -> Self:
        smaller = super().truncated(count)
        return dataclasses.replace(smaller, score_variances=self.score_variances[:count])


def pack_uncentred(model: UncentredModel, parameters: dict[str, Any]) -> Archive:
    part = Archive({"total": model.total_variance}, {"variance": model.score_variances})
    return pack_linear(model, "TruncatedSVD", parameters).with_part(_PART, part)


def unpack_uncentred(archive: Archive) -> UncentredModel:
    model, part = unpack_linear(archive), archive.part(_PART)
    variances = part.floats("variance", model.n_components)
    return UncentredModel.of(model, variances, float(part.header["total"]))
