"""The covariance of coefficients on knots that were estimated."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis, Spline
from ..bases._spline import fine_grid
from ..core.covariance import FrameErrors
from ..dispatch import Array, kernel
from ..trees import replace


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
