"""Polars waits forever in a process that was forked after its threads had started."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_POLARS_THREAD = re.compile(r"(polars|async-executor)-\d")
_started_in: set[int] = set()  # the processes, among this one and its ancestors, that ran them


def require_polars_threads(purpose: str) -> None:
    if _started_in and _started_in != {os.getpid()}:
        raise RuntimeError(
            f"{purpose} needs Polars, which would hang here: this process was forked from one that "
            "had used it. Start workers with multiprocessing.get_context('spawn') or 'forkserver'."
        )


def _look_for_threads() -> None:
    """Importing Polars starts none, and only their names tell that it has been used."""
    if "polars" in sys.modules:
        for name in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # the thread has ended
                if _POLARS_THREAD.match(name.read_text(errors="replace")):
                    _started_in.add(os.getpid())


if sys.platform == "linux":
    os.register_at_fork(before=_look_for_threads)
