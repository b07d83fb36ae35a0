"""Recognizes unsupported formats by their magic bytes, so that none is parsed as delimited text."""

import re

_TO_CSV = "Export its table as CSV or Parquet."
# The magic bytes, the name of the format, and advice for the user.
_FORMATS = [
    (rb"\x89HDF\r\n|MATLAB [57]", "an HDF5 or MATLAB file", "Save its matrix as .npy or Parquet."),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", "Save its matrix as .npy or Parquet."),
    (rb"##fileformat=VCF|BCF\x02", "a VCF file", "Export the genotypes as a table of numbers."),
    (rb"\x6c\x1b\x01", "a PLINK file", "Export the genotypes as a table of numbers."),
    (rb"(?i:(?:\s*%.*\n)*+\s*@relation\s)", "an ARFF file", _TO_CSV),
    (rb"\$FL[23]", "an SPSS file", _TO_CSV),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00", "a Stata file", _TO_CSV),
    (rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _TO_CSV),
    (rb"RD[AX][23]\n|X\n\x00\x00\x00", "an R data file", _TO_CSV),
    (rb'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*\[\s*\[', "a JSON or JSON Lines file", _TO_CSV),
    (rb"(?i:\s*<(\?xml|!doctype|html|table))", "an XML or HTML file", _TO_CSV),
    (rb"SQLite format 3", "an SQLite database", _TO_CSV),
    (rb"Obj\x01|ORC[\x00-\x1f]", "an Avro or ORC file", _TO_CSV),
    (rb"\x80[\x02-\x05]", "a pickle", _TO_CSV),
    (rb"%PDF-", "a PDF file", _TO_CSV),
    (rb"FEA1", "a file in version 1 of Feather", "Save it again in version 2, or as Parquet."),
    (rb"PAR1[\x00-\x1f]", "a Parquet file", "Pass it as a file whose name ends in .parquet."),
    (rb"ARROW1\x00", "an Arrow file", "Pass it as a file whose name ends in .arrow."),
    (rb"\x93NUMPY", "a NumPy array", "Pass it as a file whose name ends in .npy."),
    (rb"PK\x03\x04", "an archive or a workbook", "Unpack it, or give it its extension, as .xlsx."),
]
_ANY = b"|".join(b"(?P<_%d>%s)" % (i, start) for i, (start, _, _) in enumerate(_FORMATS))


def require_no_other_format(name: str, start: bytes) -> None:
    if found := re.match(_ANY, start.removeprefix(b"\xef\xbb\xbf")):
        _, kind, advice = _FORMATS[int(str(found.lastgroup)[1:])]
        raise ValueError(f"{name} is {kind}, which cannot be read as it is. {advice}")
