"""The filter in segments, against one row at a time in exact arithmetic."""

from fractions import Fraction
from math import log

import numpy as np
import pytest

from jaxspline.linalg.kalman import Series, criteria, filtered_states

ROWS = 70


def exact_filter(series, lam):
    """The information filter: the last mean and information, the least cost and the log determinant."""
    information = np.full((2, 2), Fraction(0))
    score = np.full(2, Fraction(0))
    squares = Fraction(0)
    log_det = 0.0
    for step, y, weight in zip(*(map(Fraction, column[:ROWS]) for column in series), strict=True):
        back = np.array([[1, -step], [0, 1]])
        noise = np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]]) / Fraction(lam)
        information = back.T @ information @ back
        score = back.T @ score
        shrink, det = inverse(np.eye(2, dtype=int) + information @ noise)
        squares -= score @ noise @ shrink @ score
        log_det += log(det)
        information = shrink @ information
        score = shrink @ score
        information[0, 0] += weight
        score[0] += weight * y
        squares += weight * y**2
    covariance, det = inverse(information)
    mean = covariance @ score
    return mean.astype(float), float(covariance[1, 1]), float(squares - score @ mean), log_det + log(det)


def inverse(matrix):
    (a, b), (c, d) = matrix
    det = a * d - b * c
    return np.array([[d, -b], [-c, a]]) / det, det


@pytest.mark.parametrize("log2_lam", [-60, -15, 0, 100])
@pytest.mark.parametrize("flaw", [None, "near ties", "uneven weights"])
def test_segments_join_exactly(flaw, log2_lam):
    rng = np.random.default_rng(0)
    step = rng.integers(1, 8, ROWS) / 256
    weight = np.ones(ROWS)
    if flaw == "near ties":
        # At the start of the first two segments, where a filter knows nothing else of the slope.
        step[[1, 2, 32, 33, 50]] = 2.0**-45
    if flaw == "uneven weights":
        weight = 2.0 ** rng.integers(-50, 1, ROWS)
    step[0] = 0
    y = rng.integers(-8, 9, ROWS) / 8
    series = Series(*(np.pad(column, (0, 1024 - ROWS)) for column in (step, y, weight)))
    lam = 2.0**log2_lam

    mean, slope_variance, cost, log_det = exact_filter(series, lam)
    _, coupling, level, slope_precision, slope = filtered_states(series, np.array(lam))[ROWS - 1]
    np.testing.assert_allclose([level + coupling * slope, slope], mean, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(1 / slope_precision, slope_variance, rtol=1e-12)
    totals = criteria(series, np.full(16, np.log(lam)), by="reml")[:, 0]
    np.testing.assert_allclose(totals, [cost, log_det], rtol=1e-10)
