"""A basis, a penalty and a shape as plain arrays, and the one solve that serves them all.

Host models are padded to a few sizes, so that they share compiled code and stack under `vmap`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis
from ..bases._frames import BSplineFrame
from ..dispatch import Array, is_traced, namespace, pad, room
from ..kernels.dense import gram_root, implicit_solve, noise_level, solve_upper, triangle
from ..trees import Node
from .active_set import Cone, Problem, cold_start, solve_signed
from .lasso import Path, best_by_bic, lasso_columns, lasso_path
from .moments import Normal
from .penalties import Lasso, Penalty, criterion_of, penalty_root, tie_breaker
from .plain import invert_gram
from .shapes import Shape, check_shape, generators
from .smoothing import choose_lam, diagonalise


class Model(Node):
    """All of a fit that does not depend on the data. Its coordinates are the columns of `span`.

    Attributes:
        span: The model's columns in the frame, or None if they are the frame's own.
        one: The constant, in the frame.
        roughness: The root of a quadratic penalty or, if there is none, of the tie-breaker.
        rule: "plain" for no penalty, "lasso", or what chooses a quadratic penalty's lam when it is None.
        floored: Whether the cone is measured from y = 0 and not from the centre of y.
        band: How many diagonals of the Gram matrix, from the main one up, are not zero; None for all.
    """

    span: Array | None
    one: Array
    live: Array
    roughness: Array | None
    lam: Array | None
    df: Array | None
    cone: Cone | None
    rule: str = eqx.field(static=True)
    floored: bool = eqx.field(static=True)
    band: int | None = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        basis: Basis,
        penalty: Penalty | None,
        shape: Shape,
        break_ties: bool = True,
        size: int | None = None,
    ) -> "Model":
        """Without `break_ties`, a singular plain model reports an infinite condition and no solution."""
        check_shape(basis, shape)
        if shape and isinstance(penalty, Lasso):
            raise ValueError(
                "Lasso cannot be combined with shape. Use Smooth, or no penalty: shapes are sparse already."
            )
        if penalty is not None and penalty.lam is not None and not is_traced(penalty) and penalty.lam == 0:
            penalty = penalty if isinstance(penalty, Lasso) else None
        frame, xp = basis.frame(), namespace(basis)
        assert basis.boundary is not None
        span, size = frame.subspace(), size or room(frame.size, frame)
        columns = frame.size if span is None else span.shape[1]
        inner = size if xp is np else columns
        roughness = cone = None
        if isinstance(penalty, Lasso):
            matrix, free = lasso_columns(basis)
            cone = Cone.padded(matrix[frame.free] if isinstance(frame, BSplineFrame) else matrix, free, inner)
        elif penalty is not None or break_ties or shape:
            roughness = tie_breaker(basis) if penalty is None else penalty_root(basis, penalty)
            roughness = roughness if span is None else roughness @ span
            roughness = pad(roughness, max(1, -(-len(roughness) // columns)) * inner, inner)
        if shape:
            assert isinstance(frame, BSplineFrame)
            cone = Cone.padded(*generators(frame, shape), inner)
        rule = (
            "plain" if penalty is None else "lasso" if isinstance(penalty, Lasso) else criterion_of(penalty)
        )
        return cls(
            None if span is None else pad(span, size, inner),
            pad(frame.one.astype(basis.boundary.dtype), size),
            np.arange(inner) < columns,
            roughness,
            None if penalty is None else penalty.lam,
            getattr(penalty, "df", None),
            cone,
            rule,
            "nonnegative" in shape,
            frame.degree + 1 if isinstance(frame, BSplineFrame) and not frame.cycle else None,
        )

    def lift(self, coef: Array) -> Array:
        """From the model's coordinates to the frame."""
        return coef if self.span is None else self.span @ coef


class Solution(NamedTuple):
    """A fit in the frame, padded as its model is.

    Attributes:
        coef: For y less the equations' centre.
        root: Times its transpose and the noise variance, the covariance of the fit without its shape.
        null: See `Inverse`.
        weights: Those of the cone's generators.
    """

    coef: Array
    rss: Array
    edf: Array
    rank: Array
    lam: Array
    root: Array | None
    null: Array | None
    condition: Array
    converged: Array
    weights: Array | None = None
    path: Path | None = None


def solve(model: Model, normal: Normal) -> Solution:
    """Gradients reach the equations, the model and a given lam. A chosen lam is held fixed."""
    gram, rhs = normal.gram, normal.rhs
    if model.span is not None:
        gram, rhs = model.span.T @ gram @ model.span, rhs @ model.span
    inner = normal._replace(gram=gram, rhs=rhs)
    solution = {"plain": _plain, "lasso": _lasso}.get(model.rule, _penalised)(model, inner)
    if model.cone is not None and model.rule != "lasso":
        solution = _shaped(model, inner, solution)
    rss = normal.squares - solution.coef @ (2 * rhs - gram @ solution.coef)
    coef, root, null = jax.tree.map(model.lift, (solution.coef, solution.root, solution.null))
    return solution._replace(coef=coef, rss=jnp.maximum(rss, 0), root=root, null=null)


def _plain(model: Model, normal: Normal) -> Solution:
    root, null, rank, condition = invert_gram(normal.gram, model.live, model.roughness, model.band)
    coef, zero = implicit_solve(lambda c: normal.gram @ c, root, normal.rhs), jnp.zeros_like(normal.squares)
    return Solution(coef, zero, zero + rank, rank, zero, root, null, condition, jnp.array(True))


def _penalised(model: Model, normal: Normal) -> Solution:
    assert model.roughness is not None
    pencil = diagonalise(normal.gram, model.live, model.roughness)
    lam = (
        choose_lam(pencil, normal.rhs, normal.squares, normal.n, model.rule, model.df)
        if model.lam is None
        else model.lam
    )
    # At lam = 0 the penalty still settles the directions that the data leave open.
    root = pencil.root(jnp.where(pencil.data > 0, lam, jnp.where(lam > 0, lam, jnp.inf)))
    implied = implicit_solve(lambda c: _hessian_times(model, normal, lam, c), root, normal.rhs)
    # Directions that hold no data get exactly none of y, or a tiny lam would magnify their rounding.
    coef = _with_gradient_of(implied, root @ (normal.rhs @ root * (pencil.data > 0)))
    rank, zero = (pencil.data > 0).sum(dtype=jnp.int32), jnp.zeros_like(normal.squares)
    return Solution(coef, zero, pencil.edf(lam), rank, lam, root, None, zero + 1, jnp.array(True))


def _hessian_times(model: Model, normal: Normal, lam: Array, coef: Array) -> Array:
    product = normal.gram @ coef
    return product if model.roughness is None else product + lam * (model.roughness @ coef) @ model.roughness


def _shaped(model: Model, normal: Normal, free: Solution) -> Solution:
    assert model.cone is not None and model.roughness is not None
    one = model.live.astype(normal.rhs.dtype)
    about = normal.about(jnp.zeros_like(normal.center), one) if model.floored else normal
    gram, rhs, roughness, cone, lam = jax.lax.stop_gradient(
        (about.gram, about.rhs, model.roughness, model.cone, free.lam)
    )
    # Where the data are silent, a trace of roughness picks a smooth minimiser.
    trace = (free.rank < model.live.sum()) * 1e3 * noise_level(gram) * jnp.trace(gram) / (roughness**2).sum()
    upper = gram_root(gram)
    target = solve_upper(
        upper, rhs * (jnp.diagonal(upper) ** 2 > 1e3 * jnp.finfo(gram.dtype).eps ** 2 * gram.max()), True
    )
    penalty = jnp.sqrt(jnp.where(lam > 0, lam, jnp.nan_to_num(trace))) * roughness
    both = triangle(jnp.block([[upper, target[:, None]], [penalty, 0 * penalty[:, :1]]]))[:-1]
    problem = Problem.of(both[:, :-1], both[:, -1], cone)
    face = solve_signed(problem, cold_start(problem, True), 0.0, False)
    root = problem.root(face)
    weights = _on_face(model, about, free.lam, face.weights, root, 0.0)
    coef = model.cone.generators @ weights - (normal.center - about.center) * one
    edf = jnp.minimum(((upper @ cone.generators @ root) ** 2).sum(), free.rank)
    edf = jnp.where(lam > 0, edf, jnp.round(edf))
    return free._replace(coef=coef, edf=edf, converged=face.converged, weights=weights)


def _lasso(model: Model, normal: Normal) -> Solution:
    assert model.cone is not None
    gram, rhs, squares, cone = jax.lax.stop_gradient((normal.gram, normal.rhs, normal.squares, model.cone))
    upper, lam, path = gram_root(gram), model.lam, None
    problem = Problem.of(upper, solve_upper(upper, rhs, True), cone)
    if lam is None:
        lams, faces, df, rss = lasso_path(problem, squares)
        lam, face = jax.tree.map(lambda a: a[best_by_bic(df, rss, normal.n)], (lams, faces))
        path = Path(lams, faces.weights, df, rss)
    else:
        face = solve_signed(problem, cold_start(problem, False), jax.lax.stop_gradient(lam) / 2, True)
    weights = _on_face(model, normal, 0.0, face.weights, problem.root(face), lam / 2 * face.signs)
    rank, zero = ((face.signs != 0).sum() + cone.free.sum()).astype(jnp.int32), jnp.zeros_like(squares)
    coef = model.cone.generators @ weights
    return Solution(coef, zero, zero + rank, rank, lam, None, None, zero + 1, face.converged, weights, path)


def _on_face(model: Model, normal: Normal, lam: Any, weights: Array, root: Array, tilt: Any) -> Array:
    """The weights, with the gradient that the optimality conditions on their face imply."""
    assert model.cone is not None
    columns = model.cone.generators
    implied = implicit_solve(
        lambda w: _hessian_times(model, normal, lam, columns @ w) @ columns, root, normal.rhs @ columns - tilt
    )
    return _with_gradient_of(implied, weights)


def _with_gradient_of(implied: Array, value: Array) -> Array:
    return jax.lax.stop_gradient(value) + (implied - jax.lax.stop_gradient(implied))
