"""What a stream knows of the rows that it has summarized. None of it ever changes in place."""

from typing import NamedTuple

from eigenspace.data.labels import comparable
from eigenspace.data.source import Block
from eigenspace.fitting.readout import Trail
from eigenspace.fitting.settings import Settings
from eigenspace.linalg.arrays import Array
from eigenspace.summaries.forgetting import Forgetting
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.units import Units
from eigenspace.summaries.weights import are_fractional


class NothingSeenError(ValueError, AttributeError):
    """As for an estimator that is not fitted, `hasattr` finds none of the model's attributes."""


class Columns(NamedTuple):
    n_columns: int
    names: tuple[str, ...] | None
    image_shape: tuple[int, ...] | None = None

    def difference(self, other: "Columns") -> str:
        """In words, or empty if rows of the two can be merged."""
        if self.n_columns != other.n_columns:
            return f"one has {self.n_columns:,} columns and the other {other.n_columns:,}"
        names, others = comparable(self.names, other.names), comparable(other.names, self.names)
        pairs = zip(names or (), others or (), strict=False)
        for place, (mine, theirs) in enumerate(pairs):
            if mine != theirs:
                return f"column {place} is {mine!r} in one and {theirs!r} in the other"
        return ""


class Past(NamedTuple):
    """All rows but the buffered ones. It is replaced whole, so a failure leaves it as it was."""

    summary: Moments | LowRank
    forgetting: Forgetting
    trail: Trail | None = None

    def updated(self, block: Block) -> "Past":
        new, weights = self.forgetting.weigh(block.values.shape[0], block.weights)
        summary, forgetting, trail = self._followed_by(new)
        updated = summary.updated(Block(block.values, weights))
        if forgetting.half_life:
            fractional = summary.marginals.fractional or are_fractional(block.weights)
            updated = with_fractional(updated, fractional)
        return Past(updated, forgetting, trail)

    def merge(self, other: "Past", *, later: bool) -> "Past":
        """Both pasts, which end now unless `other` comes `later`."""
        summary, forgetting, trail = self._followed_by(other.forgetting, later)
        return Past(summary.merge(other.summary), forgetting, trail)  # type: ignore[arg-type]

    def moved(self, reference: Array) -> "Past":
        """In the library and on the device of `reference`."""
        return Past(self.summary.moved(reference), self.forgetting)

    def units(self, settings: Settings) -> Units:
        marginals = self.summary.marginals
        if not (weight := marginals.weight):
            raise NothingSeenError(
                "No row with a positive weight, and without gaps, has been seen yet."
            )
        ddof = self.forgetting.ddof(settings.ddof, weight)
        if marginals.n_rows == 1 and (weight < 2 or weight <= ddof):  # it has no variance yet
            return Units.of(marginals, center=settings.center, scale=settings.scale, divisor=weight)
        settings.require_two_rows(self.forgetting.seen)
        return settings.units(marginals, ddof)

    def _followed_by(self, new: Forgetting, later: bool = True) -> "Past":
        decay = self.forgetting.decay(new.seen) if later else 1
        forgetting = self.forgetting.merge(new, decay)
        if decay == 1:
            return Past(self.summary, forgetting, self.trail)
        return Past(self.summary.faded(decay), forgetting, self.trail and self.trail.faded(decay))


def with_fractional(summary: Moments | LowRank, fractional: bool) -> Moments | LowRank:
    """Decayed weights look fractional, but only those that the caller gave decide."""
    return summary._replace(marginals=summary.marginals._replace(fractional=fractional))
