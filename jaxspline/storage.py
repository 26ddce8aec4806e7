"""Fits as files: an `.npz` archive of plain arrays, with versioned JSON that says how they fit together."""

import dataclasses
import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from . import bases
from .bases._frames import BSplineFrame, FormulaFrame
from .fitting.additive_result import AdditiveFit
from .fitting.effects import Effect, Linear
from .fitting.errors import FrameErrors
from .fitting.result import Fit
from .fitting.smoothing_spline import SmootherErrors
from .fitting.statistics import Regression, Scores
from .inputs import Labels
from .solvers.lasso import Path as LassoPath
from .solvers.penalties import Lasso, Ridge, Smooth
from .solvers.terms import Block
from .trees import build

# The names of these classes and their fields are the format. A change takes a new version and a migration.
VERSION = 1
_FAMILIES = [kind for kind in vars(bases).values() if isinstance(kind, type)]
_PARTS = [Fit, AdditiveFit, Effect, Linear, Block, Scores, Labels, LassoPath, Smooth, Ridge, Lasso]
_CLASSES = {
    kind.__name__: kind
    for kind in [*_FAMILIES, *_PARTS, BSplineFrame, FormulaFrame, FrameErrors, SmootherErrors]
}


def save(fit: Regression, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    header = {"format": "jaxspline", "version": VERSION, "fit": _encode(fit, arrays)}
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {path.parent}. Create it first.")
    # The file appears whole or not at all.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(draft := Path(folder, "fit"), "wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a `Fit` or an `AdditiveFit` that `save` wrote. Nothing in the file is executed."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            header = json.loads(archive["header"].tobytes())
            version = header["version"] if header["format"] == "jaxspline" else None
            fit = _decode(header["fit"], archive) if version == VERSION else None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            KeyError,
            TypeError,
            ValueError,
            NotImplementedError,
        ):
            version = fit = None
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format {version}, and this jaxspline reads up to {VERSION}. Upgrade jaxspline."
        )
    if not isinstance(fit, Regression):
        raise ValueError(
            f"{path} is not a saved jaxspline fit, or it is truncated or damaged. Save the fit again."
        )
    return fit


def _fields(kind: Any) -> list[str]:
    return (
        list(kind._fields) if hasattr(kind, "_fields") else [field.name for field in dataclasses.fields(kind)]
    )


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray | np.number):
        # One number is exact in JSON, and far quicker than an entry in the archive.
        if not value.shape and value.dtype == float and np.isfinite(value):
            return {"number": float(value)}
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if (kind := type(value)).__name__ in _CLASSES:
        return {
            "class": kind.__name__,
            "fields": {name: _encode(getattr(value, name), arrays) for name in _fields(kind)},
        }
    if isinstance(value, dict):
        return {"fields": {name: _encode(item, arrays) for name, item in value.items()}}
    return [_encode(item, arrays) for item in value] if isinstance(value, tuple) else value


def _decode(value: Any, archive: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, archive) for item in value)
    if not isinstance(value, dict):
        return value
    if "fields" not in value:
        return archive[value["array"]] if "array" in value else np.asarray(value["number"], float)
    fields = {name: _decode(item, archive) for name, item in value["fields"].items()}
    if "class" not in value:
        return fields
    kind = _CLASSES[value["class"]]
    fields = {name: fields[name] for name in _fields(kind)}
    return kind(**fields) if issubclass(kind, tuple) else build(kind, **fields)
