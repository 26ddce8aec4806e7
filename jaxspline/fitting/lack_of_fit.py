"""Whether residuals still hold structure along x."""

import numpy as np

from ..bases import Basis, Spline
from ..bases._sample import Sample, quantiles
from ..core.curve import Curve
from ..core.equations import RowSums
from ..dispatch import Array, double_precision, namespace
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Spans, span_sums
from ..model.likelihoods import AbstractLikelihood
from .curves import residuals, solve_rows
from .sizing import FIRST_SPANS

_MOST_BINS = 4096
# The squared z-score of one bin, and the standard deviations of their sum, that count as structure.
_ONE_BIN = 25
_ALL_BINS = 4
# Where a mean is at the end of its range, these keep the working response finite.
_LEAST_SLOPE = 1e-10
_LEAST_VARIANCE = 1e-20


def working_rows(rows: Rows, curve: Array, likelihood: AbstractLikelihood) -> Rows:
    """The residuals and the weights of the least-squares problem that a fit with these values solves."""
    with double_precision():
        eta = curve if rows.offset is None else curve + rows.offset
        if likelihood.is_quadratic:
            return rows._replace(y=rows.y - eta, offset=None)
        xp = namespace(eta)
        mean = likelihood.link.inverse(eta)
        usual = mean.mean()
        slope = xp.maximum(likelihood.link.slope(mean), _LEAST_SLOPE * usual)
        weights = slope**2 / xp.maximum(likelihood.variance(mean), _LEAST_VARIANCE * usual**2)
        weights = weights if rows.weights is None else weights * rows.weights
        return rows._replace(y=(rows.y - mean) / slope, weights=weights, offset=None)


def misses_structure(
    rows: Rows, basis: Basis, sample: Sample, known_scale: bool, sums: RowSums | None = None
) -> bool:
    """Whether the residuals of the unpenalised fit on this basis share their sign locally, at any scale."""
    bins = min(_MOST_BINS, 1 << max(len(sample.distinct) // 2, 2).bit_length() - 1)
    if bins < FIRST_SPANS:
        return False
    curve = Curve(basis)
    spline = Spline.from_frame(basis, curve.frame_coef(solve_rows(rows, curve, sums)))
    with double_precision():
        scores: Array = residuals(rows, spline) * (1 if rows.weights is None else rows.weights)
    edges = np.r_[sample.extent[0], quantiles(sample.distinct, bins - 1), sample.extent[1]]
    spans = Spans.between(edges, 0, len(scores))

    def by_bin(values: Array) -> np.ndarray:
        """The sum and the sum of squares."""
        return np.asarray(sum_rows(_bin_chunk, spans, (rows.x, values))[1 : bins + 1])

    # Where a mean is near the end of its range, residuals are all small and of one sign, and only the family
    # knows their variance.
    known = np.zeros(bins)
    if rows.weights is not None and known_scale:
        known = by_bin(rows.weights)[:, 0]
    totals = np.c_[by_bin(scores), known]
    while len(totals) >= FIRST_SPANS:
        # Each bin is judged by its own squares, so uneven noise raises no alarm.
        squares = totals[:, 0] ** 2 / totals[:, 1:].max(1, initial=np.finfo(float).tiny)
        if squares.max() > _ONE_BIN or squares.sum() - len(squares) > _ALL_BINS * np.sqrt(2 * len(squares)):
            return True
        totals = totals[::2] + totals[1::2]
    return False


def _bin_chunk(spans: Spans, real: Array, x: Array, values: Array) -> Array:
    return span_sums(spans, x.astype(float), values.astype(float), real.astype(float)).response
