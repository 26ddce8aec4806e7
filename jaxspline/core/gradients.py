"""Total derivatives of an optimum, from the conditions that its coefficients and its lams meet together.

The loops run on constants. Here their result is shifted by zero, and that shift has the derivatives of the
implicit function theorem, so none of this costs anything until a derivative is taken.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..dispatch import Array, is_jax, stop_gradient
from ..linalg.derivatives import implicit_shift, inverse_root_of, log_det_change, with_derivative_of
from ..model.criteria import Profile
from .iteration import Optimum, dispersion_of
from .problem import Choice, Problem, WorkingProblem
from .steps import Constraint


class Point(NamedTuple):
    """An optimum as a function of the problem. `weights` are those of its constraint's generators."""

    beta: Float[Array, " q"]
    weights: Float[Array, " m"] | None
    lam: Float[Array, " k"]


class _Stationary(NamedTuple):
    """An optimum with all that it depends on. `lam` has the derivatives of those that it did not choose."""

    problem: Problem
    optimum: Optimum
    constraint: Constraint | None
    lam: Float[Array, " k"]


def differentiable(
    problem: Problem, optimum: Optimum, constraint: Constraint | None, lam: Array, choosing: bool
) -> Point:
    step = optimum.step
    if not is_jax(step.beta):
        return Point(step.beta, None if step.face is None else step.face.weights, optimum.smoothing.lam)
    given = _Stationary(problem, optimum, constraint, lam)
    # The last unknown is the log of the dispersion.
    size = _root(optimum).shape[1] + (len(lam) + 1 if choosing else 0)
    shift = implicit_shift(_conditions, jnp.zeros(size, step.beta.dtype), given)
    return _shifted(given, shift)


def _root(optimum: Optimum) -> Array:
    """The unknown shifts are along its columns, in which the Hessian is the identity."""
    step = optimum.step
    return step.inverse.root if step.face_root is None else step.face_root


def _shifted(given: _Stationary, shift: Array) -> Point:
    _, optimum, constraint, lam = given
    step = optimum.step
    root = _root(optimum)
    move = root @ shift[: root.shape[1]]
    log_lam_shift = shift[root.shape[1] : -1]
    if len(log_lam_shift):
        lam = with_derivative_of(lambda: given.lam, optimum.smoothing.lam) * jnp.exp(log_lam_shift)
    if constraint is None or step.face is None:
        return Point(with_derivative_of(lambda: move, step.beta), None, lam)
    weights = with_derivative_of(lambda: move, step.face.weights)
    return Point(with_derivative_of(lambda: constraint.cone.generators @ weights, step.beta), weights, lam)


def working_problem(problem: Problem, optimum: Optimum, beta: Array, dispersion: Array) -> WorkingProblem:
    """About the optimum, with every derivative."""
    if not problem.model.likelihood.is_quadratic:
        return problem.expand(beta, dispersion)[0]
    # The loop may have read the rows again, and so have kept more digits than the first sums did.
    refined = optimum.work.moved_to(optimum.step.beta)
    if not is_jax(beta):
        return refined
    gram, score, deviance = problem.pilot().moved_to(beta).equations
    equations = refined.equations._replace(
        gram=gram,
        score=with_derivative_of(lambda: score, refined.equations.score),
        deviance=with_derivative_of(lambda: deviance, refined.equations.deviance),
    )
    return refined._replace(beta=beta, equations=equations)


def _conditions(shift: Array, given: _Stationary) -> Array:
    """Zero at the optimum. An unknown that nothing determines is held by a condition of its own."""
    problem, optimum, constraint, _ = given
    root = _root(optimum)
    size = root.shape[1]
    beta, _, lam = _shifted(given, shift)
    choosing = len(shift) > size
    dispersion = optimum.dispersion * jnp.exp(shift[-1]) if choosing else optimum.dispersion
    work = working_problem(problem, optimum, beta, dispersion)
    penalties = problem.coordinates.penalty_matrices(problem.model)

    directions = root if constraint is None else constraint.cone.generators @ root
    pull = jnp.tensordot(lam, penalties, 1) @ beta
    gradient = work.equations.score - pull
    stationarity = (gradient - problem.coordinates.padding * beta) @ directions
    if constraint is not None and constraint.lam is not None and optimum.step.face is not None:
        stationarity -= constraint.lam / 2 * optimum.step.face.signs @ root
    curvature = stop_gradient((directions * (problem.hessian(work.equations.gram, lam) @ directions)).sum(0))
    stationarity = jnp.where(curvature > 0.01, stationarity, shift[:size])
    if not choosing:
        return stationarity

    if problem.needs_leverages:
        inverse_root = inverse_root_of(lambda: problem.hessian(work.equations.gram, lam), root)
        work = problem.expand(beta, dispersion, inverse_root, np.True_)[0]
    slopes = _criterion_slopes(problem, work, penalties, lam, root)
    choice = jnp.where(optimum.smoothing.is_interior, slopes, shift[size:-1])
    scale = shift[-1:]
    if not problem.model.likelihood.is_quadratic:
        wanted = dispersion_of(problem, work, lam, work.equations.deviance + beta @ pull)
        scale = jnp.log(dispersion / wanted)[None]
    return jnp.concatenate([stationarity, choice, scale])


def _criterion_slopes(
    problem: Problem, work: WorkingProblem, penalties: Array, lam: Array, root: Array
) -> Array:
    """The derivative of each lam's criterion in its logarithm."""
    slopes = jnp.zeros_like(lam)
    joint = None
    for choice in problem.choices:
        if not choice.criterion.is_joint:
            own = _slopes_alone(problem, work, penalties, lam, choice)
        else:
            joint = _slopes(problem, work, penalties, lam, root, choice) if joint is None else joint
            own = joint[choice.lams]
        slopes = slopes.at[choice.lams].set(own)
    return slopes


def _slopes_alone(
    problem: Problem, work: WorkingProblem, penalties: Array, lam: Array, choice: Choice
) -> Array:
    work = work.restricted(choice.alone)
    penalties = penalties[choice.lams][:, choice.alone][:, :, choice.alone]
    lam = lam[choice.lams]
    root = work.equations.gram.lifted_inverse(stop_gradient(lam @ jnp.diagonal(penalties, 0, 1, 2)))[0]
    return _slopes(problem, work, penalties, lam, root, choice)


def _slopes(
    problem: Problem, work: WorkingProblem, penalties: Array, lam: Array, root: Array, choice: Choice
) -> Array:
    gram, score, deviance = work.equations
    diagonal = stop_gradient(lam @ jnp.diagonal(penalties, 0, 1, 2))
    is_penalised = diagonal > 0
    prior_root = jnp.diag(jnp.where(is_penalised, jax.lax.rsqrt(diagonal), 0))

    def criterion(log_lam_shift: Array) -> Array:
        penalty = jnp.tensordot(lam * jnp.exp(log_lam_shift), penalties, 1)
        hessian = gram.matrix + penalty
        inverse_root = inverse_root_of(lambda: hessian, root)
        step = inverse_root @ ((score - penalty @ work.beta) @ inverse_root)
        beta = work.beta + step
        log_det = log_det_change(hessian, root) - log_det_change(penalty, prior_root)
        profile = Profile(
            jnp.maximum(deviance, problem.deviance_floor),
            work.equations.change(step),
            beta @ penalty @ beta,
            log_det + work.log_det_gradient @ step,
            (inverse_root * (gram.matrix @ inverse_root)).sum(),
            problem.sums.counts.n,
            work.effective_rows - (~is_penalised).sum(dtype=beta.dtype),
        )
        return choice.criterion(profile)

    return jax.jacfwd(criterion)(jnp.zeros_like(lam))
