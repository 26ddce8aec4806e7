"""Bands that cover a whole curve at once."""

import numpy as np
import scipy

from ..bases._frames import apply
from ..core.covariance import Covariance
from ..dispatch import Array
from ..kernels.rows import map_rows
from .statistics import NORMAL_DF, scheffe

# Where the curve is pinned its variance is 0, and is still divided by.
_LEAST_VARIANCE = 1e-300


def simultaneous_critical(errors: Covariance, grid: np.ndarray, level: float, df: float, rank: int) -> float:
    """The multiple of the standard error that covers the whole curve over the grid's range.

    It comes from the volume-of-tube bound, in which a curve costs as much as the arc that its standardised
    errors trace, and each jump as much as one more point. Scheffe's bound caps it. See Sun and Loader (1994),
    "Simultaneous confidence bands for linear regression and smoothing".
    """
    arc = _arc_length(errors, grid)
    df = min(df, NORMAL_DF)

    def excess(critical: float) -> float:
        tube = arc / np.pi * np.exp(-df / 2 * np.log1p(critical**2 / df))
        ends = (1 + errors.jumps) * 2 * scipy.special.stdtr(df, -critical)
        return tube + ends - (1 - level)

    most = scheffe(rank, df, level)
    if excess(most) >= 0:
        return most
    return float(scipy.optimize.brentq(excess, 0, most))  # pyright: ignore[reportArgumentType]


def _arc_length(errors: Covariance, grid: np.ndarray) -> float:
    """Of the path that the covariance's root, scaled to unit length, traces on the sphere."""
    middles = (grid[1:] + grid[:-1]) / 2

    def root(order: int) -> Array:
        curves, count = errors.root_curves(order, len(middles))
        return map_rows(apply, curves, middles, (count,))

    value = root(0)
    slope = root(1)
    variance = np.maximum((value**2).sum(1), _LEAST_VARIANCE)
    tangent = slope - value * ((value * slope).sum(1) / variance)[:, None]
    speed = np.linalg.norm(tangent, axis=1) / np.sqrt(variance)
    return np.minimum(speed * np.diff(grid), np.pi).sum()
