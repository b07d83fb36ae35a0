"""Picks a reader for each file by its extension. Libraries are imported on demand."""

import codecs
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from eigenspace.io.csv.reader import TextReader
from eigenspace.io.csv.sniff import OnlyHeaderError
from eigenspace.io.extras import requiring
from eigenspace.io.paths import Copies, is_remote
from eigenspace.io.reader import Reader
from eigenspace.io.streams import COMPRESSIONS, File, Pace, extension
from eigenspace.parameters import argument, parameter
from eigenspace.sources.lazy import ANNDATA, is_instance
from eigenspace.sources.read_options import ReadOptions

# For each extension: the module in this folder, its function that makes a `Reader` of a path and
# the read options, and the extra that the module needs.
_OPENERS = {
    kind: opener
    for kinds, *opener in [
        (".parquet .pq", "arrow", "open_parquet", ""),
        (".arrow .arrows .feather .ipc", "arrow", "open_arrow", ""),
        (".xlsx .xlsm .xlsb .xls .ods", "sheets", "open_sheet", ""),
        (".npy", "arrays", "open_npy", ""),
        (".npz", "arrays", "open_npz", ""),
        (".mtx", "market", "open_matrix_market", ""),
        (".jsonl .ndjson", "json_lines", "open_json_lines", ""),
        (".sav .zsav .por .dta .sas7bdat .xpt", "statistical", "open_statistical", "stats"),
        (".h5ad", "cells", "open_h5ad", "cells"),
        (".bed", "plink", "open_bed", ""),
        (".nc .nc4 .cdf", "netcdf", "open_netcdf", "fields"),
    ]
    for kind in kinds.split()
}
_TEXT = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data"}
_SEQUENTIAL = {".mtx", ".jsonl", ".ndjson"}  # like text, these may be compressed
_STREAMED = {*_TEXT, *_SEQUENTIAL, ".parquet", ".pq"}  # from a URL. Others are copied first.
_COMPANIONS = {".bed": (".bim", ".fam")}
IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
TABLES = {*_TEXT, *_OPENERS}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar", ".zst"}
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


def open_readers(
    paths: Sequence[Path], options: ReadOptions, pace: Pace, copies: Copies, *, keep: bool
) -> list[Reader]:
    """With `keep`, a pipe is copied to a temporary file, so that it can be read again."""
    images = [path for path in paths if extension(path) in IMAGES]
    if 0 < len(images) < len(paths):
        table = next(path for path in paths if extension(path) not in IMAGES)
        raise ValueError(f"{images[0]} is an image, and {table} is not. Pass one kind.")
    paths = [
        path
        if extension(path) in _STREAMED
        else copies.local(path, _COMPANIONS.get(extension(path), ()))
        for path in paths
    ]
    if images:
        from eigenspace.io.images import ImageReader

    readers = [ImageReader(paths)] if images else _open_tables(paths, _checked(options), pace, keep)
    for reader in readers:
        reader.copies = copies
    return list(readers)


def open_object(data: Any, options: ReadOptions) -> Reader:
    """A reader of an AnnData or of xarray's data, which know their labels as a file does."""
    if is_instance(data, ANNDATA):
        from eigenspace.io.cells import open_anndata

        return open_anndata(data, options)
    from eigenspace.io.netcdf import open_field

    return open_field(data, options)


def is_dataset(folder: Path) -> bool:
    """Whether the files of a folder belong together, as Cell Ranger's do."""
    n_kinds = sum(
        any(folder.glob(f"*{name}*")) for name in ("barcodes.tsv", "features.tsv", "genes.tsv")
    )
    return n_kinds + any(folder.glob("*matrix.mtx*")) > 1


def holds_data(path: Path) -> bool:
    """Whether the extension is that of a data file rather than a model file."""
    return extension(path) in (TABLES | IMAGES) - {".npz"}


def require_no_input(output: Path, inputs: Sequence[Path]) -> None:
    def is_output(path: Path) -> bool:
        if is_remote(path) or is_remote(output):
            return str(path) == str(output)
        path = Path("/dev/stdin") if str(path) == "-" else path
        return path.exists() and output.samefile(path)

    if output.is_file() and any(map(is_output, inputs)):
        raise ValueError(f"{output} is an input, and would be overwritten. Choose another name.")


def _open_tables(
    paths: Sequence[Path], options: ReadOptions, pace: Pace, keep: bool
) -> list[Reader]:
    from eigenspace.io.partitions import with_partitions

    readers, rowless = {}, {}
    for path in paths:
        try:
            readers[path] = _open(path, options, pace, keep)
        except OnlyHeaderError as error:
            rowless[f"{path}: passed over, as its one line holds no numbers."] = error
    if not readers:
        raise next(iter(rowless.values()))
    if len(readers) > 1 and all(reader.grid for reader in readers.values()):
        from eigenspace.io.netcdf import with_one_mask

        return with_one_mask(list(readers.values()))
    # Spark writes parts without rows, in which a column of vectors has no width.
    readers = {p: r for p, r in readers.items() if r.n_rows or not r.rereadable} or readers
    first = next(iter(readers.values()))
    first.notes = [*rowless, *first.notes]
    return list(readers.values()) if options.transpose else with_partitions(readers)


def _open(path: Path, options: ReadOptions, pace: Pace, keep: bool) -> Reader:
    if path.is_dir():
        from eigenspace.io.tenx import open_tenx

        return open_tenx(path, options)
    file, kind = File.at(path), extension(path)
    if file.size == 0:
        raise ValueError(f"{path} is empty.")
    if kind in _ARCHIVES:
        raise ValueError(f"{path} is an archive. Unpack it, and pass the files in it.")
    if file.size is None and kind not in _OPENERS:
        file, start = file.peeked()
        if start.lstrip().startswith(b"{"):
            from eigenspace.io.json_lines import JsonLinesReader

            return JsonLinesReader(file.kept() if keep else file, options, pace)
    if kind not in _OPENERS:
        return TextReader(file.kept() if keep else file, options, pace)
    if kind not in _SEQUENTIAL and (file.size is None or path.suffix.lower() in COMPRESSIONS):
        raise ValueError(f"{path} cannot be read from start to end. Pass a plain {kind} file.")
    module, function, extra = _OPENERS[kind]
    with requiring(extra, f"Reading {path}") if extra else nullcontext():
        return getattr(import_module(f"eigenspace.io.{module}"), function)(path, options)


def _checked(options: ReadOptions) -> ReadOptions:
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(
            f"{parameter('separator')} must be one character, tab or space. Got {separator!r}."
        )
    if options.keep_totals and options.drop_totals:
        raise ValueError(
            f"{parameter('keep_totals')} and {parameter('drop_totals')} contradict each other. "
            "Pass one."
        )
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"{parameter('decimal')} must be '.' or ','. Got {options.decimal!r}.")
    if isinstance(options.header, bool | str | float) or (options.header or 0) < 0:
        raise ValueError(
            f"{parameter('header')} must be a line number from 1, or 0. Got {options.header!r}."
        )
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise ValueError(
            f"{argument('encoding', options.encoding)} is not a known encoding."
        ) from None
    return options._replace(separator=separator)
