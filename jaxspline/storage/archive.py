"""Trees of JSON values and arrays, as `.npz` files. Nothing here knows what a tree means.

The entry `header` holds the tree as JSON, in which `{"array": name}` stands for another entry.
"""

import io
import json
import math
import os
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

Tree: TypeAlias = Mapping[str, "Tree"] | Sequence["Tree"] | np.ndarray | str | float | None

# What the readers of zip, npy and JSON raise on bad bytes. An entry flagged as encrypted is a RuntimeError.
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


class Damaged(Exception):
    """A file does not hold what its format promises."""


def write(tree: Tree, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all, with the permissions of any file that it replaces."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {path.parent}. Create it first.")
    arrays: dict[str, np.ndarray] = {}
    header = json.dumps(_set_arrays_aside(tree, arrays))
    arrays["header"] = np.frombuffer(header.encode(), np.uint8)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        with open(draft, "wb") as file:
            np.savez(file, **arrays)  # pyright: ignore[reportArgumentType]
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)


def read(file: BinaryIO) -> Tree:
    """The tree that was written, with lists for its tuples and Python's scalars for NumPy's."""
    file_size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as entries:

            def resolve(node: dict[str, Tree]) -> Tree:
                if node.keys() != {"array"}:
                    return node
                array = _read_array(entries, str(node["array"]), file_size)
                return array if array.ndim else array.item()

            header = _read_array(entries, "header", file_size)
            return json.loads(header.tobytes(), object_hook=resolve)
    except _READ_ERRORS as error:
        raise Damaged("The archive cannot be read.") from error


def _set_arrays_aside(tree: Tree, arrays: dict[str, np.ndarray]) -> Tree:
    """The tree as strict JSON holds it. Its arrays, and its infinities and NaNs, move into `arrays`."""
    if isinstance(tree, dict):
        return {key: _set_arrays_aside(item, arrays) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [_set_arrays_aside(item, arrays) for item in tree]
    if isinstance(tree, np.ndarray | np.generic) and not tree.ndim:
        tree = tree.item()
    if isinstance(tree, np.ndarray) or (isinstance(tree, float) and not math.isfinite(tree)):
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(tree)
        return {"array": name}
    return tree


def _read_array(entries: zipfile.ZipFile, name: str, file_size: int) -> np.ndarray:
    """Readers allocate the size that a file declares, so each is first held against the bytes that exist."""
    entry = entries.getinfo(f"{name}.npy")
    if entry.compress_size > file_size:
        raise Damaged(f"{name} is declared to be larger than the file.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged(f"{name} is not compressed as NumPy compresses.")
    content = entries.read(entry)
    stream = io.BytesIO(content)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise Damaged(f"{name} is not a plain array.")
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise Damaged(f"{name} does not hold the {shape} values that it declares.")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
