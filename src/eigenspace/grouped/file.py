"""`Groups` in the model file: one array for each field, with the keys along its first axis."""

from typing import Any

import numpy as np

from eigenspace.grouped.groups import Groups
from eigenspace.grouped.settings import GroupSettings
from eigenspace.models.file import Archive, schema_fields, schema_header
from eigenspace.models.registry import GROUPED
from eigenspace.sources.schema import Schema

_TOTALS = ("level", "n_dropped", "n_expired")


def pack_groups(
    groups: Groups, *, solved: bool = True, with_recent: bool = False, **more: Any
) -> Archive:
    """Only the state of a running stream is packed `with_recent`, as that holds rows."""
    if solved:
        groups.models()
    header = {
        "estimator": GROUPED,
        "parameters": groups.settings._asdict(),
        "settings": groups.settings._asdict(),  # a pickle drops the parameters
        **schema_header(groups.schema),
        "keys": groups.keys,
        "timed": groups.timed,
        **{name: getattr(groups, name) for name in _TOTALS},
        **more,
    }
    arrays = {name: np.array(field) for name, field in _fields(groups, with_recent).items()}
    return Archive(header, {**arrays, "clock": np.array(groups.clock)})


def unpack_groups(archive: Archive) -> Groups:
    header, arrays = archive
    schema = Schema(header["n_columns"], **schema_fields(header))
    groups = Groups(GroupSettings(**header["settings"]).checked(), schema, timed=header["timed"])
    groups.admit(header["keys"])
    for name, field in _fields(groups, "recent_flags" in arrays).items():
        if arrays[name].shape != field.shape:
            raise ValueError(f"{name!r} does not have the shape {field.shape}")
        field[...] = arrays[name]
    if not np.isfinite(groups.records["sums"]["scatter"]).all():
        raise ValueError("'sums_scatter' is not finite")
    groups.clock = float(arrays["clock"])
    vars(groups).update({name: header[name] for name in _TOTALS})
    return groups


def _fields(groups: Groups, with_recent: bool) -> dict[str, Any]:
    records = groups.records
    parts = ("sums", "model", *["recent"] * with_recent)
    nested = {
        f"{p}_{name}": records[p][name] for p in parts for name in records[p].dtype.names or ()
    }
    return nested | {name: records[name] for name in ("limits", "last", "is_solved")}
