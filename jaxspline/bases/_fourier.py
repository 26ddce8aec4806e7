"""Fourier series."""

from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, namespace
from ..inputs import as_count, as_positive
from ._basis import MAX_COLUMNS, call, show
from ._formula import FormulaBasis
from ._frames import INTEGRAL
from ._sample import Sample


@final
class Fourier(FormulaBasis):
    """1, then the sine and the cosine of 2 pi k x / period for k = 1, .., harmonics.

    It needs no placing, and integrates from 0. With dates, the period is in days or a timedelta.

    Example:
        >>> Fourier(1, period=4)(1).round(12)
        array([1., 1., 0.])
    """

    harmonics: int = eqx.field(static=True)
    period: Array

    def __init__(self, harmonics: int, period: Any) -> None:
        self.harmonics = as_count("harmonics", harmonics, 0, (MAX_COLUMNS - 1) // 2)
        self.period = as_positive("period", period)

    @property
    def knots(self) -> Array:
        return np.empty(0)

    @property
    def boundary(self) -> Array:
        return namespace(self).stack([0 * self.period, self.period])

    @property
    def df(self) -> int:
        return 2 * self.harmonics + 1

    @property
    def placed(self) -> bool:
        return True

    @property
    def periodic(self) -> bool:
        return True

    def place_on(self, sample: Sample) -> Self:
        return self

    def columns(self, x: Array, order: int) -> jax.Array:
        rate = jnp.expand_dims(
            2 * np.pi * jnp.arange(1, self.harmonics + 1, dtype=x.dtype) / self.period, range(x.ndim)
        )
        # Whole periods go first, or a timestamp would lose its phase in the product.
        angle = jnp.fmod(x, self.period)[..., None] * rate
        sin = jnp.sin(angle)
        cos = jnp.cos(angle)
        if order == INTEGRAL:
            constant = x
            waves = [(1 - cos) / rate, sin / rate]
        else:
            constant = jnp.full_like(x, order == 0)
            waves = [sin, cos]
            for _ in range(order):
                waves = [waves[1] * rate, -waves[0] * rate]
        columns = jnp.stack(waves, -1).reshape(*x.shape, 2 * self.harmonics)
        return jnp.concatenate([constant[..., None], columns], -1)

    def column_names(self, x: str) -> list[str]:
        return [
            "(Intercept)",
            *(f"{wave}{k}" for k in range(1, self.harmonics + 1) for wave in ("sin", "cos")),
        ]

    def __repr__(self) -> str:
        return f"Fourier(harmonics={self.harmonics}, period={show(self.period)})"


def fourier(x: Any, harmonics: int, period: Any, *, derivative: int = 0, integral: bool = False) -> Array:
    """`Fourier` as a pure function."""
    return call(Fourier(harmonics, period), x, derivative, integral)
