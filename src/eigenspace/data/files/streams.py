"""Files and pipes as runs of whole lines of UTF-8."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import queue
import shutil
import sys
import tempfile
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HEAD_BYTES = 1 << 18
LONGEST_LINE = 1 << 26
FIRST_WAIT = 1.0  # seconds for which the first rows of a pipe wait for company
_LATER_WAIT = 0.1
_CHUNK_BYTES = 1 << 23
_PIPE_BYTES = 1 << 16

COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_GZIP_START = b"\x1f\x8b"


class File(NamedTuple):
    name: str
    open: Callable[[], Any]
    size: int | None  # None for a pipe

    @classmethod
    def at(cls, path: Path) -> "File":
        if str(path) == "-":
            # A buffer of our own: at exit, Python aborts if a thread still waits on that of stdin.
            raw: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            return cls("standard input", lambda: io.BufferedReader(raw), None)
        size = path.stat().st_size if path.is_file() else None
        return cls(str(path), lambda: path.open("rb"), size)

    def kept(self) -> "File":
        """A pipe as a temporary file, which lasts as long as the result."""
        if self.size is not None:
            return self
        with self.open() as pipe, tempfile.NamedTemporaryFile(delete=False) as copy:
            file = File.at(Path(copy.name))
            weakref.finalize(file.open, Path(copy.name).unlink)
            shutil.copyfileobj(pipe, copy)
            return File(self.name, file.open, copy.tell())


@contextmanager
def unpacked(file: File) -> Iterator[Any]:
    """The bytes of a file that may be compressed. A pipe has no extension to tell by."""
    compression = COMPRESSIONS.get(Path(file.name).suffix.lower())
    try:
        with file.open() as stream:
            if compression in (None, gzip):
                compression = gzip if stream.peek(2)[:2] == _GZIP_START else None
            yield stream if compression is None else compression.open(stream)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise damaged(file.name, error) from None


def extension(path: Path) -> str:
    """In lower case, and without that of a compression."""
    name = Path(path.name.lower())
    return (Path(name.stem) if name.suffix in COMPRESSIONS else name).suffix


def damaged(name: str, error: Exception) -> ValueError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return ValueError(f"{name} is cut off or damaged ({cause}). Copy or export it again.")


def not_in_encoding(place: str, encoding: str) -> ValueError:
    return ValueError(
        f"{place} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or "
        "utf-16."
    )


def line_chunks(file: File, encoding: str) -> Generator[bytes, None, bool]:
    """Runs of lines that each end in a line feed. Those of a pipe come soon after they arrive.

    Returns whether the last line had no end of its own. It then comes alone.
    """
    pieces = _pieces(file) if file.size is not None else _arrivals(_pieces(file))
    if codecs.lookup(encoding).name != "utf-8":
        pieces = _recoded(pieces, encoding, file.name)
    rest, after_return = b"", False
    for piece in itertools.chain([next(pieces, b"").removeprefix(codecs.BOM_UTF8)], pieces):
        if after_return:
            piece = piece.removeprefix(b"\n")
        after_return = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = _with_line_feeds(piece)
        if cut := piece.rfind(b"\n") + 1:
            yield rest + piece[:cut]  # no copy, if the piece is whole lines
            rest = b""
        rest += piece[cut:]
        if len(rest) > LONGEST_LINE:
            raise ValueError(
                f"{file.name} has a line of over {LONGEST_LINE >> 20} MB, which is the limit. "
                "Save so wide a table as .npy."
            )
    if rest:
        yield rest + b"\n"
    return bool(rest)


def _with_line_feeds(piece: bytes) -> bytes:
    codes = np.frombuffer(piece, np.uint8)
    before_feeds = (codes[np.flatnonzero(codes[:-1] == ord("\r")) + 1] == ord("\n")).all()
    if before_feeds:  # removing one byte is several times faster than replacing two
        return piece.replace(b"\r", b"") + b"\n" * piece.endswith(b"\r")
    return piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _pieces(file: File) -> Iterator[bytes]:
    with unpacked(file) as stream:
        if file.size is None:
            yield from iter(lambda: stream.read1(_PIPE_BYTES), b"")
        else:
            yield stream.read(2 * HEAD_BYTES)
            yield from iter(lambda: stream.read(_next_length(stream)), b"")


def _next_length(stream: Any) -> int:
    """Where it costs nothing to look ahead, a piece ends with a line."""
    if not isinstance(stream, io.BufferedReader):
        return _CHUNK_BYTES
    start = stream.tell()
    stream.seek(start + _CHUNK_BYTES)
    rest_of_line = stream.readline(_CHUNK_BYTES)
    stream.seek(start)
    return _CHUNK_BYTES + len(rest_of_line)


def _arrivals(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Pieces joined until they are many, or the first of them has waited long enough."""
    arrived: queue.Queue[bytes | Exception] = queue.Queue(_CHUNK_BYTES // _PIPE_BYTES)

    def receive() -> None:
        try:
            for piece in pieces:
                arrived.put(piece)
            arrived.put(b"")
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=receive, daemon=True).start()
    wait, ended = FIRST_WAIT, False
    while not ended:
        joined, item, deadline = bytearray(), arrived.get(), time.monotonic() + wait
        while True:
            if isinstance(item, Exception):
                raise item
            joined += item
            ended, left = not item, deadline - time.monotonic()
            if ended or left <= 0 or len(joined) >= _CHUNK_BYTES:
                break
            try:
                item = arrived.get(timeout=left)
            except queue.Empty:
                break
        wait = _LATER_WAIT
        yield bytes(joined)


def _recoded(pieces: Iterator[bytes], encoding: str, name: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(pieces, encoding))
    except UnicodeError:
        raise not_in_encoding(name, encoding) from None
