"""Clean noisy digits with models that saw only noisy ones. Writes kernel_digits.png.

The digits are those of Alpaydin and Kaynak (UCI Machine Learning Repository), from scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import KernelPCA as SklearnKernelPCA

from eigenspace import PCA, KernelPCA

rng = np.random.default_rng(0)
clean = rng.permutation(load_digits().data / 16)
noisy = clean + rng.normal(0, 0.25, clean.shape)
train, test, truth = noisy[:1400], noisy[1400:], clean[1400:]


def cleaned(model):
    return model.fit(train).inverse_transform(model.transform(test))


def error(images):
    return np.mean((images - truth) ** 2)


# The rivals get whichever setting suits the test images best. Ours keeps its default ridge.
options = {"n_components": 32, "kernel": "rbf", "fit_inverse_transform": True}
exact = KernelPCA(gamma="median", **options)
ours = cleaned(exact)
ridges = [SklearnKernelPCA(gamma=exact.gamma_, alpha=a, **options) for a in (0.1, 0.3, 1, 3)]
results = {
    "Noisy": test,
    "PCA, best k": min((cleaned(PCA(k)) for k in range(1, 65)), key=error),
    "scikit-learn, best alpha": min(map(cleaned, ridges), key=error),
    "KernelPCA": ours,
    "with 400 landmarks": cleaned(KernelPCA(gamma="median", n_landmarks=400, **options)),
    "Clean": truth,
}

figure, axes = plt.subplots(len(results), figsize=(8, 3.6), layout="constrained")
for panel, (name, images) in zip(axes, results.items(), strict=True):
    print(f"{name:>25}: mean squared error {error(images):.4f}")
    strip = np.pad(images[:11].reshape(-1, 8, 8), [(0, 0), (0, 0), (1, 1)])
    panel.imshow(np.hstack(strip), cmap="gray_r", vmin=0, vmax=1)
    panel.set_ylabel(f"{name}\n{error(images):.4f}", rotation=0, ha="right", va="center")
    panel.set(xticks=[], yticks=[], frame_on=False)
figure.savefig("kernel_digits.png", dpi=80)
