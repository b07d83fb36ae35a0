"""Matrix Market files as Fortran writes them."""

import pytest
from command import refusal, saved
from numpy.testing import assert_array_equal

import eigenspace
from eigenspace.backend.tiles import dense

VALUES = ["1.5D+00", "-.25d-01", "3.D2", "4.0E+01"]
ENTRIES = [f"{1 + i % 2} {1 + i // 2} {value}" for i, value in enumerate(VALUES)]


@pytest.mark.parametrize(
    "lines",
    [["array real general", "2 2", *VALUES], ["coordinate real general", "2 2 4", *ENTRIES]],
)
def test_fortran_exponents(tmp_path, lines):
    path = saved(tmp_path / "a.mtx", "%%MatrixMarket matrix " + "\n".join(lines) + "\n")
    (block,) = eigenspace.read(path).blocks()
    assert_array_equal(dense(block.values), [[1.5, 300], [-0.025, 40]])


def test_a_cut_exponent_is_named_as_written(tmp_path):
    path = saved(tmp_path / "a.mtx", "%%MatrixMarket matrix array real general\n2 1\n1D0\n1.5D\n")
    assert "line 4, '1.5D', is no entry" in refusal("fit", path)
