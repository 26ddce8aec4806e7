"""The covariance of coefficients on knots that were estimated."""

import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis, Spline
from ..bases._spline import fine_grid
from ..core.covariance import FrameCovariance
from ..dispatch import Array, kernel
from ..linalg.derivatives import inverse
from ..trees import replace


def moving_coef_root(basis: Basis, spline: Spline, errors: FrameCovariance, knot_root: Array) -> np.ndarray:
    """A root of the covariance of coefficients on estimated knots, from those of the curve and the knots."""
    x = fine_grid(basis, points=0)
    return np.asarray(_coef_changes(basis, x, spline(x), errors.rows_at(x, 0), knot_root))


@kernel
def _coef_changes(basis: Basis, x: Array, curve: Array, curve_root: Array, knot_root: Array) -> Array:
    def coef(knots: Array, values: Array) -> Array:
        moved = replace(basis, knots=knots)
        frame = moved.frame()
        design = frame.curves(jnp.eye(frame.size), 0, 0)(x)
        frame_coef = inverse(design.T @ design) @ (design.T @ values[:, None])
        return moved.from_frame(frame_coef)[:, 0]

    _, change = jax.linearize(coef, basis.knots, curve)
    return jax.vmap(change, in_axes=1, out_axes=1)(knot_root, curve_root)
