"""How the past fades: a row that is t rows old has the decay a = 2^(−t / half_life)."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats

_GONE = 300  # half-lives, after which a decay counts as 0 and cannot underflow in a square


class Forgetting(NamedTuple):
    """A row of frequency f weighs fa, and ages the rows before it by f."""

    half_life: float | None = None
    seen: float = 0.0  # Σ f
    squared_decays: float = 0.0  # Σ f a², which makes the divisor W − ddof · echo / W

    def decay(self, age: float) -> float:
        if self.half_life is None:
            return 1.0
        return 2.0 ** (-age / self.half_life) if age < _GONE * self.half_life else 0.0

    def weigh(self, n_rows: int, frequencies: Floats | None) -> tuple["Forgetting", Floats | None]:
        """The record of some new rows alone, and their weights as of the last of them."""
        seen = float(n_rows if frequencies is None else frequencies.sum())
        if self.half_life is None or n_rows == 1:
            return Forgetting(self.half_life, seen, seen), frequencies
        if frequencies is None:
            frequencies = np.ones(n_rows)
        ages = np.append(np.cumsum(frequencies[:0:-1])[::-1], 0) / self.half_life
        decays = np.where(ages < _GONE, 2.0 ** -np.minimum(ages, _GONE), 0)
        weights = frequencies * decays
        return Forgetting(self.half_life, seen, float((weights * decays).sum())), weights

    def merge(self, other: "Forgetting", decay: float = 1.0) -> "Forgetting":
        """Both records, after this one has faded by `decay`."""
        squared_decays = self.squared_decays * decay**2 + other.squared_decays
        return Forgetting(self.half_life, self.seen + other.seen, squared_decays)

    def ddof(self, ddof: float, weight: float) -> float:
        """What `ddof` comes to for rows of this total weight."""
        return ddof if self.half_life is None or not weight else ddof * self.squared_decays / weight
