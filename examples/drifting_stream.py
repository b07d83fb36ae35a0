"""Track a plane that turns slowly in 50 dimensions, exactly and with only k directions kept."""

import numpy as np
from scipy.linalg import subspace_angles

from eigenspace import IncrementalPCA

rng = np.random.default_rng(0)
axes = np.linalg.qr(rng.standard_normal((50, 4)))[0].T
models = {
    "remembers all": IncrementalPCA(2),
    "half_life=500": IncrementalPCA(2, half_life=500),
    "and max_rank=2": IncrementalPCA(2, half_life=500, max_rank=2),
}

print("Degrees from the true plane")
print(f"{'rows':>6}", *(f"{name:>15}" for name in models))
for batch in range(1, 201):
    angle = batch / 200 * np.pi / 2
    plane = np.cos(angle) * axes[:2] + np.sin(angle) * axes[2:]
    rows = rng.normal(scale=[5, 3], size=(100, 2)) @ plane + rng.normal(scale=0.5, size=(100, 50))
    for model in models.values():
        model.partial_fit(rows)
    if batch % 50 == 0:
        errors = [subspace_angles(model.components_.T, plane.T)[0] for model in models.values()]
        print(f"{100 * batch:6}", *(f"{error:15.1f}" for error in np.degrees(errors)))
