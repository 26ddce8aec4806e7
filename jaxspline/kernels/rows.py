"""Passes over rows, in chunks that stay in cache.

Host rows are padded to a few fixed chunk sizes, so that a new n compiles nothing.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from ..dispatch import Array, double_precision, is_jax, jitted, pad, to_host
from ..threads import parallel_map

T = TypeVar("T")

MAX_BYTES = 8 * 2**30
# The sizes of chunks of host rows.
_SMALL = 2**11
_MEDIUM = 2**14
_LARGE = 2**18
# How many values a chunk may hold, as output and as terms of a sum.
_MAPPED = 2**19
_SUMMED = 2**16
# A card has no cache to stay in, and each chunk costs it a few launches.
_SUMMED_ON_CARDS = 2**27
# A step of a sum holds at least this many times the values that it returns.
_VALUES_A_SUM = 16
# In bytes.
_ALIGNMENT = 64


class _Chunk(NamedTuple):
    """Where its real rows lie among all the rows, and how many they are."""

    places: tuple[slice, ...]
    real: int
    columns: list[np.ndarray | None]


def is_large(rows: int) -> bool:
    return not is_symbolic_dim(rows) and rows > 3 * _SMALL


def size_class(rows: int) -> int:
    """A row count that gets the same search tables as `rows`, so that such counts share what is cached."""
    return _MEDIUM if is_large(rows) else 0


def map_rows(
    function: Callable[..., Array], parameters: Any, x: Any, tail: tuple[int, ...] = (), width: int = 1
) -> Array:
    """`function(parameters, x)` for a function that maps each x to an array of shape `tail`.

    x may be a tuple of columns, which are then passed one by one. `width` is as in `sum_rows`.
    """
    columns = x if isinstance(x, tuple) else (x,)
    rows = columns[0].size
    outputs = max(1, math.prod(tail))
    width = max(width, outputs)
    size = rows * outputs * columns[0].dtype.itemsize
    if tail and not is_symbolic_dim(size) and size > MAX_BYTES:
        raise ValueError(
            f"A result of {rows:,} by {outputs:,} values would take {size / 2**30:.1f} GiB, past the limit "
            f"of {MAX_BYTES // 2**30} GiB. Pass x in batches. Fits and splines never need this matrix."
        )
    if is_jax((columns, parameters)):
        return jitted(_map_shards, ("function",))(parameters, columns, function=function)
    # XLA's large outputs are bound by page faults; NumPy's use huge pages.
    out = np.empty((rows, *tail))
    compiled = jitted(function)

    def fill(chunk: _Chunk) -> None:
        values = np.asarray(compiled(parameters, *chunk.columns))
        for place in chunk.places:
            count = place.stop - place.start
            out[place] = values[:count]
            values = values[count:]

    flat = tuple(column.ravel() for column in columns)
    chunks = list(_chunks(flat, _chunk_size(rows, _MAPPED // width), align=True))
    for _ in _map_chunks(fill, chunks):
        pass
    return out.reshape(columns[0].shape + tail)


def sum_rows(
    function: Callable[..., T], parameters: Any, columns: tuple[Any, ...], width: int = 16, **static: Any
) -> T:
    """The sum over chunks of `function(parameters, real, *chunk)`, where `real` is false on padding.

    Device rows with host parameters are summed on their device in float64, and only the sums come back.
    `width` is about how many values the function holds for each row.
    """
    rows = len(columns[0])
    static = static | {"function": function}
    if is_jax(parameters):
        return _across_devices(parameters, columns, width=width, **static)
    if is_jax(columns):
        compiled = jitted(_across_devices, ("width", *static))
        with double_precision():
            return to_host(compiled(parameters, columns, width=width, **static))
    compiled = jitted(_scan, ("width", *static))

    def sum_chunk(chunk: _Chunk) -> T:
        return to_host(compiled(parameters, chunk.columns, chunk.real, width=width, **static))

    chunks = list(_chunks(columns, _chunk_size(rows, _LARGE // 2)))
    return reduce(partial(jax.tree.map, np.add), _map_chunks(sum_chunk, chunks))


def _chunk_size(rows: int, most: int) -> int:
    if not is_large(rows):
        size = _SMALL
    elif rows < 24 * _MEDIUM:
        size = _MEDIUM
    else:
        size = _LARGE
    return min(size, _power_of_two_within(most))


def _power_of_two_within(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _across_devices(parameters: Any, columns: Any, **static: Any) -> Any:
    """Sharded rows are summed where they lie, and only the sums are exchanged."""
    mesh, axes = _row_axes(columns)
    if not axes or (not mesh.explicit_axes and len(columns[0]) % mesh.size):
        return _scan(parameters, columns, **static)

    def sum_shard(parameters: Any, columns: Any) -> Any:
        return jax.lax.psum(_scan(parameters, columns, **static), axes)

    return _on_shards(sum_shard, parameters, columns, jax.P())


def _map_shards(parameters: Any, columns: Any, *, function: Callable[..., Array]) -> Array:
    mesh, axes = _row_axes(columns)
    if not axes or not mesh.explicit_axes:
        return function(parameters, *columns)

    def map_shard(parameters: Any, columns: Any) -> Array:
        return function(parameters, *columns)

    return _on_shards(map_shard, parameters, columns, jax.P(axes))


def _row_axes(columns: Any) -> tuple[Any, Any]:
    """The mesh, and its axes that hold the rows. Automatic axes do not say which, so they all count."""
    shardings = [jax.typeof(column).sharding for column in jax.tree.leaves(columns)]
    sharding = max(shardings, key=lambda each: each.mesh.size)
    mesh = sharding.mesh
    if mesh.explicit_axes:
        return mesh, next(iter(sharding.spec), None)
    if mesh.size > 1:
        return mesh, mesh.auto_axes
    return mesh, None


def _on_shards(
    function: Callable[..., T], parameters: Any, columns: Any, result: jax.sharding.PartitionSpec
) -> T:
    mesh, axes = _row_axes(columns)
    with jax.sharding.use_abstract_mesh(mesh):
        if mesh.explicit_axes:
            columns = jax.reshard(columns, jax.P(axes))
        local = jax.shard_map(
            function, mesh=mesh, in_specs=(jax.P(), jax.P(axes)), out_specs=result, check_vma=False
        )
        return local(parameters, columns)


def _scan(
    parameters: Any, columns: Any, real: Any = None, *, width: int, function: Callable[..., T], **static: Any
) -> T:
    """In steps that stay in cache, but that are long enough to repay adding up their sums."""
    rows = len(columns[0])

    def part(count: Any, columns: Any) -> T:
        is_real = jnp.arange(len(columns[0]), dtype=jnp.int32) < count
        return function(parameters, is_real, *columns, **static)

    if real is None:
        real = rows
    values = _SUMMED if jax.default_backend() == "cpu" else _SUMMED_ON_CARDS
    most = values // width
    if rows <= max(most, _SMALL):
        return part(real, columns)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, real, columns))
    sums = sum(leaf.size for leaf in jax.tree.leaves(zeros))
    most = _power_of_two_within(max(most, _VALUES_A_SUM * sums // width))
    steps = -(-rows // most)
    size = -(-rows // steps)
    stacked = jax.tree.map(lambda a: pad(a, steps * size).reshape(steps, size, *a.shape[1:]), columns)

    def add(total: T, step: Any) -> tuple[T, None]:
        return jax.tree.map(jnp.add, total, part(*step)), None

    real_from_step = real - size * np.arange(steps, dtype=np.int32)
    total, _ = jax.lax.scan(add, zeros, (real_from_step, stacked))
    return total


def _chunks(columns: tuple[Any, ...], size: int, align: bool = False) -> Iterator[_Chunk]:
    """Chunks of one size.

    JAX copies host memory unless it is aligned. With `align`, whole chunks start at an aligned row, and the
    rows before and after them share the padded chunk. Sums do without, since their rounding must not depend
    on an address.
    """
    rows = len(columns[0])
    count = rows % size
    start = 0
    if align:
        start = min(-columns[0].ctypes.data % _ALIGNMENT // 8, count)
    end = start + rows - count
    for at in range(start, end, size):
        place = slice(at, at + size)
        yield _Chunk((place,), size, [None if column is None else column[place] for column in columns])
    if rows and not count:
        return

    def gather(column: np.ndarray) -> np.ndarray:
        memory = np.zeros(size + _ALIGNMENT, column.dtype)
        aligned = -memory.ctypes.data % _ALIGNMENT // column.itemsize
        chunk = memory[aligned : aligned + size]
        chunk[:start] = column[:start]
        chunk[start:count] = column[end:]
        return chunk

    places = (slice(0, start), slice(end, rows))
    yield _Chunk(places, count, [None if column is None else gather(column) for column in columns])


def _map_chunks(work: Callable[[_Chunk], T], chunks: list[_Chunk]) -> Iterator[T]:
    """The results in order, from several threads: XLA's scatters and NumPy's copies each use one core."""
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]

    def run(chunk: _Chunk) -> T:
        with double_precision(), jax.default_device(device):
            return work(chunk)

    if sum(chunk.real for chunk in chunks) <= 2 * _MEDIUM:
        return map(run, chunks)
    return parallel_map(run, chunks)
