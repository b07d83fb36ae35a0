"""The memory limit, and the check that refuses work exceeding it."""

import functools
import sys
from pathlib import Path

from eigenspace.backend.arrays import Array
from eigenspace.backend.devices import gpu_memory, on_gpu

ALWAYS_FITS = 256 << 20
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@functools.cache
def memory_limit() -> int:
    """The bytes that the machine, container and `ulimit` allow. Free memory would vary by run."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    if sys.platform == "linux":
        limits += [psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def memory_for(n_bytes: float, beside: Array | None = None) -> int:
    """The limit to compare `n_bytes` with. For small sizes, the system is not queried."""
    if n_bytes <= ALWAYS_FITS:
        return ALWAYS_FITS
    return gpu_memory(beside) if on_gpu(beside) else memory_limit()


def require_memory(n_bytes: float, what: str, advice: str, beside: Array | None = None) -> None:
    """Raise if `n_bytes` exceeds the memory of the device holding `beside`, or of the host."""
    if n_bytes > (limit := memory_for(n_bytes, beside)):
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB of {'GPU ' * on_gpu(beside)}memory, "
            f"and there are {limit / 2**30:,.1f} GiB. {advice}"
        )
