"""Timing, peak memory and tables, for every benchmark."""

import gc
import os
import platform
import statistics
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import threadpoolctl

# A child starts out with the peak memory of its parent, so a small process is put in between.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024e-6, file=sys.stderr)
sys.exit(bool(status))
"""


def best_time(function, repeats=5, patience=4.0, rest=0.2, filling=0.5):
    """The result and the best time after a warm-up. Quick calls repeat for `filling` seconds."""
    time.sleep(rest)  # the threads of whatever ran before go on spinning for a while
    started = time.perf_counter()
    result = function()
    first = time.perf_counter() - started
    if first > 2 * patience:
        return result, first
    times, deadline = [], time.perf_counter() + patience
    for _ in range(max(repeats, min(3000, int(filling / first)))):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
        if time.perf_counter() > deadline:
            break
    return result, min(times)


def cold_time(function, repeats=7, patience=0.7):
    """The result and the median time of calls that each follow 0.1 s of idling, as a user's do.

    There are at least three calls, unless one takes longer than `patience`.
    """
    times = []
    while len(times) < repeats and (sum if len(times) >= 3 else max)([0, *times]) < patience:
        time.sleep(0.1)
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return result, statistics.median_low(times)


def peak_megabytes(function):
    """How far the resident memory of this process rises during a call, sampled each millisecond."""
    gc.collect()
    _return_free_memory()
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        function()
        samples.append(process.memory_info().rss)
    finally:
        done.set()
        watcher.join()
    return (max(samples) - samples[0]) / 1e6


def process(*command, repeats=3):
    """The output, the best time and the highest peak of memory in MB."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    runs = [subprocess.run(launch, capture_output=True, check=True) for _ in range(repeats)]
    times, peaks = zip(*(map(float, run.stderr.split()[-2:]) for run in runs), strict=True)
    return runs[0].stdout, min(times), max(peaks)


def _return_free_memory():
    """Memory that glibc kept from an earlier call would hide what this one needs."""
    if platform.libc_ver()[0] == "glibc":
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def relative_error(found, expected):
    found = np.asarray(found, dtype=np.float64)
    if len(found) > len(expected):
        return np.inf
    return float(np.abs(found / expected[: len(found)] - 1).max())


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def print_machine():
    blas = next(i for i in threadpoolctl.threadpool_info() if "numpy" in i["filepath"])
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, NumPy {np.__version__}, "
        f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernels)\n"
    )


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
