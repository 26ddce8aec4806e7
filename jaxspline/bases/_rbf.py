"""Gaussian radial basis functions."""

from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, namespace
from ..inputs import as_count, as_parameter, as_positive
from ..trees import replace
from ._basis import MAX_COLUMNS, call, show
from ._formula import FormulaBasis
from ._frames import INTEGRAL
from ._sample import Sample


@final
class RBF(FormulaBasis):
    """exp(-(x - c)^2 / width^2) for each centre c. A model adds a constant.

    The centres are the basis's `knots`, and the outer two its `boundary`, from which it integrates.

    Args:
        df: How many centres to spread evenly over the range of x.
        centers: The centres themselves.
        width: By default, the mean gap between centres.

    Example:
        >>> RBF(centers=[0, 1], width=1)(0).round(4)
        array([1.    , 0.3679])
    """

    centers: Array | None
    width: Array | None
    wanted: int | None = eqx.field(static=True)

    def __init__(self, df: int | None = None, centers: Any = None, width: Any = None) -> None:
        if df is not None and centers is not None:
            raise ValueError("Give only one of df= and centers=.")
        self.wanted = None if df is None else as_count("df", df, 1, MAX_COLUMNS - 1)
        self.centers = None if centers is None else as_parameter("centers", centers)
        if self.centers is not None and (self.centers.ndim != 1 or not self.centers.size):
            raise ValueError(
                f"centers must be a flat sequence; got shape {self.centers.shape}. For a count, use df=."
            )
        if width is None and self.centers is not None and len(self.centers) > 1:
            width = (self.centers.max() - self.centers.min()) / (len(self.centers) - 1)
        self.width = None if width is None else as_positive("width", width)

    @property
    def knots(self) -> Array | None:
        return self.centers

    @property
    def boundary(self) -> Array | None:
        return (
            None if self.centers is None else namespace(self).stack([self.centers.min(), self.centers.max()])
        )

    @property
    def df(self) -> int | None:
        return self.wanted if self.centers is None else self.centers.shape[-1]

    @property
    def placed(self) -> bool:
        return self.centers is not None and self.width is not None

    @property
    def added(self) -> int:
        return 1

    def with_knots(self, knots: Any) -> "RBF":
        return RBF(centers=knots, width=self.width)

    def resized(self, size: int) -> Self:
        return replace(self, centers=None, wanted=size)

    def place_on(self, sample: Sample) -> "RBF":
        if self.placed:
            return self
        if self.df is None:
            raise ValueError("RBF() has no size. Give it df= or centers=, or let a fitter choose one.")
        sample.check_varies()
        low, high = sample.extent
        spread = np.linspace(low, high, self.df) if self.df > 1 else [(low + high) / 2]
        width = (high - low) / 2 if self.width is None and self.df == 1 else self.width
        return RBF(centers=spread if self.centers is None else self.centers, width=width)

    def columns(self, x: Array, order: int) -> jax.Array:
        assert self.centers is not None and self.width is not None
        centers = jnp.expand_dims(self.centers, range(x.ndim))
        z = (x[..., None] - centers) / self.width
        if order == INTEGRAL:
            constant = x - centers.min()
            bumps = (
                self.width
                * np.sqrt(np.pi).item()
                / 2
                * (jax.lax.erf(z) - jax.lax.erf((centers.min() - centers) / self.width))
            )
        else:
            constant = jnp.full_like(x, order == 0)
            lower = 0
            bumps = jnp.exp(-(z**2))
            for k in range(order):  # Hermite's recurrence
                higher = -2 * (z * bumps + k * lower / self.width) / self.width
                lower = bumps
                bumps = higher
        return jnp.concatenate([constant[..., None], bumps], -1)

    def column_names(self, x: str) -> list[str]:
        return [f"R{column + 1}" for column in range(self.columns_count)]

    def __repr__(self) -> str:
        given = {"centers": self.centers, "width": self.width}
        options = [f"{name}={show(value)}" for name, value in given.items() if value is not None]
        if self.wanted is not None:
            options.insert(0, f"df={self.wanted}")
        return f"RBF({', '.join(options)})"


def rbf(x: Any, centers: Any, width: Any, *, derivative: int = 0, integral: bool = False) -> Array:
    """`RBF` as a pure function."""
    return call(RBF(centers=centers, width=width), x, derivative, integral)
