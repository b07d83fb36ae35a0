"""Atomic writes: a file or folder appears complete or not at all."""

import errno
import glob
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from eigenspace.io.paths import as_path, is_open_file, is_remote

_LONGEST_STEM = 50  # characters, so that a temporary file's name is never too long
_OPEN_FILES = Path("/proc/self/fd")
_WRITE_BITS = 0o222
_ON_WINDOWS = os.name == "nt"
_WAITS = [0.01 * 2**i for i in range(9)]  # seconds; five in all


@contextmanager
def atomic_write(name: Any) -> Iterator[BinaryIO]:
    """A file that replaces a path, keeping its permissions, once it has been synced to disk.

    For a URL, it is uploaded once it is whole. An open file is written as it is.
    """
    if is_open_file(name):
        yield name
        return
    if is_remote(path := as_path(name)):
        with _uploaded(path) as draft, draft.open("wb") as file:
            yield file
        return
    target = path.resolve()
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:  # a pipe or a device must not be replaced
            yield stream
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    require_writable(path)
    draft = _draft_of(target)
    try:
        with _named_in_errors(path), _draft_file(draft) as file:
            if target.exists():
                shutil.copymode(target, draft if draft.exists() else _alias(file))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not draft.exists():
                os.link(_alias(file), draft, src_dir_fd=file.fileno())  # follows the symlink
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A temporary folder that is renamed to `path` when done. It replaces only an empty folder."""
    target = path.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"Cannot write to {path}, which is not empty. Name a new folder.")
    if is_remote(path):
        with _uploaded(path) as draft:
            draft.mkdir()
            yield draft
        return
    require_writable(path)
    draft = _draft_of(target)
    draft.mkdir()
    try:
        with _named_in_errors(path):
            yield draft
        _replace(draft, target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _replace(draft: Path, target: Path) -> None:
    """Windows replaces no folder, and no file while a reader has it open."""
    if not _ON_WINDOWS:
        draft.replace(target)
        return
    if target.is_dir():
        target.rmdir()
    for wait in _WAITS:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(wait)
    raise PermissionError(f"Cannot replace {target}. Close the program that has it open.")


@contextmanager
def _uploaded(url: Any) -> Iterator[Path]:
    """A local name, whose file or folder is copied to `url` unless there is an error."""
    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, "draft"))
        try:
            for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
                url.fs.put_file(str(file), url.joinpath(*file.relative_to(draft).parts).path)
        except Exception as error:  # each protocol has its own errors
            raise OSError(f"Cannot write {url}: {error}") from None


def require_writable(path: Path) -> None:
    """Check the mode bits: a rename ignores them, and `os.access` always passes for root."""
    if is_remote(path) or not (path.is_file() or path.is_dir()):
        return
    if not (path.stat().st_mode & _WRITE_BITS and os.access(path, os.W_OK)):
        raise PermissionError(
            f"Cannot write {path}: it is read-only. Choose another name, or make it writable."
        )


def remove_drafts(target: Path) -> None:
    """Delete temporary files left by killed writers of `target`. No writer may still be running."""
    if len(target.name) < _LONGEST_STEM:
        for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
            draft.unlink(missing_ok=True)


def _draft_file(draft: Path) -> BinaryIO:
    """Open the temporary file, anonymously if possible, so that a kill leaves nothing behind."""
    if sys.platform == "linux" and _OPEN_FILES.exists():
        with suppress(OSError):  # not every file system supports O_TMPFILE
            return os.fdopen(os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return draft.open("xb")


def _alias(file: BinaryIO) -> Path:
    return _OPEN_FILES / str(file.fileno())


@contextmanager
def _named_in_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = os.fspath(path)
        raise


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:_LONGEST_STEM]}.{secrets.token_hex(4)}.tmp")
