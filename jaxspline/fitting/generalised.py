"""One curve for a binomial, Poisson or gamma response: an additive model of one term."""

import numpy as np

from ..bases import Basis, Spline
from ..bases._basis import check_columns_limit
from ..exceptions import trial_fits
from ..inputs import Rows
from ..solvers.least_squares import model_coef
from ..solvers.penalties import Lasso, Penalty, choice_note
from ..solvers.shapes import Shape
from ..solvers.terms import Block, Term
from ..tables import Encoded, Key
from ..trees import replace
from .closed_form import check_covered, check_df_reached, domain_of, sample_of
from .errors import FrameErrors
from .likelihood import Likelihood, maximise, report
from .result import Fit
from .unsized import grow, is_unsized, warn_limited


def fit_family(rows: Rows, basis: Basis, penalty: Penalty | None, shape: Shape, family: str) -> Fit:
    Term(basis, penalty=penalty)
    assert not isinstance(penalty, Lasso)
    table, fits = rows._replace(x=Encoded((rows.x,), (Key("x", False),), (None,))), []

    def fit_on(placed: Basis, shape: Shape = ()) -> Fit:
        check_columns_limit(placed.columns_count)
        check_covered(placed, shape, rows.extent)
        fits.append(maximise(table, [Block((placed,), ("x",), penalty, shape)], family))
        return _as_fit(fits[-1], rows, family)

    def working(_: Fit) -> Rows:
        y, weights = fits[-1].working(table, family)
        return rows._replace(y=y, weights=weights, offset=None)

    if is_unsized(basis):
        assert penalty is not None
        with trial_fits():
            free, is_enough = grow(rows, basis, penalty, fit_on, working)
        if not is_enough:
            warn_limited(free.basis)
        fit = fit_on(free.basis, shape) if shape else free
    else:
        fit = fit_on(basis.place_on(sample_of(rows)), shape)
    if (df := getattr(penalty, "df", None)) is not None and not shape:
        check_df_reached(float(df), fit.edf)
    return replace(fit, notes=choice_note(penalty) + report(fits[-1], [rows.labels.x]))


def _as_fit(fitted: Likelihood, rows: Rows, family: str) -> Fit:
    (part,), estimate = fitted.coordinates.parts, fitted.estimate
    (basis,), penalty, shape = part.block.bases, part.block.penalty, part.block.shape
    frame = basis.frame()
    coef, root, null = (
        whole[part.columns] + frame.one[:, None] * whole[0]
        for whole in (estimate.coef[:, None], fitted.root, fitted.null)
    )
    return Fit(
        spline=Spline.from_frame(basis, coef[:, 0], "nonnegative" in shape),
        basis=basis,
        coef=np.asarray(model_coef(basis, penalty, coef)[:, 0]),
        scores=fitted.scores,
        errors=FrameErrors.trimmed(frame, root, null),
        domain=domain_of(basis, rows.extent),
        estimator=fitted.estimator,
        penalty=None if penalty is None else penalty.at(np.asarray(estimate.lams.sum())),
        shape=shape,
        family=family,
        converged=estimate.converged,
        labels=rows.labels,
    )
