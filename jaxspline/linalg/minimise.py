"""The global minimum of a smooth function of one variable, which is cheap to evaluate at many points."""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float

from ..dispatch import Array, namespace

# Values closer than this are a tie.
_TIE = 1e-9
_NEWTON_STEPS = 4


def minimise(
    function: Callable[[Array], Array], grid: Float[Array, " m"], nodes: int = 9
) -> Float[Array, ""]:
    """The first best point of an even grid, sharpened on a polynomial through `nodes` points around it.

    The points are Chebyshev's; see Trefethen (2013), "Approximation theory and approximation practice".
    """
    xp = namespace(grid)
    values = function(grid)
    best = xp.argmax(values <= values.min() + _TIE)
    spacing = grid[1] - grid[0]
    points, to_slope, to_curvature = (array.astype(grid.dtype) for array in _interpolation(nodes))
    around = function(grid[best] + spacing * points)
    # Where the function ends in a wall, the polynomial means nothing and the best point stands.
    is_smooth = xp.isfinite(around).all()
    at = xp.asarray(points)[around.argmin()]
    heights = xp.where(is_smooth, around, 0)
    heights = heights - heights.min()
    slopes = to_slope @ heights
    curvatures = to_curvature @ heights
    for _ in range(_NEWTON_STEPS):
        powers = at ** np.arange(nodes, dtype=grid.dtype)
        curvature = curvatures @ powers
        step = xp.where(curvature > 0, slopes @ powers, 0) / xp.where(curvature > 0, curvature, 1)
        at = xp.minimum(xp.maximum(at - step, -1), 1)
    is_inner = (best > 0) & (best < len(grid) - 1)
    return grid[best] + xp.where(is_inner, spacing * at, 0)


@cache
def _interpolation(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points on [-1, 1], and the maps from values there to the power series of two derivatives."""
    points = np.polynomial.chebyshev.chebpts2(nodes)
    to_series = np.linalg.inv(np.vander(points, increasing=True))
    differentiate = np.diag(np.arange(1.0, nodes), 1)
    return points, differentiate @ to_series, differentiate @ differentiate @ to_series
