"""A PyTorch device whose memory is the host's, but which has the rules of a GPU.

Its tensors do not mix with those of the host or turn into NumPy arrays by themselves, and its
memory can run out. It keeps count of the traffic with the host.
"""

from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
DEVICE = "pretend:0"


@dataclass
class Card:
    memory: float = 2**33  # the bytes that one tensor may take
    uploaded: int = 0  # bytes
    downloaded: int = 0
    waits: int = 0
    launches: int = 0

    def reset(self):
        vars(self).update(vars(Card()))


card = Card()


class _Driver:
    is_initialized = is_available = staticmethod(lambda: True)
    _is_in_bad_fork = staticmethod(lambda: False)
    current_device = staticmethod(lambda: 0)
    device_count = staticmethod(lambda: 1)
    manual_seed_all = staticmethod(lambda seed: None)
    mem_get_info = staticmethod(lambda device: (card.memory, card.memory))


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cells, is_view=False):
        if cells.nbytes > card.memory and not is_view:
            raise torch.OutOfMemoryError("Out of memory on the pretend card.")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            cells.shape,
            cells.stride(),
            cells.storage_offset(),
            dtype=cells.dtype,
            device=DEVICE,
        )
        tensor.cells = cells
        return tensor

    def __repr__(self):
        return f"Pretend({self.cells})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        if operation is aten.record_stream.default:
            return None
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        strangers = [x for x in tensors if not isinstance(x, cls) and x.ndim]
        if strangers and operation is not aten.copy_.default:
            raise RuntimeError(f"{operation}: expected all tensors to be on the same device")
        leaves = torch.device(kwargs.get("device") or DEVICE).type == "cpu"
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        card.launches += not operation.is_view
        if (
            leaves
            or operation is aten._local_scalar_dense.default
            or args[0] is (strangers or [0])[0]
        ):
            card.waits += 1
            card.downloaded += args[0].nbytes
        elif strangers:
            card.uploaded += strangers[0].nbytes
        plain_args, plain_kwargs = tree_map_only(cls, lambda x: x.cells, (args, kwargs))
        result = operation(*plain_args, **plain_kwargs)
        if leaves or not any(isinstance(x, torch.Tensor) for x in tree_leaves(result)):
            return result
        if operation._schema.is_mutable:
            return kwargs.get("out", args[0])
        result = tree_map_only(torch.Tensor, lambda x: cls(x, operation.is_view), result)
        return return_and_correct_aliasing(operation, args, kwargs, result)


if not torch.cuda.is_available():  # PyTorch allows one kind of accelerator in a process
    _setup_privateuseone_for_python_backend("pretend", _Driver())


@torch.library.impl("aten::empty.memory_format", "PrivateUse1")
def _empty(size, dtype=None, memory_format=None, **_):
    return Pretend(torch.empty(size, dtype=dtype, memory_format=memory_format))


@torch.library.impl("aten::empty_strided", "PrivateUse1")
def _empty_strided(size, stride, dtype=None, **_):
    return Pretend(torch.empty_strided(size, stride, dtype=dtype))
