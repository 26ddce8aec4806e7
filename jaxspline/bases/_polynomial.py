"""Polynomials."""

from math import factorial
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..dispatch import Array, double_precision, namespace
from ..inputs import as_count
from ..trees import replace
from ._basis import MAX_DEGREE, Basis, call
from ._bspline import BSpline
from ._formula import FormulaBasis
from ._frames import INTEGRAL, BSplineFrame, Frame
from ._powers import bsplines_as_powers, power_names, powers_as_bsplines
from ._sample import Sample


@final
class Polynomial(FormulaBasis):
    """1, x, .., x^degree. It needs no placing, and integrates from 0.

    Fits are solved in a well-conditioned basis and only reported in powers, so years and timestamps are safe.

    Args:
        degree: The top power.
        orthogonal: Use ones, then R's `poly`: polynomials that are orthonormal on the x they are placed on.
            They integrate from the least x.

    Example:
        >>> Polynomial(3)(2)
        array([1., 2., 4., 8.])
    """

    degree: int = eqx.field(static=True)
    orthogonal: bool = eqx.field(static=True)
    boundary: Float[Array, " 2"] | None
    # Row 0 holds the centres and row 1 the norms of the three-term recurrence.
    recurrence: Float[Array, "2 df"] | None

    def __init__(self, degree: int, orthogonal: bool = False) -> None:
        self.degree = as_count("degree", degree, 0, MAX_DEGREE)
        self.orthogonal = bool(orthogonal)
        self.boundary = None
        self.recurrence = None

    @property
    def knots(self) -> Array:
        return np.empty(0)

    @property
    def df(self) -> int:
        return self.degree + 1

    @property
    def placed(self) -> bool:
        return not self.orthogonal or self.recurrence is not None

    def place_on(self, sample: Sample) -> Self:
        if self.orthogonal and self.placed:
            return self
        sample.check_varies()
        placed = replace(self, boundary=sample.extent, recurrence=None)
        return placed.solved_orthogonally(sample) if self.orthogonal else placed

    def solved_orthogonally(self, sample: Sample) -> Self:
        """A copy that is solved in polynomials orthogonal on the sample, which suit any spread of x.

        See Forsythe (1957), "Generation and use of orthogonal polynomials for data-fitting with a digital
        computer".
        """
        distinct = len(sample.distinct)
        if distinct <= self.degree:
            raise ValueError(
                f"{sample.name} has {distinct} distinct values, so degree can be at most {distinct - 1}."
            )
        with double_precision():
            x = sample.values - sample.extent[0]
            centres = []
            norms = [len(x) ** 0.5]
            lower = 0 * x
            current = 0 * x + 1 / norms[0]
            for _ in range(self.degree):
                centres.append(float((x * current) @ current))
                higher = (x - centres[-1]) * current - norms[-1] * lower
                norms.append(float(higher @ higher) ** 0.5)
                lower = current
                current = higher / norms[-1]
        return replace(self, recurrence=np.array([[*centres, 0.0], norms]))

    def stable_form(self) -> Basis:
        if self.recurrence is not None:
            return replace(self, orthogonal=True)
        return replace(BSpline(self.degree, knots=[], extrapolate="polynomial"), boundary=self.boundary)

    def frame(self) -> Frame:
        return FormulaBasis.frame(self) if self.orthogonal else self.stable_form().frame()

    def to_frame(self, coef: Array) -> Array:
        frame = self.frame()
        return powers_as_bsplines(frame) @ coef if isinstance(frame, BSplineFrame) else coef

    def from_frame(self, coef: Array) -> Array:
        if self.orthogonal:
            return coef
        frame = self.frame()
        if isinstance(frame, BSplineFrame):
            return bsplines_as_powers(frame, coef)[:, 0]
        return replace(self, orthogonal=True)._series(np.zeros(()), self.df) @ coef

    def _series(self, x: Array, terms: int) -> Array:
        """The first Taylor coefficients about x of every function: shape (terms, *x.shape, df)."""
        xp = namespace(x, self)
        ones = xp.stack([xp.full_like(x, term == 0) for term in range(terms)])
        centres = [0] * self.df
        norms = [1] * self.df
        back = [0] * self.df
        if self.orthogonal:
            assert self.recurrence is not None and self.boundary is not None
            x = x - self.boundary[0]
            centres = self.recurrence[0]
            norms = self.recurrence[1]
            back = self.recurrence[1]
        series = [0 * ones, ones / norms[0]]
        for k in range(self.degree):
            shifted = xp.concatenate([0 * ones[:1], series[-1][:-1]])
            higher = (x - centres[k])[None] * series[-1] + shifted - back[k] * series[-2]
            series.append(higher / norms[k + 1])
        return xp.stack([ones, *series[2:]], -1)

    def columns(self, x: Array, order: int) -> jax.Array:
        if order != INTEGRAL:
            return jnp.asarray(self._series(x, order + 1)[order] * float(factorial(order)))
        start = self.boundary[0] if self.orthogonal and self.boundary is not None else 0
        nodes, weights = np.polynomial.legendre.leggauss(self.degree // 2 + 1)
        values = (
            float(w) * self.columns(start + (x - start) * float(1 + at) / 2, 0)
            for at, w in zip(nodes, weights, strict=True)
        )
        return jnp.asarray(sum(values)) * (x - start)[..., None] / 2

    def column_names(self, x: str) -> list[str]:
        names = power_names(x, self.degree)
        if not self.orthogonal:
            return names
        return names[:1] + [f"P{k}" for k in range(1, self.df)]

    def __repr__(self) -> str:
        if self.orthogonal:
            return f"Polynomial(degree={self.degree}, orthogonal=True)"
        return f"Polynomial(degree={self.degree})"


def polynomial(x: Any, degree: int, *, derivative: int = 0, integral: bool = False) -> Array:
    """`Polynomial` as a pure function."""
    return call(Polynomial(degree), x, derivative, integral)
