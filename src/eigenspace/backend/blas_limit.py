"""The thread limit of BLAS, which several callers may lower at once.

In the OpenBLAS of NumPy's wheels the limit belongs to the process. In MKL, and in OpenBLAS built
with OpenMP, it belongs to each thread. Either way, the last holder to finish restores it.
"""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@functools.cache
def blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Uncontrolled:
    """Stands for a BLAS without a controller, such as Accelerate. It limits only our threads."""

    internal_api = "none"

    def __init__(self) -> None:
        names = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")
        values = (os.environ.get(name, "").partition(",")[0] for name in names)
        limits = [int(value) for value in values if value.isdecimal() and int(value)]
        self.num_threads = min([*limits, os.cpu_count() or 1])

    def set_num_threads(self, limit: int) -> None:
        self.num_threads = limit


def _is_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )


def _setting(library: Any) -> int:
    """What to set again afterwards. In MKL it is 0 while a thread follows the global limit."""
    if library.internal_api != "mkl":
        return library.num_threads
    library.set_num_threads(setting := library.set_num_threads(0))  # it returns the one before
    return setting


class _Limit:
    """The limit of some libraries, within one scope: the process or a thread."""

    def __init__(self, libraries: list[Any]):
        self._libraries = libraries
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        self._users_limit = 0
        self._users_settings: list[int] = []

    def current(self) -> int:
        return min(library.num_threads for library in self._libraries)

    def allowed(self) -> int:
        with self._lock:
            return self._users_limit if self._holders else self.current()

    def hold(self, holder: object, limit: int) -> None:
        with self._lock:
            if is_first := not self._holders:
                self._users_limit = self.current()
                self._users_settings = list(map(_setting, self._libraries))
            self._holders.add(holder)
            if is_first:
                self._set([limit] * len(self._libraries))

    def release(self, holder: object) -> None:
        with self._lock:
            is_last = self._holders == {holder}
            self._holders.discard(holder)
            if is_last:
                self._set(self._users_settings)

    def after_fork(self) -> None:
        """The child inherits the limit, but not the threads that would restore it."""
        if self._holders:
            self._set(self._users_settings)
        self._lock, self._holders = threading.RLock(), set()

    def _set(self, settings: list[int]) -> None:
        """threadpoolctl obeys only the thread that controls OpenBLAS, and here that one varies."""
        from threadpoolctl import OpenBLASController

        OpenBLASController.clear_controlling_thread(force=True)
        for library, setting in zip(self._libraries, settings, strict=True):
            library.set_num_threads(setting)
        OpenBLASController.clear_controlling_thread()


_of_process: dict[str, _Limit] = {}
_of_thread = threading.local()


def _limits() -> list[_Limit]:
    """Those that apply to this thread."""
    if not hasattr(_of_thread, "limits"):
        libraries = blas_libraries() or [_Uncontrolled()]
        own = list(filter(_is_per_thread, libraries))
        limits = [_Limit(own)] if own else []
        if shared := [library for library in libraries if library not in own]:
            limits.append(_of_process.setdefault("limit", _Limit(shared)))  # the first one stays
        _of_thread.limits = limits
    return _of_thread.limits


def _after_fork() -> None:
    if not blas_libraries.cache_info().currsize:  # no limit has been read or set
        return
    for limit in _limits():
        limit.after_fork()
    # OpenMP does not survive a fork: a product on several threads would hang or crash.
    for library in filter(_is_per_thread, blas_libraries()):
        library.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def allowed_threads() -> int:
    """The limit that the user or their environment set, whether or not it is lowered now."""
    return min(limit.allowed() for limit in _limits())


def spare_threads() -> int:
    """How many threads BLAS may use right now. In a worker, that is its part of the budget."""
    return min(limit.current() for limit in _limits())


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads. If another caller has set a limit, that one stays."""
    limits, holder = _limits(), object()
    try:  # starts here because Ctrl-C may arrive while the limit is being set
        for limit in limits:
            limit.hold(holder, count)
        yield
    finally:
        for limit in limits:
            limit.release(holder)
