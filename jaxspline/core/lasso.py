"""The lasso's path (Tibshirani, 1996), and its lam by BIC (Zou, Hastie and Tibshirani, 2007)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..control import scan
from ..dispatch import Array, namespace, stop_gradient
from ..linalg.cone import Face
from ..linalg.derivatives import inverse_root_of
from ..model.criteria import bic
from .problem import Problem
from .steps import cone_problem

# The first lam is a shade too large, so that rounding cannot let a term in.
_SHARES_OF_FIRST = 1.000001 * np.logspace(0, -12, 160)
_SUBTRACTION = 64


class Path(NamedTuple):
    """The exact lasso solution at each of a falling sequence of lam, from where the first term enters.

    Attributes:
        coef: One row for each lam, laid out as the fit's `coef`.
        df: The number of coefficients that are not zero, or are free.
    """

    lam: Float[Array, " steps"]
    coef: Float[Array, "steps p"]
    df: Float[Array, " steps"]
    rss: Float[Array, " steps"]


def lasso_path(problem: Problem) -> Path:
    """Here `coef` holds the weights of the cone. Only the lams have derivatives."""
    assert problem.coordinates.cone is not None
    xp = namespace(problem.sums.level)
    cone = problem.coordinates.cone
    pilot = problem.pilot()
    gram, score, squares = pilot.equations
    bounded = stop_gradient(cone_problem(problem, pilot, problem.given_lam, cone))
    only_free = bounded.origin(all_active=False)

    root = inverse_root_of(lambda: gram.sandwich(cone.generators).matrix, bounded.inverse_root(only_free))
    directions = cone.generators @ root
    residual_score = score - gram.times(directions @ (score @ directions))
    first = 2 * xp.where(cone.is_bounded, abs(residual_score @ cone.generators), 0).max()
    lams = first * _SHARES_OF_FIRST.astype(score.dtype)

    def advance(face: Face, lam: Array) -> tuple[Face, Face]:
        face = bounded.solve(face, lam / 2)
        return face, face

    faces = scan(xp, advance, only_free, stop_gradient(lams))
    fitted = (faces.weights * bounded.norms[None]) @ bounded.matrix.T
    floor = _SUBTRACTION * np.finfo(score.dtype).eps * squares + problem.deviance_floor
    least = xp.maximum(squares - bounded.target @ bounded.target, floor)
    rss = least + ((bounded.target[None] - fitted) ** 2).sum(1)
    df = ((faces.signs != 0) | cone.is_free[None]).sum(1, dtype=score.dtype)
    return Path(lams, faces.weights, df, stop_gradient(rss))


def best_lam(path: Path, n: Float[Array, ""]) -> Float[Array, ""]:
    xp = namespace(path)
    # Near saturation the RSS falls to zero and BIC would always win, so at least half the rows stay spare.
    is_allowed = path.df <= xp.maximum(n / 2, path.df[0])
    return path.lam[xp.where(is_allowed, bic(n * xp.log(path.rss), path.df, n), xp.inf).argmin()]
