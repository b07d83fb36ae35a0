"""Names of files: local paths, and URLs through fsspec. The CLI imports this before NumPy."""

import functools
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_PIECE_BYTES = 1 << 22
_MAGIC = {b"PAR1": ".parquet", b"ARRO": ".arrow", b"\x93NUM": ".npy"}


def as_path(name: Any) -> Path:
    """A `Path`, or for a URL a `UPath`, which has the same methods."""
    if is_remote(name):
        return name
    if not (isinstance(name, str) and _URL.match(name)):
        return Path(name)
    from upath import UPath

    try:
        (path := UPath(name)).exists()
    except Exception as error:  # each protocol has its own errors
        raise OSError(f"Cannot reach {name}: {error}") from None
    return path if is_remote(path) else Path(path)  # type: ignore[arg-type,return-value]


def is_remote(path: object) -> bool:
    return hasattr(path, "storage_options") and not isinstance(path, os.PathLike)


def is_open_file(name: object) -> bool:
    return hasattr(name, "seekable")


def file_name(path: Path) -> str:
    """Without the query of a URL, which may hold a secret."""
    return re.sub(r"\?.*", "", str(path)).rpartition("/")[2] if is_remote(path) else path.name


class Copies:
    """Local copies, for libraries that need a file name. They last as long as this object."""

    @functools.cached_property
    def _folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="eigenspace-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def local(self, path: Path, beside: Iterable[str] = ()) -> Path:
        """A file or folder on this machine, with its companions of the suffixes `beside`."""
        if not is_remote(path):
            return path
        for companion in filter(lambda p: p.is_file(), map(path.with_suffix, beside)):
            self.local(companion)
        # The folders keep equal names apart, and may be partition keys.
        steps = re.split(r"[/\\:]", re.sub(r"//[^/]*@|\?.*", "/", str(path)))
        target = self._folder.joinpath(*(step for step in steps if step.strip(".")))
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            for child in path.iterdir():
                self.local(child)
        else:
            with path.open("rb") as file, target.open("wb") as copy:
                shutil.copyfileobj(file, copy, _PIECE_BYTES)
        return target

    def of_open_file(self, file: Any) -> Path:
        """The rest of an open file. Its name, or else its first bytes, tell its format."""
        if isinstance(start := file.read(4), str):
            raise TypeError("The file is open as text. Open it as bytes, with the mode 'rb'.")
        given = getattr(file, "name", None) or getattr(file, "path", None)
        name = Path(given).name if isinstance(given, str | Path) else "file" + _MAGIC.get(start, "")
        if type(file).__module__ in ("gzip", "bz2", "lzma"):
            name = re.sub(r"(?i)\.(gz|bz2|xz)$", "", name)
        with (target := Path(tempfile.mkdtemp(dir=self._folder), name)).open("wb") as copy:
            copy.write(start)
            shutil.copyfileobj(file, copy, _PIECE_BYTES)
        return target
