"""Drawn cases beside scikit-learn: python -m benchmarks.sweep [METHOD...] [--classes CLASS...]

Every call follows 0.1 s of idling. Each case is checked against the accuracy contract, and
the status is 1 if any misses it.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import sklearn.decomposition as theirs
from sklearn.preprocessing import StandardScaler

from benchmarks import batch
from benchmarks.cases import CLASSES, FORMS, Case, fraction_of_contract, reference
from benchmarks.measure import cold_time, duration, print_header, print_machine, print_row
from eigenspace import PCA, IncrementalPCA, KernelPCA

SCRIPT = """
import json, sys, pandas
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale
path, k, scaled = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3] == "True"
X = getattr(pandas, "read_" + path.rpartition(".")[2])(path)
variances = PCA(k).fit(scale(X) * (1 - 1 / len(X)) ** 0.5 if scaled else X).explained_variance_
print(json.dumps({"explained_variance": variances.tolist()}))
"""


class Outcome(NamedTuple):
    case: Case
    seconds: float
    contract: float  # the worst error, as a fraction of what is allowed
    peers: dict  # name: (seconds, whether it is accurate), with the default first
    remark: str = ""

    @property
    def over_default(self):
        return next(iter(self.peers.values()))[0] / self.seconds

    @property
    def best(self):
        accurate = {name: seconds for name, (seconds, good) in self.peers.items() if good}
        name = min(accurate, key=accurate.get, default=None)
        return name, name and accurate[name] / self.seconds


def raced(peers, error_of):
    """Peers that refuse the case are left out."""
    results = {}
    for name, function in peers:
        try:
            result, seconds = cold_time(function)
        except (RuntimeError, TypeError, ValueError):
            continue
        results[name] = seconds, error_of(result) <= batch.ACCURATE
    return results


def variance_error(values, found):
    count = min(len(found), int(np.count_nonzero(values >= 1e-6 * values[0])))
    return np.abs(np.asarray(found[:count], float) / values[:count] - 1).max()


def scaled(X, case):
    """As a peer's user would, but for the divisor."""
    if not case.scale:
        return X
    return StandardScaler(with_mean=case.density == 1 and "CS" not in case.form).fit_transform(X)


def is_single(case):
    return case.dtype in ("float16", "float32")


def solvers(case, X):
    """scikit-learn's solvers, with the default first, but for those that would take minutes."""
    (n, d), is_sparse, counted = X.shape, case.form.startswith("CS"), isinstance(case.k, int)
    wanted = {
        "auto": True,
        "covariance_eigh": d <= 5000 and not (is_sparse and X.nnz**2 / n > 2e9),
        "arpack": counted and case.k < min(n, d, 300) and not is_sparse,  # there it is the default
        "randomized": counted and not is_sparse,
        "full": not is_sparse and n * d * min(n, d) <= 1e10,
    }
    return list(filter(wanted.get, wanted))


def sweep_fit(case, method="fit"):
    """No peer takes weights, so they fit the rows without, and count as accurate if they are so."""
    values, weights = case.values()
    X, count = FORMS[case.form](values), case.k if isinstance(case.k, int) else None
    expected = reference(values, weights, case.scale, count)
    plain = reference(values, None, case.scale, count)[0] if case.weighted else expected[0]
    plain = plain * (case.n / (case.n - 1) if case.scale else 1)

    def fit():
        getattr(pca := PCA(case.k, scale=case.scale), method)(X, sample_weight=weights)
        return pca

    def fit_peer(solver):
        getattr(pca := theirs.PCA(case.k, svd_solver=solver), method)(scaled(X, case))
        return pca.explained_variance_

    pca, seconds = cold_time(fit)
    found = pca.explained_variance_, pca.components_
    contract = fraction_of_contract(*found, expected, is_single(case))
    peers = ((solver, partial(fit_peer, solver)) for solver in solvers(case, X))
    peers = raced(peers, partial(variance_error, plain))
    return Outcome(case, seconds, contract, peers, pca.diagnostics_.solver)


def sweep_plan(case):
    """The peers are our own solvers, so a ratio under 1 is a wrong choice."""
    values, weights = case.values()
    X = FORMS[case.form](values)

    def fit(solver):
        return PCA(case.k, scale=case.scale, svd_solver=solver).fit(X, sample_weight=weights)

    plausible = {
        "covariance": case.d <= min(6000, 3 * case.n),
        "dual": case.n <= min(6000, 3 * case.d),
        "krylov": isinstance(case.k, int) and 100 + 4 * case.k < min(case.n, case.d),
    }
    pca, seconds = cold_time(partial(fit, "auto"))
    chosen, has_stalled = pca.diagnostics_.solver, "fell back" in pca.diagnostics_.reason
    others = [s for s in filter(plausible.get, plausible) if s != chosen or has_stalled]
    peers = {"auto": (seconds, True)} | raced(((s, partial(fit, s)) for s in others), lambda _: 0)
    return Outcome(case, seconds, 0, peers, chosen + " after a stall" * has_stalled)


def sweep_transform(case):
    values, _ = case.values()
    X = FORMS[case.form](values)
    k = min(PCA(case.k).fit(X).n_components_, min(values.shape) - 1)
    pca, peer = PCA(k).fit(X), theirs.PCA(k).fit(X)
    scores, seconds = cold_time(partial(pca.transform, X))
    components, variances = pca.components_.T.astype(float), pca.explained_variance_
    Z = values.astype(float) if case.counts else values - values[0].astype(float)
    errors = scores - (Z @ components - Z.mean(axis=0) @ components)
    covered = variances >= 1e-6 * variances[0]
    worst = (np.abs(errors).max(axis=0) / variances**0.5)[covered].max()
    peers = raced([("scikit-learn", partial(peer.transform, X))], lambda _: 0)
    return Outcome(case, seconds, worst / (1e-3 if is_single(case) else 1e-9), peers)


def sweep_stream(case):
    values, _ = case.values()
    k = case.k if isinstance(case.k, int) else min(10, case.d, case.n - 1)
    case = case._replace(k=k, scale=False, weighted=False)
    count = max(1, case.n // max(k, case.n // 50, 32))
    parts = [FORMS[case.form](part) for part in np.array_split(values, count)]

    def learn(kind):
        online = kind(k)
        for part in parts:
            online.partial_fit(part)
        return online.explained_variance_, getattr(online, "diagnostics_", None)

    (found, diagnostics), seconds = cold_time(partial(learn, IncrementalPCA))
    true = reference(values, None, False)[0]
    allowed = (1e-7 if is_single(case) else 1e-12) * true[0] + diagnostics.error_bound
    peers = [("scikit-learn", lambda: learn(theirs.IncrementalPCA)[0])]
    contract = np.abs(found - true[:k]).max() / allowed
    return Outcome(
        case, seconds, contract, raced(peers, partial(variance_error, true)), diagnostics.solver
    )


def sweep_kernel(case):
    n = min(case.n, 300 + case.seed * 997 % 2700)
    k = min(case.k, n // 2) if isinstance(case.k, int) else 10 if n > 20 else 2
    case = case._replace(n=n, k=k, scale=False, weighted=False)
    values, kernel = case.values()[0], ("rbf", "rbf", "poly", "cosine", "linear")[case.seed % 5]
    X, options = FORMS[case.form](values), {"kernel": kernel}
    options["gamma"] = 1 / float(values.astype(float).var(axis=0).sum())

    def fit(kind, X=X, **more):
        return kind(k, **options, **more).fit(X).eigenvalues_

    true = fit(theirs.KernelPCA, values.astype(float), eigen_solver="dense")
    found, seconds = cold_time(partial(fit, KernelPCA))
    peers = [(s, partial(fit, theirs.KernelPCA, eigen_solver=s)) for s in ("auto", "arpack")]
    contract = variance_error(true, found) / (1e-4 if is_single(case) else 1e-7)
    return Outcome(case, seconds, contract, raced(peers, partial(variance_error, true)), kernel)


def sweep_command(case):
    """Whole processes, beside a script with pandas and scikit-learn."""
    case = case._replace(dtype="float64", form=("csv", "parquet")[case.seed % 2], weighted=False)
    values = case.values()[0]
    expected = reference(values, None, case.scale)

    def variances(*command):
        done = subprocess.run([sys.executable, *command], capture_output=True, check=True)
        return np.array(json.loads(done.stdout)["explained_variance"])

    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / f"rows.{case.form}")
        getattr(pl.DataFrame(values), f"write_{case.form}")(path)
        options = ["--json"] + ["-k", str(case.k)] * bool(case.k) + ["--scale"] * case.scale
        found, seconds = cold_time(partial(variances, "-m", "eigenspace", "fit", path, *options))
        script = partial(variances, "-c", SCRIPT, path, json.dumps(case.k), str(case.scale))
        peers = raced([("pandas", script)], partial(variance_error, expected[0]))
    return Outcome(case, seconds, fraction_of_contract(found, None, expected, False), peers)


METHODS = {
    "fit": (sweep_fit, tuple(CLASSES)),
    "fit_transform": (partial(sweep_fit, method="fit_transform"), ("large", "sparse", "small")),
    "transform": (sweep_transform, tuple(CLASSES)),
    "plan": (sweep_plan, ("large", "sparse", "small")),
    "stream": (sweep_stream, ("small",)),
    "kernel": (sweep_kernel, ("small",)),
    "command": (sweep_command, ("small",)),
}


def report(outcome):
    name, ratio = outcome.best
    default_is_accurate = next(iter(outcome.peers.values()))[1]
    print_row(
        outcome.case.seed,
        outcome.case,
        duration(outcome.seconds),
        f"{outcome.contract:.0e}" + " **missed**" * (not outcome.contract <= 1),
        f"{outcome.over_default:.2f}×" + " (inaccurate)" * (not default_is_accurate),
        f"{ratio:.2f}× {name}" if name else "none",
        outcome.remark,
    )


def summarize(outcomes):
    over_best = [ratio for outcome in outcomes if (ratio := outcome.best[1])]
    equal = [o.over_default for o in outcomes if next(iter(o.peers.values()))[1]]
    for title, ratios in (("the default, where it is accurate", equal), ("the best", over_best)):
        if ratios:
            print(
                f"\nOver {title}: geometric mean {statistics.geometric_mean(ratios):.2f}×, least "
                f"{min(ratios):.2f}×, {sum(ratio < 1 for ratio in ratios)} of {len(ratios)} "
                f"slower, {sum(ratio < 1 / 1.2 for ratio in ratios)} by over 1.2×"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help=", ".join(METHODS))
    parser.add_argument("--classes", nargs="+", choices=CLASSES, help="by default, all that suit")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--cases", type=int, default=20, help="of each class")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print_machine()
    within = True
    for method in arguments.methods or METHODS:
        sweep, classes = METHODS[method]
        for name in arguments.classes or classes:
            titles = "Time", "Fraction of contract", "Over default", "Over best", ""
            print_header("Seed", f"{method}, {name}", *titles)
            outcomes = []
            for seed in range(arguments.seed, arguments.seed + arguments.cases):
                report(outcome := sweep(CLASSES[name](seed)))
                outcomes.append(outcome)
            summarize(outcomes)
            within &= all(outcome.contract <= 1 for outcome in outcomes)
    sys.exit(not within)


if __name__ == "__main__":
    main()
