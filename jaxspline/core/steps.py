"""The solve of one working problem at known lams: free, on a cone, or under a lasso."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..control import seldom
from ..dispatch import Array, Flag, namespace
from ..linalg import lapack
from ..linalg.cone import Cone, ConeProblem, Face
from ..linalg.gram import FactoredGram, Inverse
from .problem import Problem, WorkingProblem

# Where the data are silent on a cone, roughness weighs this many times the Gram matrix's noise.
_TRACE_OF_ROUGHNESS = 1e3


class Constraint(NamedTuple):
    """A cone to stay in or, given a lasso's lam, whose weights pay for their size."""

    cone: Cone
    lam: Float[Array, ""] | None = None


class Step(NamedTuple):
    """The minimiser of a working problem.

    Attributes:
        inverse: Of the penalised Hessian, with no constraint.
        face_root: Of the inverse Hessian on the face of the constraint, in the weights of its generators.
    """

    beta: Float[Array, " q"]
    inverse: Inverse
    face: Face | None
    face_root: Float[Array, "m m"] | None

    @classmethod
    def blank(cls, beta: Float[Array, " q"], constraint: Constraint | None) -> "Step":
        """Zeros of the right shapes, for a loop to start from."""
        xp = namespace(beta)
        square = xp.zeros((len(beta), len(beta)), beta.dtype)
        inverse = Inverse(square, square, xp.zeros((), "int32"), xp.zeros((), beta.dtype))
        if constraint is None:
            return cls(beta, inverse, None, None)
        weights = xp.zeros(len(constraint.cone.is_free), beta.dtype)
        return cls(beta, inverse, Face(weights, weights, xp.asarray(False)), xp.diag(weights))

    @property
    def converged(self) -> Flag:
        return np.True_ if self.face is None else self.face.converged


def solve(
    problem: Problem, work: WorkingProblem, lam: Float[Array, " k"], constraint: Constraint | None
) -> Step:
    inverse = problem.inverse(work.equations.gram, lam)
    if constraint is None:
        gradient = work.equations.score - problem.coordinates.penalty(lam) * work.beta
        return Step(work.beta + inverse.root @ (gradient @ inverse.root), inverse, None, None)
    bounded = cone_problem(problem, work, lam, constraint.cone, inverse.rank < len(work.beta))
    face = bounded.solve(cost=None if constraint.lam is None else constraint.lam / 2)
    return Step(constraint.cone.generators @ face.weights, inverse, face, bounded.inverse_root(face))


def cone_problem(
    problem: Problem, work: WorkingProblem, lam: Array, cone: Cone, is_singular: Flag = np.False_
) -> ConeProblem:
    """The working problem as least squares on a triangle."""
    xp = namespace(work.beta)
    gram, score, _ = work.equations
    penalty = problem.coordinates.penalty(lam)
    upper = gram.root(penalty)
    gradient = xp.where(gram.has_data, score, 0) - penalty * work.beta
    target = lapack.solve_transposed(upper, gradient) + upper @ work.beta
    system = xp.concatenate([upper, target[:, None]], axis=1)

    def with_roughness() -> Array:
        root = problem.roughness()
        size = xp.maximum((root**2).sum(), np.finfo(root.dtype).tiny ** 0.5)
        weight = _TRACE_OF_ROUGHNESS * gram.noise * gram.diagonal.sum() / size
        rows = xp.concatenate([xp.sqrt(weight) * root, 0 * root[:, :1]], axis=1)
        return lapack.triangle(xp.concatenate([system, rows]))[: len(system)]

    if problem.model.tie_breaker is not None:
        system = seldom(is_singular, with_roughness, system)
    bounded = ConeProblem.of(system[:, :-1], system[:, -1], cone)
    if not isinstance(problem.sums.equations.gram, FactoredGram):
        return bounded
    return bounded._replace(light_share=problem.sums.counts.spread**-0.5)
