"""Least squares as a pure function of the data."""

import enum
from typing import Any, Literal, overload

import jax
import numpy as np

from ..bases import Basis, Spline
from ..dispatch import Array, is_jax, kernel, namespace, pad
from ..kernels.batching import in_batches
from ..trees import replace
from .model import Model, Solution, solve
from .moments import Moments, Normal, follows_rows, moments_of, read_rows, takes_rows_outside
from .penalties import Lasso, Penalty, Ridge, check_penalty, shrunk_coef
from .shapes import Shape, read_shape

# Under `vmap`, fits are made for about this many rows at a time.
_BATCH_ROWS = 20_000


class Status(enum.IntEnum):
    """What `least_squares(..., full=True)` reports, as an integer array."""

    OK = 0
    RANK_DEFICIENT = 1
    """The data leave part of the model open, and the spline is the smoothest minimiser."""
    NOT_CONVERGED = 2
    OUTSIDE = 3
    """Some rows lie outside the boundary, where this model cannot follow them."""
    BAD_DATA = 4
    """NaN, infinity, a negative weight, or no rows."""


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

    It is pure, and works under `jit`, `vmap` and `grad`, with respect to x, y, the weights, the knots and
    lam. It checks no values; `fit` is the checked form, and adds the statistics.

    Args:
        x: Shape (n,), in any order.
        y: Shape (n,), or (n, curves) for many curves on the same x.
        basis: A placed basis.
        penalty: If its lam is left to be chosen, gradients treat the chosen value as fixed.
        shape: As in `fit`. Gradients come from the optimality conditions.
        weights: As in R's `lm`. A zero drops the row, so folds and resamples can be weights.
        full: Return `(spline, status)`; see `Status`.

    Example:
        >>> from jaxspline import Polynomial
        >>> round(float(least_squares([0, 1, 2], [1, 3, 5], Polynomial(1))(10)), 9)
        21.0
    """
    check_penalty(penalty)
    x, y, weights = read_rows(x, y, weights, basis)
    function = _least_squares if y.ndim == 1 else _many_curves
    spline, status = basis.follow(function, (x, y, weights), (basis, penalty), shape=read_shape(shape))
    return (spline, status) if full else spline


def _least_squares(
    x: Array, y: Array, weights: Array | None, basis: Basis, penalty: Penalty | None, *, shape: Shape
) -> tuple[Spline, Array]:
    def solved(x: Array, y: Array, weights: Array | None, basis: Basis, penalty: Penalty | None) -> Any:
        moments = moments_of(x, y, weights, basis)
        solution = solve_moments(moments, penalty, shape)
        return spline_of(moments, solution, penalty, shape), status_of(moments, solution, penalty, shape)

    if not is_jax(y):
        return solved(x, y, weights, basis, penalty)
    spline, status = in_batches(solved, _BATCH_ROWS // max(len(x), 1))(x, y, weights, basis, penalty)
    # Knots that a batch shares stay shared, so that evaluating its splines searches them once.
    return spline if follows_rows(basis) else replace(spline, basis=basis.stable_form()), status


@kernel
def _many_curves(
    x: Array, y: Array, weights: Array | None, basis: Basis, penalty: Penalty | None, *, shape: Shape
) -> tuple[Spline, Array]:
    def one(column: Array) -> tuple[Any, Any]:
        spline, status = _least_squares(x, column, weights, basis, penalty, shape=shape)
        return spline.basis, (spline.coef, spline.intercept, spline.slope, status)

    bases, (coef, intercept, slope, status) = jax.vmap(one, in_axes=1)(y)
    shared = jax.tree.map(lambda leaf: leaf[0], bases)
    return Spline(shared, coef.T, intercept, slope, level_tails="nonnegative" in shape), status


def solve_moments(moments: Moments, penalty: Penalty | None, shape: Shape) -> Solution:
    """The solution without its padding."""
    basis, normal = moments.basis, moments.normal
    # On the host the tie-breaker is built, and compiled, only when it turns out to be needed.
    model = Model.of(basis, penalty, shape, break_ties=is_jax(moments))
    size = len(model.one)
    padded = Normal(pad(normal.gram, size, size), pad(normal.rhs, size), *normal[2:])
    solution = kernel(solve)(model, padded)
    if model.roughness is None and model.rule == "plain" and np.isinf(solution.condition):
        solution = kernel(solve)(Model.of(basis, penalty, shape), padded)
    coef, root, null = jax.tree.map(
        lambda a: a[: len(normal.rhs)], (solution.coef, solution.root, solution.null)
    )
    return solution._replace(coef=coef, root=root, null=null)


def frame_coef(moments: Moments, solution: Solution) -> Array:
    return solution.coef + moments.normal.center * moments.basis.frame().one


def model_coef(basis: Basis, penalty: Penalty | None, coef: Array, weights: Array | None = None) -> Array:
    """Frame coefficients as users see them, a column a curve: any added terms, then the basis's own."""
    if isinstance(penalty, Ridge):
        return shrunk_coef(basis, coef)
    if not isinstance(penalty, Lasso) or weights is None:
        return basis.from_frame(coef)
    # The lasso's own weights hold its exact zeros. The free terms are what is left of the curve.
    xp, free = namespace(coef, weights), max(basis.unshrunk, 1)
    shrunk = weights[free : free + basis.columns_count + basis.added - basis.unshrunk]
    if basis.unshrunk:
        return xp.concatenate([basis.from_frame(coef)[:free], shrunk])
    return xp.concatenate([(coef - basis.to_frame(shrunk))[:1], shrunk])


def spline_of(moments: Moments, solution: Solution, penalty: Penalty | None, shape: Shape) -> Spline:
    basis, coef = moments.basis, frame_coef(moments, solution)
    spline = Spline.from_frame(basis, coef, level_tails="nonnegative" in shape)
    if not isinstance(penalty, Ridge | Lasso) or spline.basis is not basis:
        return spline
    weights = None if solution.weights is None else solution.weights[:, None]
    model = model_coef(basis, penalty, coef[:, None], weights)[:, 0]
    own = model[-basis.columns_count :]
    return replace(spline, coef=own, intercept=model[0] if len(model) > len(own) else spline.intercept)


def status_of(moments: Moments, solution: Solution, penalty: Penalty | None, shape: Shape) -> Array:
    xp, basis, normal = namespace(moments), moments.basis, moments.normal
    troubles = [
        ~xp.isfinite(normal.squares + normal.gram.sum()) | (normal.n == 0),
        (moments.outside > 0) & (not takes_rows_outside(basis) or "nonnegative" in shape),
        ~solution.converged,
        (solution.rank < basis.columns_count + basis.added)
        & (solution.lam == 0)
        & (not isinstance(penalty, Lasso)),
    ]
    codes = np.array([Status.BAD_DATA, Status.OUTSIDE, Status.NOT_CONVERGED, Status.RANK_DEFICIENT], np.int32)
    return (xp.asarray(troubles) * codes).max()
