"""Least squares with sign constraints or an L1 penalty, solved exactly by one active-set method.

It minimises |A w - z|^2 / 2 + sum(cost * |w|), where a weight may be free, nonnegative, or of either sign at
a cost. The method is that of Lawson and Hanson (1974), "Solving least squares problems", chapter 23, on QR
factors, with the sign chosen as a weight enters.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..control import iterate
from ..dispatch import Array, Flag, namespace
from . import lapack

_STEPS_PER_WEIGHT = 20


class Cone(NamedTuple):
    """The coefficients `generators @ w`. Weights that are neither free nor bounded are padding."""

    generators: Float[Array, "p m"]
    is_free: Bool[Array, " m"]
    is_bounded: Bool[Array, " m"]

    @classmethod
    def of(cls, generators: Array, n_free: int) -> "Cone":
        """From generators of which the first `n_free` take any sign."""
        is_free = np.arange(generators.shape[1]) < n_free
        return cls(generators, is_free, ~is_free)


class Face(NamedTuple):
    """A point of a cone. `signs` is 0 where a weight is free, or is bounded and rests at zero."""

    weights: Float[Array, " m"]
    signs: Float[Array, " m"]
    converged: Flag


class _Search(NamedTuple):
    face: Face
    is_barred: Bool[Array, " m"]
    steps: Int[Array, ""]


class ConeProblem(NamedTuple):
    """`matrix` has unit columns, and `norms` are what they were divided by.

    Attributes:
        light_share: If some rows of the matrix are far larger than the rest, the ratio of small to large.
    """

    matrix: Float[Array, "p m"]
    target: Float[Array, " p"]
    norms: Float[Array, " m"]
    is_free: Bool[Array, " m"]
    is_bounded: Bool[Array, " m"]
    light_share: Float[Array, ""] | None = None

    @classmethod
    def of(cls, factor: Array, target: Array, cone: Cone) -> "ConeProblem":
        """To minimise |factor @ coef - target| over the cone."""
        xp = namespace(factor, target, cone)
        matrix = factor @ cone.generators
        norms = xp.linalg.norm(matrix, axis=0)
        norms = xp.where(norms > 0, norms, 1)
        return cls(matrix / norms[None], target, norms, cone.is_free, cone.is_bounded)

    def origin(self, all_active: bool) -> Face:
        """A start at zero, from which every bounded weight may grow, or none may."""
        xp = namespace(self)
        zeros = xp.zeros_like(self.norms)
        return Face(zeros, xp.where(self.is_bounded & all_active, 1, zeros), xp.asarray(False))

    def solve(self, start: Face | None = None, cost: Array | None = None) -> Face:
        """With no `cost`, bounded weights are nonnegative. With one, they take either sign at that price."""
        xp = namespace(self)
        start = self.origin(all_active=cost is None) if start is None else start
        face = Face(start.weights * self.norms, start.signs, xp.asarray(False))
        search = iterate(
            xp,
            lambda search: self._step(search, cost),
            lambda search: search.face.converged | (search.steps >= _STEPS_PER_WEIGHT * len(self.norms)),
            _Search(face, xp.zeros_like(self.is_free), xp.asarray(0)),
        )
        return search.face._replace(weights=search.face.weights / self.norms)

    def inverse_root(self, face: Face) -> Float[Array, "m m"]:
        """A square root of the inverse Hessian on the face."""
        xp = namespace(self)
        is_active = self.is_free | (face.signs != 0)
        root = lapack.invert_upper(self._triangle(is_active)[:, :-1])
        return xp.where(is_active[:, None], root / self.norms[:, None], 0)

    def _triangle(self, is_active: Array) -> Array:
        """The R factor of the active columns and the target. A slight ridge lets columns be dependent."""
        xp = namespace(self.matrix, self.target, is_active)
        dtype = self.matrix.dtype
        size = len(is_active)
        ridge = xp.where(is_active, np.finfo(dtype).eps ** 0.7, 1).astype(dtype)
        data = xp.concatenate([self.matrix * is_active[None], self.target[:, None]], axis=1)
        stacked = xp.concatenate([data, np.eye(size, size + 1, dtype=dtype) * ridge[:, None]])
        return lapack.triangle(stacked)[:-1]

    def _step(self, search: _Search, cost: Array | None) -> _Search:
        xp = namespace(self)
        weights, signs, _ = search.face
        is_active = self.is_free | (signs != 0)
        upper = self._triangle(is_active)
        rhs = upper[:, -1]
        price = 0.0 if cost is None else cost / self.norms
        if cost is not None:
            rhs = rhs - lapack.solve_transposed(upper[:, :-1], price * signs)
        goal = xp.where(is_active, lapack.solve_upper(upper[:, :-1], rhs), 0)

        # Walk towards the goal until a weight reaches zero, and release the weights that did.
        is_blocked = (signs != 0) & (goal * signs <= 0)
        stopped = is_blocked.any()
        reach = xp.where(is_blocked, weights / xp.where(weights == goal, 1, weights - goal), 1)
        length = reach.min()
        is_leaving = is_blocked & (reach <= length)
        moved = xp.where(stopped, weights + length * (goal - weights), goal)
        moved = xp.where(is_leaving | (moved * signs < 0), 0, moved)
        signs = xp.where(is_leaving, 0, signs)
        # A weight that leaves as soon as it enters was let in by rounding, and must wait for real progress.
        is_stuck = is_leaving & (weights == 0) & (search.steps > 0) & (weights != 0).any()
        is_barred = ~(stopped & (length > 0)) & (search.is_barred | is_stuck)

        # Let in the weight whose optimality condition fails most.
        residual = self.target - self.matrix @ moved
        rounding = 8 * np.finfo(residual.dtype).eps * (xp.linalg.norm(self.target) + abs(moved).max())
        if self.light_share is not None:
            # The rounding of the large rows lies along active columns, where a second solve takes it out.
            missed = xp.where(is_active, residual @ self.matrix - price * signs, 0)
            correction = lapack.solve_upper(upper[:, :-1], lapack.solve_transposed(upper[:, :-1], missed))
            residual = residual - self.matrix @ correction
            rounding = rounding * self.light_share
        descent = residual @ self.matrix
        gain = descent if cost is None else abs(descent) - price
        gain = xp.where(self.is_bounded & (signs == 0) & ~is_barred, gain, 0)
        enters = ~stopped & (gain.max() > rounding)
        signs = xp.where(enters & (xp.arange(len(gain)) == gain.argmax()), xp.sign(descent), signs)
        return _Search(Face(moved, signs, ~stopped & ~enters), is_barred, search.steps + 1)


def nearest_weights(generators: Float[Array, "p m"], n_free: int, coef: Float[Array, " p"]) -> np.ndarray:
    """The weights of the point in a cone that is nearest to `coef`, for host arrays."""
    if n_free == generators.shape[1]:
        return np.linalg.lstsq(generators, coef)[0]
    return np.array(ConeProblem.of(np.eye(len(coef)), coef, Cone.of(generators, n_free)).solve().weights)
