"""Atomic writes: a file or folder appears complete or not at all."""

import errno
import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_LONGEST_STEM = 50  # characters, so that a temporary file's name is never too long
_OPEN_FILES = Path("/proc/self/fd")
_WRITE_BITS = 0o222


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `path`, keeping its permissions, once it has been synced to disk."""
    target = Path(path).resolve()
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as stream:  # a pipe or a device must not be replaced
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
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A temporary folder that is renamed to `path` when done. It replaces only an empty folder."""
    target = path.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"Cannot write to {path}, which is not empty. Name a new folder.")
    require_writable(path)
    draft = _draft_of(target)
    draft.mkdir()
    try:
        with _named_in_errors(path):
            yield draft
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Check the mode bits: a rename ignores them, and `os.access` always passes for root."""
    target = Path(path)
    if not (target.is_file() or target.is_dir()):
        return
    if not (target.stat().st_mode & _WRITE_BITS and os.access(target, os.W_OK)):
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
