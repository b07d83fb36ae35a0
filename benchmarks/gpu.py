"""Fits on a GPU beside the peers: python -m benchmarks.gpu [--device cuda] [--shrink 1] [NAME...]

Each time is also given as a share of the device's ceiling: the time that its measured GEMM rate or
bandwidth, whichever is the limit, needs for the least work of a direct method.
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's dispatch needs it before SciPy is imported

import argparse
import statistics
import sys
import warnings
from functools import partial
from typing import NamedTuple

import sklearn
import sklearn.decomposition
import torch

from benchmarks.measure import best_time, duration, print_header, print_row, relative_error
from eigenspace import PCA, IncrementalPCA, KernelPCA

ACCURATE = 1e-3  # a peer counts if its variances are this close
BATCH = 10_000  # rows of a stream


class Workload(NamedTuple):
    kind: str
    n: int
    d: int
    k: int
    dtype: torch.dtype = torch.float32


WORKLOADS = {
    "tall": Workload("batch", 10_000_000, 256, 16),
    "tall-64": Workload("batch", 10_000_000, 256, 16, torch.float64),
    "embeddings": Workload("batch", 1_000_000, 1536, 256),
    "wide": Workload("batch", 2000, 1_000_000, 50),
    "square": Workload("batch", 30_000, 20_000, 20),
    "stream": Workload("stream", 2_000_000, 784, 50),
    "kernel": Workload("kernel", 20_000, 784, 10),  # cuSOLVER, the reference, stops near 25,000
}


def synthetic(n, d, dtype, device):
    """As in `data.synthetic`, but made on the device."""
    generator, rank = torch.Generator(device).manual_seed(0), min(n, d, 512)
    normal = partial(torch.randn, generator=generator, dtype=dtype, device=device)
    deviations = torch.arange(1, rank + 1, dtype=dtype, device=device) ** -0.5
    mixing = torch.linalg.qr(normal(d, rank))[0].T * deviations[:, None]
    mean = 3 * mixing.norm(dim=0) * normal(d)
    X = torch.empty(n, d, dtype=dtype, device=device)
    for rows in X.split(max(1, 2**26 // d)):
        rows[:] = normal(len(rows), rank) @ mixing + mean + normal(rows.shape) * (0.1 / d) ** 0.5
    return X


def centred_eigh(X, k):
    Z = X - X.mean(dim=0)
    values = torch.linalg.eigh(Z.T @ Z if len(Z) >= Z.shape[1] else Z @ Z.T)[0]
    return values.flip(0)[:k] / (len(X) - 1)


def reference_variances(X, k):
    """In float64, a part at a time, so that no float64 copy of the whole is made."""
    if len(X) < X.shape[1]:
        parts = (part.double() for part in X.split(2**26 // len(X), dim=1))
        parts = ((part - part.mean(dim=0)).T for part in parts)
    else:
        rows = X.split(2**26 // X.shape[1])
        mean = sum(part.double().sum(dim=0) for part in rows) / len(X)
        parts = (part.double() - mean for part in rows)
    return torch.linalg.eigvalsh(sum(Z.T @ Z for Z in parts)).flip(0)[:k] / (len(X) - 1)


def from_svd(X, k):
    return torch.linalg.svd(X - X.mean(dim=0), full_matrices=False)[1][:k] ** 2 / (len(X) - 1)


def from_lowrank(X, k, steps):
    return torch.pca_lowrank(X, 2 * k + 10, niter=steps)[1][:k] ** 2 / (len(X) - 1)


def from_sklearn(X, k, solver):
    with sklearn.config_context(array_api_dispatch=True):
        pca = sklearn.decomposition.PCA(k, svd_solver=solver, power_iteration_normalizer="QR")
        return pca.fit(X).explained_variance_


def streamed(X, k):
    online = IncrementalPCA(k)
    for rows in X.split(BATCH):
        online.partial_fit(rows)
    return online.explained_variance_


def streamed_plainly(X, k):
    origin, sums, products = X[:BATCH].mean(dim=0), 0, 0
    for rows in X.split(BATCH):
        Z = rows - origin
        sums, products = sums + Z.sum(dim=0), products + Z.T @ Z
    scatter = products - torch.outer(sums, sums) / len(X)
    return torch.linalg.eigh(scatter)[0].flip(0)[:k] / (len(X) - 1)


def centred_kernel(X):
    Z = X - X.mean(dim=0)
    K = torch.cdist(Z, Z).square_().mul_(-1 / X.shape[1]).expm1_()
    means = K.mean(dim=0)
    return K.sub_(means).sub_(means[:, None]).add_(means.mean())


def contestants(work, X):
    """Our fit, the reference values, and each peer's fit."""
    k = work.k
    if work.kind == "kernel":
        peers = {
            "eigh": lambda: torch.linalg.eigh(centred_kernel(X))[0].flip(0)[:k],
            "svd_lowrank": lambda: torch.svd_lowrank(centred_kernel(X), 2 * k + 10, 4)[1][:k],
        }
        expected = torch.linalg.eigvalsh(centred_kernel(X.double())).flip(0)[:k]
        return lambda: KernelPCA(k, kernel="rbf").fit(X).eigenvalues_, expected, peers
    expected = reference_variances(X, k)
    if work.kind == "stream":
        return partial(streamed, X, k), expected, {"running sums": partial(streamed_plainly, X, k)}
    peers = {"centre, eigh": partial(centred_eigh, X, k)}
    if X.numel() * min(X.shape) <= 1e11:  # larger ones are left out to save time
        peers["linalg.svd"] = partial(from_svd, X, k)
    if 2 * k + 10 <= min(X.shape):
        peers |= {f"pca_lowrank({steps})": partial(from_lowrank, X, k, steps) for steps in (2, 6)}
    solvers = ["randomized"] + ["covariance_eigh"] * (X.shape[1] <= len(X))
    peers |= {f"scikit-learn {solver}": partial(from_sklearn, X, k, solver) for solver in solvers}
    return lambda: PCA(k).fit(X).explained_variance_, expected, peers


def timed(fit):
    """Bringing the values to the host waits for the device."""
    return best_time(lambda: fit().cpu().numpy(), repeats=3, patience=1.0)


def ceilings(device, shrink):
    """The operations a second in each type, and the bytes read a second."""
    side, rates = max(1024, 8192 // shrink), {}
    for dtype in (torch.float32, torch.float64):
        square = torch.ones(side, side, dtype=dtype, device=device)
        rates[dtype] = 2 * side**3 / timed(lambda x=square: (x @ x)[0, :1])[1]
    cells = torch.ones(max(2**26, 2**30 // shrink), device=device)
    return rates, cells.nbytes / timed(cells.sum)[1]


def compare(name, work, device, rates, bandwidth):
    X = synthetic(work.n, work.d, work.dtype, device)
    ours, expected, peers = contestants(work, X)
    side = work.n if work.kind == "kernel" else min(X.shape)
    least = max(X.numel() * side / rates[work.dtype], X.nbytes / bandwidth)
    results = {}
    for who, fit in {"eigenspace": ours, **peers}.items():
        try:
            values, seconds = timed(fit)
        except RuntimeError as error:
            print(f"{who} failed on {name}: {str(error).splitlines()[0]}", file=sys.stderr)
            continue
        results[who] = seconds, relative_error(values, expected.cpu().numpy())
    cells = [f"{who}: {duration(s)}, {e:.0e}, {least / s:.0%}" for who, (s, e) in results.items()]
    own = results.pop("eigenspace")[0]
    best = min((s for s, error in results.values() if error <= ACCURATE), default=None)
    title = f"{name}: {work.n:,} × {work.d:,} {str(work.dtype)[6:]}, k={work.k}"
    print_row(title, cells[0], f"**{best / own:.2f}×**" if best else "none", "; ".join(cells[1:]))
    return best and best / own


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide long sides, for small cards")
    arguments = parser.parse_args()
    device, shrink = arguments.device, arguments.shrink
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device. For a trial run, pass --device cpu --shrink 20.")
    warnings.simplefilter("ignore")
    rates, bandwidth = ceilings(device, shrink)
    print(
        f"{'CPU' if device == 'cpu' else torch.cuda.get_device_name(device)}, PyTorch "
        f"{torch.__version__}: {rates[torch.float32] / 1e12:.3g} TFLOP/s in float32, "
        f"{rates[torch.float64] / 1e12:.3g} in float64, {bandwidth / 1e9:.0f} GB/s\n"
    )
    print_header(
        "Workload", "Time, error, share of the ceiling", "Over the fastest accurate", "Peers"
    )
    ratios = []
    for name in arguments.names or WORKLOADS:
        work = WORKLOADS[name]
        n, d = (side // shrink if side > 10_000 else side for side in (work.n, work.d))
        ratios.append(compare(name, work._replace(n=n, d=d), device, rates, bandwidth))
    print(f"\nGeometric mean: {statistics.geometric_mean(filter(None, ratios)):.2f}×")


if __name__ == "__main__":
    main()
