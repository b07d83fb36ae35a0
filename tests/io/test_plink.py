"""PLINK files, against plink2's published figures and the definition of its matrix."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from command import facts, refusal, run
from numpy.testing import assert_allclose
from reference import every_solver, shared

from eigenspace import PCA, IncrementalPCA, read
from eigenspace.io.plink import BedReader
from eigenspace.sources import matrix

OPTIONS = ["--scale-by", "binomial", "--missing", "mean"]


def genotypes(n=61, d=400, missing=0.02):
    rng = np.random.default_rng(0)
    G = rng.binomial(2, rng.uniform(0.1, 0.9, (4, d))[np.arange(n) % 4]).astype(float)
    return np.where(rng.random((n, d)) < missing, np.nan, G)


def written(G, folder, **properties):
    to_bed(path := folder / "cohort.bed", G, {"chromosome": ["1"] * G.shape[1], **properties})
    return path


def relationship_scores(G, k=3):
    p = np.nanmean(G, axis=0) / 2
    U, s, _ = np.linalg.svd(np.nan_to_num(G - 2 * p) / np.sqrt(2 * p * (1 - p)), False)
    return U[:, :k] * s[:k]


@pytest.fixture(params=[False, True])
def on_disk(request, monkeypatch):
    for name in ("COPY_CELLS", "CELLS_PER_THREAD", "LARGEST_READ") * request.param:
        monkeypatch.setattr(matrix, name, 2000)


def test_hapmap3_gives_the_eigenvalues_of_plink2():
    expected, path = [26.1606, 23.3938, 6.91573, 6.04983, 4.4025], shared("hapmap3.bed")
    by_command = facts("fit", path, "-k", 5, *OPTIONS)["explained_variance"]
    in_python = PCA(5, scale="binomial", missing="mean").fit(read(path)).explained_variance_
    assert_allclose(np.array([by_command, in_python]) * 956 / 14_079, [expected] * 2, 1e-5)


@every_solver
def test_scores(solver, on_disk, tmp_path):
    files = read(written(G := genotypes(), tmp_path))
    pca = PCA(3, scale="binomial", missing="mean", svd_solver=solver)
    for scores in (pca.fit_transform(files), pca.transform(files)):
        assert_allclose(abs(scores), abs(relationship_scores(G)), atol=2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "drop", "whiten": True},
        {"missing": "impute"},
        {"missing": "mean", "scale": True, "clip": 1.5},
        {"missing": "mean", "preprocess": "l2"},
    ],
)
def test_other_settings_agree_with_the_matrix(options, on_disk, tmp_path):
    files = read(written(G := genotypes(missing=0.0005), tmp_path))
    expected = PCA(3, **options).fit_transform(G)
    assert_allclose(PCA(3, **options).fit(files).transform(files), expected, atol=2e-3)


def test_a_stream_of_people(tmp_path):
    online = IncrementalPCA(3).partial_fit(read(written(G := genotypes(missing=0), tmp_path)))
    assert_allclose(online.explained_variance_, PCA(3).fit(G).explained_variance_, 1e-5)


def test_the_command_reads_only_by_columns(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(BedReader, "parts", None)
    people = [f"{i:03}" for i in range(61)]
    path, out = written(G := genotypes(d=5000), tmp_path, iid=people), tmp_path / "scores.parquet"
    run("fit", path, "-k", 3, *OPTIONS, "-o", tmp_path / "model.npz")
    run("transform", tmp_path / "model.npz", path, "-o", out)
    scores = pd.read_parquet(out)
    assert list(scores["IID"]) == people
    assert_allclose(abs(scores.iloc[:, 2:]), abs(relationship_scores(G)), atol=2e-3)


def test_a_missing_call_is_located(on_disk, tmp_path):
    G = genotypes(missing=0)
    G[40, 333] = np.nan
    with pytest.raises(ValueError, match=r"cohort.bed, row 41, column 'sid334_A1'"):
        PCA(2, svd_solver="dual").fit(read(written(G, tmp_path)))


def test_new_people_are_matched_by_variant_and_allele(tmp_path):
    G, ids = genotypes(), np.array([f"rs{j}" for j in range(400)])
    pca = PCA(3, missing="mean")
    scores = pca.fit_transform(read(written(G, tmp_path, sid=ids)))
    backwards = written(np.ascontiguousarray(G[:9, ::-1]), tmp_path, sid=ids[::-1])
    assert_allclose(pca.transform(read(backwards)), scores[:9], atol=1e-4)
    with pytest.raises(ValueError, match="lacks 'rs0_A1'"):
        pca.transform(read(written(2 - G, tmp_path, sid=ids, allele_1=["A2"] * 400)))


@pytest.mark.parametrize(
    ("codes", "n_kept"), [("1 2 23 26", 200), ("chr1 chr2 chrX chrM", 200), ("1 23 26 29", 400)]
)
def test_only_autosomes_count(codes, n_kept, tmp_path):
    path = written(G := genotypes(), tmp_path, chromosome=np.repeat(codes.split(), 100))
    found = facts("fit", path, "-k", 3, *OPTIONS)
    expected = relationship_scores(G[:, :n_kept]).var(axis=0, ddof=1)
    assert_allclose(found["explained_variance"], expected, 1e-5)
    assert len(facts("fit", path, "-k", 3, *OPTIONS, "--include", "*")["columns"]) == 400


@pytest.mark.parametrize("suffix", [".bim", ".fam"])
def test_a_companion_is_missing_or_cut_off(suffix, tmp_path):
    companion = (path := written(genotypes(), tmp_path)).with_suffix(suffix)
    lines = companion.read_text().splitlines(keepends=True)
    companion.write_text("".join(lines[:-5]))
    assert "One of the three is cut off" in refusal("fit", path)
    companion.write_text("".join(lines)[:-8])
    assert f"cohort{suffix} is cut off or damaged (line {len(lines)}" in refusal("fit", path)
    companion.unlink()
    assert f"cohort{suffix} beside it" in refusal("fit", path)


def test_a_genome_browser_track_is_no_plink_file(tmp_path):
    (tmp_path / "peaks.bed").write_text("chr1\t10\t20\n")
    assert "peaks.bed is not a PLINK file" in refusal("fit", tmp_path / "peaks.bed")
