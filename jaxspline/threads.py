"""Threads: our own, and those of BLAS.

OpenBLAS's threads spin while they wait for each other, so on a busy machine a small factorisation takes many
times as long as on one thread. Their count belongs to the process. It is lowered for the length of one of
our calls, and then put back.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import scipy.linalg  # noqa: F401  JAX calls the LAPACK that this loads.
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# A matrix with this many rows and columns repays the threads of BLAS.
_LARGE_MATRIX = 512
_POOL = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "jaxspline")


def parallel_map(function: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """The results in order. `function` must be safe to repeat."""
    try:
        return _POOL.map(function, items)
    except RuntimeError:
        # Python closes every pool when the main thread ends, though other threads may go on.
        return map(function, items)


def in_new_thread(function: Callable[[], T]) -> T:
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


class _BlasLimit:
    """The limit of one thread, which belongs to whichever of our callers holds `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.limits = ExitStack()
        self.limited = False

    def set(self, limited: bool) -> None:
        if limited and not self.limited:
            self.limits.enter_context(_libraries().limit(limits=1))
        elif self.limited and not limited:
            self.limits.close()
        self.limited = limited

    @contextmanager
    def held(self, limited: bool) -> Iterator[None]:
        # Only the thread that lowers the count can put it back, so other threads leave it alone.
        if not self.lock.acquire(blocking=False):
            yield
            return
        before = self.limited
        try:
            self.set(limited)
            yield
        finally:
            self.set(before)
            self.lock.release()


_LIMIT = _BlasLimit()


def one_blas_thread(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        with _LIMIT.held(True):
            return function(*args, **options)

    return call


def blas_threads_for(arrays: Any) -> AbstractContextManager[None]:
    """One thread, unless these arrays hold a large matrix."""
    for leaf in jax.tree.leaves(arrays):
        shape = getattr(leaf, "shape", ())
        if len(shape) >= 2 and min(shape[-2:]) >= _LARGE_MATRIX:
            return _LIMIT.held(False)
    return _LIMIT.held(True)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
