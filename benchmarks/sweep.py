"""Drawn cases beside the peers: python -m benchmarks.sweep [--seed 0] [--cases 40] [DOOR...]

Each case is checked against the accuracy contract, and the status is 1 if any misses it.
"""

import argparse
import itertools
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
from benchmarks.cases import FORMS, Case, reference, share_of_contract
from benchmarks.measure import best_time, duration, print_header, print_machine, print_row
from eigenspace import PCA, IncrementalPCA, KernelPCA

DENSE = ("Fortran", "strided", "pandas", "Polars")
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
    contract: float  # the worst error, as a share of what is allowed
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


def timed(function):
    return best_time(function, repeats=3, patience=0.5, rest=0.1, filling=0.05)


def raced(peers, error_of):
    """Peers that refuse the case are left out."""
    results = {}
    for name, function in peers:
        try:
            result, seconds = timed(function)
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


def sweep_fit(case):
    """No peer takes weights, so they fit the rows without, and count as accurate if they are so."""
    values, weights = case.values()
    X, expected = FORMS[case.form](values), reference(values, weights, case.scale)
    plain = reference(values, None, case.scale)[0] if case.weighted else expected[0]
    plain = plain * (case.n / (case.n - 1) if case.scale else 1)

    def fit(solver="auto"):
        return PCA(case.k, scale=case.scale, svd_solver=solver).fit(X, sample_weight=weights)

    pca, seconds = timed(fit)
    contract = share_of_contract(
        pca.explained_variance_, pca.components_, expected, is_single(case)
    )
    peers = ((name, lambda f=f: f(scaled(X, case), case.k)) for name, f in batch.peers(X, case.k))
    return Outcome(
        case,
        seconds,
        contract,
        raced(peers, partial(variance_error, plain)),
        _judge_the_plan(case, pca.diagnostics_.solver, seconds, fit),
    )


def _judge_the_plan(case, chosen, seconds, fit):
    plausible = {
        "covariance": case.d <= min(5000, 3 * case.n),
        "dual": case.n <= min(5000, 3 * case.d),
        "krylov": isinstance(case.k, int) and 200 + 8 * case.k < min(case.n, case.d),
    }
    others = [route for route in plausible if plausible[route] and route != chosen]
    times = {route: timed(partial(fit, route))[1] for route in others}
    best = min(times, key=times.get, default=None)
    if best is None or seconds < 1.2 * times[best]:
        return chosen
    return f"{chosen}, but {best} is {seconds / times[best]:.1f}× as fast"


def sweep_transform(case):
    values, _ = case.values()
    X, k = (
        FORMS[case.form](values),
        min(PCA(case.k).fit(values).n_components_, min(values.shape) - 1),
    )
    pca, peer = PCA(k).fit(X), theirs.PCA(k).fit(X)
    scores, seconds = timed(partial(pca.transform, X))
    exact = PCA(k).fit(values.astype(float))
    Z = values - values[0].astype(float)
    errors = scores - (Z - Z.mean(axis=0)) @ pca.components_.T.astype(float)
    covered = exact.explained_variance_ >= 1e-6 * exact.explained_variance_[0]
    worst = (np.abs(errors).max(axis=0) / exact.explained_variance_**0.5)[covered].max()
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

    (found, diagnostics), seconds = timed(partial(learn, IncrementalPCA))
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
    found, seconds = timed(partial(fit, KernelPCA))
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
        found, seconds = timed(partial(variances, "-m", "eigenspace", "fit", path, *options))
        script = partial(variances, "-c", SCRIPT, path, json.dumps(case.k), str(case.scale))
        peers = raced([("pandas", script)], partial(variance_error, expected[0]))
    return Outcome(case, seconds, share_of_contract(found, None, expected, False), peers)


DOORS = {
    "fit": (sweep_fit, tuple(FORMS)),
    "transform": (sweep_transform, tuple(FORMS)),
    "stream": (sweep_stream, DENSE),
    "kernel": (sweep_kernel, tuple(FORMS)),
    "command": (sweep_command, ()),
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
                f"{min(ratios):.2f}×, {sum(ratio < 1 for ratio in ratios)} of {len(ratios)} slower"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doors", nargs="*", metavar="DOOR", help=", ".join(DOORS))
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="of the first case")
    parser.add_argument("--cases", type=int, default=40, help="from each seed on")
    parser.add_argument("--cells", type=float, default=1e7, help="in the largest table")
    parser.add_argument("--least", type=float, default=0, help="cells; smaller draws are skipped")
    arguments = parser.parse_args()
    if arguments.least > arguments.cells / 2:
        parser.error("--least must be at most half of --cells")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print_machine()
    within = True
    for door in arguments.doors or DOORS:
        (sweep, forms), outcomes = DOORS[door], []
        print_header("Seed", door, "Time", "Share of contract", "Over default", "Over best", "")
        for first in arguments.seed:
            drawn = (Case.drawn(seed, arguments.cells, forms) for seed in itertools.count(first))
            large = (case for case in drawn if case.n * case.d >= arguments.least)
            for case in itertools.islice(large, arguments.cases):
                outcomes.append(sweep(case))
                report(outcomes[-1])
        summarize(outcomes)
        within &= all(outcome.contract <= 1 for outcome in outcomes)
    sys.exit(not within)


if __name__ == "__main__":
    main()
