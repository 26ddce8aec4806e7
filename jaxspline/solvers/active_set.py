"""Least squares with sign constraints or an L1 penalty, solved exactly by one active-set method.

It minimises |A w - z|^2 / 2 + sum(cost * |w|), where a weight may be free, nonnegative, or of either sign
at a cost. The method is Lawson and Hanson's, on QR factors, with the sign chosen as a weight enters.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, bucket, is_jax, kernel, pad
from ..kernels.dense import invert_upper, solve_upper, triangle


class Cone(NamedTuple):
    """Coefficients `generators @ w`. Weights that are neither `free` nor `bounded` are padding."""

    generators: Array
    free: Array
    bounded: Array

    @classmethod
    def padded(cls, matrix: Array, free: int, rows: int) -> "Cone":
        """From generators of which the first `free` take any sign."""
        count = matrix.shape[1]
        index = np.arange(count if is_jax(matrix) else max(rows, bucket(count)))
        return cls(pad(matrix, rows, len(index)), index < free, (index >= free) & (index < count))


class Face(NamedTuple):
    """A solution. `signs` is 0 where a bounded weight rests at zero."""

    weights: Array
    signs: Array
    converged: Array


class Problem(NamedTuple):
    """`matrix` has unit columns, and `norms` are what they were divided by."""

    matrix: Array
    target: Array
    norms: Array
    free: Array
    bounded: Array

    @classmethod
    def of(cls, factor: Array, target: Array, cone: Cone) -> "Problem":
        matrix = factor @ cone.generators
        norms = jnp.linalg.norm(matrix, axis=0)
        norms = jnp.where(norms > 0, norms, 1)
        return cls(matrix / norms[None], target, norms, cone.free, cone.bounded)

    def triangle(self, active: Array) -> jax.Array:
        """The R factor of the active columns and the target. A slight ridge lets columns be dependent."""
        ridge = jnp.diag(jnp.where(active, jnp.finfo(self.matrix.dtype).eps ** 0.7, 1)).astype(
            self.matrix.dtype
        )
        return triangle(
            jnp.block([[self.matrix * active[None], self.target[:, None]], [ridge, 0 * ridge[:, :1]]])
        )[:-1]

    def root(self, face: Face) -> jax.Array:
        """A square root of the inverse Hessian on the face."""
        active = self.free | (face.signs != 0)
        return invert_upper(self.triangle(active)[:, :-1]) * (active / self.norms)[:, None]

    def pull(self, weights: Array) -> Array:
        """Minus the gradient of the squares, for unit columns."""
        return (self.target - self.matrix @ weights) @ self.matrix


def solve_signed(problem: Problem, start: Face, cost: Array | float, two_sided: bool) -> Face:
    size, cost = len(problem.norms), cost / problem.norms
    eps = jnp.finfo(problem.matrix.dtype).eps

    def step(state: tuple[Face, Array, Array]) -> tuple[Face, Array, Array]:
        (weights, signs, _), barred, count = state
        active = problem.free | (signs != 0)
        upper = problem.triangle(active)
        tilt = solve_upper(upper[:, :-1], cost * signs, transpose=True)
        goal = jnp.where(active, solve_upper(upper[:, :-1], upper[:, -1] - tilt), 0)
        # Walk towards the goal until a weight reaches zero, and release the weights that did.
        blocked = (signs != 0) & (goal * signs <= 0)
        reach = jnp.where(blocked, weights / jnp.where(weights == goal, 1, weights - goal), 1)
        leaving, length = blocked & (reach <= reach.min()), reach.min()
        moved = jnp.where(blocked.any(), weights + length * (goal - weights), goal)
        moved, signs = jnp.where(leaving | (moved * signs < 0), 0, moved), jnp.where(leaving, 0, signs)
        # A weight that leaves as soon as it enters was let in by rounding, and must wait for real progress.
        stuck = leaving & (weights == 0) & (count > 0) & (weights != 0).any()
        barred = jnp.where(blocked.any() & (length > 0), False, barred | stuck)
        pull = problem.pull(moved)
        gain = jnp.where(
            problem.bounded & (signs == 0) & ~barred, (jnp.abs(pull) if two_sided else pull) - cost, 0
        )
        wanted = ~blocked.any() & (
            gain.max() > 8 * eps * (jnp.linalg.norm(problem.target) + jnp.abs(moved).max())
        )
        signs = jnp.where(wanted & (jnp.arange(size) == gain.argmax()), jnp.sign(pull), signs)
        return Face(moved, signs, ~blocked.any() & ~wanted), barred, count + 1

    first = Face(start.weights * problem.norms, start.signs, jnp.array(False))
    face, _, _ = jax.lax.while_loop(
        lambda state: ~state[0].converged & (state[2] < 20 * size),
        step,
        (first, jnp.zeros(size, bool), jnp.array(0)),
    )
    return face._replace(weights=face.weights / problem.norms)


def cold_start(problem: Problem, all_active: bool) -> Face:
    zero = jnp.zeros_like(problem.norms)
    return Face(zero, zero + problem.bounded * all_active, jnp.array(False))


def cone_weights(generators: Array, free: int, coef: Array) -> np.ndarray:
    """The weights of the point in a cone that is nearest to `coef`."""
    if free == generators.shape[1]:
        return np.linalg.lstsq(generators, coef)[0]
    size = bucket(len(coef))
    return np.array(_nearest(Cone.padded(generators, free, size), pad(coef, size))[: generators.shape[1]])


@kernel
def _nearest(cone: Cone, coef: Array) -> Array:
    problem = Problem.of(jnp.eye(len(coef), dtype=coef.dtype), coef, cone)
    return solve_signed(problem, cold_start(problem, True), 0.0, False).weights
