"""The memory limit, and the check that refuses work exceeding it."""

import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from eigenspace.backend.arrays import Array
from eigenspace.backend.devices import gpu_memory, on_gpu

ALWAYS_FITS = 256 << 20
_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


@functools.cache
def memory_limit() -> int:
    """The bytes that the machine, container and `ulimit` allow. Free memory would vary by run."""
    import psutil

    limits = [psutil.virtual_memory().total, *_cgroup_limits()]
    if sys.platform == "linux":
        limits += [psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits() -> Iterator[int]:
    """The limits of this process's control group and of those above it, in cgroup v1 and v2."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group, name = Path(path.lstrip("/")), "limit_in_bytes" if controllers else "max"
        for folder in (group, *group.parents):  # a container may see only the top one
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((_CGROUPS / controllers / folder / f"memory.{name}").read_text())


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
