"""Response distributions, as in McCullagh and Nelder (1989), "Generalized linear models", chapter 2.

Every method acts row by row, on the linear predictor `eta` and the response `y`, at unit weight.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, final

import numpy as np
from jax.scipy.special import digamma, gammaln

from ..control import seldom
from ..dispatch import Array, namespace
from ..inputs import check_choice
from ..trees import Node
from .links import AbstractLink, Identity, Log, Logit

# A fit that leaves fewer residual degrees of freedom than this has used up its rows.
SATURATED = 1e-6
# Past this, a probability rounds to 0 or 1 and its row would lose all weight.
_LOGIT_LIMIT = 36.0
# Past this gamma shape, a series is more accurate than the difference of a logarithm and a digamma.
_LARGE_SHAPE = 20.0


class Expansion(NamedTuple):
    """The deviance near eta: `deviance - 2 score step + weight step^2`. `weight` is the IRLS weight."""

    deviance: Array
    score: Array
    weight: Array
    weight_slope: Array


class AbstractLikelihood(Node):
    """A family with its link.

    Attributes:
        known_scale: Whether the dispersion is 1, and not estimated.
        is_quadratic: Whether the deviance is a quadratic in eta, so that one solve finds its minimum.
        is_binary: Whether y may be given as two labels, a failure and a success.
        allows_negative: Whether y may be below 0.
        support: What y may be, in words that finish "must be".
        advice_on_fractions: For a family of counts, what to tell a user whose unweighted y is not whole.
    """

    name: ClassVar[str]
    link: ClassVar[AbstractLink]
    known_scale: ClassVar[bool]
    is_quadratic: ClassVar[bool] = False
    is_binary: ClassVar[bool] = False
    allows_negative: ClassVar[bool] = False
    support: ClassVar[str]
    advice_on_fractions: ClassVar[str] = ""

    @abstractmethod
    def allows(self, y: Array) -> Array: ...

    @abstractmethod
    def initial_mean(self, y: Array, average: Array) -> Array:
        """A mean near each y that the link can take. `average` is the mean of y."""

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """At unit dispersion."""

    @abstractmethod
    def expand(self, eta: Array, y: Array) -> Expansion:
        """With the observed information as its weight."""

    @abstractmethod
    def saturated(self, y: Array, w: Array, dispersion: Array) -> Array:
        """The log-likelihood of a row of weight w whose mean is y, as R's `logLik` counts it."""

    def expand_expected(self, eta: Array, y: Array) -> Expansion:
        """With the expected information as its weight. The two are the same under a canonical link."""
        return self.expand(eta, y)

    def deviance(self, eta: Array, y: Array) -> Array:
        return self.expand(eta, y).deviance

    def sigma(self, pearson: Array, residual_df: Array) -> Array:
        """The root of the dispersion, from the squared Pearson residuals. NaN if no rows are left for it."""
        xp = namespace(pearson, residual_df)
        if self.known_scale:
            return xp.where(xp.isnan(pearson), pearson, 1)
        return xp.sqrt(pearson / xp.where(residual_df > SATURATED, residual_df, np.nan))

    def effective_rows(self, w: Array, dispersion: Array) -> Array:
        """What a row counts for in REML's estimate of the dispersion."""
        return namespace(w).ones_like(w)

    def is_separated(self, eta: Array, y: Array) -> Array:
        """Whether the row would be fitted ever better if eta were multiplied without limit."""
        return namespace(y).zeros_like(y, dtype=bool)


@final
class Gaussian(AbstractLikelihood):
    name: ClassVar[str] = "gaussian"
    link: ClassVar[AbstractLink] = Identity()
    known_scale: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = True
    allows_negative: ClassVar[bool] = True
    support: ClassVar[str] = "finite"

    def allows(self, y: Array) -> Array:
        return abs(y) < np.inf

    def initial_mean(self, y: Array, average: Array) -> Array:
        return y

    def variance(self, mean: Array) -> Array:
        return namespace(mean).ones_like(mean)

    def expand(self, eta: Array, y: Array) -> Expansion:
        residual = y - eta
        ones = self.variance(residual)
        return Expansion(residual**2, residual, ones, 0 * ones)

    def saturated(self, y: Array, w: Array, dispersion: Array) -> Array:
        return namespace(w).log(w / (2 * np.pi * dispersion)) / 2


@final
class Binomial(AbstractLikelihood):
    name: ClassVar[str] = "binomial"
    link: ClassVar[AbstractLink] = Logit()
    known_scale: ClassVar[bool] = True
    is_binary: ClassVar[bool] = True
    support: ClassVar[str] = "between 0 and 1. For counts, pass successes / trials with weights=trials"
    advice_on_fractions: ClassVar[str] = (
        "Each share is taken as one trial. Pass the number of trials as weights="
    )

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def initial_mean(self, y: Array, average: Array) -> Array:
        # For even odds, this pulls y in about as far as R's start does.
        return 0.75 * y + 0.25 * namespace(average).clip(average, 1e-6, 1 - 1e-6)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def expand(self, eta: Array, y: Array) -> Expansion:
        xp = namespace(eta, y)
        # Everything is in terms of the less likely outcome, whose probability keeps all its digits.
        sign = xp.where(eta >= 0, 1, -1).astype(eta.dtype)
        size = sign * eta
        observed = xp.where(eta >= 0, 1 - y, y)
        odds = xp.exp(-xp.minimum(size, _LOGIT_LIMIT))
        rare = odds / (1 + odds)
        weight = rare * (1 - rare)
        deviance = 2 * (_negentropy(y) + xp.log1p(odds) + size * observed)
        return Expansion(deviance, sign * (rare - observed), weight, sign * weight * (2 * rare - 1))

    def saturated(self, y: Array, w: Array, dispersion: Array) -> Array:
        def with_shares() -> Array:
            return gammaln(w + 1) - gammaln(w * y + 1) - gammaln(w - w * y + 1) + w * _negentropy(y)

        return seldom(_is_share(y).any(), with_shares, 0 * y * w)

    def is_separated(self, eta: Array, y: Array) -> Array:
        return namespace(eta).where(eta > 0, y == 1, y == 0)


@final
class Poisson(AbstractLikelihood):
    name: ClassVar[str] = "poisson"
    link: ClassVar[AbstractLink] = Log()
    known_scale: ClassVar[bool] = True
    support: ClassVar[str] = "0 or more"
    advice_on_fractions: ClassVar[str] = (
        "It is taken as a count. Pass counts with offset=log(exposure), or rates with weights="
    )

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (y < np.inf)

    def initial_mean(self, y: Array, average: Array) -> Array:
        return y + 0.1 * namespace(average).where(average > 0, average, 1)

    def variance(self, mean: Array) -> Array:
        return mean

    def expand(self, eta: Array, y: Array) -> Expansion:
        xp = namespace(eta, y)
        mean = xp.exp(eta)
        miss = xp.where(y > 0, eta - xp.log(xp.where(y > 0, y, 1)), 0)
        # Near a large count, the plain form would lose all its digits.
        near = y * (xp.expm1(xp.minimum(miss, 1)) - miss)
        deviance = 2 * xp.where((y > 0) & (miss < 1), near, mean - y - y * miss)
        return Expansion(deviance, y - mean, mean, mean)

    def saturated(self, y: Array, w: Array, dispersion: Array) -> Array:
        return w * (_x_log_x(y) - y - gammaln(y + 1))

    def is_separated(self, eta: Array, y: Array) -> Array:
        return (y == 0) & (eta < 0)


@final
class Gamma(AbstractLikelihood):
    name: ClassVar[str] = "gamma"
    link: ClassVar[AbstractLink] = Log()
    known_scale: ClassVar[bool] = False
    support: ClassVar[str] = "above 0"

    def allows(self, y: Array) -> Array:
        return (y > 0) & (y < np.inf)

    def initial_mean(self, y: Array, average: Array) -> Array:
        return y

    def variance(self, mean: Array) -> Array:
        return mean**2

    def expand(self, eta: Array, y: Array) -> Expansion:
        xp = namespace(eta, y)
        miss = xp.log(y) - eta
        score = xp.expm1(miss)
        ratio = xp.exp(miss)
        return Expansion(2 * (score - miss), score, ratio, -ratio)

    def expand_expected(self, eta: Array, y: Array) -> Expansion:
        ones = namespace(eta).ones_like(eta)
        return self.expand(eta, y)._replace(weight=ones, weight_slope=0 * ones)

    def saturated(self, y: Array, w: Array, dispersion: Array) -> Array:
        xp = namespace(y, dispersion)
        shape = 1 / dispersion
        return w * (shape * xp.log(shape) - shape - gammaln(shape) - xp.log(y))

    def effective_rows(self, w: Array, dispersion: Array) -> Array:
        xp = namespace(w, dispersion)
        shape = w / dispersion
        small = xp.minimum(shape, _LARGE_SHAPE)
        inverse = 1 / xp.maximum(shape, _LARGE_SHAPE)
        series = 1 + inverse / 6 - inverse**3 / 60 + inverse**5 / 126
        return xp.where(shape < _LARGE_SHAPE, 2 * small * (xp.log(small) - digamma(small)), series)


FAMILIES = {likelihood.name: likelihood for likelihood in (Gaussian(), Binomial(), Poisson(), Gamma())}


def read_family(family: Any, link: Any = None) -> AbstractLikelihood:
    check_choice("family", family, FAMILIES)
    likelihood = FAMILIES[family]
    if link is not None:
        check_choice(f"link, for the {family} family,", link, (likelihood.link.name,))
    return likelihood


def _is_share(y: Array) -> Array:
    return (y > 0) & (y < 1)


def _negentropy(y: Array) -> Array:
    # Logarithms are most of a pass's cost, and a y of zeros and ones needs none here.
    return seldom(_is_share(y).any(), lambda: _x_log_x(y) + _x_log_x(1 - y), 0 * y)


def _x_log_x(x: Array) -> Array:
    xp = namespace(x)
    return x * xp.log(xp.where(x > 0, x, 1))
