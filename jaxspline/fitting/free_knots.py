"""`fit_knots`."""

from typing import Any, Literal, NamedTuple

import numpy as np

from ..bases import Basis
from ..bases._knotted import KnotBasis
from ..bases._sample import Sample
from ..core.curve import Curve
from ..core.equations import RowSums
from ..core.status import Status, gravest
from ..dispatch import double_precision, pad
from ..exceptions import suppress_warnings
from ..inputs import Rows, as_count, as_positive, check_rows
from ..knots.moves import KnotState
from ..knots.rules import SWING, Points, Rules, default_gap, movable
from ..knots.search import LEAST_PLACE, MAX_KNOTS, search_by_criterion, search_with_count
from ..model.criteria import bic
from ..model.shapes import Shape, check_shape
from ..threads import one_blas_thread
from ..trees import replace
from .curves import center_of, finish_fit, sample_of, solve_rows
from .digest import Digest
from .fit import AbstractCurveFitter, read_model
from .fitter import carried_by
from .knot_errors import with_knot_errors
from .knot_polish import UnitScale, polish_on_rows
from .report import outside_error
from .result import Fit

_MOST_POINTS = 2048
# Points are padded to one of these counts, each of which compiles once.
_POINT_COUNTS = (256, 1024 + 1, _MOST_POINTS + 1)
# Even with `min_gap=0`, knots stay this share of the default gap apart.
_LEAST_GAP = 1e-4
# A range that no curve leaves.
_UNLIMITED = 1e100
# BIC takes an RSS under this share of the total sum of squares for a perfect fit.
_PERFECT_FIT = 1e-12
# Up to this many rows may be pins, which the search weighs at most this many times the heaviest other.
_MOST_PINS = 16
_PIN_WEIGHT = 1e7
# Knots that fill the boundary exactly still fit, whatever the rounding.
_ROOM_SLACK = 1e-9


@one_blas_thread
def fit_knots(
    x: Any,
    y: Any,
    basis: Basis,
    *,
    shape: Any = None,
    min_gap: float | None = None,
    effort: int = 1,
    weights: Any = None,
    seed: int = 0,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Least squares over the places of the knots too, by a global search.

    Standard errors, bands and AIC count the knots as estimated. The arguments that `fit` has mean the same
    here.

    Args:
        x: The predictor.
        y: The response.
        basis: `BSpline` of degree 1 or more, `Natural`, `ISpline` or another continuous family. Its size is
            the count of knots, and any knots that it has are a start. With no size, BIC chooses the count.
        shape: Holds at every x.
        min_gap: The least distance between knots, in x's units; by default, about the mean spacing of
            distinct x. Unless it is 0, the search also keeps the curve near the range of y, and passes over
            isolated outliers. 0 gives the raw least-squares optimum, which can swing wildly between points.
        effort: Each step above 1 adds 64 random relocations of a few knots.
        weights: As in R's `lm`.
        seed: For those relocations.
        missing: "drop" leaves out the rows that hold NaN or a null.

    Example:
        >>> from jaxspline import BSpline
        >>> x = np.linspace(0, 1, 41)
        >>> fit_knots(x, abs(x - 0.31), BSpline(degree=1, n_knots=1)).knots.round(4)
        array([0.31])
    """
    pure = "estimate with free_knots=True"
    basis, _, shape = read_model(basis, None, shape, "fit_knots", pure, x, y, weights)
    rows = check_rows(x, y, weights, None, missing, basis.boundary)
    return _fit_checked(rows, basis, shape, min_gap, effort, seed)


def _fit_checked(
    rows: Rows, basis: Basis, shape: Shape, min_gap: float | None = None, effort: int = 1, seed: int = 0
) -> Fit:
    if min_gap is not None:
        min_gap = float(as_positive("min_gap", min_gap, or_zero=True))
    effort = as_count("effort", effort, 1, 1000)
    seed = as_count("seed", seed)
    basis, _, report = best_knots(rows, basis, shape, min_gap, effort, seed)
    curve = Curve(basis, None, shape)
    solution = solve_rows(rows, curve)
    status = gravest(np, {Status.NOT_CONVERGED: not report.converged}, solution.status)
    fit = finish_fit(rows, curve, solution._replace(status=status))
    return with_knot_errors(replace(fit, notes=report.notes + fit.notes), rows)


class SearchReport(NamedTuple):
    """Whether the knots are at a local optimum, and what a summary should say of the search."""

    converged: bool
    notes: tuple[str, ...]


def best_knots(
    rows: Rows, basis: Basis, shape: Shape, min_gap: float | None = None, effort: int = 1, seed: int = 0
) -> tuple[Basis, float, SearchReport]:
    """The basis on its best knots, and the least gap that they keep."""
    basis = movable(basis)
    rows = _with_pins_eased(rows)
    sample = sample_of(rows)
    center = center_of(rows)
    bare = _without_knots(basis, sample, shape)
    scale = UnitScale(*np.asarray(bare.boundary))
    digest = Digest.of(rows, sample, center, _MOST_POINTS)
    gap = _least_gap(digest, sample, min_gap)
    columns = bare.columns_count + bare.added
    room = int(scale.width / gap * (1 + _ROOM_SLACK)) - 1
    most = _check_count(basis.n_knots, len(sample.distinct), columns, room)

    is_guarded = min_gap != 0
    is_outlier = digest.outliers() & is_guarded
    kept = Digest(*(part[~is_outlier] for part in digest))
    rules = Rules.of(bare.frame(), shape, np.asarray(gap / scale.width), _limits(kept.y, is_guarded), center)
    size = next(size for size in _POINT_COUNTS if size > len(kept.x))
    points = Points(pad(scale.to_unit(kept.x), size, fill=1), pad(kept.y, size), pad(kept.w, size))
    notes = []
    with double_precision():
        if basis.n_knots is None:
            # Near saturation the RSS falls to zero and BIC would always win, so half the rows stay spare.
            most = min(most, int(kept.rows.sum() / 2 - columns) // 2)
            found = search_by_criterion(rules, points, most, lambda found: _bic(kept, found), effort, seed)
            notes.append("The count of knots was chosen by BIC.")
        else:
            start = None if basis.knots is None else np.clip(scale.to_unit(basis.knots), LEAST_PLACE, 1)
            found = search_with_count(rules, points, most, basis.n_knots, start, effort, seed)
        knots = np.asarray(found.knots)
        converged = bool(found.converged)
        if len(digest.x) < len(sample.distinct) and len(knots):
            knots, converged = polish_on_rows(rows, sample, scale, rules, knots)
        knots = scale.to_x(knots, sample)
    if is_outlier.any():
        notes.append(f"The knots were placed without {is_outlier.sum()} isolated outlier(s).")
    return bare.with_knots(knots), gap, SearchReport(converged, tuple(notes))


def _with_pins_eased(rows: Rows) -> Rows:
    """A few very heavy rows pin the curve just as well with less weight, and then round no others away."""
    if rows.weights is None:
        return rows
    weights = np.asarray(rows.weights)
    pins = min(_MOST_PINS, np.count_nonzero(weights) // 2)
    heaviest = _PIN_WEIGHT * np.partition(weights, -pins - 1)[-pins - 1]
    if weights.max() <= heaviest:
        return rows
    with double_precision():
        return rows._replace(weights=rows.weights.clip(max=heaviest))


def _without_knots(basis: KnotBasis, sample: Sample, shape: Shape) -> KnotBasis:
    with suppress_warnings():
        bare = basis.resized(0).place_on(sample)
    assert bare.boundary is not None
    if sample.extent[0] < bare.boundary[0] or sample.extent[1] > bare.boundary[1]:
        raise outside_error(bare)
    check_shape(bare, shape)
    return bare


def _least_gap(digest: Digest, sample: Sample, min_gap: float | None) -> float:
    spacings_per_bin = (len(sample.distinct) - 1) / (len(digest.x) - 1)
    usual = float(default_gap(digest.x, len(digest.x))) / spacings_per_bin
    return usual if min_gap is None else max(min_gap, _LEAST_GAP * usual)


def _limits(y: np.ndarray, is_guarded: bool) -> np.ndarray:
    reach = SWING * np.ptp(y) if is_guarded and np.ptp(y) else _UNLIMITED
    return np.array([y.min() - reach, y.max() + reach])


def _bic(digest: Digest, found: KnotState) -> float:
    """Each knot brings a place and a coefficient."""
    n = digest.rows.sum()
    floor = _PERFECT_FIT * digest.w @ digest.y**2 + np.finfo(float).tiny
    rss = found.cost + digest.within.sum() + floor
    return float(bic(n * np.log(rss), 2 * len(found.knots), n))


def _check_count(count: int | None, distinct: int, columns: int, room: int) -> int:
    """The most knots that the distinct x can carry, and that the least gap leaves `room` for."""
    most = max(min(distinct - columns, room), 0)
    if count is None or count <= min(most, MAX_KNOTS):
        return most
    if most >= MAX_KNOTS:
        reason = "the search is limited to"
    elif most < room:
        reason = f"{distinct} distinct x carry"
    else:
        reason = "min_gap leaves room for"
    raise ValueError(f"basis has {count} knots, but {reason} at most {min(most, MAX_KNOTS)}. Use fewer.")


@carried_by(fit_knots)
class KnotFitter(AbstractCurveFitter):
    @property
    def moves_knots(self) -> bool:
        return True

    def read(self, candidate: Any) -> Curve:
        curve = super().read(candidate)
        if curve.penalty is not None:
            raise TypeError("fit_knots takes no penalty. Drop it, or use fit_gradient with free_knots=True.")
        return curve

    def fit(self, rows: Rows, candidate: Curve, sums: RowSums | None = None) -> Fit:
        search = {name: self.options[name] for name in ("min_gap", "effort", "seed") if name in self.options}
        return self.noted(_fit_checked(rows, candidate.basis, candidate.shape, **search))
