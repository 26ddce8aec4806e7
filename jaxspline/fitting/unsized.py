"""A basis with no size: grow it until the penalty, and not the count of knots, limits the fit."""

from collections.abc import Callable

import numpy as np

from ..bases import Basis, BSpline, Natural, Spline
from ..bases._knotted import KnotBasis
from ..bases._sample import Sample, quantiles
from ..dispatch import Array, double_precision
from ..exceptions import KnotWarning, trial_fits, warn
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Spans
from ..solvers.families import FAMILIES
from ..solvers.moments import span_chunk
from ..solvers.penalties import Penalty, Smooth
from .closed_form import fit_rows, residuals, sample_of
from .result import Fit

FIRST_SPANS = 44
_MOST_SPANS = 704
_MOST_BINS = 4096
# The share of its columns that a fit may use before more would change it.
CROWDED = 2 / 3


def is_unsized(basis: Basis) -> bool:
    return basis.df is None and getattr(basis, "spacing", "") != "all"


def check_can_grow(basis: Basis) -> None:
    if isinstance(basis, KnotBasis) and basis.has_jumps:
        raise ValueError(
            f"{basis!r} has jumps, so no smoothness can be chosen for it. Give it df=, n_knots= or knots=."
        )


def most_spans(basis: Basis, sample: Sample) -> int:
    """The count of spans that puts a knot at each distinct x."""
    return max(len(basis.support(sample).distinct) - 1, 1)


def with_spans(basis: Basis, sample: Sample, spans: int) -> Basis:
    """Placed with that many spans, or with a knot at each distinct x if there are fewer of those."""
    sample.check_varies()
    spans = min(spans, most_spans(basis, sample))
    if not isinstance(basis, KnotBasis):
        return basis.resized(spans).place_on(sample)
    bare = basis.resized(0).place_on(sample)
    with trial_fits():
        return bare.resized(spans - 1).place_on(basis.support(sample).without_ties())


def grow(
    rows: Rows,
    basis: Basis,
    penalty: Penalty,
    fit_on: Callable[[Basis], Fit],
    working: Callable[[Fit], Rows] | None = None,
) -> tuple[Fit, bool]:
    """The first fit that more knots would not change, and False if even the largest falls short.

    `working` gives the least-squares problem that a fit solves, when that is not the rows themselves.
    """
    check_can_grow(basis)
    sample, spans = sample_of(rows), FIRST_SPANS
    is_chosen = isinstance(penalty, Smooth) and penalty.lam is None and penalty.df is None
    while (
        isinstance(penalty, Smooth)
        and penalty.df is not None
        and CROWDED * spans < penalty.df
        and spans < _MOST_SPANS
    ):
        spans *= 2
    while True:
        fit = fit_on(with_spans(basis, sample, spans))
        is_exact = fit.deviance <= 1e-13 * fit.scores.null_deviance
        if spans >= most_spans(basis, sample) or is_exact or not isinstance(penalty, Smooth):
            return fit, True
        # A signal too fine for the knots looks like noise, and leaves the edf low.
        hides_signal = is_chosen and misses_structure(
            working(fit) if working else rows, fit.basis, sample, fit.family
        )
        if not hides_signal and fit.edf <= CROWDED * len(fit.coef):
            return fit, True
        if spans >= _MOST_SPANS:
            return fit, False
        spans *= 4 if hides_signal and spans == FIRST_SPANS else 2


def grown_basis(rows: Rows, basis: Basis, penalty: Penalty | None) -> Basis:
    """The basis that least squares grows to."""
    assert penalty is not None
    with trial_fits():
        fit, is_enough = grow(rows, basis, penalty, lambda placed: fit_rows(rows, placed, penalty, ()))
    if not is_enough:
        warn_limited(fit.basis)
    return fit.basis


def can_use_every_x(basis: Basis, penalty: Penalty) -> bool:
    """Whether the smoothing spline is the limit of this model as its knots multiply."""
    if not (isinstance(basis, BSpline | Natural) and isinstance(penalty, Smooth)):
        return False
    model = basis.degree, basis.repeats, basis.periodic, basis.boundary is None, penalty.order, penalty.kind
    return model == (3, 1, False, True, 2, "derivative")


def warn_limited(basis: Basis) -> None:
    warn(
        f"The data hold more detail than the {basis.df} columns that this model can grow to. "
        "Give the basis more with n_knots=.",
        KnotWarning,
    )


def misses_structure(rows: Rows, basis: Basis, sample: Sample, family: str) -> bool:
    """Whether the residuals of the unpenalised fit on this basis share their sign locally, at any scale."""
    with trial_fits():
        spline: Spline = fit_rows(rows, basis, None, ()).spline
    bins = min(_MOST_BINS, 1 << max(len(sample.distinct) // 2, 2).bit_length() - 1)
    edges = np.r_[sample.extent[0], quantiles(sample.distinct, bins - 1), sample.extent[1]]
    with double_precision():
        pulls: Array = residuals(rows, spline) * (1 if rows.weights is None else rows.weights)
    spans = Spans.between(edges, 0, len(pulls))

    def by_bin(values: Array) -> np.ndarray:
        return np.asarray(
            sum_rows(span_chunk, (spans, np.zeros(())), (rows.x, values, None))[0].response[1 : bins + 1]
        )

    # Where a mean is near the end of its range, residuals are all small and of one sign, and only the family
    # knows their variance.
    known = (
        by_bin(rows.weights)[:, 0]
        if rows.weights is not None and FAMILIES[family].known_scale
        else np.zeros(bins)
    )
    totals = np.c_[by_bin(pulls), known]
    while len(totals) >= FIRST_SPANS:
        # Each bin is judged by its own squares, so uneven noise raises no alarm.
        scores = totals[:, 0] ** 2 / totals[:, 1:].max(1, initial=1e-300)
        if scores.max() > 25 or scores.sum() - len(scores) > 4 * np.sqrt(2 * len(scores)):
            return True
        totals = totals[::2] + totals[1::2]
    return False
