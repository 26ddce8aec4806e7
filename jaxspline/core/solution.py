"""`solve_model`: the one way from a model and its rows to coefficients, their covariance and a status."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ..control import select
from ..dispatch import Array, Flag, is_jax, namespace, stop_gradient
from ..linalg.derivatives import inverse_root_of
from ..linalg.gram import AbstractGram, DenseGram, FactoredGram, Inverse
from ..model.model import Model
from ..threads import blas_threads_for
from .equations import Counts, RowSums
from .gradients import Point, differentiable, working_problem
from .iteration import Optimum, optimise
from .lasso import Path, best_lam, lasso_path
from .passes import Data, Linearisation, Residuals, factored_gram, first_pass
from .problem import Problem
from .smoothing import Smoothing, first_lams
from .status import Status, gravest
from .steps import Constraint

# An edf that is further than this from its target has not reached it.
DF_TOLERANCE = 1e-3
# Directions on a face have a curvature near 1, so one with less than this is not on it.
_VOID = 1e-6


class Solution(NamedTuple):
    """A fitted model, in the columns of its design. The curve is `sums.level` plus the design times `coef`.

    Attributes:
        root: Times its transpose and the dispersion, the covariance of the fit without its constraint.
        null: Directions that the data leave open, among zero columns.
        gram: X'WX, with the expected information as W.
        weights: Those of the cone's generators.
        lam: Each quadratic penalty's, or else the lasso's.
        reached_df: For each lam with a target df, the edf that it gives.
        part_sizes: The number of coefficients of each part, if they share a constant.
        part_edf: Each part's share of the trace of the smoother F.
        part_reference_df: Likewise for 2F - FF, which suits tests better (Wood, 2013).
        rank: How many coefficients the data determine.
        condition: Roughly that of the penalised Hessian at unit diagonal.
        path: The lasso's, if its lam was chosen, with the weights of the cone as its `coef`.
    """

    sums: RowSums
    coef: Float[Array, " p"]
    root: Float[Array, "p q"]
    null: Float[Array, "p q"]
    gram: Float[Array, "p p"]
    weights: Float[Array, " m"] | None
    lam: Float[Array, " k"]
    reached_df: Float[Array, " k"]
    edf: Float[Array, ""]
    part_sizes: Int[Array, " parts"] | None
    part_edf: Float[Array, " parts"] | None
    part_reference_df: Float[Array, " parts"] | None
    rank: Int[Array, ""]
    deviance: Float[Array, ""]
    rss: Float[Array, ""]
    pearson: Float[Array, ""]
    condition: Float[Array, ""]
    path: Path | None
    status: Int[Array, ""]


def read_sums(model: Model, data: Data, like: Array) -> RowSums:
    """The first pass. `like` gives the namespace and the dtype that the model is solved in."""
    assert model.design is not None
    return first_pass(model.design, model.likelihood, model.n_columns, data, like, totals=bool(model.shared))


def solve_model(model: Model, data: Data | None, sums: RowSums) -> Solution:
    """Lams are chosen without the constraint, which then holds at those lams.

    With no `data`, a Gaussian model is solved from its sums alone. If the data are bad, the status says so,
    and the numbers are finite but mean nothing.
    """
    with np.errstate(all="ignore"), blas_threads_for(sums.equations.gram):
        return _solve(model, data, sums)


def _solve(model: Model, data: Data | None, sums: RowSums) -> Solution:
    xp = namespace(sums.level)
    sums, is_bad = _made_safe(sums)
    sums, is_swamped = _with_light_rows(model, data, sums)
    problem = Problem.of(model, data, sums)
    held = stop_gradient(problem)
    constraint, path = _constraint(problem)

    pilot = held.pilot()
    smoothing = first_lams(held, pilot)
    lam = problem.given_lam
    choosing = bool(problem.choices)
    chosen = True
    if choosing and constraint is not None:
        free = optimise(held, pilot, smoothing, True, None)
        lam = differentiable(problem, free, None, lam, True).lam
        pilot = free.work
        smoothing = free.smoothing
        chosen = free.converged
        choosing = False
    optimum = optimise(held, pilot, smoothing, choosing, stop_gradient(constraint))
    point = differentiable(problem, optimum, constraint, lam, choosing)

    solution, is_separated = _summarise(problem, optimum, point, constraint)
    is_singular = solution.null.any() | xp.isinf(solution.condition)
    troubles = {
        Status.BAD_DATA: is_bad,
        Status.SEPARATED: is_separated,
        Status.DF_OUT_OF_REACH: _misses_df(problem, optimum.smoothing),
        Status.IMPRECISE: is_swamped | _is_unresolved(problem),
        Status.NOT_CONVERGED: ~(optimum.converged & chosen & xp.isfinite(solution.coef.sum())),
        Status.RANK_DEFICIENT: is_singular & (model.lasso is None),
    }
    return solution._replace(path=path, status=gravest(xp, troubles))


def _made_safe(sums: RowSums) -> tuple[RowSums, Flag]:
    """Sums that no factorisation can fail on, and whether they had to be replaced."""
    xp = namespace(sums.level)
    gram, score, deviance = sums.equations
    is_bad = ~xp.isfinite(deviance + score.sum() + gram.diagonal.sum()) | (sums.counts.n == 0)
    if xp is np and not is_bad:
        return sums, is_bad
    one = xp.ones_like(deviance)
    # Only what is wrong is replaced, so that a batch on one x still shares its Gram matrix.
    gram = jax.tree.map(lambda entries: xp.where(xp.isfinite(entries).all(), entries, 0), gram)
    equations = sums.equations._make([gram, xp.where(is_bad, 0, score), xp.where(is_bad, one, deviance)])
    counts = select(xp, sums.counts.n > 0, sums.counts, Counts.unweighted(xp.ones_like(sums.counts.n)))
    return sums._replace(equations=equations, counts=counts), is_bad


def _with_light_rows(model: Model, data: Data | None, sums: RowSums) -> tuple[RowSums, Flag]:
    """Factorise the rows themselves if heavy ones have swamped the sums, or else say that they have."""
    is_stiff = sums.counts.is_stiff
    # Traced sums with no rows are folds, whose caller has seen the weights.
    is_known_even = not is_stiff if not is_jax(is_stiff) else data is None or data.weights is None
    if is_known_even or isinstance(sums.equations.gram, FactoredGram):
        return sums, np.False_
    xp = namespace(sums.level)
    gram = sums.equations.gram
    is_swamped = is_stiff & _has_small_pivot(model, gram)
    if xp is not np or data is None or not is_swamped:
        return sums, is_swamped
    about = Linearisation(sums.level, 0 * sums.equations.score, sums.level, sums.level)
    gram = factored_gram(model, data, about, unit_weights=True)
    return sums._replace(equations=sums.equations._replace(gram=gram)), np.False_


def _has_small_pivot(model: Model, gram: AbstractGram) -> Flag:
    """The columns of several terms always overlap, so stiff weights alone must condemn those."""
    if model.shared:
        return np.True_
    empty = namespace(gram).where(gram.has_data, 0, gram.diagonal.max())
    return ~(gram.inverse(empty).condition < np.finfo(empty.dtype).eps ** -0.4)


def _constraint(problem: Problem) -> tuple[Constraint | None, Path | None]:
    cone = problem.coordinates.cone
    lasso = problem.model.lasso
    if cone is None:
        return None, None
    if lasso is None:
        return Constraint(cone), None
    if lasso.lam is not None:
        return Constraint(cone, lasso.lam), None
    path = lasso_path(problem)
    return Constraint(cone, best_lam(path, problem.sums.counts.n)), path


def _summarise(
    problem: Problem, optimum: Optimum, point: Point, constraint: Constraint | None
) -> tuple[Solution, Flag]:
    """The solution without its status, and whether the rows are separated."""
    xp = namespace(point.beta)
    model = problem.model
    coordinates = problem.coordinates
    if model.likelihood.is_quadratic:
        work = working_problem(problem, optimum, point.beta, optimum.dispersion)
        deviance = xp.maximum(work.equations.deviance, 0)
        residuals = Residuals(deviance, deviance, problem.sums.counts.n)
        inverse = optimum.step.inverse
        design_gram = problem.sums.equations.gram
    else:
        root = optimum.step.inverse.root
        work, expanded = problem.expand(point.beta, optimum.dispersion, stop_gradient(root), is_last=True)
        deviance = xp.maximum(work.equations.deviance, 0)
        residuals = expanded.residuals
        inverse = stop_gradient(problem.inverse(work.equations.gram, point.lam))
        design_gram = expanded.equations.gram
    gram = work.equations.gram
    root = inverse_root_of(lambda: problem.hessian(gram, point.lam), inverse.root)
    rank = _rank(problem, inverse, point.lam)
    coef = coordinates.lift(point.beta)
    lam = point.lam
    fitted = root
    if constraint is not None:
        assert coordinates.generators is not None and point.weights is not None
        # Unlike a BLAS product, this rounds equal rows alike, so a flat stretch is exactly flat.
        coef = (coordinates.generators * point.weights[None]).sum(1)
        fitted = _face_root(problem, optimum, constraint, gram, point.lam)

    smoother = fitted @ (fitted.T @ gram.matrix) if model.shared else None
    edf = xp.minimum(gram.sandwich(fitted).diagonal.sum(), rank)
    edf = xp.where((point.lam > 0).any(), edf, xp.round(edf))
    if constraint is not None and constraint.lam is not None and optimum.step.face is not None:
        rank = ((optimum.step.face.signs != 0) | constraint.cone.is_free).sum(dtype="int32")
        edf = rank.astype(edf.dtype)
        lam = xp.asarray(constraint.lam)[None]
    solution = Solution(
        sums=problem.sums,
        coef=coef,
        root=coordinates.lift(root),
        null=coordinates.lift(inverse.null),
        gram=design_gram.matrix,
        weights=point.weights,
        lam=lam,
        reached_df=optimum.smoothing.reached_df,
        edf=edf,
        part_sizes=np.array([part.size for part in model.parts], "int32") if model.shared else None,
        part_edf=None if smoother is None else _by_part(model, smoother.diagonal()),
        part_reference_df=None if smoother is None else _by_part(model, _reference_df(smoother)),
        rank=rank,
        deviance=deviance,
        rss=residuals.rss,
        pearson=residuals.pearson,
        condition=inverse.condition,
        path=None,
        status=xp.zeros((), "int32"),
    )
    # A criterion that may lower a lam without limit cannot hold back a curve that parts all the rows.
    is_unbounded = any(choice.criterion.target_df is None for choice in problem.choices)
    is_parted = (residuals.overlapping_rows == 0) & (work.extreme_rows > 0) & is_unbounded
    return solution, optimum.runs_off | is_parted


def _rank(problem: Problem, inverse: Inverse, lam: Array) -> Int[Array, ""]:
    """That of the penalised Hessian, less the directions that only a penalty determines."""
    coordinates = problem.coordinates
    is_empty = coordinates.padding > 0 if coordinates.has_data is None else ~coordinates.has_data
    return inverse.rank - (is_empty & (coordinates.penalty(lam) > 0)).sum(dtype="int32")


def _face_root(
    problem: Problem, optimum: Optimum, constraint: Constraint, gram: AbstractGram, lam: Array
) -> Array:
    """A root of the inverse Hessian on the face that the constraint leaves free, in the coordinates."""
    assert optimum.step.face_root is not None
    xp = namespace(lam)
    directions = constraint.cone.generators @ optimum.step.face_root

    def curvature() -> Array:
        return directions.T @ problem.hessian(gram, lam) @ directions

    if problem.model.likelihood.is_quadratic:
        root = xp.eye(directions.shape[1], dtype=lam.dtype)
    else:
        # The last solve weighed rows by the observed information, and the edf goes by the expected.
        expected = DenseGram(stop_gradient(curvature()))
        root = expected.lifted_inverse(xp.where(expected.diagonal < _VOID, 1, 0).astype(lam.dtype))[0]
    return directions @ inverse_root_of(curvature, root)


def _reference_df(smoother: Array) -> Array:
    return 2 * smoother.diagonal() - (smoother * smoother.T).sum(1)


def _by_part(model: Model, shares: Array) -> Array:
    return namespace(shares).stack([shares[own].sum() for own in model.coefficients])


def _misses_df(problem: Problem, smoothing: Smoothing) -> Array | bool:
    misses: Array | bool = False
    for choice in problem.choices:
        target = choice.criterion.target_df
        if target is not None:
            tolerance = max(DF_TOLERANCE, 1e5 * np.finfo(smoothing.lam.dtype).eps)
            misses |= abs(smoothing.reached_df[choice.lams.start] - target) > tolerance
    return misses


def _is_unresolved(problem: Problem) -> Flag | bool:
    """Float64 blurs only directions so smooth that no lam in use would shrink them."""
    return problem.sums.level.dtype != np.float64 and ~problem.coordinates.is_resolved
