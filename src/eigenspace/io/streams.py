"""Files and pipes as runs of whole lines of UTF-8."""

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

FIRST_WAIT = 1.0  # seconds for which the first bytes wait for company
_TICK = 0.1  # seconds between looks at the clock
_LAST_CALL = 0.3  # seconds after a request to stop, for bytes that are already on their way
_MOST_PIECES = 128  # that wait in the queue, or are joined
HEAD_BYTES = 1 << 18
LONGEST_LINE = 1 << 26
_CHUNK_BYTES = 1 << 23
_PIECE_BYTES = 1 << 18  # so that decoding works within the cache
_PIPE_BYTES = 1 << 16

COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_GZIP_START = b"\x1f\x8b"


class Pace:
    """The say that whoever reads rows has in the waiting for them."""

    def __init__(self) -> None:
        self.meanwhile: Callable[[], None] = lambda: None  # called often while a pipe is quiet
        self.wait = 0.1  # seconds for which later bytes wait for company
        self.deadline = math.inf

    def stop(self) -> None:
        """End the input early. A signal handler may call this."""
        self.deadline = min(self.deadline, time.monotonic() + _LAST_CALL)

    @property
    def stopped(self) -> bool:
        return self.deadline < math.inf


def arrivals(pieces: Iterator[bytes], pace: Pace) -> Iterator[bytes]:
    """The pieces, joined until they are many or the first has waited long enough."""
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
            piece = arrived.get(timeout=min(max(due - now, 0), _TICK))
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
            # A buffer of our own: at exit, Python aborts if a thread still waits on that of stdin.
            raw: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            return cls("standard input", lambda: io.BufferedReader(raw), None)
        size = path.stat().st_size if path.is_file() else None
        return cls(str(path), lambda: path.open("rb"), size)

    def kept(self) -> "File":
        """A pipe as a temporary file, which lasts as long as the result."""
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
    """The bytes of a file that may be compressed. A pipe has no extension to tell by."""
    compression = COMPRESSIONS.get(Path(file.name).suffix.lower())
    with reporting_damage(file.name), file.open() as stream:
        if compression in (None, gzip):
            compression = gzip if stream.peek(2)[:2] == _GZIP_START else None
        yield stream if compression is None else compression.open(stream)


def extension(path: Path) -> str:
    """In lower case, and without that of a compression."""
    name = Path(path.name.lower())
    return (Path(name.stem) if name.suffix in COMPRESSIONS else name).suffix


@contextmanager
def reporting_damage(name: object) -> Iterator[None]:
    """Around a library that reads a file. Damage shows there as an error of any kind."""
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
        "--encoding, such as cp1252 or utf-16."
    )


def line_chunks(
    file: File, encoding: str | None, pace: Pace, on_open_end: Callable[[], None] = lambda: None
) -> Generator[bytes, None, None]:
    """Runs of lines that each end in a line feed. Those of a pipe come soon after they arrive."""
    pieces = _pieces(file) if file.size is not None else arrivals(_pieces(file), pace)
    runs = _whole_lines(_texts(pieces, encoding, file.name), file.name, pace, on_open_end)
    return runs if file.size is None else _joined(runs)


def _pieces(file: File) -> Iterator[bytes]:
    with _unpacked(file) as stream:
        if file.size is None:
            yield from iter(lambda: stream.read1(_PIPE_BYTES), b"")
        else:
            yield from iter(lambda: stream.read(_PIECE_BYTES), b"")


def _texts(pieces: Iterator[bytes], encoding: str | None, name: str) -> Iterator[str]:
    """What `io.TextIOWrapper` would give, which cannot be asked for only what has arrived."""
    first = next(pieces, b"")
    require_no_other_format(name, first)
    characters = codecs.getincrementaldecoder(encoding or _encoding_of(first))("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    try:
        yield from map(decoder.decode, itertools.chain([first], pieces))
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise not_in_encoding(name) from None


def _encoding_of(start: bytes) -> str:
    """A table has too few words to tell one code page from another, so only one is tried."""
    if start.isascii() and b"\0" not in start:  # chardet takes a sixth of the time of a small fit
        return "utf-8"
    import chardet

    found = chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=len(start))["encoding"]
    return found or "utf-8"


def _whole_lines(
    texts: Iterator[str], name: str, pace: Pace, on_open_end: Callable[[], None]
) -> Generator[bytes, None, None]:
    """A byte that was no text stays invalid, so that whoever splits its line can tell the place."""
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
    if rest and not pace.stopped:  # what stopped us may have stopped the sender in mid-line
        on_open_end()
        yield bytes(rest).removeprefix(mark) + b"\n"


def _joined(runs: Iterator[bytes]) -> Generator[bytes, None, None]:
    """The first is only long enough to judge a table by."""
    held, room = [], HEAD_BYTES * 3 // 2
    for run in runs:
        held.append(run)
        if (room := room - len(run)) <= 0:
            chunk, held, room = b"".join(held), [], _CHUNK_BYTES
            yield chunk
    if held:
        yield b"".join(held)
