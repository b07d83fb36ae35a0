"""Differences between PyTorch, CuPy and the host that the array API does not cover.

Neither library is imported unless a device is requested by name: a caller who passes one of their
arrays has imported it already.
"""

import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from eigenspace.backend.threads import map_reduce, split, thread_budget
from eigenspace.parameters import argument

HOST = "cpu"
_NUMPY = np.ndarray | np.generic
_MOST_COPYING_THREADS = 4  # enough to saturate the bus
_HUGE_PAGES = 1 << 22  # bytes from which NumPy uses them, which halves the time of a download
_COPYING = threading.Lock()  # a PyTorch stream supports only one `with` block at a time
# Out-of-memory messages from the driver, cuBLAS and cuSOLVER, not from the library's allocator.
_OUT_OF_MEMORY = re.compile(
    "CUDA error: out of memory|cudaErrorMemoryAllocation|_STATUS_ALLOC_FAILED"
)

Function = TypeVar("Function", bound=Callable[..., Any])


def _is(x: object, module: str, kind: str) -> bool:
    return isinstance(x, getattr(sys.modules.get(module), kind, ()))


def _is_torch(x: object) -> bool:
    return _is(x, "torch", "Tensor")


def _is_cupy(x: object) -> bool:
    return _is(x, "cupy", "ndarray")


def is_foreign(x: object) -> bool:
    """Whether `x` is a non-NumPy array to compute on directly. JAX and Dask arrays are not."""
    if isinstance(x, _NUMPY) or _is(x, "dask.array", "Array"):
        return False
    if not hasattr(x, "__array_namespace__"):
        return _is_torch(x) or _is_cupy(x)
    from array_api_compat import is_writeable_array

    return bool(is_writeable_array(x))


def device_of(x: Any) -> str:
    """The device name, such as "cpu" or "cuda:1"."""
    if type(x) is np.ndarray:
        return HOST
    return f"cuda:{x.device.id}" if _is_cupy(x) else str(x.device) if _is_torch(x) else HOST


def on_gpu(x: Any) -> bool:
    return type(x) is not np.ndarray and device_of(x) != HOST


def require_same_device(what: str, x: Any, other: str, y: Any) -> None:
    if device_of(x) != device_of(y):
        raise ValueError(
            f"Mixed devices: {what} is on {device_of(x)}, and {other} on {device_of(y)}. "
            "Move one to the other's device."
        )


def usable(x: Any) -> Any:
    """A caller's array, detached from autograd. Raises if its layout or device is unsupported."""
    if _is_cupy(x) and x.device.id != (current := sys.modules["cupy"].cuda.Device().id):
        raise ValueError(
            f"Mixed devices: the array is on {device_of(x)}, and CuPy works on cuda:{current}. "
            "Make the call inside `with X.device:`."
        )
    if not _is_torch(x):
        return x
    if x.layout != sys.modules["torch"].strided or x.is_quantized or x.is_nested:
        raise ValueError(
            "The tensor is sparse, nested or quantized. Pass a plain one, or a SciPy sparse matrix."
        )
    _require_arithmetic(x.device)
    lacks_arithmetic = x.is_floating_point() and x.itemsize == 1
    return x.detach().bfloat16() if lacks_arithmetic else x.detach()


def _require_arithmetic(device: Any) -> None:
    if lack := {"meta": "values", "mps": "float64"}.get(device.type):
        raise ValueError(f"The {device.type} device has no {lack}. Use the CPU or a CUDA device.")


def numpy_view(x: Any) -> Any:
    """A NumPy view of `x` if it is a CPU tensor with a NumPy dtype, or else None."""
    if type(x) is np.ndarray:
        return None
    if not _is_torch(x) or on_gpu(x) or x.dtype == sys.modules["torch"].bfloat16:
        return None
    return np.from_dlpack(x.resolve_neg())  # `x.numpy()` would make the tensor non-resizable


def download(x: Any) -> Any:
    """A PyTorch, CuPy or other array as a NumPy array of the same dtype."""
    if _is_torch(x) and x.is_cuda and x.nbytes >= _HUGE_PAGES and x.is_contiguous():
        out = np.empty(x.shape, str(x.dtype).removeprefix("torch."))
        sys.modules["torch"].from_numpy(out).copy_(x)
        return out
    if _is_torch(x):
        return x.cpu().numpy(force=True)
    return x.get() if _is_cupy(x) else np.from_dlpack(x, device="cpu")


def gpu_memory(x: Any) -> int:
    """The total memory, in bytes, of the GPU that holds `x`."""
    if _is_cupy(x):
        return int(x.device.mem_info[1])
    return int(sys.modules["torch"].get_device_module(x.device).mem_get_info(x.device)[1])


def rounds_float32(x: Any) -> bool:
    """Whether the user's settings let a float32 product with `x` run in TF32 or bfloat16."""
    if _is_cupy(x):
        return os.environ.get("CUPY_TF32", "0") not in ("", "0")
    if not _is_torch(x):
        return False
    torch = sys.modules["torch"]
    backend = torch.backends.cuda if on_gpu(x) else torch.backends.mkldnn
    is_lowered = backend.matmul.fp32_precision not in ("none", "ieee")
    return is_lowered or bool(torch.is_autocast_enabled(x.device.type))


def decompose(xp: Any, name: str, matrix: Any, **options: Any) -> Any:
    """`xp.linalg.svd` or `eigh`, as accurate and as strictly checked on a GPU as in LAPACK."""
    function = getattr(xp.linalg, name)
    if _is_cupy(matrix):  # by default it ignores cuSOLVER's report of a failure
        with sys.modules["cupyx"].errstate(linalg="raise"):
            return function(matrix, **options)
    if name == "svd" and _is_torch(matrix) and matrix.is_cuda:
        options["driver"] = "gesvd"  # the default loses accuracy on ill-conditioned matrices
    return function(matrix, **options)


def translate_gpu_oom(function: Function) -> Function:
    """Wrap `function` so that any library's GPU out-of-memory error becomes one MemoryError."""

    @functools.wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except (RuntimeError, MemoryError) as error:
            kinds = (("torch", "OutOfMemoryError"), ("cupy.cuda.memory", "OutOfMemoryError"))
            if not (any(_is(error, *kind) for kind in kinds) or _OUT_OF_MEMORY.search(str(error))):
                raise
        # Raised outside `except`, so that the old traceback and its arrays can be freed.
        raise MemoryError(
            "The GPU is out of memory. Free some, ask for fewer components, or keep the data on "
            f"the host and pass {argument('device', 'cuda')}, which sends it through in blocks."
        )

    return cast(Function, run)


@translate_gpu_oom
def open_gpu(name: object) -> Any:
    """An empty tensor on the device of that name."""
    try:
        import torch
    except ImportError:
        raise ValueError(
            f"{argument('device', str(name))} needs PyTorch. Install eigenspace with the extra "
            "[gpu], or leave the device out."
        ) from None
    try:
        device = torch.device(str(name))
        _require_arithmetic(device)
        driver = torch.get_device_module(device)
    except RuntimeError:
        raise ValueError(
            f"{argument('device', str(name))} is no device. Pass 'cuda', 'cuda:1' or the like, or "
            "'cpu'."
        ) from None
    if (count := driver.device_count() if driver.is_available() else 0) <= (device.index or 0):
        raise ValueError(
            f"{argument('device', str(name))} asks for a GPU, and PyTorch {torch.__version__} "
            f"finds {f'only {count}' if count else 'none'}. Leave the device out to use the CPU."
        )
    return torch.empty(0, device=device)


@functools.cache
def _copy_stream(device: Any) -> Any:
    """One stream per device: PyTorch reuses freed memory only on the stream that allocated it."""
    return sys.modules["torch"].Stream(device)


@translate_gpu_oom
def uploader(prototype: Any) -> Callable[[Any], Any]:
    """NumPy rows ↦ a tensor on the device of `prototype`. It may run on a background thread."""
    torch, device = sys.modules["torch"], prototype.device
    arithmetic, copies = torch.accelerator.current_stream(device), _copy_stream(device)

    @translate_gpu_oom
    def upload(rows: Any) -> Any:
        # Dtypes that PyTorch cannot compute in, such as uint16 or long double, become float64.
        dtype = getattr(torch, rows.dtype.name if rows.dtype.char in "?bBhilqef" else "float64")
        # Only a copy from pinned memory can overlap with computation.
        staged = torch.empty(rows.shape, dtype=dtype, device=HOST, pin_memory=device.type == "cuda")
        target, threads = staged.numpy(), min(thread_budget(), _MOST_COPYING_THREADS)
        chunks = split(len(rows), max(1, min(threads, rows.size >> 20)))
        map_reduce(lambda s: np.copyto(target[s], rows[s]), chunks, lambda *_: None, threads)
        with _COPYING, copies:
            moved = staged.to(device, non_blocking=True)
        copies.synchronize()
        moved.record_stream(arithmetic)  # or its memory could be reused before that stream reads it
        return moved

    return upload
