"""Reader for PLINK 1 genotypes: a `.bed`, whose `.bim` and `.fam` name its columns and rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array
from eigenspace.backend.tiles import runs
from eigenspace.backend.tuning import LARGEST_READ
from eigenspace.io.reader import ANNOTATION, ROW_ID, UNUSED, Part, Reader, Selection, distinct_names
from eigenspace.io.streams import reporting_damage
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.table import Table

_MAGIC = b"\x6c\x1b\x01"
# For each byte, the counts of its four people. This decodes several times as fast as bed-reader.
_COUNTS = np.array([2, np.nan, 1, 0], np.float32)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
_NOT_AUTOSOMES = ["X", "Y", "XY", "M", "MT", "PAR1", "PAR2"]
_HUMAN_CODES = ["23", "24", "25", "26"]  # PLINK's numbers for X, Y, XY and MT


def open_bed(path: Path, options: ReadOptions) -> Reader:
    return BedReader(path)


class BedReader(Reader):
    """People × variants: the count of the first allele, in float32, and NaN if it is missing."""

    by_columns = True
    labels: pl.DataFrame

    def __init__(self, path: Path):
        self.name = str(path)
        with path.open("rb") as file:
            if file.read(3) != _MAGIC:
                raise ValueError(
                    f"{path} is not a PLINK file of genotypes in the order of variants. "
                    "Write one with plink --make-bed."
                )
        variants, people = (_fields(path, suffix) for suffix in (".bim", ".fam"))
        self.n_rows, self.n_columns = len(people), len(variants)
        if (size := path.stat().st_size) != len(_MAGIC) + -(-self.n_rows // 4) * self.n_columns:
            raise ValueError(
                f"{path} has {size:,} bytes, which does not fit the {self.n_rows:,} people of its "
                f".fam and the {self.n_columns:,} variants of its .bim. One of the three is cut "
                "off, or belongs to other data."
            )
        self._path = path
        chromosomes, ids, _, positions, alleles, _ = variants
        ids = ids.zip_with(ids != ".", chromosomes + ":" + positions)
        self.names = distinct_names(ids + "_" + alleles)  # so that swapped alleles do not match
        self.loci = pl.DataFrame({"chromosome": chromosomes, "position": positions})
        family, person, *_ = people
        self.labels = pl.DataFrame({"FID": family, "IID": person})
        self.annotations = {"FID": ANNOTATION, "IID": ROW_ID}
        self.signature = f"{family[0]} {person[0]}"
        if 0 < len(others := _not_on_autosomes(chromosomes)) < self.n_columns:
            self.aside = dict.fromkeys(others, UNUSED)
            self.notes = [
                f"{path}: left out {len(others):,} variants that are not on autosomes, as PLINK "
                f"does. Pass {argument('include', '*')} for all."
            ]

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        return np.dtype(np.float32)

    def whole(self, selection: Selection) -> Part:
        chosen = np.asarray(selection.numeric)

        def read(rows: slice, columns: slice) -> Array:
            start, stop, _ = rows.indices(self.n_rows)
            with reporting_damage(self.name):
                stored = np.memmap(self._path, np.uint8, "r", len(_MAGIC))
                packed = stored.reshape(self.n_columns, -1)[
                    chosen[columns], start // 4 : -(-stop // 4)
                ]
            counts = _COUNTS.take(packed, axis=0).reshape(len(packed), -1)
            return counts[:, start % 4 : start % 4 + stop - start].T

        table = Table((self.n_rows, len(chosen)), read, (self.n_rows, 1))
        return Part(table, self.labels, self.counting_rows(1))  # type: ignore[arg-type]

    def parts(self, selection: Selection) -> Iterator[Part]:
        """Each part touches the whole file, so they are large."""
        height = max(1, LARGEST_READ // (4 * len(selection.numeric)))
        whole = self.whole(selection)
        for rows in runs(self.n_rows, height):
            yield Part(whole.values[rows, :], self.labels[rows], self.counting_rows(rows.start + 1))


def _fields(bed: Path, suffix: str) -> pl.DataFrame:
    """The six columns of a `.bim` or `.fam`, which tabs or spaces separate."""
    path = bed.with_suffix(suffix.upper() if bed.suffix.isupper() else suffix)
    if not path.is_file():
        raise FileNotFoundError(f"{bed} needs {path} beside it, and there is no such file.")
    with reporting_damage(path):
        lines = pl.Series(path.read_text("utf-8-sig").splitlines(), dtype=pl.String)
        cells = lines.str.extract_all(r"\S+")
        for line in cells.list.len().is_in([0, 6]).not_().arg_true()[:1]:
            raise ValueError(f"line {line + 1} has {len(cells[line])} fields, not 6")
        if not len(cells := cells.filter(cells.list.len() > 0)):
            raise ValueError("it has no lines")
    return pl.DataFrame({str(i): cells.list.get(i) for i in range(6)})


def _not_on_autosomes(chromosomes: pl.Series) -> list[int]:
    """Numbers above 26, or a named X, show a species in which 23 to 26 are autosomes."""
    codes = chromosomes.str.to_uppercase().str.strip_prefix("CHR")
    is_named = codes.is_in(_NOT_AUTOSOMES)
    is_human = not (is_named.any() or (codes.cast(pl.Int64, strict=False) > 26).any())
    return (codes.is_in(_HUMAN_CODES) if is_human else is_named).arg_true().to_list()
