"""Exponential forgetting: a row that is t rows old has the decay a = 2^(−t / half_life)."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats

_MAX_HALF_LIVES = 300  # after which a decay is set to 0, so that its square cannot underflow


def decays(ages: Floats, half_life: float) -> Floats:
    ages = ages / half_life
    return np.where(ages < _MAX_HALF_LIVES, 2.0 ** -np.minimum(ages, _MAX_HALF_LIVES), 0)


class Forgetting(NamedTuple):
    """A row of frequency f has weight fa, and adds f to the age of all earlier rows."""

    half_life: float | None = None
    seen: float = 0.0  # Σ f
    squared_decays: float = 0.0  # Σ f a²; the divisor is W − ddof · Σ f a² / W

    def decay(self, age: float) -> float:
        if self.half_life is None:
            return 1.0
        return 2.0 ** (-age / self.half_life) if age < _MAX_HALF_LIVES * self.half_life else 0.0

    def weigh(self, n_rows: int, frequencies: Floats | None) -> tuple["Forgetting", Floats | None]:
        """The state for the new rows alone, and their weights at the time of the last one."""
        seen = float(n_rows if frequencies is None else frequencies.sum())
        if self.half_life is None or n_rows == 1:
            return Forgetting(self.half_life, seen, seen), frequencies
        if frequencies is None:
            frequencies = np.ones(n_rows)
        fading = decays(np.append(np.cumsum(frequencies[:0:-1])[::-1], 0), self.half_life)
        weights = frequencies * fading
        return Forgetting(self.half_life, seen, float((weights * fading).sum())), weights

    def merge(self, other: "Forgetting", decay: float = 1.0) -> "Forgetting":
        """Merge the two states, after decaying this one by `decay`."""
        squared_decays = self.squared_decays * decay**2 + other.squared_decays
        return Forgetting(self.half_life, self.seen + other.seen, squared_decays)

    def ddof(self, ddof: float, weight: float) -> float:
        """The effective `ddof` for rows of this total weight."""
        return ddof if self.half_life is None or not weight else ddof * self.squared_decays / weight
