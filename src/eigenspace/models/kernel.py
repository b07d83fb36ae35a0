"""A fitted kernel model: y = Σⱼ k(x, rowsⱼ) aⱼ − bias encodes a row."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from eigenspace.backend.arrays import Array, Floats, Precision, library_and_device, like, to_host
from eigenspace.kernels.base import Kernel, Points, expand, prepared_like
from eigenspace.kernels.functions import Precomputed
from eigenspace.kernels.matrix import KernelMatrix, can_solve_whole, whole_error
from eigenspace.models.base import Model, finite_result
from eigenspace.models.preimage import Decoder, LinearDecoder
from eigenspace.sources.source import Block


@dataclass(frozen=True, eq=False)
class KernelModel(Model):
    kernel: Kernel
    rows: Array  # all training rows, or the landmarks
    coefficients: Floats  # a column for each component
    explicit: bool  # whether they multiply the prepared row instead of its kernel values
    bias: Floats
    eigenvalues: Floats  # of the centred kernel matrix
    eigenvectors: Floats | None  # n × k; landmark models have none
    trace: float | None  # the sum of all positive eigenvalues, if the fit computed it
    mean: Floats
    alpha: float
    learned_decoder: Decoder | None = None
    counts: Floats | None = None  # number of sampled rows that each landmark represents

    @property
    def n_columns(self) -> int:
        return int(self.rows.shape[1])

    @property
    def variances(self) -> Floats:
        return self.eigenvalues / self.divisor

    @property
    def divisor(self) -> float:
        return max(self.n_rows - 1, 1)

    @property
    def variance_errors(self) -> tuple[float, float | None]:
        bound, estimate = super().variance_errors  # these are of eigenvalues
        return bound / self.divisor, estimate and estimate / self.divisor

    @property
    def takes_features(self) -> bool:
        return not isinstance(self.kernel, Precomputed)

    @property
    def n_landmarks(self) -> int | None:
        return self.rows.shape[0] if self.eigenvectors is None else None

    @property
    def steps(self) -> list[str]:
        parameters = (f"{name} {value:.6g}" for name, value in self.kernel.parameters.items())
        return [*["scaled"] * self.scaled, f"{self.kernel.name} kernel", *parameters]

    def details(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel.name,
            **self.kernel.parameters,
            "eigenvalues": self.eigenvalues.tolist(),
            "n_landmarks": self.n_landmarks,
        }

    @cached_property
    def ratios(self) -> Floats:
        purpose = f"The explained variance ratio of a {self.kernel.name} kernel"
        if (trace := self.with_trace().trace) is None:
            raise whole_error(self.n_rows, purpose, "Compare the eigenvalues themselves.")
        return self.eigenvalues / (max(trace, self.eigenvalues.sum()) or 1)

    @property
    def known_ratios(self) -> Floats | None:
        """None without the trace, as for an indefinite kernel with too many rows."""
        return None if self.trace is None else self.ratios

    @property
    def scale(self) -> Floats:
        return self.kernel.frame.scale

    def with_trace(self) -> Self:
        """The model with its trace computed, if feasible. This may take far longer than the fit."""
        if self.trace is not None or not can_solve_whole(self.n_rows):
            return self
        matrix = KernelMatrix(self.kernel, self._basis(self.bias)[0])
        return dataclasses.replace(self, trace=matrix.positive_trace())

    @cached_property
    def decoder(self) -> Decoder:
        """The pre-image decoder. If the fit learned none, it is learned from the stored rows."""
        return self.learned_decoder or self.learn_decoder()

    def learn_decoder(self, rows: Array | None = None) -> Decoder:
        """A decoder learned from `rows`, or from the model's own."""
        if self.eigenvectors is None:
            centres = self.encode(Block(self.rows))
        else:
            centres = self.eigenvectors * np.sqrt(self.eigenvalues)
        scores = centres if rows is None else self.encode(Block(rows))
        rows = self.rows if rows is None else rows
        return Decoder.learn(scores, rows, centres, self.counts, self.mean, self.alpha)

    def truncated(self, count: int) -> Self:
        if count == self.n_components:
            return self
        return dataclasses.replace(
            self,
            coefficients=self.coefficients[:, :count].copy(),
            bias=self.bias[:count],
            eigenvalues=self.eigenvalues[:count],
            eigenvectors=None if self.eigenvectors is None else self.eigenvectors[:, :count],
            learned_decoder=None,
        )

    def encode(self, block: Block, precision: Precision = "float64") -> Array:
        """The scores of a block, always in float64, whatever the `precision`."""
        with np.errstate(all="ignore"):
            if self.explicit:
                z = self.kernel.prepare(block).z
                scores = z @ like(z, self.coefficients)
            else:
                scores = expand(self.kernel, *self._basis(block.values), block)
            scores -= like(scores, self.bias)
        return like(block.values, finite_result(scores, block))

    def decode(self, block: Block) -> Array:
        """The pre-images of a block of scores, in float64."""
        return self.decoding(block)

    @property
    def decoding(self) -> Callable[[Block], Array]:
        """`decode`, with the decoder learned up front so that threads do not each learn it."""
        if not self.takes_features:
            raise ValueError("A precomputed kernel has no rows to decode to.")
        is_linear = self.kernel.name == "linear" or not self.n_components
        decoder = self._linear_decoder if is_linear else self.decoder

        def decode(block: Block) -> Array:
            return like(block.values, decoder.decode(finite_result(to_host(block.values), block)))

        return decode

    @cached_property
    def _linear_decoder(self) -> LinearDecoder:
        """The linear kernel needs no regression: its components are directions in input space."""
        directions = self.coefficients
        if not self.explicit:
            z = self.kernel.frame.apply(self.kernel.frame.in_form(self.rows))
            directions = z.T @ directions
        return LinearDecoder(directions.T * self.kernel.frame.scale, self.mean)

    def _basis(self, reference: Array) -> tuple[Points, Array]:
        """The rows and the coefficients, ready for blocks like `reference`."""

        def prepare() -> tuple[Points, Array]:
            basis = prepared_like(self.kernel, self.rows, reference)
            return basis, like(basis.z, self.coefficients)

        return self.cached(library_and_device(reference), prepare)
