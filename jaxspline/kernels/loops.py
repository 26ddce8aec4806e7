"""Long loops of small steps."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def as_one_kernel(function: Callable[..., jax.Array], *args: Any) -> jax.Array:
    """Ask XLA's CPU backend to compile a loop whole. It otherwise dispatches each operation of each step.

    The function may hold only elementwise arithmetic. The request is a hint, which other backends ignore.
    """
    return set_xla_metadata(jax.jit(function)(*args), xla_cpu_small_call="true", inlineable="false")  # pyright: ignore
