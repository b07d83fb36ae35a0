"""Reads files and pipes, compressed or not, as chunks of complete UTF-8 lines."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import math
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from eigenspace.io.other_formats import require_no_other_format
from eigenspace.io.paths import file_name, is_remote
from eigenspace.parameters import argument

FIRST_WAIT = 1.0  # how long to buffer the first rows before parsing, in seconds
_POLL_INTERVAL = 0.1  # polling interval, in seconds
_GRACE_PERIOD = 0.3  # seconds to keep reading after a stop request, for bytes in transit
_MOST_PIECES = 128  # in the queue, or joined into one chunk
HEAD_BYTES = 1 << 18
LONGEST_LINE = 1 << 26
_CHUNK_BYTES = 1 << 23
_PIECE_BYTES = 1 << 18  # so that decoding stays in the CPU cache
_PIPE_BYTES = 1 << 16

COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_GZIP_START = b"\x1f\x8b"


class Pace:
    """Lets the consumer of the rows control how long to wait for input, and stop it."""

    def __init__(self) -> None:
        self.meanwhile: Callable[[], None] = lambda: None  # called often while a pipe is idle
        self.wait = 0.1  # how long to buffer later rows, in seconds
        self.deadline = math.inf

    def stop(self) -> None:
        """End the input early. A signal handler may call this."""
        self.deadline = min(self.deadline, time.monotonic() + _GRACE_PERIOD)

    @property
    def stopped(self) -> bool:
        return self.deadline < math.inf


def arrivals(pieces: Iterator[bytes], pace: Pace) -> Iterator[bytes]:
    """Batch the pieces: yield when enough have arrived, or the first has waited long enough."""
    arrived: queue.Queue[bytes | Exception] = queue.Queue(_MOST_PIECES)

    def receive() -> None:
        try:
            for piece in pieces:
                arrived.put(piece)
                if time.monotonic() > pace.deadline:
                    break
            arrived.put(b"")
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=receive, daemon=True).start()
    held: list[bytes] = []
    is_first, due = True, math.inf
    while (now := time.monotonic()) < pace.deadline or not arrived.empty():
        if (now >= due and arrived.empty()) or len(held) == _MOST_PIECES:
            yield b"".join(held)
            held, is_first, due = [], False, math.inf
            continue
        try:
            piece = arrived.get(timeout=min(max(due - now, 0), _POLL_INTERVAL))
        except queue.Empty:
            pace.meanwhile()
            continue
        if isinstance(piece, Exception):
            yield b"".join(held)
            raise piece
        if not piece:
            break
        held.append(piece)
        due = min(due, time.monotonic() + (FIRST_WAIT if is_first else pace.wait))
    yield b"".join(held)


class File(NamedTuple):
    name: str
    open: Callable[[], Any]
    size: int | None  # None for a pipe

    @classmethod
    def at(cls, path: Path) -> "File":
        if str(path) == "-":
            # Use our own buffer: Python aborts at exit if a thread is blocked on stdin's.
            raw: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            return cls("standard input", lambda: io.BufferedReader(raw), None)
        if is_remote(path):  # fsspec's files cannot peek
            remote: Any = path
            return cls(str(path), lambda: io.BufferedReader(remote.open("rb")), path.stat().st_size)
        size = path.stat().st_size if path.is_file() else None
        return cls(str(path), lambda: path.open("rb"), size)

    def peeked(self) -> tuple["File", bytes]:
        """The same pipe, and its first bytes. This waits for some."""
        stream = self.open()
        return self._replace(open=lambda: stream), stream.peek(1)

    def kept(self) -> "File":
        """Copy a pipe to a temporary file, which lasts as long as the returned object."""
        if self.size is not None:
            return self
        copy = tempfile.TemporaryFile()  # noqa: SIM115

        def reopen() -> Any:
            os.lseek(copy.fileno(), 0, os.SEEK_SET)
            return os.fdopen(copy.fileno(), "rb", closefd=False)

        weakref.finalize(reopen, copy.close)
        with self.open() as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        return File(self.name, reopen, copy.tell())


@contextmanager
def _unpacked(file: File) -> Iterator[Any]:
    """Open a file that may be compressed. A pipe has no extension, so gzip is found by content."""
    compression = COMPRESSIONS.get(Path(file.name).suffix.lower())
    with reporting_damage(file.name), file.open() as stream:
        if compression in (None, gzip):
            compression = gzip if stream.peek(2)[:2] == _GZIP_START else None
        yield stream if compression is None else compression.open(stream)


def extension(path: Path) -> str:
    """The lower-case extension, ignoring a compression suffix."""
    name = Path(file_name(path).lower())
    return (Path(name.stem) if name.suffix in COMPRESSIONS else name).suffix


@contextmanager
def reporting_damage(name: object) -> Iterator[None]:
    """Report a library's errors as a corrupt file. Corruption can raise any exception type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError | PermissionError | FileNotFoundError):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ValueError(
            f"{name} is cut off or damaged ({cause}). Copy or export it again."
        ) from None


def not_in_encoding(place: str) -> ValueError:
    return ValueError(
        f"{place} is not text in the encoding that the file was read with. Name its encoding with "
        f"{argument('encoding')}, such as cp1252 or utf-16."
    )


def line_chunks(
    file: File,
    encoding: str | None,
    pace: Pace,
    on_open_end: Callable[[], None] = lambda: None,
    *,
    is_json: bool = False,
) -> Generator[bytes, None, None]:
    """Chunks of newline-terminated lines. From a pipe, lines are yielded soon after they arrive."""
    pieces = _pieces(file) if file.size is not None else arrivals(_pieces(file), pace)
    runs = _whole_lines(_texts(pieces, encoding, file.name, is_json), file.name, pace, on_open_end)
    return runs if file.size is None else _joined(runs)


def _pieces(file: File) -> Iterator[bytes]:
    with _unpacked(file) as stream:
        if file.size is None:
            yield from iter(lambda: stream.read1(_PIPE_BYTES), b"")
        else:
            yield from iter(lambda: stream.read(_PIECE_BYTES), b"")


def _texts(
    pieces: Iterator[bytes], encoding: str | None, name: str, is_json: bool
) -> Iterator[str]:
    """Decode like `io.TextIOWrapper`, which cannot return only what has arrived so far."""
    first = next(pieces, b"")
    if not is_json:
        require_no_other_format(name, first)
    characters = codecs.getincrementaldecoder(encoding or _encoding_of(first))("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    try:
        yield from map(decoder.decode, itertools.chain([first], pieces))
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise not_in_encoding(name) from None


def _encoding_of(start: bytes) -> str:
    """A table has too little text to distinguish code pages, so only one is tried."""
    if start.isascii() and b"\0" not in start:  # chardet takes a sixth of the time of a small fit
        return "utf-8"
    import chardet

    found = chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=len(start))["encoding"]
    return found or "utf-8"


def _whole_lines(
    texts: Iterator[str], name: str, pace: Pace, on_open_end: Callable[[], None]
) -> Generator[bytes, None, None]:
    """Undecodable bytes stay invalid, so that the parser can report their line."""
    rest, mark = bytearray(), codecs.BOM_UTF8
    for text in texts:
        lines, end, last = text.encode(errors="surrogatepass").rpartition(b"\n")
        if end:
            yield b"".join([rest, lines, end]).removeprefix(mark)
            rest, mark = bytearray(), b""
        rest += last
        if len(rest) > LONGEST_LINE:
            raise ValueError(
                f"{name} has a line of over {LONGEST_LINE >> 20} MB, which is the limit. "
                "Save so wide a table as .npy."
            )
    if rest and not pace.stopped:  # the sender may have been stopped too, in mid-line
        on_open_end()
        yield bytes(rest).removeprefix(mark) + b"\n"


def _joined(runs: Iterator[bytes]) -> Generator[bytes, None, None]:
    """Join into larger chunks. The first is only long enough to detect the table's layout."""
    held, room = [], HEAD_BYTES * 3 // 2
    for run in runs:
        held.append(run)
        if (room := room - len(run)) <= 0:
            chunk, held, room = b"".join(held), [], _CHUNK_BYTES
            yield chunk
    if held:
        yield b"".join(held)
