"""Several diagonal penalties: their lams together by REML, and the solve at given lams."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..dispatch import Array, kernel
from ..kernels.dense import cholesky_upper, equilibrate, gram_root, invert_upper, noise_level, solve_upper
from .active_set import Cone, Problem, cold_start, solve_signed
from .plain import Inverse, invert_gram

_MOST_STEPS = 200


class Quadratic(NamedTuple):
    """The deviance near `coef`: `deviance - 2 score @ step + step @ gram @ step`.

    Attributes:
        tilt: The gradient in the coefficients of log det(gram + penalty), which acts through the weights.
        n: The number of rows, if the scale is to be estimated; otherwise 0.
    """

    gram: Array
    score: Array
    deviance: Array
    coef: Array
    tilt: Array
    n: Array
    live: Array

    def deviance_at(self, coef: Array) -> Array:
        step = coef - self.coef
        return self.deviance - step @ (2 * self.score - self.gram @ step)


class _Point(NamedTuple):
    log_lams: Array
    value: Array
    slope: Array
    curvature: Array


@kernel
def choose_lams(problem: Quadratic, diagonals: Array, log_lams: Array, chosen: Array, scouts: Array) -> Array:
    """The log lams that maximise REML, or its Laplace approximation, by Newton's method.

    Those that are not `chosen` stay. The start is the best of `scouts` points that run from rough to smooth
    or, with none, `log_lams`.
    """
    mass, penalised = jnp.diagonal(problem.gram), diagonals.any(0)
    turning, acts = jnp.log(mass[None] / diagonals), (diagonals > 0) & (mass > 0)[None]
    chosen &= acts.any(1)
    low, high = turning.min(1, where=acts, initial=jnp.inf), turning.max(1, where=acts, initial=-jnp.inf)
    spare_rows = problem.n - (problem.live & ~penalised).sum()
    # The floor is the noise of the sums. It sends noise-free data to the simplest curve that fits.
    floor = 1e-14 * problem.deviance + 1e-150

    def at(log_lams: Array) -> _Point:
        penalty = jnp.exp(log_lams) @ diagonals
        unit, scale, seen = equilibrate(problem.gram + jnp.diag(penalty), rounding=0)
        upper = cholesky_upper(unit + jnp.diag(jnp.where(seen, noise_level(unit) * mass * scale**2, 1)))
        root = invert_upper(upper) * (scale * seen)[:, None]
        inverse = root @ root.T
        coef = problem.coef + inverse @ (problem.score - penalty * problem.coef)
        misfit = jnp.maximum(problem.deviance_at(coef), floor) + penalty @ coef**2
        log_det = 2 * (jnp.log(jnp.diagonal(upper) / scale) * seen).sum() + problem.tilt @ (
            coef - problem.coef
        )

        def criterion(log_lams: Array) -> Array:
            # Exact to second order, so its derivatives are those of REML, at no further factorisation.
            moved = jnp.exp(log_lams) @ diagonals
            change = moved - penalty
            push = change * coef
            fit = misfit + push @ (coef - inverse @ push)
            volume = (
                log_det
                + change @ (jnp.diagonal(inverse) - inverse**2 @ change / 2)
                - (inverse @ problem.tilt) @ push
            )
            prior = jnp.log(jnp.where(moved > 0, moved, 1)).sum()
            return jnp.where(problem.n > 0, spare_rows * jnp.log(fit), fit) + volume - prior

        curvature, (value, slope) = jax.jacfwd(
            lambda at: (lambda both: (both[1], both))(jax.value_and_grad(criterion)(at)), has_aux=True
        )(log_lams)
        curvature = jnp.where(chosen[:, None] & chosen[None], curvature, jnp.eye(len(chosen)))
        return _Point(log_lams, jnp.where(jnp.isnan(value), jnp.inf, value), slope * chosen, curvature)

    def scout(count: Array) -> Array:
        return jnp.where(chosen, high + (low - 3 - high) * count / jnp.maximum(scouts - 1, 1), log_lams)

    def step(state: tuple[_Point, Array, Array, Array, Array]) -> tuple[_Point, Array, Array, Array, Array]:
        best, trial, length, count, _ = state
        tried = at(trial)
        better = (tried.value < best.value) | (count == 0)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), tried, best)
        length = jnp.where(better | (count < scouts), 1, length / 4)
        values, vectors = jnp.linalg.eigh(best.curvature)
        move = -vectors @ (best.slope @ vectors / jnp.maximum(jnp.abs(values), 1e-9))
        move *= length * 4 / jnp.maximum(jnp.abs(move).max(), 4)
        newton = jnp.where(chosen, jnp.clip(best.log_lams + move, low - 18, high + 18), log_lams)
        done = (count + 1 >= scouts) & ~((best.log_lams - newton) @ best.slope > 1e-7)
        return best, jnp.where(count + 1 < scouts, scout(count + 1), newton), length, count + 1, done

    first = jnp.where(scouts > 0, scout(jnp.zeros(())), log_lams)
    blank = _Point(first, jnp.zeros(()), first, jnp.diag(first))
    state = blank, first, jnp.ones(()), jnp.array(0), jnp.array(False)
    return jax.lax.while_loop(lambda state: ~state[4] & (state[3] < _MOST_STEPS), step, state)[1]


class Answer(NamedTuple):
    """`inverse` is that of the problem without its cone.

    Attributes:
        edf: The share of each coordinate.
        reference_df: Likewise for 2F - FF, where F is the smoother. It suits tests better.
    """

    coef: Array
    inverse: Inverse
    edf: Array
    reference_df: Array
    converged: Array


@kernel
def solve_penalised(problem: Quadratic, penalty: Array, roughness: Array | None, cone: Cone | None) -> Answer:
    hessian, pull = problem.gram + jnp.diag(penalty), problem.score - penalty * problem.coef
    inverse = invert_gram(hessian, problem.live, roughness, None, rounding=0)
    root, converged = inverse.root, jnp.array(True)
    coef = problem.coef + root @ (pull @ root)
    if cone is not None:
        if roughness is not None:
            ties = roughness.T @ roughness
            hessian += ties * (1e3 * noise_level(hessian) * jnp.trace(problem.gram) / jnp.trace(ties))
        upper = gram_root(hessian)
        signed = Problem.of(
            upper, solve_upper(upper, problem.score + problem.gram @ problem.coef, True), cone
        )
        face = solve_signed(signed, cold_start(signed, True), 0.0, False)
        coef, root, converged = (
            cone.generators @ face.weights,
            cone.generators @ signed.root(face),
            face.converged,
        )
    smoother = root @ (root.T @ problem.gram)
    edf = jnp.diagonal(smoother)
    return Answer(coef, inverse, edf, 2 * edf - (smoother * smoother.T).sum(1), converged)
