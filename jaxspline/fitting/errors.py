"""Standard errors of a curve, as the length of a few curves that vary independently."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from ..bases import Basis, Spline
from ..bases._frames import BSplineFrame, Curves, Frame, apply
from ..bases._spline import fine_grid
from ..dispatch import Array, kernel, namespace, pad, remembered
from ..kernels.rows import map_rows, typical
from ..trees import Node, replace
from .statistics import scheffe

# A linear function is undetermined if the null space moves it by more than this share of its standard error.
NULL_TOLERANCE = 1e-6


class Errors(Node):
    """A fit's uncertainty at unit noise."""

    @abstractmethod
    def sources(self, order: int, rows: int) -> tuple[Curves, int]:
        """Curves whose squares add up to the variance of that derivative, and how many there are."""

    def blind_spots(self, order: int, rows: int) -> Curves | None:
        """Curves that are zero wherever the data determine the fit."""
        return None

    @property
    def jumps(self) -> int:
        return 0


class FrameErrors(Errors):
    """From a root of the covariance of frame coefficients, and the directions that the data leave open."""

    frame: Frame
    root: Array
    null: Array | None = None

    @classmethod
    def trimmed(cls, frame: Frame, root: Array, null: Array | None = None) -> "FrameErrors":
        """Without the columns of zeros that padding leaves."""
        null = None if null is None or not null.any() else null[:, null.any(0)]
        return cls(frame, root if (used := root.any(0)).all() else np.compress(used, root, axis=1), null)

    def sources(self, order: int, rows: int) -> tuple[Curves, int]:
        return self._curves(self.root, order, rows)

    def blind_spots(self, order: int, rows: int) -> Curves | None:
        return None if self.null is None else self._curves(self.null, order, rows)[0]

    @property
    def jumps(self) -> int:
        return int((self.frame.greville_gaps == 0).sum()) if isinstance(self.frame, BSplineFrame) else 0

    def rows_at(self, x: Array, order: int) -> Array:
        """A root of the joint covariance of that derivative at a few x."""
        return map_rows(apply, self.frame.curves(self.root, order, len(x)), x, self.root.shape[1:])

    def _curves(self, root: Array, order: int, rows: int) -> tuple[Curves, int]:
        if not isinstance(self.frame, BSplineFrame):
            return self.frame.curves(root, order, rows), root.shape[1]
        # A span sees only d + 1 rows of the root, so d + 1 curves of its own carry all of its variance.
        xp, size = namespace(root), self.frame.degree + 1
        local = xp.moveaxis(self.frame.windows(pad(root, None, max(size, root.shape[1]))), 0, -1)
        return self.frame.pieces(xp.moveaxis(xp.linalg.qr(local, mode="r"), -1, 0), order).table(rows), size


def unit_errors(x: Array, errors: Errors, *, order: int) -> Array:
    return map_rows(_lengths, _error_curves(errors, order, typical(x.size)), x)[()]


@remembered
def _error_curves(errors: Errors, order: int, rows: int) -> tuple[Curves, Curves | None]:
    return errors.sources(order, rows)[0], errors.blind_spots(order, rows)


def _lengths(curves: tuple[Curves, Curves | None], x: Array) -> jax.Array:
    sources, blind_spots = curves
    length = jnp.linalg.norm(sources(x), axis=-1)
    if blind_spots is None:
        return length
    return jnp.where(jnp.linalg.norm(blind_spots(x), axis=-1) > NULL_TOLERANCE * length, jnp.inf, length)


def moving_coef_root(basis: Basis, spline: Spline, errors: FrameErrors, knot_root: Array) -> np.ndarray:
    """A root of the covariance of coefficients on estimated knots, from those of the curve and the knots."""
    x = fine_grid(basis, points=0)
    return np.asarray(_coef_changes(basis, x, spline(x), errors.rows_at(x, 0), knot_root))


@kernel
def _coef_changes(basis: Any, x: Array, curve: Array, curve_root: Array, knot_root: Array) -> Array:
    def coef(knots: Array, values: Array) -> Array:
        moved = replace(basis, knots=knots)
        frame = moved.frame()
        design = frame.curves(jnp.eye(frame.size), 0, 0)(x)
        return moved.from_frame(jnp.linalg.solve(design.T @ design, design.T @ values[:, None]))[:, 0]

    return jax.vmap(jax.linearize(coef, basis.knots, curve)[1], 1, 1)(knot_root, curve_root)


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
