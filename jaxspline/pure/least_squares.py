"""Least squares as a pure function of the data."""

from typing import Any, Literal, overload

import jax

from ..bases import Basis, Spline
from ..core.curve import Curve
from ..core.estimate import voided
from ..core.passes import Data
from ..dispatch import Array, kernel
from ..model.likelihoods import Gaussian
from ..model.penalties import Penalty
from ..trees import replace
from .estimate import read_curve, read_data, solve_in_batches


@overload
def least_squares(
    x: Any,
    y: Any,
    basis: Basis,
    *,
    penalty: Penalty | None = None,
    shape: Any = None,
    weights: Any = None,
    full: Literal[False] = False,
) -> Spline: ...
@overload
def least_squares(
    x: Any,
    y: Any,
    basis: Basis,
    *,
    penalty: Penalty | None = None,
    shape: Any = None,
    weights: Any = None,
    full: Literal[True],
) -> tuple[Spline, Array]: ...
def least_squares(
    x: Any,
    y: Any,
    basis: Basis,
    *,
    penalty: Penalty | None = None,
    shape: Any = None,
    weights: Any = None,
    full: bool = False,
) -> Spline | tuple[Spline, Array]:
    """The spline that minimises sum(w r^2) + lam * penalty.

    It is the spline of a Gaussian `estimate`, and is as pure. It also takes many columns of y.

    Args:
        x: Shape (n,), in any order.
        y: Shape (n,), or (n, curves) for many curves on the same x.
        basis: A placed basis.
        penalty: As in `fit`.
        shape: As in `fit`.
        weights: As in R's `lm`. A zero drops the row, so folds and resamples can be weights.
        full: Return `(spline, status)`; see `Status`.

    Example:
        >>> from jaxspline import Polynomial
        >>> round(float(least_squares([0, 1, 2], [1, 3, 5], Polynomial(1))(10)), 9)
        21.0
    """
    curve = read_curve(basis, penalty, shape, Gaussian(), "basis")
    data = read_data(x, y, weights, None, basis)
    spline, status = basis.follow(_one_curve if data.y.ndim == 1 else _many_curves, (data,), (curve,))
    return (spline, status) if full else spline


def _one_curve(data: Data, curve: Curve) -> tuple[Spline, Array]:
    curve = curve.covering(data)
    solution = voided(solve_in_batches(curve, data))
    return curve.spline(solution), solution.status


@kernel
def _many_curves(data: Data, curve: Curve) -> tuple[Spline, Array]:
    def one(y: Array) -> tuple[Spline, tuple[Array, ...]]:
        spline, status = _one_curve(data._replace(y=y), curve)
        return replace(spline, coef=None, intercept=None, slope=None), (
            spline.coef,
            spline.intercept,
            spline.slope,
            status,
        )

    shared, (coef, intercept, slope, status) = jax.vmap(one, in_axes=1, out_axes=(None, -1))(data.y)
    return replace(shared, coef=coef, intercept=intercept, slope=slope), status
