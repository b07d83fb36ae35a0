"""Each library and device that an array can live on, as far as this machine has it."""

from typing import NamedTuple

import array_api_strict
import numpy as np
import pytest
import torch
from pretend_gpu import DEVICE


class Home(NamedTuple):
    put: object  # a NumPy array ↦ an array that lives here
    get: object  # and back

    def holds(self, array):
        sample = self.put(np.zeros(1))
        return type(array) is type(sample) and array.device == sample.device


def _torch(device):
    return Home(lambda x: torch.tensor(x).to(device), lambda x: x.cpu().numpy())


def _strict():
    device, host = array_api_strict.Device("device1"), array_api_strict.Device("CPU_DEVICE")
    return Home(
        lambda x: array_api_strict.asarray(x, device=device),
        lambda x: np.from_dlpack(x.to_device(host)),
    )


def _cupy():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    return Home(cupy.asarray, cupy.asnumpy)


def on_cuda(*values):
    no_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
    return pytest.param(*values, marks=[pytest.mark.cuda, no_card])


HOMES = {
    "strict": _strict,
    "torch-cpu": lambda: _torch("cpu"),
    "torch-pretend": lambda: _torch(DEVICE),
    "torch-cuda": lambda: _torch("cuda"),
    "cupy": _cupy,
}
EVERY_HOME = ["strict", "torch-cpu", "torch-pretend", on_cuda("torch-cuda"), on_cuda("cupy")]
every_gpu = pytest.mark.parametrize("device", [DEVICE, on_cuda("cuda:0")])


class OnHost:
    """A fitted estimator's arrays, each checked to live at `home`, as NumPy arrays."""

    def __init__(self, estimator, home):
        self._estimator, self._home = estimator, home

    def __getattr__(self, name):
        value = getattr(self._estimator, name)
        if callable(value):
            return lambda X: self._fetched(value(self._home.put(X)))
        return self._fetched(value) if getattr(value, "ndim", 0) else value

    def _fetched(self, array):
        assert self._home.holds(array)
        return self._home.get(array)
