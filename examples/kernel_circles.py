"""Pull two concentric circles apart, which no linear map can do. Writes kernel_circles.png."""

import matplotlib.pyplot as plt
import numpy as np

from eigenspace import PCA, KernelPCA

rng = np.random.default_rng(0)
inner = np.arange(600) % 2 == 0
angles = rng.uniform(0, 2 * np.pi, 600)
points = np.where(inner, 0.3, 1)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
points += rng.normal(0, 0.05, points.shape)

kernel = KernelPCA(4, kernel="rbf", gamma=4)
views = {
    "PCA": PCA(2).fit_transform(points),
    "Kernel PCA": (scores := kernel.fit_transform(points)),
}
for name, view in views.items():
    lower_half = view[:, 0] < np.median(view[:, 0])
    agreement = max(np.mean(lower_half == inner), np.mean(lower_half != inner))
    print(f"{name}: PC1 alone sorts {agreement:.0%} of the points into their circles")
views["Decoded from 4 components"] = kernel.inverse_transform(scores)

figure, axes = plt.subplots(1, 3, figsize=(9, 3.1), layout="constrained")
for panel, (name, view) in zip(axes, views.items(), strict=True):
    panel.scatter(*view[:, :2].T, c=np.where(inner, "tab:orange", "tab:blue"), s=6)
    labels = ("x", "y") if name.startswith("Decoded") else ("PC1", "PC2")
    panel.set(title=name, xlabel=labels[0], ylabel=labels[1], xticks=[], yticks=[])
figure.savefig("kernel_circles.png", dpi=80)
