"""Results follow the data: the one place that tells host arrays from JAX arrays.

Algebra on knots is written once, against `namespace`. On the host it runs in NumPy and compiles nothing;
under a trace it runs in JAX. Work on rows, and every solver, is a jitted `kernel` either way.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import set_current_trace, take_current_trace
from jax.typing import DTypeLike

from .threads import blas_threads_for, in_new_thread

Array: TypeAlias = jax.Array | np.ndarray
# One truth value, on the host or under a trace.
Flag: TypeAlias = Array | np.bool_
P = ParamSpec("P")
T = TypeVar("T")

# Past this size of a leaf, copying and hashing it would cost what the cache saves.
_REMEMBERED_BYTES = 2**18
_REMEMBERED_RESULTS = 32
_LEAST_BUCKET = 32
_HOST_TYPES = frozenset([np.ndarray, np.float64, np.bool_, float])


def is_jax(tree: Any) -> bool:
    # Asking whether a NumPy array is a `jax.Array` is slow, and small fits ask often.
    for leaf in jax.tree_util.tree_leaves(tree):
        if type(leaf) not in _HOST_TYPES and isinstance(leaf, jax.Array):
            return True
    return False


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*trees: Any) -> ModuleType:
    for tree in trees:
        if type(tree) not in _HOST_TYPES and is_jax(tree):
            return jnp
    return np


def to_host(tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def stop_gradient(tree: T) -> T:
    """The same values, which gradients do not pass through."""
    if namespace(tree) is np:
        return tree
    return jax.tree.map(_stop_gradient, tree)


def _stop_gradient(leaf: T) -> T:
    return jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf


def _current_trace() -> Any:
    with take_current_trace() as trace:
        return trace


# A new thread is outside every transform, even if this module is imported inside one.
_EAGER = in_new_thread(_current_trace)


@contextmanager
def double_precision() -> Iterator[None]:
    """Run JAX in float64, and at once: outside any trace or mesh that the caller has open.

    Code in here marks padding and failed trials with NaN, and checks its own results.
    """
    # `ensure_compile_time_eval` cannot leave a mesh, and compiles each constant of a kernel on its own.
    with (
        jax.enable_x64(True),
        set_current_trace(_EAGER),
        jax.set_mesh(None),
        jax.debug_nans(False),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """With the arithmetic that our code is written for, whatever the caller has set.

    Products have full precision, where NVIDIA cards would use TF32, and masks and counts mix with floats.
    """

    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **options)

    return call


@cache
def jitted(function: Callable[..., T], static: tuple[str, ...] = ()) -> Callable[..., T]:
    return jax.jit(precise(function), static_argnames=static)


def with_auto_sharding(array: Array) -> Array:
    """The same shards, with the compiler left to lay out whatever is computed from them."""
    sharding = getattr(array, "sharding", None)
    if not isinstance(sharding, jax.NamedSharding) or not sharding.mesh.explicit_axes:
        return array
    mesh = jax.sharding.Mesh(sharding.mesh.devices, sharding.mesh.axis_names)  # pyright: ignore
    return jax.device_put(array, jax.NamedSharding(mesh, sharding.spec))


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Jit a function, with its keyword arguments static. Host arrays go in and out as NumPy float64."""

    @wraps(function)
    def call(*args: P.args, **static: P.kwargs) -> T:
        compiled = jitted(function, tuple(static))
        if is_jax(args):
            return compiled(*args, **static)
        # JAX remembers the float32 copy of an array that it has met with x64 off, and would use it here.
        views = jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, args)
        with double_precision(), blas_threads_for(args):
            return to_host(compiled(*views, **static))

    return call


def cached_by_contents(function: Callable[..., T]) -> Callable[..., T]:
    """Keep the last results of `function(tree, *static)` for small host trees of float64.

    They are found by the tree's contents, so changing an array in place cannot leave a stale one.
    """

    @lru_cache(_REMEMBERED_RESULTS)
    def from_contents(structure: Any, contents: tuple[Any, ...], *static: Hashable) -> T:
        leaves = [np.frombuffer(data).reshape(shape) for data, shape in contents]
        return function(jax.tree.unflatten(structure, leaves), *static)

    @wraps(function)
    def call(tree: Any, *static: Hashable) -> T:
        leaves, structure = jax.tree.flatten(tree)
        if not all(map(_is_small_on_host, leaves)):
            return function(tree, *static)
        contents = tuple((leaf.tobytes(), leaf.shape) for leaf in leaves)
        return from_contents(structure, contents, *static)

    return call


def _is_small_on_host(leaf: object) -> bool:
    return type(leaf) is np.ndarray and leaf.nbytes <= _REMEMBERED_BYTES and leaf.dtype == float


def follow_data(
    function: Callable[..., T], data: Any, parameters: Any, check: Callable[[np.dtype], None], **static: Any
) -> T:
    """Call `function(*data, *parameters, **static)` where the data are, in the data's precision.

    `check` may refuse the dtype that the parameters are about to be narrowed to.
    """
    if not is_jax(data) and not is_traced(parameters):
        parameters = jax.tree.map(lambda leaf: np.asarray(leaf, float), parameters)
        return function(*data, *parameters, **static)
    leaders = jax.tree.leaves(data if is_jax(data) else parameters)
    dtypes = [jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaders if isinstance(leaf, jax.Array)]
    with jax.numpy_dtype_promotion("standard"):
        wanted = jnp.result_type(float, *dtypes)
        # Half precision cannot place x among knots, so it is only a format for what goes in and out.
        working = jnp.promote_types(wanted, jnp.float32)
    check(working)
    arguments = cast((*data, *parameters), working)
    result = jitted(function, tuple(static))(*arguments, **static)
    if isinstance(result, jax.Array):
        return result.astype(wanted)  # pyright: ignore[reportReturnType]
    return result


def cast(tree: T, dtype: DTypeLike) -> T:
    def one(leaf: Any) -> Array:
        return leaf.astype(dtype) if isinstance(leaf, jax.Array) else np.asarray(leaf, dtype)

    return jax.tree.map(one, tree)


def bucket(size: int) -> int:
    """The next of 32, 48, 64, 96, 128, ..., so that a new count of knots seldom compiles anything."""
    if size <= _LEAST_BUCKET:
        return _LEAST_BUCKET
    power = 1 << (size - 1).bit_length()
    halfway = 3 * power // 4
    return halfway if size <= halfway else power


def pad(array: Any, *sizes: int | None, fill: float = 0) -> Any:
    """Grow the leading axes to `sizes`; None leaves an axis alone."""
    shape = tuple(size or old for size, old in zip(sizes, array.shape, strict=False))
    shape += array.shape[len(sizes) :]
    if isinstance(array, jax.Array):
        widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
        return jnp.pad(array, widths, constant_values=fill)
    padded = np.full(shape, fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def padded_size(size: int, like: Any) -> int:
    """The size to pad to. A trace compiles for its own shapes anyway, so only the host uses buckets."""
    return size if is_jax(like) else bucket(size)


def layout(tree: Any) -> Hashable:
    """What trees must share to be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(leaf.shape for leaf in leaves)


def stack(trees: Sequence[T]) -> T:
    """One tree whose arrays have a new first axis. Other leaves must be the same in all."""
    join = jnp.stack if is_jax(trees[0]) else np.array

    def stacked(*leaves: Any) -> Any:
        return join(leaves) if hasattr(leaves[0], "shape") else leaves[0]

    return jax.tree.map(stacked, *trees)
