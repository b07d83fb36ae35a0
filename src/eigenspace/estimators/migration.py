"""Opens pickles of format version 1, which name internal classes that have since moved."""

import os
import sys
import threading
from types import ModuleType
from typing import Any

import joblib

from eigenspace.kernel_pca.nystrom import LandmarkStream, LandmarkSummary, RowSummary
from eigenspace.kernel_pca.settings import KernelSettings
from eigenspace.kernels import functions, landmarks
from eigenspace.models import linear
from eigenspace.models.preimage import Decoder
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.online.settings import StreamSettings
from eigenspace.online.solve import WarmStart
from eigenspace.online.stream import Stream, StreamState
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.frame import Frame
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.schema import Schema
from eigenspace.summaries.columns import ColumnStatistics


class _OldLinearModel(linear.LinearModel):
    def __setstate__(self, state: dict[str, Any]) -> None:
        state["standardizer"], state["residual_spectrum"] = state.pop("units"), state.pop("tail")
        vars(self).update(state)
        object.__setattr__(self, "__class__", linear.LinearModel)


class _OldStream(Stream):
    def __setstate__(self, state: dict[str, Any]) -> None:
        state["schema"] = state.pop("columns")._replace(precision=state.pop("precision"))
        state["_state"], state["_lock"] = state.pop("_past"), threading.RLock()
        vars(self).update(state)
        object.__setattr__(self, "__class__", Stream)


# Named tuples are pickled by position, and have only gained fields with defaults.
_OLD_MODULES: dict[str, dict[str, Any]] = {
    "fitting.kernel_settings": {"KernelSettings": KernelSettings},
    "fitting.kernel_stream": {
        "LandmarkStream": LandmarkStream,
        "_Absorbed": LandmarkSummary,
        "_Survey": RowSummary,
    },
    "fitting.past": {"Columns": Schema, "Past": StreamState},
    "fitting.readout": {"Trail": WarmStart},
    "fitting.settings": {"Settings": Settings},
    "fitting.stream": {"Stream": _OldStream},
    "fitting.stream_settings": {"StreamSettings": StreamSettings},
    "kernels.frame": {"Frame": Frame},
    "kernels.landmarks": vars(landmarks) | {"Tally": landmarks.FeatureMoments},
    "kernels.products": vars(functions),
    "models.kernel_decoder": {"Decoder": Decoder},
    "models.linear": vars(linear) | {"LinearModel": _OldLinearModel},
    "models.tail": {"Tail": ResidualSpectrum},
    "summaries.marginals": {"Marginals": ColumnStatistics},
    "summaries.units": {"Units": Standardizer},
}
_lock = threading.Lock()


def migrate(path: str | os.PathLike[str]) -> Any:
    """What an old file of `pickle.dump` or `joblib.dump` holds, with today's estimators in it.

    Save or pickle the result again. Like any pickle, the file can run code: open only your own.
    """
    # joblib has no hook for finding classes, so the old modules exist while it reads.
    with _lock:
        names = [f"eigenspace.{name}" for name in _OLD_MODULES]
        current = {name: sys.modules[name] for name in names if name in sys.modules}
        for name, classes in zip(names, _OLD_MODULES.values(), strict=True):
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name]).update(classes)
        try:
            return joblib.load(path)
        finally:
            for name in names:
                del sys.modules[name]
            sys.modules.update(current)
