"""What a saved model may replace: another model, even a damaged one, or an empty file."""

import os
import zipfile
from pathlib import Path

_HEADER = "header.npy"
_FIRST_NAME_OFFSET = 30  # in a ZIP file
_MOST_HEADER_BYTES = 1 << 20


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse to save a model over anything else. Data is often named `.npz` too."""
    target = Path(path)
    if target.is_file() and target.stat().st_size and not _is_model(target):
        raise FileExistsError(
            f"{path} exists and is not an eigenspace model, so it was not replaced. "
            "Choose another name, or delete it first."
        )


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_HEADER) as header:
            text = header.read(_MOST_HEADER_BYTES).replace(b"\0", b"")  # NumPy stores UTF-32
        return b'"format": "eigenspace"' in text
    except Exception:  # damage shows as an error of any kind, and a model starts with its header
        with path.open("rb") as file:
            start = file.read(_FIRST_NAME_OFFSET + len(_HEADER))
        return start.startswith(b"PK") and start.endswith(_HEADER.encode())
