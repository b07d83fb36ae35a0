"""The exact summary: marginals and the whole scatter matrix."""

from typing import NamedTuple

from eigenspace.data.source import Block, Source
from eigenspace.linalg.arrays import Array, Floats, like
from eigenspace.linalg.pairs import PRODUCT_ROUNDING
from eigenspace.linalg.products import add_outer
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.sums import NO_SHORTCUTS, Shortcuts, Sums, product_sums


class Moments(NamedTuple):
    """Entry (i, j) of the scatter is uncertain by about √(roundingᵢ roundingⱼ)."""

    marginals: Marginals
    scatter: Array  # Σ w (x − mean)(x − mean)ᵀ
    rounding: Floats

    @classmethod
    def of(cls, block: Block, shortcuts: Shortcuts = NO_SHORTCUTS) -> "Moments":
        return cls.from_sums(block, product_sums(block, shortcuts))

    @classmethod
    def from_sums(cls, block: Block, sums: Sums) -> "Moments":
        marginals = Marginals.from_sums(block, sums)
        scatter = sums.products
        add_outer(scatter, like(scatter, sums.first), like(scatter, -marginals.offset))
        return cls(marginals, scatter, PRODUCT_ROUNDING[sums.precision] * sums.squares)

    @classmethod
    def of_source(cls, source: Source, shortcuts: Shortcuts = NO_SHORTCUTS) -> "Moments":
        return source.reduce(lambda b: cls.of(b, shortcuts), cls.merge, 4 * source.n_columns)

    def merge(self, other: "Moments") -> "Moments":
        gap = self.marginals.gap(other.marginals)
        scatter = self.scatter + other.scatter
        add_outer(scatter, like(scatter, gap), like(scatter, gap))
        rounding = self.rounding + other.rounding + PRODUCT_ROUNDING["float64"] * gap**2
        return Moments(self.marginals.merge(other.marginals), scatter, rounding)

    def about_zero(self) -> tuple[Array, Floats]:
        """Σ w x xᵀ, and its rounding."""
        marginals = self.marginals
        gap = (marginals.origin + marginals.offset) * marginals.weight**0.5
        products = self.scatter + like(self.scatter, gap[:, None]) * like(self.scatter, gap)
        return products, self.rounding + PRODUCT_ROUNDING["float64"] * gap**2
