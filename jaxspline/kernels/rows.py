"""Passes over rows, in chunks that stay in cache.

Host rows are padded to a few fixed chunk sizes, so that a new n compiles nothing.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, double_precision, is_jax, jitted, pad, to_host

T = TypeVar("T")

MAX_BYTES = 8 * 2**30
_SMALL, _MEDIUM, _LARGE = 2**11, 2**15, 2**18
# How many values a chunk may hold, as output and as terms of a sum.
_MAPPED, _SUMMED = 2**19, 2**21
# A card has no cache to stay in, and each chunk costs it a few launches.
_SUMMED_ON_CARDS = 2**27
_ALIGNMENT = 64


def is_large(rows: int) -> bool:
    return rows > 8 * _SMALL


def map_rows(
    function: Callable[..., Array], parameters: Any, x: Any, tail: tuple[int, ...] = (), width: int = 1
) -> Array:
    """`function(parameters, x)` for a function that maps each x to an array of shape `tail`.

    x may be a tuple of columns, which are then passed one by one. `width` is as in `sum_rows`.
    """
    columns, outputs = x if isinstance(x, tuple) else (x,), max(1, math.prod(tail))
    rows, width = columns[0].size, max(width, outputs)
    if (size := rows * outputs * columns[0].dtype.itemsize) > MAX_BYTES and tail:
        raise ValueError(
            f"A result of {rows:,} by {outputs:,} values would take {size / 2**30:.1f} GiB, past the limit of "
            f"{MAX_BYTES // 2**30} GiB. Pass x in batches. Fits and splines never need this matrix."
        )
    if is_jax((columns, parameters)):
        return jitted(function)(parameters, *columns)
    # XLA's large outputs are bound by page faults; NumPy's use huge pages.
    out, compiled = np.empty((rows, *tail)), jitted(function)
    chunks = _chunks(tuple(column.ravel() for column in columns), _chunk_size(rows, _MAPPED // width))
    with double_precision():
        parameters = jax.device_put(parameters) if rows * width > 8 * _MAPPED else parameters
        for places, result in _ahead((places, compiled(parameters, *part)) for places, _, part in chunks):
            values = np.asarray(result)
            for place in places:
                out[place], values = np.split(values, [place.stop - place.start])
    return out.reshape(columns[0].shape + tail)


def sum_rows(
    function: Callable[..., T], parameters: Any, columns: tuple[Any, ...], width: int = 16, **static: Any
) -> T:
    """The sum over chunks of `function(parameters, real, *chunk)`, where `real` is false on padding.

    Device rows with host parameters are summed on their device in float64, and only the sums come back.
    `width` is about how many values the function holds for each row.
    """
    rows, static = len(columns[0]), static | {"function": function}
    if is_jax(parameters):
        return _across_devices(parameters, columns, width=width, **static)
    with double_precision():
        if is_jax(columns):
            return to_host(
                jitted(_across_devices, ("width", *static))(parameters, columns, width=width, **static)
            )
        compiled, size = jitted(_chunk, tuple(static)), _chunk_size(rows, _SUMMED // width)
        parts = _ahead(
            compiled(parameters, count, part, **static) for _, count, part in _chunks(columns, size)
        )
        total = to_host(next(parts))
        for part in parts:
            total = jax.tree.map(np.add, total, to_host(part))
        return total


def _chunk_size(rows: int, most: int) -> int:
    size = _SMALL if not is_large(rows) else _MEDIUM if rows < 12 * _MEDIUM else _LARGE
    return min(size, 1 << max(most, 1).bit_length() - 1)


def _chunk(parameters: Any, count: Any, columns: Any, *, function: Callable[..., T], **static: Any) -> T:
    return function(parameters, jnp.arange(len(columns[0]), dtype=jnp.int32) < count, *columns, **static)


def _across_devices(parameters: Any, columns: Any, *, width: int, **static: Any) -> Any:
    """Sharded rows are summed where they lie, and only the sums are exchanged."""
    scan = partial(
        _scan, most=(_SUMMED if jax.default_backend() == "cpu" else _SUMMED_ON_CARDS) // width, **static
    )
    sharding = max(
        (jax.typeof(column).sharding for column in jax.tree.leaves(columns)), key=lambda s: s.mesh.size
    )
    mesh = sharding.mesh
    # Automatic axes do not say which of them hold the rows, so all of them do.
    axes = sharding.spec[0] if mesh.explicit_axes else mesh.auto_axes
    if not axes or mesh.size == 1 or (not mesh.explicit_axes and len(columns[0]) % mesh.size):
        return scan(parameters, columns)
    with jax.sharding.use_abstract_mesh(mesh):
        rows, whole = jax.P(axes), jax.P()
        columns = jax.reshard(columns, rows) if mesh.explicit_axes else columns
        local = jax.shard_map(
            lambda *args: jax.lax.psum(scan(*args), axes),
            mesh=mesh,
            in_specs=(whole, rows),
            out_specs=whole,
            check_vma=False,
        )
        return local(parameters, columns)


def _scan(parameters: Any, columns: Any, *, most: int, **static: Any) -> Any:
    rows = len(columns[0])
    chunks = max(1, -(-rows // most))
    size = max(1, -(-rows // chunks))
    stacked = jax.tree.map(lambda a: pad(a, chunks * size).reshape(chunks, size, *a.shape[1:]), columns)
    counts = np.minimum(size, rows - size * np.arange(chunks)).astype(np.int32)
    part = partial(_chunk, parameters, **static)
    first = counts[0], jax.tree.map(lambda a: a[0], stacked)
    if chunks == 1:
        return part(*first)

    def add(total: Any, step: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, part(*step)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(part, *first)), (counts, stacked))[0]


def _chunks(columns: tuple[Any, ...], size: int) -> Iterator[tuple[tuple[slice, ...], int, Any]]:
    """Each chunk's places among the rows, its count of real rows, and its columns.

    JAX copies host memory unless it is aligned, so whole chunks start at an aligned row. The rows before and
    after them share a padded chunk.
    """
    rows = len(columns[0])
    count = rows % size
    start = min(-columns[0].ctypes.data % _ALIGNMENT // 8, count)
    end = start + rows - count
    for at in range(start, end, size):
        yield (slice(at, at + size),), size, jax.tree.map(lambda a, at=at: a[at : at + size], columns)
    if count or not rows:

        def gather(column: np.ndarray) -> np.ndarray:
            memory = np.zeros(size + _ALIGNMENT, column.dtype)
            chunk = memory[-memory.ctypes.data % _ALIGNMENT // column.itemsize :][:size]
            chunk[:start], chunk[start:count] = column[:start], column[end:]
            return chunk

        yield (slice(0, start), slice(end, rows)), count, jax.tree.map(gather, columns)


def _ahead(results: Iterator[T]) -> Iterator[T]:
    """Keep a few chunks in flight, so that the host's copying overlaps the device's work."""
    pending = deque()
    for result in results:
        pending.append(result)
        if len(pending) > 2:
            yield pending.popleft()
    yield from pending
