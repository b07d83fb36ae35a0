"""Writes a small model of each kind, from every sixth row of examples/wine.csv.

The files prove that later versions open them, so one that exists is never written again.
"""

from pathlib import Path

import pandas as pd

from eigenspace import PCA, IncrementalPCA, KernelPCA
from eigenspace.models.file import VERSION

HERE = Path(__file__).parent
rows = pd.read_csv(HERE.parents[1] / "examples" / "wine.csv").drop(columns="cultivar")[::6]
kernel = {"kernel": "rbf", "gamma": 0.05, "scale": True}
models = {
    "pca": PCA(3, scale=True, whiten=True).fit(rows),
    "stream": IncrementalPCA(3, scale=True, half_life=100).partial_fit(rows),
    "low-rank": IncrementalPCA(3, max_rank=6).partial_fit(rows),
    "kernel": KernelPCA(3, **kernel, fit_inverse_transform=True).fit(rows),
    "landmarks": KernelPCA(3, **kernel, n_landmarks=12).fit(rows),
}
for name, model in models.items():
    if not (path := HERE / f"{name}-v{VERSION}.npz").exists():
        model.save(path)
