"""Bands that cover a whole curve at once."""

import numpy as np
import scipy

from ..bases._frames import apply
from ..core.covariance import Errors
from ..kernels.rows import map_rows
from .statistics import scheffe


def simultaneous_critical(errors: Errors, grid: np.ndarray, level: float, df: float, rank: int) -> float:
    """The multiple of the standard error that covers the whole curve over the grid's range.

    It comes from the volume-of-tube bound, in which a curve costs as much as the arc that its standardised
    errors trace, and each jump as much as one more point. Scheffe's bound caps it.
    """
    middles = (grid[1:] + grid[:-1]) / 2
    (curves, count), (slopes, _) = (errors.sources(order, len(middles)) for order in (0, 1))
    value, slope = (map_rows(apply, each, middles, (count,)) for each in (curves, slopes))
    variance = np.maximum((value**2).sum(1), 1e-300)
    across = slope - value * ((value * slope).sum(1) / variance)[:, None]
    arc = np.minimum(np.linalg.norm(across, axis=1) / np.sqrt(variance) * np.diff(grid), np.pi).sum()
    df = min(df, 1e9)

    def excess(critical: float) -> float:
        tube = arc / np.pi * np.exp(-df / 2 * np.log1p(critical**2 / df))
        return tube + (1 + errors.jumps) * 2 * scipy.special.stdtr(df, -critical) - (1 - level)

    most = scheffe(rank, df, level)
    return most if excess(most) >= 0 else float(scipy.optimize.brentq(excess, 0, most))  # pyright: ignore
