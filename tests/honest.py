"""Drawn tables of plain data: heavy tails, zeros, counts and Likert items, and nothing else."""

import numpy as np
import pandas as pd

KINDS = {
    "normal": lambda rng, z: (z * 10 ** rng.uniform(-1, 3)).round(rng.integers(0, 4)),
    "shifted": lambda rng, z: (50 + 8 * z).round(rng.integers(0, 2)),
    "lognormal": lambda rng, z: np.exp(rng.uniform(1, 3) * z + 2).round(rng.integers(0, 3)),
    "cauchy": lambda rng, z: (z / abs(rng.normal(size=len(z)))).round(rng.integers(0, 3)),
    "pareto": lambda rng, z: np.floor(rng.pareto(rng.uniform(0.7, 2), len(z))),
    "counts": lambda rng, z: rng.poisson(np.exp(z * rng.uniform(0.2, 2) + rng.uniform(-2, 5))),
    "zeros": lambda rng, z: np.where(z > rng.uniform(-1, 2), (500 + 60 * z).round(), 0),
    "likert": lambda rng, z: np.clip(np.rint(3 + 1.2 * z), 1, rng.choice([5, 7])),
    "binary": lambda rng, z: (z > rng.uniform(-1, 2)) * rng.choice([1, 1, 100]),
    "percent": lambda rng, z: np.clip(np.rint(97 + rng.uniform(1, 20) * z), 0, 100),
    "doses": lambda rng, z: rng.choice([0, 1, 10, 100, 1000], len(z)),
}


def honest_table(seed):
    """Its columns are of one kind or of several, and from independent to nearly equal."""
    rng = np.random.default_rng(seed)
    n, d = int(np.exp(rng.uniform(np.log(6), np.log(2000)))), rng.integers(2, 15)
    shared = rng.choice([0, 0.6, 0.95, 0.9999])
    Z = shared * rng.normal(size=(n, 1)) + (1 - shared**2) ** 0.5 * rng.normal(size=(n, d))
    kinds = rng.choice(list(KINDS), d if rng.random() < 0.5 else 1).tolist() * d
    table = pd.DataFrame({f"v{j}": KINDS[kinds[j]](rng, Z[:, j]) for j in range(d)})
    if rng.random() < 0.3:
        table = table.sort_values("v0", ascending=bool(rng.integers(2)))
    return table.sample(n, replace=True, random_state=seed) if rng.random() < 0.1 else table
