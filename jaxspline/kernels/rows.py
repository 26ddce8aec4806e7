"""Passes over rows, in chunks that stay in cache.

Host rows are padded to a few fixed chunk sizes, so that a new n compiles nothing.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, double_precision, is_jax, jitted, pad, to_host

T = TypeVar("T")

MAX_BYTES = 8 * 2**30
_SMALL, _LARGE = 2048, 65_536
_OUTPUT_VALUES = 2**19


def is_large(rows: int) -> bool:
    return rows > 8 * _SMALL


def map_rows(function: Callable[..., Array], parameters: Any, x: Array, tail: tuple[int, ...] = ()) -> Array:
    """`function(parameters, x)` for a function that maps each x to an array of shape `tail`."""
    width = max(1, int(np.prod(tail)))
    if (size := x.size * width * x.dtype.itemsize) > MAX_BYTES:
        raise ValueError(
            f"A result of {x.size:,} by {width:,} values would take {size / 2**30:.1f} GiB, past the limit of "
            f"{MAX_BYTES // 2**30} GiB. Pass x in batches. Fits and splines never need this matrix."
        )
    if is_jax((parameters, x)):
        return function(parameters, x)
    chunk = _SMALL if not is_large(x.size) else _LARGE // 2 if x.size < 6 * _LARGE else 4 * _LARGE
    chunk = min(chunk, 1 << max(_OUTPUT_VALUES // width, 1).bit_length() - 1)
    # XLA's large outputs are bound by page faults; NumPy's use huge pages.
    out = np.empty((x.size, *tail))
    with double_precision():
        compiled = jitted(function)
        parameters = jax.device_put(parameters) if x.size > 4 * chunk else parameters
        results = (compiled(parameters, *part) for _, part in _chunks((x.ravel(),), chunk))
        for start, result in zip(range(0, x.size, chunk), _ahead(results), strict=True):
            out[start : start + chunk] = np.asarray(result)[: x.size - start]
    return out.reshape(x.shape + tail)


def sum_rows(
    function: Callable[..., T], parameters: Any, columns: tuple[Any, ...], width: int = 1, **static: Any
) -> T:
    """The sum over chunks of `function(parameters, real, *chunk)`, where `real` is false on padding.

    Device rows with host parameters are summed on their device in float64, and only the sums come back.
    `width` is how many values the function holds for each row, if that is many.
    """
    names, most = ("function", *static), max(_SMALL, min(_LARGE, 1 << (2**21 // width).bit_length() - 1))
    if is_jax(parameters):
        return _scan(parameters, columns, most=most, function=function, **static)
    with double_precision():
        if is_jax(columns):
            return to_host(
                jitted(_scan, ("most", *names))(parameters, columns, most=most, function=function, **static)
            )
        compiled, size = jitted(_chunk, names), most if is_large(len(columns[0])) else _SMALL
        parameters = jax.device_put(parameters) if len(columns[0]) > 4 * size else parameters
        parts = _ahead(
            compiled(parameters, *chunk, function=function, **static) for chunk in _chunks(columns, size)
        )
        total = to_host(next(parts))
        for part in parts:
            total = jax.tree.map(lambda so_far, more: so_far + np.asarray(more), total, part)
        return total


def _chunk(parameters: Any, count: Any, columns: Any, *, function: Callable[..., T], **static: Any) -> T:
    return function(parameters, jnp.arange(len(columns[0]), dtype=jnp.int32) < count, *columns, **static)


def _scan(parameters: Any, columns: Any, *, most: int, function: Callable[..., T], **static: Any) -> T:
    rows = len(columns[0])
    chunks = max(1, -(-rows // most))
    size = max(1, -(-rows // chunks))
    stacked = jax.tree.map(lambda a: pad(a, chunks * size).reshape(chunks, size, *a.shape[1:]), columns)
    counts = np.minimum(size, rows - size * np.arange(chunks)).astype(np.int32)

    def part(count: Any, chunk: Any) -> T:
        return _chunk(parameters, count, chunk, function=function, **static)

    first = counts[0], jax.tree.map(lambda a: a[0], stacked)
    if chunks == 1:
        return part(*first)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, *first))
    return jax.lax.scan(
        lambda total, step: (jax.tree.map(jnp.add, total, part(*step)), None), zero, (counts, stacked)
    )[0]


def _chunks(columns: tuple[Any, ...], size: int) -> Iterator[tuple[int, Any]]:
    rows = len(columns[0])
    for start in range(0, max(rows, 1), size):
        part = jax.tree.map(lambda a, start=start: a[start : start + size], columns)
        count = min(size, rows - start)
        yield count, part if count == size else jax.tree.map(lambda a: pad(a, size), part)


def _ahead(results: Iterator[T]) -> Iterator[T]:
    """Keep a few chunks in flight, so that the host's copying overlaps the device's work."""
    pending = deque()
    for result in results:
        pending.append(result)
        if len(pending) > 2:
            yield pending.popleft()
    yield from pending
