"""False alarms, detection and speed of monitoring, and the rules for the number of components.

python -m benchmarks.monitoring [alarms] [rules] [speed] [--tennessee FOLDER]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import best_time, duration, print_header, print_machine, print_row
from eigenspace import PCA

RULES = ("parallel", "gavish-donoho")


def rates(pca, rows, limits):
    t2, spe = pca.t2(rows) > limits.t2, pca.spe(rows) > limits.spe
    return np.array([t2.mean(), spe.mean(), (t2 | spe).mean()])


def signal(n, d, rank, seed=0):
    """White noise, and directions with 2 to 2.6 times the deviation that it reaches."""
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.standard_normal((d, max(rank, 1))))[0].T[:rank]
    deviations = np.linspace(2.6, 2, rank) * (1 + (d / n) ** 0.5)
    return rng.standard_normal((n, d)) + rng.standard_normal((n, rank)) * deviations @ directions


def tennessee(folder):
    pca = PCA(11, scale=True).fit(np.loadtxt(folder / "tep_d00.dat").T)
    normal, *faults = (np.loadtxt(folder / f"tep_d0{i}_te.dat") for i in (0, 1, 4))
    print_header("Limits", "Statistic", "Limit", "Normal rows 481–960", "Fault 1", "Fault 4")
    for name, limits in ("theory", pca.limits()), ("calibrated", pca.limits(normal=normal[:480])):
        found = [rates(pca, rows, limits) for rows in (normal[480:], *(f[160:] for f in faults))]
        shown = {"T²": f"{limits.t2:.3f}", "SPE": f"{limits.spe:.3f}", "either": ""}
        for i, cells in enumerate(shown.items()):
            print_row(name, *cells, *(f"{rate[i]:.1%}" for rate in found))


def alarms():
    print_header("Variances", "n × d", "k", "Limits", "T²", "SPE", "Either")
    for name, variances, n, k in [
        ("1/i", 1 / np.arange(1, 11), 1000, 3),
        ("1/i", 1 / np.arange(1, 201), 20_000, 5),
        ("5 strong, then flat", np.append(np.linspace(30, 10, 5), np.ones(45)), 5000, 5),
        ("5 strong, then flat", np.append(np.linspace(30, 10, 5), np.ones(45)), 100, 5),
        ("1/i", 1 / np.arange(1, 51), 100, 5),
        ("1/i", 1 / np.arange(1, 401), 2000, 5),
        ("0.8ⁱ", 0.8 ** np.arange(100), 60, 3),
        ("1/i", 1 / np.arange(1, 401), 100, 5),
    ]:
        rng, d, found = np.random.default_rng(0), len(variances), {}
        for _ in range(40):
            rows = rng.standard_normal((n + 10_000, d)) * np.sqrt(variances)
            pca = PCA(k).fit(rows[:n])
            for way, normal in enumerate([None, rows[:n]] if n < d else [None]):
                limits = pca.limits(normal=normal)
                found.setdefault(way, (limits.method, []))[1].append(rates(pca, rows[n:], limits))
        for method, each in found.values():
            shares = (f"{rate:.2%}" for rate in np.mean(each, axis=0))
            print_row(name, f"{n:,} × {d}", k, method, *shares)


def rules():
    print_header("n × d", "Planted rank", *RULES)
    for n, d, rank in (300, 20, 3), (2000, 200, 10), (50, 2000, 4):
        for planted in rank, 0:
            tables = [signal(n, d, planted, seed) for seed in range(100)]
            right = (sum(PCA(r).fit(X).n_components_ == planted for X in tables) for r in RULES)
            print_row(f"{n:,} × {d:,}", planted, *right)


def speed():
    print_header("n × d", "`PCA(5)`", *RULES)
    for n, d in (150, 20), (1_000_000, 50), (500, 20_000), (2000, 20_000):
        X = signal(n, d, 5)
        times = (best_time(lambda k=k, X=X: PCA(k).fit(X), 2, 1)[1] for k in (5, *RULES))
        print_row(f"{n:,} × {d:,}", *map(duration, times))
    print()
    with tempfile.TemporaryDirectory() as folder:
        command(Path(folder))


def command(folder):
    rows, eigenspace = signal(1_010_000, 50, 5), [sys.executable, "-m", "eigenspace"]
    pl.DataFrame(rows[:10_000]).write_parquet(folder / "past.parquet")
    pl.DataFrame(rows[10_000:]).write_parquet(folder / "new.parquet")
    quietly = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    fit = [*eigenspace, "fit", "past.parquet", "-k", "5", "-o", "model.npz"]
    subprocess.run(fit, check=True, **quietly)
    print_header("`monitor`", "1,000,000 × 50 from Parquet", "A row of a pipe, median")
    for options in [], ["--learn"]:
        monitor = [*eigenspace, "monitor", "model.npz", *options]
        started = time.perf_counter()
        subprocess.run([*monitor, "new.parquet"], check=True, **quietly)
        whole = time.perf_counter() - started
        pipes = quietly | {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(monitor, text=True, bufsize=1, **pipes) as process:
            header, first, *lines = pl.DataFrame(rows[:200]).write_csv().splitlines(keepends=True)
            process.stdin.write(header + first)
            process.stdout.readline(), process.stdout.readline()
            waits = []
            for line in lines:
                started = time.perf_counter()
                process.stdin.write(line)
                process.stdout.readline()
                waits.append(time.perf_counter() - started)
        print_row(*options or ["plain"], duration(whole), duration(np.median(waits)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (alarms, rules, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--tennessee", type=Path, metavar="FOLDER", help="with the tep_*.dat files")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "By the .* rule")
    print_machine()
    if arguments.tennessee:
        tennessee(arguments.tennessee)
    for name in arguments.parts or parts:
        print()
        parts[name]()
