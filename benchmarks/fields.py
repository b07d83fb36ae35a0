"""From each field's file to its scores, as whole processes beside the field's own tool.

    python -m benchmarks.fields [cells] [genotypes] [field] [--seed N] [--folder DIR]

The files are simulated, and need 4 GB. `plink2` must be on the PATH. The difference is the largest
relative one between our variances and the peer's.
"""

import argparse
import compileall
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import eigenspace
from benchmarks.measure import (
    duration,
    print_header,
    print_machine,
    print_row,
    process,
    relative_error,
)

COMMAND = [sys.executable, "-m", "eigenspace", "fit"]
PYTHON = [sys.executable, "-c"]

OURS = """
import sys
from eigenspace import PCA, read
pca = PCA({})
pca.fit_transform(read(sys.argv[1]))
print(pca.explained_variance_.tolist())
"""
SCANPY = """
import sys
import scanpy as sc
adata = sc.read_h5ad(sys.argv[1])
sc.pp.normalize_total(adata, target_sum=1e4)
sc.pp.log1p(adata)
adata = adata[:, adata.var.highly_variable].copy()
sc.pp.scale(adata, max_value=10)
sc.pp.pca(adata, 50, svd_solver={!r})
print(adata.uns["pca"]["variance"].tolist())
"""
XEOFS = """
import sys
import xarray, xeofs
model = xeofs.single.EOF(10, use_coslat=True).fit(xarray.open_dataarray(sys.argv[1]), "time")
model.scores()
print(model.explained_variance().values.tolist())
"""


def write_cells(path, rng, n=200_000, d=20_000, n_types=30, depth=1500):
    """Counts of cell types, about 1,000 genes in a cell. A tenth of the genes are marked."""
    import anndata
    import pandas as pd
    from scipy import sparse

    effects = rng.standard_normal((n_types, d)) * (rng.random(d) < 0.3)
    rates = np.exp(1.6 * rng.standard_normal(d) + 0.7 * effects)
    parts = []
    for own in rates:
        depths = rng.poisson(depth * rng.lognormal(0, 0.3, n // n_types + 1))
        urn = rng.choice(d, 1 << 22, p=own / own.sum()).astype(np.int32)
        genes = urn[rng.integers(0, len(urn), depths.sum())]
        pointers = np.append(0, depths.cumsum()).astype(np.int32)
        parts.append(
            sparse.csr_matrix((np.ones(len(genes), "f"), genes, pointers), (len(depths), d))
        )
        parts[-1].sum_duplicates()
    X = sparse.vstack(parts)[rng.permutation(n)]
    dispersion = rates.var(axis=0) / rates.mean(axis=0) ** 2
    marked = dispersion > np.quantile(dispersion, 0.9)
    var = pd.DataFrame({"highly_variable": marked}, [f"gene{j}" for j in range(d)])
    anndata.AnnData(X, pd.DataFrame(index=[f"cell{i}" for i in range(n)]), var).write_h5ad(path)


def write_genotypes(path, rng, n=5000, d=100_000, n_populations=6):
    """The model of Balding and Nichols with Fst = 0.02, and 1% of the calls missing."""
    from bed_reader import create_bed

    population, shape = rng.integers(0, n_populations, n), (1 - 0.02) / 0.02
    with create_bed(path, n, d, properties={"chromosome": ["1"] * d}) as bed:
        for p in rng.uniform(0.05, 0.95, d):
            own = rng.beta(shape * p, shape * (1 - p), n_populations)[population]
            first, second, lost = rng.random((3, n), np.float32)
            counts = (first < own).astype(np.int8) + (second < own)
            bed.write(np.where(lost < 0.01, np.int8(-127), counts))


def write_field(path, rng, n=2000, height=360, width=720, n_modes=60):
    """Smooth modes and noise in float32, with land at three tenths of the points."""
    import xarray
    from scipy.ndimage import gaussian_filter

    maps = gaussian_filter(rng.standard_normal((n_modes + 1, height, width), np.float32), (0, 9, 9))
    land, maps = maps[0] > np.quantile(maps[0], 0.7), maps[1:] / maps.std()
    series = rng.standard_normal((n, n_modes)) / np.arange(1, n_modes + 1) ** 0.5
    values = np.tensordot(series.astype(np.float32), maps, 1)
    for step in values:
        step += 15 + 0.5 * rng.standard_normal(step.shape, np.float32)
        step[land] = np.nan
    coords = {
        "time": np.datetime64("2000-01-01", "ns") + np.arange(n) * np.timedelta64(1, "D"),
        "lat": (np.arange(height) + 0.5) * 180 / height - 90,
        "lon": np.arange(width) * 360 / width,
    }
    xarray.DataArray(values, coords, name="sst").to_netcdf(path)


def python(code):
    def run(path, repeats=2):
        output, *cost = process(*PYTHON, code, path, repeats=repeats)
        return json.loads(output.splitlines()[-1]), *cost

    return run


def plink(*modifiers):
    def run(path):
        stem = path.with_suffix("")
        arguments = ("--bfile", stem, "--pca", 10, "meanimpute", *modifiers, "--out", stem)
        _, *cost = process("/usr/bin/env", "plink2", *arguments, repeats=1)
        n, d = (len(path.with_suffix(s).read_text().splitlines()) for s in (".fam", ".bim"))
        return np.loadtxt(path.with_suffix(".eigenval")) * d / (n - 1), *cost

    return run


WORKLOADS = {
    "cells": (
        "cells.h5ad",
        write_cells,
        "-k 50 --preprocess total,log1p --scale --clip 10",
        '50, preprocess=["total", "log1p"], scale=True, clip=10',
        {
            "scanpy": python(SCANPY.format(None)),
            "scanpy, covariance_eigh": python(SCANPY.format("covariance_eigh")),
        },
    ),
    "genotypes": (
        "cohort.bed",
        write_genotypes,
        "-k 10 --scale-by binomial --missing mean",
        '10, scale="binomial", missing="mean"',
        {"plink2 --pca": plink(), "plink2 --pca approx": plink("approx")},
    ),
    "field": (
        "sst.nc",
        write_field,
        "-k 10 --feature-weight coslat",
        '10, feature_weight="coslat"',
        {"xeofs": python(XEOFS)},
    ),
}


def compare(folder, seed, name, file, write, options, arguments, peers):
    if not (path := folder / file).exists():
        write(path, np.random.default_rng(seed))
    _, *cost = process(*COMMAND, path, *options.split(), "--scores", folder / "scores.parquet")
    variances, *in_python = python(OURS.format(arguments))(path, repeats=3)
    for tool, (seconds, peak) in {"the command": cost, "Python": in_python}.items():
        print_row(name, tool, duration(seconds), f"{peak:,.0f}", "", "", "")
    for tool, run in peers.items():
        theirs, seconds, peak = run(path)
        ratios = (f"{seconds / ours[0]:.1f}×" for ours in (cost, in_python))
        difference = f"{relative_error(theirs, np.array(variances)):.0e}"
        print_row(name, tool, duration(seconds), f"{peak:,.0f}", difference, *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the files here, and use those it has")
    given = parser.parse_args()
    compileall.compile_dir(Path(eigenspace.__file__).parent, quiet=1)  # as installing would
    print_machine()
    print_header("Data", "Tool", "Time", "Peak MB", "Difference", "To the command", "To Python")
    for name in given.names:
        with tempfile.TemporaryDirectory() as folder:
            compare(given.folder or Path(folder), given.seed, name, *WORKLOADS[name])


if __name__ == "__main__":
    main()
