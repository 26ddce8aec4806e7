"""Additive models of five smooths with 20 columns each."""

from functools import partial

import numpy as np
from harness import Contest, close, job
from peers import MANY_ROWS, bam, mgcv_rust

import jaxspline as js


def five_columns(n, family):
    rng = np.random.default_rng(0)
    x = rng.random((5, n))
    eta = np.sin(6 * x[0]) + np.exp(x[1]) - 4 * (x[2] - 0.5) ** 2 + np.cos(12 * x[3]) / 2 + x[4] - 2
    return x, eta + rng.normal(0, 0.5, n) if family == "gaussian" else 1.0 * (rng.logistic(size=n) < eta)


@job("additive, Gaussian, n=1e7", None, 10**7, "gaussian")
@job("additive, Gaussian, n=1,000", 2, 1000, "gaussian")
@job("additive, binomial, n=1e6", 8, 10**6, "binomial")
@job("additive, Gaussian, n=1e6", 10, 10**6, "gaussian")
def additive(n, family):
    x, y = five_columns(n, family)
    data = {f"x{index}": column for index, column in enumerate(x)}
    terms = dict.fromkeys(data, js.Term(js.Natural(df=20), penalty=js.Smooth()))
    model = x, y, 20, family, x[:, :50]
    peers = {}
    if n < 10**7:
        peers |= bam(*model)
    # On many rows it is slower than bam.
    if n < MANY_ROWS:
        peers |= mgcv_rust(*model)

    def ours():
        fit = js.fit_additive(data, y, terms, family=family)
        return partial(fit, {name: column[:50] for name, column in data.items()})

    return Contest(ours, peers, close(2e-2))
