"""Thousands of series, each with its own smoothness and its standard errors."""

import warnings

import numpy as np
from harness import Contest, Share, job
from problems import GRID

import jaxspline as js

SERIES = 10_000
# The peer's loop is timed on this many, and its time scaled.
TIMED = 250
BASIS = js.Natural(df=20)


def response(x, phase, family, rng):
    eta = np.sin(6 * x + phase)
    if family == "gaussian":
        return eta + rng.normal(0, 0.3, eta.shape)
    return 1.0 * (rng.logistic(size=eta.shape) < 1.5 * eta)


def contest(fit_all, series, family, tolerance):
    """`series` holds the x and y of the first few."""
    from mgcv_rust import Gam

    def ours():
        fits = fit_all()
        fits.se(GRID)
        return fits(GRID)[:, :TIMED]

    def loop():
        # The peer advises fewer columns for each binomial series.
        warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
        models = (Gam(k_default=20, family=family, method="fREML", discrete=True) for _ in series)
        fits = (model.fit(x[:, None], y) for model, (x, y) in zip(models, series, strict=True))
        return np.transpose([fit.predict(GRID[:, None]) for fit in fits])

    def agree(ours, theirs):
        # The knots differ a little, and a few series have two nearly equal optima of lam.
        return np.quantile(abs(ours - theirs).max(0), 0.9) < tolerance

    peer = f"mgcv-rust loop, discrete, no se, scaled from {TIMED} series"
    return Contest(ours, {peer: Share(loop, TIMED / SERIES)}, agree)


@job("10,000 REML series of 200 points with se, binomial", 10, "binomial")
@job("10,000 REML series of 200 points with se", 20, "gaussian")
def wide(family):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 200)
    y = response(x[:, None], rng.uniform(0, 6, SERIES), family, rng)
    series = [(x, np.array(column)) for column in y.T[:TIMED]]
    return contest(lambda: js.fit_many(x, y, BASIS, penalty=js.Smooth(), family=family), series, family, 0.01)


@job("10,000 REML series of 100 to 250 points on their own x, with se", None)
def ragged():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(SERIES), rng.integers(100, 251, SERIES))
    x = rng.random(len(groups))
    y = response(x, rng.uniform(0, 6, SERIES)[groups], "gaussian", rng)
    series = [(x[groups == group], y[groups == group]) for group in range(TIMED)]
    return contest(
        lambda: js.fit_many(x, y, BASIS, groups=groups, penalty=js.Smooth()), series, "gaussian", 0.01
    )
