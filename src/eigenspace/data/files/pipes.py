"""The bytes of a pipe, soon after they arrive."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator

FIRST_WAIT = 1.0  # seconds for which the first bytes wait for company
_TICK = 0.1  # seconds between looks at the clock
_LAST_CALL = 0.3  # seconds after a request to stop, for bytes that are already on their way
_MOST_PIECES = 128  # that wait in the queue, or are joined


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
