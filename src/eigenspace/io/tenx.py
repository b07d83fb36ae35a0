"""Reader for the folders of 10x Genomics' Cell Ranger: a matrix, its barcodes and its features."""

from contextlib import nullcontext
from pathlib import Path

import polars as pl
from scipy.sparse import csr_array

from eigenspace.io.cells import CellReader
from eigenspace.io.market import read_matrix_market
from eigenspace.io.reader import Reader
from eigenspace.io.streams import File, Pace, line_chunks, reporting_damage
from eigenspace.sources.read_options import ReadOptions

_GENES = "Gene Expression"


def open_tenx(folder: Path, options: ReadOptions) -> Reader:
    """As scanpy does, this names genes by their symbols and leaves out other kinds of feature."""
    barcodes = _table(_find(folder, "barcodes.tsv")).to_series()
    features = _table(_find(folder, "features.tsv", "genes.tsv"))
    matrix = csr_array(read_matrix_market(_find(folder, "matrix.mtx"), None).T)
    notes = []
    if features.width > 2 and len(features) == matrix.shape[1]:
        is_gene = features.to_series(2) == _GENES
        if 0 < is_gene.sum() < len(features):
            notes = [f"{folder}: left out {(~is_gene).sum():,} features that are not genes."]
            matrix, features = matrix[:, is_gene.to_numpy()], features.filter(is_gene)
    genes = features.to_series(min(1, features.width - 1))
    labels = barcodes.alias("cell").to_frame()
    reader = CellReader(str(folder), lambda: nullcontext(matrix), genes, labels)
    reader.notes = notes
    return reader


def _find(folder: Path, *names: str) -> Path:
    """Archives such as GEO put the sample's name before each file's."""
    found = [p for p in folder.iterdir() if p.name.removesuffix(".gz").endswith(names)]
    found = [path for path in found if not path.name.startswith(".")]
    if not found:
        raise ValueError(f"{folder} is a 10x folder without its {names[0]}. Copy that too.")
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise ValueError(f"{folder} has several files {names[0]}. Give each sample a folder.")
    return min(found)


def _table(path: Path) -> pl.DataFrame:
    content = b"".join(line_chunks(File.at(path), None, Pace()))
    with reporting_damage(path):
        return pl.read_csv(
            content, separator="\t", has_header=False, infer_schema=False, quote_char=None
        )
