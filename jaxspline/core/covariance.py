"""The covariance of a fitted curve, as a few curves whose squares add up to its variance."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..bases._frames import BSplineFrame, Curves, Frame, apply
from ..dispatch import Array, cached_by_contents, is_jax, namespace, pad
from ..kernels.rows import map_rows, size_class
from ..trees import Node

# A linear function is undetermined if the null space moves it by more than this share of its standard error.
NULL_TOLERANCE = 1e-6


class Covariance(Node):
    """A fit's covariance at unit noise."""

    @abstractmethod
    def root_curves(self, order: int, rows: int) -> tuple[Curves, int]:
        """Curves whose squares add up to the variance of that derivative, and how many there are."""

    def null_curves(self, order: int, rows: int) -> Curves | None:
        """Curves that are zero wherever the data determine the fit."""
        return None

    @property
    def jumps(self) -> int:
        """At how many places the curve may be discontinuous."""
        return 0


class FrameCovariance(Covariance):
    """From a root of the covariance of frame coefficients, and the directions that the data leave open."""

    frame: Frame
    root: Float[Array, "p rank"]
    null: Float[Array, "p nullity"] | None = None

    @classmethod
    def trimmed(cls, frame: Frame, root: Array, null: Array | None = None) -> "FrameCovariance":
        """Without the columns of zeros that padding leaves."""
        used = root.any(0)
        if not used.all():
            root = np.compress(used, root, axis=1)
        if null is None or not null.any():
            return cls(frame, root)
        return cls(frame, root, null[:, null.any(0)])

    def root_curves(self, order: int, rows: int) -> tuple[Curves, int]:
        return self._curves(self.root, order, rows)

    def null_curves(self, order: int, rows: int) -> Curves | None:
        if self.null is None:
            return None
        return self._curves(self.null, order, rows)[0]

    @property
    def jumps(self) -> int:
        if not isinstance(self.frame, BSplineFrame):
            return 0
        return int((self.frame.greville_gaps == 0).sum())

    def rows_at(self, x: Float[Array, " n"], order: int) -> Float[Array, "n rank"]:
        """A root of the joint covariance of that derivative at a few x."""
        return map_rows(apply, self.frame.curves(self.root, order, len(x)), x, self.root.shape[1:])

    def _curves(self, root: Array, order: int, rows: int) -> tuple[Curves, int]:
        if not isinstance(self.frame, BSplineFrame) or is_jax(self):
            return self.frame.curves(root, order, rows), root.shape[1]
        # A span sees only d + 1 rows of the root, so d + 1 curves of its own carry all of its variance.
        # That takes a QR decomposition, which has no derivative.
        size = self.frame.degree + 1
        widened = pad(root, None, max(size, root.shape[1]))
        local = np.moveaxis(np.asarray(self.frame.windows(widened)), 0, -1)
        triangles = np.moveaxis(np.asarray(np.linalg.qr(local, mode="r")), -1, 0)
        return self.frame.pieces(triangles, order).table(rows), size


def undetermined_rows(
    root: Float[Array, "n rank"], null: Float[Array, "n nullity"]
) -> Bool[np.ndarray, " n"]:
    """Which of some linear functions of the coefficients the data leave open."""
    return np.linalg.norm(null, axis=1) > NULL_TOLERANCE * np.linalg.norm(root, axis=1)


def scaled(unit: Array, sigma: Array | float) -> Array:
    """Errors at unit noise, at this noise. What the data leave open stays so, even with no noise."""
    xp = namespace(unit, sigma)
    if xp is np and sigma:
        with np.errstate(over="ignore"):
            return unit * sigma
    is_undetermined = xp.isinf(unit)
    return xp.where(is_undetermined, unit, xp.where(is_undetermined, 0, unit) * sigma)


def unit_errors(x: Array, errors: Covariance, *, order: int) -> Array:
    return map_rows(_standard_errors, _error_curves(errors, order, size_class(x.size)), x)[()]


@cached_by_contents
def _error_curves(errors: Covariance, order: int, rows: int) -> tuple[Curves, Curves | None]:
    return errors.root_curves(order, rows)[0], errors.null_curves(order, rows)


def _standard_errors(curves: tuple[Curves, Curves | None], x: Float[Array, " n"]) -> Float[jax.Array, " n"]:
    root, null = curves
    se = jnp.linalg.norm(root(x), axis=-1)
    if null is None:
        return se
    is_undetermined = jnp.linalg.norm(null(x), axis=-1) > NULL_TOLERANCE * se
    return jnp.where(is_undetermined, jnp.inf, se)
