"""Standard errors of a curve, as the length of a few curves that vary independently."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np

from ..bases._frames import BSplineFrame, Curves, Frame, apply
from ..dispatch import Array, is_jax, namespace, pad, remembered
from ..kernels.rows import map_rows, typical
from ..trees import Node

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
        if not isinstance(self.frame, BSplineFrame) or is_jax(self):
            return self.frame.curves(root, order, rows), root.shape[1]
        # A span sees only d + 1 rows of the root, so d + 1 curves of its own carry all of its variance.
        # That takes a QR decomposition, which has no derivative.
        size = self.frame.degree + 1
        local = np.moveaxis(self.frame.windows(pad(root, None, max(size, root.shape[1]))), 0, -1)
        triangles = np.moveaxis(np.linalg.qr(local, mode="r"), -1, 0)
        return self.frame.pieces(triangles, order).table(rows), size


def scaled(unit: Array, sigma: Array | float) -> Array:
    """Errors at unit noise, at this noise. What the data leave open stays so, even with no noise."""
    xp = namespace(unit, sigma)
    if xp is np and sigma:
        with np.errstate(over="ignore"):
            return unit * sigma
    is_open = xp.isinf(unit)
    return xp.where(is_open, unit, xp.where(is_open, 0, unit) * sigma)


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
