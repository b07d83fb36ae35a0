"""From the names that the user gave to a reader for each file. Libraries load when needed."""

import codecs
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from eigenspace.data.files.arrays import NpyReader, open_npz
from eigenspace.data.files.head import OnlyHeaderError
from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.pipes import Pace
from eigenspace.data.files.reader import Reader
from eigenspace.data.files.streams import COMPRESSIONS, File, extension
from eigenspace.data.files.text import TextReader

_TEXT = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data"}
_PARQUET = {".parquet", ".pq"}
_ARROW = {".arrow", ".arrows", ".feather", ".ipc"}
_SHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_TABLES = _TEXT | _PARQUET | _ARROW | _SHEETS | {".npy", ".npz", ".mtx"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar", ".zst"}
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


def find_files(names: Sequence[str | os.PathLike[str]]) -> tuple[list[Path], list[str]]:
    """The files that paths, patterns and folders stand for, and notes on those passed over."""
    if not names:
        raise ValueError("Name at least one file to read.")
    files: dict[Path, Path] = {}  # each once, however often it is matched
    notes = []
    for name in (os.fspath(name) for name in names):
        exists = name == "-" or Path(name).exists()
        matches = [name] if exists else glob.glob(name, recursive=True)  # noqa: PTH207
        if not matches:
            raise FileNotFoundError(f"There is no file {name}.")
        for path in sorted(map(Path, matches), key=_natural_order):
            found, others = _contents(path) if path.is_dir() else ([path], [])
            for file in found:
                files.setdefault(file.resolve(), file)
            if others:
                notes.append(
                    f"{path}: passed over {len(others):,} other files, such as {others[0]}."
                )
    return list(files.values()), list(dict.fromkeys(notes))


def open_readers(
    paths: Sequence[Path], options: ReadOptions, pace: Pace, *, keep: bool
) -> list[Reader]:
    """With `keep`, a pipe is copied to a temporary file, so that it can be read again."""
    pictures = [path for path in paths if extension(path) in _IMAGES]
    if not pictures:
        return _open_tables(paths, _checked(options), pace, keep)
    if len(pictures) < len(paths):
        table = next(path for path in paths if extension(path) not in _IMAGES)
        raise ValueError(f"{pictures[0]} is a picture, and {table} is not. Pass one kind.")
    from eigenspace.data.files.images import ImageReader

    return [ImageReader(paths)]


def holds_data(path: Path) -> bool:
    """Whether its extension is one of data, and not of a model."""
    return extension(path) in (_TABLES | _IMAGES) - {".npz"}


def require_no_input(output: Path, inputs: Sequence[Path]) -> None:
    read = (Path("/dev/stdin") if str(path) == "-" else path for path in inputs)
    if output.is_file() and any(path.exists() and output.samefile(path) for path in read):
        raise ValueError(f"{output} is an input, and would be overwritten. Choose another name.")


def _open_tables(
    paths: Sequence[Path], options: ReadOptions, pace: Pace, keep: bool
) -> list[Reader]:
    readers, rowless = [], {}
    for path in paths:
        try:
            readers.append(_open(path, options, pace, keep))
        except OnlyHeaderError as error:
            rowless[f"{path}: passed over, as its one line holds no numbers."] = error
    if not readers:
        raise next(iter(rowless.values()))
    readers[0].notes = [*rowless, *readers[0].notes]
    return readers


def _open(path: Path, options: ReadOptions, pace: Pace, keep: bool) -> Reader:
    file, kind = File.at(path), extension(path)
    if file.size == 0:
        raise ValueError(f"{path} is empty.")
    if kind in _ARCHIVES:
        raise ValueError(f"{path} is an archive. Unpack it, and pass the files in it.")
    if kind == ".mtx":
        from eigenspace.data.files.market import open_matrix_market

        return open_matrix_market(path, options.encoding)
    if kind not in _TABLES - _TEXT:
        return TextReader(file.kept() if keep else file, options, pace)
    if file.size is None or path.suffix.lower() in COMPRESSIONS:
        raise ValueError(f"{path} cannot be read from start to end. Pass a plain {kind} file.")
    if kind in _SHEETS:
        from eigenspace.data.files.sheets import open_sheet

        return open_sheet(path, options)
    if kind in _PARQUET | _ARROW:
        from eigenspace.data.files.arrow import ArrowReader, ParquetReader

        return ParquetReader(path) if kind in _PARQUET else ArrowReader(path)
    return NpyReader(path) if kind == ".npy" else open_npz(path)


def _checked(options: ReadOptions) -> ReadOptions:
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator must be one character, tab or space. Got {separator!r}.")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','. Got {options.decimal!r}.")
    if isinstance(options.header, bool | str | float) or (options.header or 0) < 0:
        raise ValueError(f"--header must be a line number from 1, or 0. Got {options.header!r}.")
    try:
        "".encode(codecs.lookup(options.encoding).name)
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a known encoding.") from None
    return options._replace(separator=separator)


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The pictures in a folder, or else its tables of the commonest format; and the other files."""

    def is_hidden(path: Path) -> bool:
        steps = path.relative_to(folder).parts
        is_marker = path.name.startswith("_") and extension(path) not in _IMAGES | _TABLES
        return is_marker or any(step.startswith((".", "__", "~$")) for step in steps)

    files = [path for path in folder.rglob("*") if path.is_file() and not is_hidden(path)]
    files.sort(key=_natural_order)
    kinds = [_IMAGES, *({kind} for kind in sorted(_TABLES))]
    groups = ([path for path in files if extension(path) in kind] for kind in kinds)
    found = max(groups, key=len)
    if not found:
        raise ValueError(f"{folder} holds neither pictures nor tables.")
    return found, sorted(set(files) - set(found))


def _natural_order(path: Path) -> list[int | str]:
    """`part2` comes before `part10`."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [*(int(piece) if i % 2 else piece for i, piece in enumerate(pieces))]
