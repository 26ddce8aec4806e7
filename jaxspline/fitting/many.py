"""`fit_many`, the front door for many curves."""

from typing import Any, Literal

import numpy as np

from ..bases import Basis
from ..bases._basis import check_columns_limit
from ..core.curve import Curve
from ..exceptions import ConvergenceWarning, RankWarning, warn
from ..knots.rules import movable
from ..model.likelihoods import read_family
from ..model.penalties import Penalty, default_penalty
from ..threads import one_blas_thread
from ..trees import replace
from .curves import domain_of
from .fit import read_model
from .many_batches import Stack, solve_panel
from .many_result import Fits
from .many_rows import Panel, read_panel
from .many_sizing import solve_unsized
from .report import check_covered, outside_error
from .result import OFFSET_NOTE
from .sizing import is_unsized


@one_blas_thread
def fit_many(
    x: Any,
    y: Any,
    basis: Basis | None = None,
    *,
    groups: Any = None,
    penalty: Penalty | None = None,
    shape: Any = None,
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian",
    link: str | None = None,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] = "raise",
    free_knots: bool = False,
) -> Fits:
    """Fit a curve to each column of y, or to each group of rows, as `fit` would on one shared basis.

    Each curve has its own lam. One that cannot be fitted is NaN, and one warning counts such curves.

    Args:
        x: Shape (n,): numbers or dates, in any order.
        y: An array or a frame of shape (n, curves) or, with `groups`, one column.
        basis: It is placed on all x. One with no size, such as the default `BSpline()`, is smoothed by REML
            on as many knots as the most detailed curve calls for.
        groups: The label of each row's curve. Curves may differ in their x and their length.
        penalty: As in `fit`.
        shape: As in `fit`.
        family: As in `fit`.
        link: As in `fit`.
        weights: Shape (n,), or that of y. A zero drops the row from that curve.
        offset: Shape (n,), or that of y.
        missing: "drop" leaves a row that holds NaN or a null out of the curves that it belongs to.
        free_knots: Give each curve its own places for the basis's knots, as `estimate` does.

    Example:
        >>> from jaxspline import Polynomial
        >>> fits = fit_many([0, 1, 2, 3], [[1, 4], [3, 3], [5, 2], [8, 1]], Polynomial(1))
        >>> fits([0, 1]).round(4)
        array([[0.8, 4. ],
               [3.1, 3. ]])
    """
    data = (x, y, groups, weights, offset)
    basis, penalty, shape = read_model(basis, penalty, shape, "fit_many", "estimate under vmap", *data)
    likelihood = read_family(family, link)
    panel = read_panel(x, y, groups, weights, offset, missing, likelihood, basis.boundary)
    if not len(panel.fittable):
        raise ValueError(
            "No curve has 2 distinct x, and each needs at least that. Check x, and that groups labels "
            "curves and not rows."
        )
    curve, stack = _solve(panel, Curve(basis, default_penalty(basis, penalty), shape, likelihood), free_knots)
    domain = domain_of(curve.basis, panel.rows.extent)
    notes = () if offset is None else (OFFSET_NOTE,)
    fits = Fits(curve, stack, panel.labels, domain, panel.extents, panel.rows.labels, notes)
    _warn_of_troubles(fits)
    return fits


def _solve(panel: Panel, curve: Curve, free_knots: bool) -> tuple[Curve, Stack]:
    if is_unsized(curve.basis):
        if free_knots:
            raise ValueError("free_knots=True needs a count of knots, as in BSpline(degree=1, n_knots=2).")
        curve, stack = solve_unsized(panel, curve)
        check_covered(curve.basis, curve.shape, panel.rows.extent)
        return curve, stack
    curve = replace(curve, basis=curve.basis.place_on(panel.sample))
    check_columns_limit(curve.basis.columns_count)
    check_covered(curve.basis, curve.shape, panel.rows.extent)
    if free_knots:
        basis = movable(curve.basis)
        low, high = np.asarray(basis.boundary)
        if panel.rows.extent[0] < low or panel.rows.extent[1] > high:
            raise outside_error(basis)
        free_knots = bool(basis.n_knots)
    return curve, solve_panel(panel, curve, free_knots=free_knots)[0]


def _warn_of_troubles(fits: Fits) -> None:
    troubles = fits.troubles()
    if troubles:
        category = RankWarning if fits.converged.all() else ConvergenceWarning
        warn(" ".join([*troubles, "See fits.status."]), category)
