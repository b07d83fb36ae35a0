"""The page's data and its chart library, compressed and in Base64. `start.js` unpacks them."""

import base64
import dataclasses
import functools
import json
import zlib
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from eigenspace.analysis.table import Table
from eigenspace.report import marks
from eigenspace.report.marks import Chart, Cloud


class Packer:
    """Turns marks into JSON. Floats keep all their bits, and equal vectors are stored once."""

    def __init__(self, whole_names: Mapping[str, str]):
        self._whole_names = whole_names
        self._used_names: dict[str, str] = {}
        self._vectors: dict[bytes, int] = {}

    def pack(self, cloud: Cloud, charts: Sequence[Chart], tables: Sequence[Table]) -> str:
        pairs = enumerate(zip(cloud.names, cloud.short_names, strict=True))
        # The texts of the rows are many, and need no conversion.
        texts = {"names": cloud.names, "labels": cloud.labels, "skipped": cloud.skipped}
        rows = self._data(dataclasses.replace(cloud, names=(), labels=(), skipped=())) | texts
        rows["short_names"] = {row: short for row, (name, short) in pairs if short != name}
        content = {"cloud": rows, "charts": self._data(charts), "tables": self._data(tables)}
        colours = ("INK", "SOFT", "GREY", "RAMP", "DIVERGING", "ON_DARK")
        content["colours"] = {name: getattr(marks, name) for name in colours}
        content["whole_names"] = list(self._used_names.items())
        content["vectors"] = [base64.b64encode(vector).decode() for vector in self._vectors]
        text = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        return _packed(text.encode(errors="replace"))

    def _data(self, thing: Any) -> Any:
        """A mark gets the name of its class, and a matrix becomes a list of its columns."""
        if isinstance(thing, str):
            if thing in self._whole_names:
                self._used_names[thing] = self._whole_names[thing]
            return thing
        if dataclasses.is_dataclass(thing):
            fields = (field.name for field in dataclasses.fields(thing))
            own = {name: self._data(getattr(thing, name)) for name in fields}
            return {"type": type(thing).__name__, **own}
        if isinstance(thing, list | tuple):
            return list(map(self._data, thing))
        if not isinstance(thing, np.ndarray):
            return thing
        if thing.dtype.kind != "f":
            return thing.tolist()
        if thing.ndim == 2:
            return list(map(self._data, thing.T))
        cells = thing.astype("<f8").tobytes()
        return {"vector": self._vectors.setdefault(cells, len(self._vectors))}


@functools.cache
def packed_library() -> tuple[str, str]:
    """Plotly's script, packed and as it is. Importing its Python package would take longer."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("A report needs the package plotly. Install it with pip.")
    script = Path(spec.origin).with_name("package_data").joinpath("plotly.min.js").read_bytes()
    return _packed(script), script.decode()


def _packed(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()
