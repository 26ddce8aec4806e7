"""Additive models of five smooths with 20 columns each."""

from functools import partial

import numpy as np
from harness import Contest, R, close, job

import jaxspline as js


def five_columns(n, family):
    rng = np.random.default_rng(0)
    x = rng.random((5, n))
    eta = np.sin(6 * x[0]) + np.exp(x[1]) - 4 * (x[2] - 0.5) ** 2 + np.cos(12 * x[3]) / 2 + x[4] - 2
    return x, eta + rng.normal(0, 0.5, n) if family == "gaussian" else 1.0 * (rng.logistic(size=n) < eta)


@job("additive, Gaussian, n=1e7", None, 10**7, "gaussian")
@job("additive, Gaussian, n=1,000", 2, 1000, "gaussian")
@job("additive, binomial, n=1e6", 4, 10**6, "binomial")
@job("additive, Gaussian, n=1e6", 10, 10**6, "gaussian")
def additive(n, family):
    import mgcv_rust

    (x, y), names = five_columns(n, family), [f"x{k}" for k in range(5)]
    data, terms = (
        dict(zip(names, x, strict=True)),
        dict.fromkeys(names, js.Term(js.Natural(df=20), penalty=js.Smooth())),
    )
    formula = "y ~ " + " + ".join(f's({name}, bs = "cr", k = 20)' for name in names)
    rows = np.ascontiguousarray(x.T) if n < 10**7 else None

    def rust(**options):
        return lambda: partial(
            mgcv_rust.Gam(k_default=20, family=family, **options).fit(rows, y).predict, rows[:50]
        )

    peers = {
        "mgcv bam": R(
            "library(mgcv)",
            f"bam({formula}, {family}(), discrete = TRUE)",
            "fitted(fit)[1:50]",
            data | {"y": y},
        ),
        "mgcv-rust, discrete": rust(method="fREML", discrete=True),
        "mgcv-rust": rust(method="REML"),
    }

    def ours():
        return partial(
            js.fit_additive(data, y, terms, family=family), {name: data[name][:50] for name in names}
        )

    return Contest(ours, peers if n < 10**7 else {}, close(2e-2))
