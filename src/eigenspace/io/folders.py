"""Expands paths, glob patterns and folders into a list of files."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eigenspace.io.extras import requiring
from eigenspace.io.formats import IMAGES, TABLES, is_dataset
from eigenspace.io.paths import Copies, as_path, is_remote
from eigenspace.io.streams import extension, reporting_damage

_SAME_FORMAT = {".jpeg": ".jpg", ".tiff": ".tif"}
_OTHER_LOGS = {
    ".hoodie": "Hudi",
    "metadata/version-hint.text": "Iceberg",
    "metadata/*.avro": "Iceberg",
}


def find_files(names: Sequence[Any]) -> tuple[list[Path], list[str]]:
    """The matching files without duplicates, and notes on those that were skipped."""
    if not names:
        raise ValueError("Name at least one file to read.")
    files: dict[Path, Path] = {}
    notes = []
    for given in map(as_path, names):
        name, is_path = str(given), str(given) == "-" or given.exists()
        matches = [given] if is_path else _matches(given)
        shown = [path for path in matches if is_path or not _is_private(path, set(given.parts))]
        if not shown:
            raise FileNotFoundError(f"There is no file {name}.")
        others = sorted(set(matches) - set(shown))
        for path in sorted(shown, key=_natural_order):
            found, rest = (
                _contents(path) if path.is_dir() and not is_dataset(path) else ([path], [])
            )
            files |= {file.resolve(): file for file in found if file.resolve() not in files}
            others += rest
        if others := [path for path in others if _is_worth_a_note(path)]:
            notes.append(f"{name}: passed over {len(others):,} other files, such as {others[0]}.")
    is_one_file = len(names) == 1 and given.is_file()
    removed = set() if is_one_file else _removed_from_tables(list(files))
    if removed:
        notes.append(f"Passed over {len(removed):,} files that are no longer in their Delta table.")
    if len(removed) == len(files):
        raise ValueError(f"{names[0]} has no rows: all its files were removed from the table.")
    return [file for key, file in files.items() if key not in removed], list(dict.fromkeys(notes))


def _matches(pattern: Path) -> list[Path]:
    if not is_remote(pattern):
        return list(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    folder = next(up for up in pattern.parents if not glob.has_magic(str(up)))
    return list(folder.glob(str(pattern).removeprefix(str(folder)).lstrip("/")))


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files of the most common format in a folder tree, and the remaining files."""
    files = sorted((path for path in folder.rglob("*") if path.is_file()), key=_natural_order)
    steps = {path: path.relative_to(folder).parts for path in files}
    files = [p for p in files if not any(s.startswith((".", "__", "~$")) for s in steps[p])]
    kinds = {p: _SAME_FORMAT.get(extension(p), extension(p)) for p in files}
    kinds = {p: kind for p, kind in kinds.items() if not _is_private(Path(*steps[p]), set())}
    counts = Counter(sorted(kind for kind in kinds.values() if kind in IMAGES | TABLES))
    if not counts:
        raise ValueError(f"{folder} holds neither images nor tables.")
    commonest = max(counts, key=lambda kind: (counts[kind], kind in IMAGES))
    found = [path for path, kind in kinds.items() if kind == commonest]
    return found, [path for path in files if kinds.get(path) != commonest]


def _is_private(path: Path, named: set[str]) -> bool:
    """Spark and Arrow prefix unfinished output with `_`, but cameras name images `_DSC1.jpg`."""
    steps = path.parts[:-1] if extension(path) in IMAGES else path.parts
    return any(step.startswith("_") and step not in named for step in steps)


def _is_worth_a_note(path: Path) -> bool:
    is_marker = path.name.startswith("_") and extension(path) not in TABLES
    return path.is_file() and not is_marker and "_delta_log" not in path.parts


def _removed_from_tables(files: list[Path]) -> set[Path]:
    """Files that a table with a transaction log keeps only for its earlier versions."""
    tables = [path for path in files if extension(path) == ".parquet"]
    removed: set[Path] = set()
    for folder in {folder for path in tables for folder in path.parents}:
        for pattern, kind in _OTHER_LOGS.items():
            if (folder / pattern.partition("/")[0]).is_dir() and any(folder.glob(pattern)):
                raise ValueError(
                    f"{folder} is a table of {kind}, whose folder also holds removed rows. Export "
                    "its current rows as Parquet."
                )
        if (folder / "_delta_log").is_dir():
            removed |= {path for path in tables if folder in path.parents} - _live_files(folder)
    return removed


def _live_files(folder: Path) -> set[Path]:
    with requiring("delta", f"{folder} is a Delta table, whose folder also holds removed rows. It"):
        from deltalake import DeltaTable
    copies = Copies()  # of the log of a remote table
    with reporting_damage(folder / "_delta_log"):
        table = DeltaTable(root := copies.local(folder / "_delta_log").parent.resolve())
        settings, live = table.metadata().configuration, table.file_uris()
        has_deleted_rows = table.deletion_vectors().read_all().num_rows
    if has_deleted_rows or settings.get("delta.columnMapping.mode", "none") != "none":
        raise ValueError(
            f"{folder} is a Delta table with deletion vectors or mapped columns, so its files do "
            "not hold its rows as they are. Export its current rows as Parquet."
        )
    return {(folder / os.path.relpath(file, root)).resolve() for file in live}


def _natural_order(path: Path) -> list[int | str]:
    """`part2` comes before `part10`."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [*(int(piece) if i % 2 else piece for i, piece in enumerate(pieces))]
