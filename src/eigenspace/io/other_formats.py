"""Recognizes other formats by their magic bytes, so that none is parsed as delimited text."""

import re

_TO_CSV = "Export its table as CSV or Parquet."
_RENAME = "Pass it as a file whose name ends in {}.".format
# The magic bytes, the name of the format, and advice for the user.
_FORMATS = [
    (
        rb"\x89HDF\r\n|MATLAB 7",
        "an HDF5 file",
        "End its name in .h5ad if it is AnnData, or in .nc if it is NetCDF. Otherwise open the "
        "dataset with h5py, and pass it to `fit` in Python.",
    ),
    (rb"MATLAB 5", "a MATLAB file", "Save its matrix as .npy or Parquet."),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _RENAME(".nc")),
    (rb"##fileformat=VCF|BCF\x02", "a VCF file", "Convert it to .bed with plink2 --make-bed."),
    (rb"\x6c\x1b\x01", "a PLINK file", _RENAME(".bed, beside its .bim and .fam")),
    (rb"(?i:(?:\s*%.*\n)*+\s*@relation\s)", "an ARFF file", _TO_CSV),
    (rb"\$FL[23]", "an SPSS file", _RENAME(".sav")),
    (rb".{40}ASCII SPSS PORT FILE", "a portable SPSS file", _RENAME(".por")),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00", "a Stata file", _RENAME(".dta")),
    (rb"\x00{12}\xc2\xea\x81\x60", "a SAS file", _RENAME(".sas7bdat")),
    (rb"HEADER RECORD\*{7}", "a SAS transport file", _RENAME(".xpt")),
    (rb"RD[AX][23]\n|X\n\x00\x00\x00", "an R data file", _TO_CSV),
    (
        rb'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*\[\s*\[',
        "a JSON or JSON Lines file",
        _RENAME(".jsonl, with one object on each line"),
    ),
    (rb"(?i:\s*<(\?xml|!doctype|html|table))", "an XML or HTML file", _TO_CSV),
    (rb"SQLite format 3", "an SQLite database", _TO_CSV),
    (rb"Obj\x01|ORC[\x00-\x1f]", "an Avro or ORC file", _TO_CSV),
    (rb"\x80[\x02-\x05]", "a pickle", _TO_CSV),
    (rb"%PDF-", "a PDF file", _TO_CSV),
    (rb"FEA1", "a file in version 1 of Feather", "Save it again in version 2, or as Parquet."),
    (rb"PAR1[\x00-\x1f]", "a Parquet file", _RENAME(".parquet")),
    (rb"ARROW1\x00", "an Arrow file", _RENAME(".arrow")),
    (rb"\x93NUMPY", "a NumPy array", _RENAME(".npy")),
    (rb"PK\x03\x04", "an archive or a workbook", "Unpack it, or give it its extension, as .xlsx."),
]
_ANY = b"|".join(b"(?P<_%d>%s)" % (i, start) for i, (start, _, _) in enumerate(_FORMATS))


def require_no_other_format(name: str, start: bytes) -> None:
    if found := re.match(_ANY, start.removeprefix(b"\xef\xbb\xbf")):
        _, kind, advice = _FORMATS[int(str(found.lastgroup)[1:])]
        raise ValueError(f"{name} is {kind}, which cannot be read as it is. {advice}")
