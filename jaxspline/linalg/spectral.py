"""A Gram matrix and a penalty, diagonalised together.

This is the basis of Demmler and Reinsch (1975), "Oscillation matrices with spline smoothing", found as a
generalised SVD of their square roots (Paige and Saunders, 1981). The penalty's null space then splits off
exactly, so any lam is safe.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..dispatch import Array, Flag, namespace, stop_gradient
from . import lapack
from .gram import AbstractGram

# A singular value within this many times its own rounding error is zero.
_ROUNDING = 10
# One that is kept, but is within this many times that limit, cannot be told from those that were not.
_CLEAR_GAP = 30


class Pencil(NamedTuple):
    """Directions in which the Gram matrix is `diag(information)` and the penalty is `diag(roughness)`.

    Attributes:
        loadings: The inverse of `directions`.
        is_resolved: Whether the penalty's null space stands clear of its smoothest other direction.
    """

    directions: Float[Array, "p p"]
    loadings: Float[Array, "p p"]
    information: Float[Array, " p"]
    roughness: Float[Array, " p"]
    is_resolved: Flag


def diagonalise(
    gram: AbstractGram,
    root: Float[Array, "r p"],
    typical_weight: Array | float = 1.0,
    padding: Array | None = None,
) -> Pencil:
    """The penalty is `root.T @ root`. The result has no derivative.

    Args:
        gram: The Gram matrix.
        root: A root of the penalty.
        typical_weight: That of a typical row, over the mean. A few heavy rows then do not set the scale.
        padding: 1 for columns that only fill out a size. They become penalised directions with no data.
    """
    xp = namespace(gram, root)
    mass = stop_gradient(gram.diagonal)
    root = stop_gradient(root)
    size = len(mass)
    eps = float(np.finfo(mass.dtype).eps)
    columns = size if padding is None else size - padding.sum()
    balance = _balance(mass, (root**2).sum(0), stop_gradient(typical_weight)) * columns
    penalty = xp.sqrt(balance) * root
    if padding is not None:
        penalty = xp.concatenate([penalty, xp.diag(padding * xp.sqrt(mass.max()))])
    penalty = xp.concatenate([penalty, xp.zeros((max(size - len(penalty), 0), size), mass.dtype)])

    q, upper = lapack.qr(xp.concatenate([gram.root(), penalty]))
    singular, turn = lapack.right_singular(q[size:])
    directions = lapack.solve_upper(upper, turn.T)
    information = ((q[:size] @ turn.T) ** 2).sum(0)
    # The SVD mixes directions whose information differs by less than eps, so below that it may be another's.
    has_data = information > 4 * gram.noise * (mass @ directions**2) + eps
    limit = _ROUNDING * eps * (size + xp.linalg.norm(abs(penalty) @ abs(directions), axis=0))
    is_rough = singular > limit
    return Pencil(
        directions,
        turn @ upper,
        xp.where(has_data, information, 0),
        xp.where(is_rough, singular**2 / balance, 0),
        ~(is_rough & (singular < _CLEAR_GAP * limit)).any(),
    )


def _balance(mass: Array, stiffness: Array, typical_weight: Array | float) -> Array:
    """The weight of the penalty at which, column by column, it is typically as large as the data."""
    xp = namespace(mass, stiffness)
    mass = xp.minimum(mass, typical_weight * mass.sum())
    counts = (stiffness > 0) & (mass > np.finfo(mass.dtype).eps * mass.max())
    log_ratio = xp.log(xp.where(counts, mass, 1)) - xp.log(xp.where(counts, stiffness, 1))
    return xp.exp(log_ratio.sum() / xp.maximum(counts.sum(dtype=mass.dtype), 1))
