"""PCA on Spark: a `pyspark.ml` estimator and model, and online PCA for Structured Streaming."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("pyspark") is None:
    raise ImportError(
        "eigenspace.spark needs PySpark, which comes with the extra 'spark'. In a clone of "
        'eigenspace, run: pip install ".[spark]"'
    )

_VERSION = import_module("pyspark").__version__
if tuple(map(int, _VERSION.split(".")[:2])) < (3, 5):
    raise ImportError(f"eigenspace.spark needs PySpark 3.5 or newer, and this is {_VERSION}.")

if TYPE_CHECKING:
    from eigenspace.spark.estimator import PCA
    from eigenspace.spark.grouped import GroupedPCAModel
    from eigenspace.spark.model import PCAModel
    from eigenspace.spark.streaming import StreamingPCA

__all__ = ["PCA", "GroupedPCAModel", "PCAModel", "StreamingPCA"]

# Imported lazily: these import `pyspark.ml` and thus SciPy, which workers seldom need.
_MODULES = {
    "PCA": "estimator",
    "GroupedPCAModel": "grouped",
    "PCAModel": "model",
    "StreamingPCA": "streaming",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
