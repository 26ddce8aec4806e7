"""Response distributions, each with its link."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy

from ..dispatch import Array, namespace
from ..kernels.batching import seldom

# Past this, a probability rounds to 0 or 1 and its row would lose all weight.
_LOGIT_LIMIT = 36.0


class Family(NamedTuple):
    """Functions of the linear predictor `eta` and the response `y`, each for a row of unit weight.

    Attributes:
        mean: The inverse link.
        deviance: Twice the log-likelihood short of the saturated model's.
        curvature: The second derivative of half the deviance in eta.
        mean_slope: The derivative of the mean in eta, as a function of the mean.
        variance: As a function of the mean, at unit dispersion.
        start: An eta near each y, to begin from.
        saturated: The saturated model's log-likelihood, from y, the weight and the dispersion.
    """

    link: str
    known_scale: bool
    mean: Callable[[Array], Array]
    deviance: Callable[[Array, Array], Array]
    curvature: Callable[[Array, Array], Array]
    mean_slope: Callable[[Array], Array]
    variance: Callable[[Array], Array]
    start: Callable[[Array], Array]
    saturated: Callable[[Array, Array, Any], Array]


def _expit(eta: Array) -> Array:
    xp = namespace(eta)
    return xp.exp(-xp.logaddexp(0, -eta))


def _exp(eta: Array) -> Array:
    return namespace(eta).exp(eta)


def _binomial_deviance(eta: Array, y: Array) -> Array:
    # Logarithms are most of a pass's cost, and a y of zeros and ones needs only the one.
    size = jnp.where(eta >= 0, eta, -eta)
    saturated = seldom(jnp.any((y > 0) & (y < 1)), lambda: _negentropy(y), 0.0 * y)
    return 2 * (saturated + jnp.log1p(jnp.exp(-size)) + size * jnp.where(eta >= 0, 1 - y, y))


def _negentropy(y: Array) -> Array:
    return xlogy(y, y) + xlogy(1 - y, 1 - y)


def _binomial_variance(mean: Array) -> Array:
    return mean * (1 - mean)


def _binomial_curvature(eta: Array, _: Array) -> Array:
    odds = jnp.exp(-jnp.minimum(jnp.abs(eta), _LOGIT_LIMIT))
    return odds / (1 + odds) ** 2


def _binomial_saturated(y: Array, w: Array, _: Any) -> Array:
    ways = gammaln(w + 1) - gammaln(w * y + 1) - gammaln(w - w * y + 1)
    return ways + w * _negentropy(y)


def _gamma_saturated(y: Array, w: Array, dispersion: Any) -> Array:
    shape = 1 / dispersion
    return w * (shape * jnp.log(shape) - shape - gammaln(shape) - jnp.log(y))


FAMILIES = {
    "gaussian": Family(
        "identity",
        False,
        lambda eta: eta,
        lambda eta, y: (y - eta) ** 2,
        lambda eta, y: jnp.ones_like(eta),
        lambda mean: mean**0,
        lambda mean: mean**0,
        lambda y: y,
        lambda y, w, dispersion: jnp.log(w / (2 * jnp.pi * dispersion)) / 2,
    ),
    "binomial": Family(
        "logit",
        True,
        _expit,
        _binomial_deviance,
        _binomial_curvature,
        _binomial_variance,
        _binomial_variance,
        lambda y: jnp.log((y + 0.2) / (1.2 - y)),
        _binomial_saturated,
    ),
    "poisson": Family(
        "log",
        True,
        _exp,
        lambda eta, y: 2 * (xlogy(y, y) - y * eta - y + jnp.exp(eta)),
        lambda eta, y: jnp.exp(eta),
        lambda mean: mean,
        lambda mean: mean,
        lambda y: jnp.log(y + 0.1),
        lambda y, w, _: w * (xlogy(y, y) - y - gammaln(y + 1)),
    ),
    "gamma": Family(
        "log",
        False,
        _exp,
        lambda eta, y: 2 * (eta - jnp.log(y) + y * jnp.exp(-eta) - 1),
        lambda eta, y: y * jnp.exp(-eta),
        lambda mean: mean,
        lambda mean: mean**2,
        jnp.log,
        _gamma_saturated,
    ),
}
