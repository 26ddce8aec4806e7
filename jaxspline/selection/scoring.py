"""The loss that every candidate and fold is scored by."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import numpy as np

from ..dispatch import Array, bucket, double_precision, is_jax, namespace, pad
from ..exceptions import suppress_warnings
from ..fitting.curves import center_of
from ..fitting.fitter import AbstractFitter
from ..inputs import Rows
from ..model.losses import Huber, Loss, Quantile, squared

# Residuals below this share of y's spread are rounding, as are deviances below this share of their terms.
_RESIDUAL_ROUNDING = 1e-10
_DEVIANCE_ROUNDING = 1e-14
# A constant y is taken to have this share of its square as its variance.
_LEAST_VARIANCE = 1e-8
# Huber's delta in standard deviations, which is 95% efficient for normal noise.
_HUBER_SDS = 1.345
# The median size of the difference of two standard normal values.
_MEDIAN_DIFFERENCE = 0.6745 * 2**0.5
# Test sets up to this size share one compiled loss.
_LEAST_PADDED = 2048


@dataclass(frozen=True, eq=False)
class Scorer:
    """The fitter's own loss, or else its deviance. `rows` are all the rows."""

    fitter: AbstractFitter
    rows: Rows

    @cached_property
    def loss(self) -> Loss:
        loss = self.fitter.loss
        likelihood = self.fitter.likelihood
        if loss is None:
            return squared if likelihood.is_quadratic else likelihood.deviance
        if isinstance(loss, Huber) and loss.delta is None:
            return Huber(_HUBER_SDS * (_noise_sd(self.rows) or self.variance**0.5 or 1.0))
        return loss

    def total(self, fitted: Any, test: Rows) -> float:
        """The weighted sum of a fit's losses on these rows."""
        offset = 0 if test.offset is None else test.offset
        with double_precision(), suppress_warnings():
            eta = fitted.predict(self.fitter.predictors(test), scale="link", offset=offset)
            losses = self._by_row(eta, test.y)
            if test.weights is None:
                return float(losses.sum())
            return float(namespace(losses).sum(losses * test.weights, where=test.weights > 0))

    def _by_row(self, eta: Array, y: Array) -> Array:
        if self.loss is squared:
            return squared(eta, y)
        if is_jax(y):
            return _compiled(self.loss, eta, y)
        size = max(_LEAST_PADDED, bucket(len(y)))
        return np.asarray(_compiled(self.loss, pad(eta, size), pad(y, size)))[: len(y)]

    @cached_property
    def mean(self) -> np.ndarray:
        """The weighted mean of y."""
        return center_of(self.rows)

    @cached_property
    def variance(self) -> float:
        """The weighted variance of y."""
        with double_precision():
            squares = (self.rows.y - self.mean) ** 2
        return float(center_of(self.rows._replace(y=squares)) + _LEAST_VARIANCE * self.mean**2)

    @property
    def rounding(self) -> float:
        """Mean losses that are closer than this differ only by rounding. It is in the units of the loss."""
        likelihood = self.fitter.likelihood
        if not likelihood.is_quadratic:
            # A deviance is in the units of the IRLS weight.
            mean = likelihood.initial_mean(self.mean, self.mean)
            return _DEVIANCE_ROUNDING * float(likelihood.link.slope(mean) ** 2 / likelihood.variance(mean))
        residual = _RESIDUAL_ROUNDING * self.variance**0.5
        if isinstance(self.loss, Quantile):
            return residual
        if self.loss is squared or isinstance(self.loss, Huber):
            return residual**2
        # Nothing is known of the units of a caller's own loss.
        return 0.0


def _noise_sd(rows: Rows) -> float:
    """A robust estimate that rests on no fit: from the differences between neighbours in x."""
    live = slice(None) if rows.weights is None else np.asarray(rows.weights) > 0
    x = np.asarray(rows.x, float)[live]
    y = np.asarray(rows.y, float)[live]
    # Tied rows go in a random order, since the user may have sorted them by y.
    order = np.lexsort((np.random.default_rng(0).random(len(x)), x))
    return float(np.median(abs(np.diff(y[order])))) / _MEDIAN_DIFFERENCE


@eqx.filter_jit
def _compiled(loss: Loss, eta: Array, y: Array) -> Array:
    return loss(eta, y)
