"""Reader for Matrix Market files.

SciPy parses the valid prefix of a number and ignores the rest of the line, crashes on some lines,
and trusts the declared sizes. So the file is validated before SciPy sees it.
"""

import io
import re
from pathlib import Path

import polars as pl
from scipy.io import mminfo, mmread
from scipy.sparse import csr_array

from eigenspace.backend.arrays import Array, is_sparse
from eigenspace.backend.memory import require_memory
from eigenspace.io.arrays import MatrixReader
from eigenspace.io.reader import Reader
from eigenspace.io.streams import File, Pace, line_chunks, reporting_damage
from eigenspace.sources.read_options import ReadOptions

_HEADER = re.compile(rb"(?:[ \t]*(?:%.*)?\n)*+.*\n")  # comments, then the size line
_WHOLE = r"[-+]?[0-9]+"
_REAL = r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eEdD][-+]?[0-9]+)?|(?i:nan|inf|infinity))"
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"eE")
_VALUES = {"pattern": [], "integer": [_WHOLE], "complex": [_REAL, _REAL]}


def open_matrix_market(path: Path, options: ReadOptions) -> Reader:
    matrix = read_matrix_market(path, options.encoding)
    return MatrixReader(str(path), csr_array(matrix) if is_sparse(matrix) else matrix)


def read_matrix_market(path: Path, encoding: str | None) -> Array:
    content = b"".join(line_chunks(File.at(path), encoding, Pace()))
    with reporting_damage(path):
        if not (header := _HEADER.match(content)):
            raise ValueError("it has no line of sizes")
        n_rows, n_columns, n_entries, form, field, _ = mminfo(io.BytesIO(header[0]))
        entry = [_WHOLE] * 2 * (form == "coordinate") + _VALUES.get(field, [_REAL])
        _require_entries(content, header.end(), "[ \t]+".join(entry))
        if n_entries > 4 * content.count(b"\n"):  # a symmetric matrix stores only one half
            raise ValueError(f"it has too few lines for {n_entries:,} entries")
        require_memory(32 * (n_rows + n_columns), f"The matrix in {path}", "Check its sizes.")
        if any(content.find(letter, header.end()) >= 0 for letter in b"dD"):
            content = header[0] + content[header.end() :].translate(_FORTRAN_EXPONENTS)
        return mmread(io.BytesIO(content), spmatrix=False)


def _require_entries(content: bytes, start: int, entry: str) -> None:
    body, line = pl.Series([content[start:]]).cast(pl.String), f"[ \t]*({entry})?[ \t]*"
    if not body.str.contains(f"^({line}\n)*$").item():
        lines = body.str.split("\n").item()
        index = lines.str.contains(f"^{line}$").arg_min()
        number = content.count(b"\n", 0, start) + index + 1
        raise ValueError(f"line {number}, {lines[index][:60]!r}, is no entry")
