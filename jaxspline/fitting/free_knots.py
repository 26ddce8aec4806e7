"""`fit_knots`."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from ..bases import Basis
from ..bases._knotted import KnotBasis
from ..bases._sample import Sample
from ..core.curve import Curve
from ..core.equations import RowSums
from ..core.passes import grouped_chunk
from ..dispatch import double_precision, jitted, pad, to_host
from ..exceptions import trial_fits
from ..inputs import Rows, as_count, as_positive, check_rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Spans, Sums
from ..knots.descent import Rules, first_walk, step
from ..knots.moves import Points, Settled
from ..knots.search import MAX_KNOTS, KnotSearch, capacity_for, padded_knots
from ..model.shapes import Shape, check_shape
from ..threads import one_blas_thread
from ..trees import replace
from .curves import center_of, fit_rows, sample_of
from .digest import Digest
from .fit import AbstractCurveFitter, read_model
from .fitter import carried_by
from .knot_errors import with_knot_errors
from .report import outside_error
from .result import Fit

_MOST_POINTS = 2048
_EXACT_STEPS = 40
# By default, the curve may leave the range of y by this share of it.
_SWING = 0.2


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
    basis, _, shape = read_model(
        basis, None, shape, "fit_knots", "least_squares and with_knots", x, y, weights
    )
    rows = check_rows(x, y, weights, None, missing, basis.boundary)
    return _fit_checked(rows, basis, shape, min_gap, effort, seed)


def _fit_checked(
    rows: Rows, basis: Basis, shape: Shape, min_gap: float | None = None, effort: int = 1, seed: int = 0
) -> Fit:
    gap = None if min_gap is None else float(as_positive("min_gap", min_gap, or_zero=True))
    effort, seed = as_count("effort", effort, 1, 1000), as_count("seed", seed)
    found = best_knots(rows, basis, shape, gap, effort, seed)
    return with_knot_errors(replace(fit_rows(rows, Curve(found.basis, None, shape)), notes=found.notes), rows)


class Found(NamedTuple):
    basis: Basis
    min_gap: float
    notes: tuple[str, ...]


def best_knots(
    rows: Rows, basis: Basis, shape: Shape, min_gap: float | None = None, effort: int = 1, seed: int = 0
) -> Found:
    sample, center = sample_of(rows), center_of(rows)
    bare = _without_knots(basis, sample, shape)
    (low, high), frame, count = np.asarray(bare.boundary), bare.frame(), getattr(basis, "n_knots", None)
    digest, guarded = Digest.of(rows, sample, center, _MOST_POINTS), min_gap != 0
    spacings = np.diff(digest.x) * (len(digest.x) - 1) / (len(sample.distinct) - 1)
    # Where x is skewed, its mean spacing would bar knots from the very part that holds the rows.
    usual = min(spacings.mean(), 10 * np.quantile(spacings, 0.1))
    gap = usual if min_gap is None else max(min_gap, 1e-4 * usual)
    columns = bare.columns_count + bare.added
    most = _check_count(count, len(sample.distinct), columns, int((high - low) / gap * (1 + 1e-9)) - 1)

    outliers = digest.outliers() & guarded
    kept = Digest(*(part[~outliers] for part in digest))
    reach = np.ptp(kept.y) * _SWING if guarded and np.ptp(kept.y) else 1e100
    pins = (frame.implied[0] + 1 if frame.implied else 0, 2 if len(frame.implied) == 2 else 0)
    limits = np.array([kept.y.min() - reach, kept.y.max() + reach])
    rules = Rules(np.asarray(gap / (high - low)), limits, center, frame.degree, pins, shape)
    size = next(size for size in (256, 1024 + 1, _MOST_POINTS + 1) if size > len(kept.x))
    points = Points(pad((kept.x - low) / (high - low), size, fill=1), pad(kept.y, size), pad(kept.w, size))

    def bic(found: Settled) -> float:
        n, rss = kept.rows.sum(), found.cost + kept.within.sum() + 1e-12 * kept.w @ kept.y**2 + 1e-300
        return n * np.log(rss) + np.log(n) * 2 * len(found.knots)

    with double_precision():
        if count is None:
            # Near saturation the RSS falls to zero and BIC would always win, so half the rows stay spare.
            most = min(most, int(kept.rows.sum() / 2 - columns) // 2)
            knots = KnotSearch(rules, points, most).by_score(bic, effort, seed).knots
        else:
            start = None if basis.knots is None else np.clip((basis.knots - low) / (high - low), 1e-9, 1)
            knots = KnotSearch(rules, points, most).with_count(count, start, effort, seed).knots
        if len(digest.x) < len(sample.distinct) and len(knots):
            knots = _polish_on_rows(rows, rules, np.asarray(knots), low, high)
    notes = ["The count of knots was chosen by BIC."] * (count is None)
    notes += [f"The knots were placed without {outliers.sum()} isolated outlier(s)."] * bool(outliers.any())
    return Found(bare.with_knots(low + (high - low) * knots), gap, tuple(notes))


def _without_knots(basis: Basis, sample: Sample, shape: Shape) -> KnotBasis:
    is_smooth = isinstance(basis, KnotBasis) and basis.repeats == 1 and basis.degree + basis.integrations > 0
    if not isinstance(basis, KnotBasis) or not is_smooth or basis.periodic or basis.spacing == "all":
        raise ValueError(
            f"The knots of {basis!r} cannot be optimised. Use BSpline of degree 1 or more, Natural or "
            "ISpline, without period= or continuity=."
        )
    with trial_fits():
        bare = basis.resized(0).place_on(sample)
    assert bare.boundary is not None
    if sample.extent[0] < bare.boundary[0] or sample.extent[1] > bare.boundary[1]:
        raise outside_error(bare)
    check_shape(bare, shape)
    return bare


def _check_count(count: int | None, distinct: int, columns: int, fit_the_gap: int) -> int:
    most = max(min(distinct - columns, fit_the_gap), 0)
    if count is not None and count > min(most, MAX_KNOTS):
        reason = f"{distinct} distinct x carry" if most < fit_the_gap else "min_gap leaves room for"
        reason = reason if most < MAX_KNOTS else "the search is limited to"
        raise ValueError(f"basis has {count} knots, but {reason} at most {min(most, MAX_KNOTS)}. Use fewer.")
    return most


def _polish_on_rows(rows: Rows, rules: Rules, knots: np.ndarray, low: float, high: float) -> np.ndarray:
    """The same steps as on the digest, each from one pass over all the rows."""
    count, size = len(knots), capacity_for(len(knots))

    def sums_on(knots: np.ndarray) -> Sums:
        spans = Spans.between(
            np.r_[low, low + (high - low) * knots[-count:], high], rules.degree, len(rows.x)
        )
        sums = sum_rows(grouped_chunk, (spans, rules.center), (rows.y, rows.weights, rows.x))[0]
        return Sums(*(np.pad(part[1 : count + 2], ((size - count, 0), (0, 0))) for part in sums))

    knots = padded_knots(knots, size)
    sums = sums_on(knots)
    walk = jitted(first_walk)(rules, knots, sums)
    for _ in range(_EXACT_STEPS):
        walk = jitted(step)(rules, walk, sums)
        trial, promise, cost = to_host((walk.trial, walk.promise, walk.best.cost))
        if promise < 1e-10 * cost:
            break
        sums = sums_on(trial)
    return jax.device_get(walk.best.knots)[-count:]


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
