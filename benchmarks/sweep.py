"""Time every public call through each way in, on awkward inputs: python benchmarks/sweep.py [--all].

It prints, for each call and n, the median warm time over inputs and ways in, the longest first call, and the
worst ratio to the fastest SciPy or scikit-learn recipe. All run in one process, so only a call's first shapes
compile. With --all it prints every case.
"""

import os

for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(variable, None)

import io
import sys
import tempfile
import warnings
from collections import defaultdict

import jax
import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
from harness import close, duration, once
from problems import clamped, quantile_knots
from scipy import interpolate
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import jaxspline as js
from jaxspline.sklearn import SplineClassifier, SplineFeatures, SplineRegressor

SIZES = 100, 10**4, 10**6
WAYS = {"NumPy": np.asarray, "JAX": jax.device_put, "pandas": pd.Series, "Polars": pl.Series}
# The degree, the most knots, whether rows have weights, and how x is drawn.
INPUTS = {
    "skewed": (3, 20, False, lambda rng, n: rng.lognormal(size=n)),
    "tied": (1, 5, False, lambda rng, n: rng.integers(0, 60, n).astype(float)),
    "sorted": (5, 100, False, lambda rng, n: np.sort(rng.normal(size=n))),
    "weighted": (2, 500, True, lambda rng, n: rng.random(n)),
    "clustered": (4, 50, True, lambda rng, n: rng.normal(10 * rng.integers(2, size=n), 1)),
}


def rows(kind, n):
    (degree, knots, weighted, draw), rng = INPUTS[kind], np.random.default_rng(0)
    x = draw(rng, n)
    y = np.sin(3 * (x - x.mean()) / x.std()) + rng.normal(0, 0.3, n)
    return x, y, rng.uniform(0.5, 2, n) if weighted else None, degree, min(knots, n // 20)


def scipy_fit(x, y, w, degree, count):
    order = slice(None) if (x[1:] >= x[:-1]).all() else np.argsort(x)
    x, y, w = x[order], y[order], None if w is None else np.sqrt(w[order])
    knots = quantile_knots(x, count)
    t, method = clamped(knots, degree, x[[0, -1]]), "norm-eq" if (x[1:] > x[:-1]).all() else "qr"
    return interpolate.make_lsq_spline(x, y, t, degree, w, method=method)


def calls(x, y, w, degree, count, way):
    """Each call by its name, with its peers."""
    xs, ys, ws = (None if column is None else WAYS[way](column) for column in (x, y, w))
    basis = js.BSpline(degree, n_knots=count)
    fit, spline = js.fit(x, y, basis, weights=w), scipy_fit(x, y, w, degree, count)
    pieces, cov, point = interpolate.PPoly.from_spline(spline), fit.cov, float(np.median(x))
    # Our spline keeps its table between calls, so SciPy's is built off the clock too.
    antiderivative = pieces.antiderivative()

    def design():
        return interpolate.BSpline.design_matrix(x, spline.t, degree, extrapolate=True)

    def scipy_se():
        matrix = design()
        values, first = matrix.data.reshape(len(x), -1), matrix.indices[:: degree + 1]
        pairs = ((a, b) for a in range(degree + 1) for b in range(a, degree + 1))
        return np.sqrt(
            sum(
                (1 + (a < b)) * values[:, a] * values[:, b] * np.diagonal(cov, b - a)[first + a]
                for a, b in pairs
            )
        )

    def scipy_interval():
        middle, reach = pieces(x), 1.96 * scipy_se()
        return middle - reach, middle + reach

    yield "fit", lambda: js.fit(xs, ys, basis, weights=ws).coef, lambda: scipy_fit(x, y, w, degree, count).c
    yield "predict", lambda: fit(xs), lambda: pieces(x), lambda: spline(x)
    yield "derivative", lambda: fit(xs, 1), lambda: pieces(x, 1), lambda: spline(x, 1)
    yield (
        "integral",
        lambda: fit.spline.integral(point, xs),
        lambda: antiderivative(x) - antiderivative(point),
    )
    yield "se", lambda: fit.se(xs), scipy_se
    yield "interval", lambda: fit.interval(xs), scipy_interval
    yield "least_squares", lambda: js.least_squares(xs, ys, fit.basis, weights=ws)
    yield "moments", lambda: js.moments(xs, ys, fit.basis, weights=ws)
    if len(x) * count <= 2 * 10**7:
        yield "basis matrix", lambda: fit.basis(xs), lambda: design().toarray()
    if way in ("NumPy", "pandas"):
        table = pd.DataFrame({"x": x}) if way == "pandas" else x[:, None]
        yield from scikit_learn_calls(table, y, w, basis, spline)
    if way == "NumPy":
        yield "predict one point", lambda: fit(point), lambda: spline(point)
        yield "summary", fit.summary
        yield (
            "plot",
            lambda: fit.plot(x, y, matplotlib.figure.Figure().subplots()).figure.savefig(io.BytesIO()),
        )
        with tempfile.TemporaryDirectory() as folder:
            yield "save", lambda: fit.save(f"{folder}/fit")
            yield "load", lambda: js.load(f"{folder}/fit")
    if degree in (1, 3):
        sizes, terms = [js.BSpline(degree, n_knots=k) for k in range(count)], {"x": basis, "g": js.Factor()}
        frame = {"x": xs, "g": WAYS[way](np.arange(len(x)) % 3)}
        yield "fit, smoothness chosen", lambda: js.fit(xs, ys)
        yield "fit, increasing", lambda: js.fit(xs, ys, basis, shape="increasing")
        yield "fit, binomial", lambda: js.fit(xs, ys > 0, basis, family="binomial")
        yield "fit_gradient", lambda: js.fit_gradient(xs, ys, basis)
        yield "fit_knots", lambda: js.fit_knots(xs, ys, js.BSpline(degree, n_knots=3))
        yield "fit_additive", lambda: js.fit_additive(frame, ys, terms)
        yield "cross_validate", lambda: js.cross_validate(xs, ys, sizes).scores
        rising, line = js.fit(x, x + y, basis, shape="increasing").spline, js.fit(x, y, js.Polynomial(1))
        heights, total, larger = WAYS[way](rising(x)), js.moments(x, y, fit.basis), js.fit(x, y, basis)
        yield "inverse", lambda: rising.inverse(heights)
        if way == "NumPy":
            yield "anova", lambda: js.anova(line, larger)
            yield "fit_moments", lambda: js.fit_moments(total)
            yield (
                "SplineClassifier",
                lambda: SplineClassifier(basis).fit(x[:, None], y > 0).predict(x[:, None]),
            )
        yield "select", lambda: js.select(xs, ys, sizes).scores


def scikit_learn_calls(table, y, w, basis, spline):
    if len(y) * basis.df > 3 * 10**7:
        return
    theirs = SplineTransformer(knots=np.unique(spline.t)[:, None], degree=basis.degree)
    pipeline = make_pipeline(theirs, LinearRegression(fit_intercept=False, tol=1e-14))
    yield (
        "SplineRegressor",
        lambda: SplineRegressor(basis).fit(table, y, w).predict(table),
        lambda: pipeline.fit(table, y, linearregression__sample_weight=w).predict(table),
    )
    # The end columns of the two differ, so only their sums can be compared.
    yield (
        "SplineFeatures",
        lambda: SplineFeatures(basis).fit_transform(table)[:100].sum(1),
        lambda: theirs.fit_transform(table)[:100].sum(1),
    )


def timed(function):
    first, answer = once(function)
    times = [once(function)[0]]
    while len(times) < 30 and sum(times) < 0.05:
        times.append(once(function)[0])
    return first, float(np.median(times)), answer


def main():
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    results = defaultdict(lambda: defaultdict(list))
    for n in SIZES:
        for kind in INPUTS:
            data, peer_times = rows(kind, n), {}
            for way in WAYS:
                for name, ours, *peers in calls(*data, way):
                    first, warm, answer = timed(ours)
                    if peers and name not in peer_times:
                        peer_times[name] = min((timed(peer)[1:] for peer in peers), key=lambda pair: pair[0])
                    seconds, theirs = peer_times.get(name, (np.nan, None))
                    # The peer's interval uses the normal quantile.
                    if peers and not close(0.1 if name == "interval" else 1e-4)(answer, theirs):
                        raise AssertionError(f"{name} differs from its peer on {kind} x, n={n}")
                    results[name][n].append((seconds / warm, first, warm, f"{kind}, {way}"))
                    if "--all" in sys.argv:
                        print(
                            name,
                            n,
                            kind,
                            way,
                            f"{first:.2f} s",
                            duration(warm),
                            f"{seconds / warm:.2f}x",
                            sep=" | ",
                        )
    print("| call |", *(f"n={n:,} |" for n in SIZES), "longest first call |\n|" + "---|" * (len(SIZES) + 2))
    for name, by_size in results.items():
        cells = []
        for cases in by_size.values():
            worst = min(cases)[0]
            cells.append(
                duration(np.median([case[2] for case in cases])) + f", {worst:.2g}x" * bool(worst > 0)
            )
        longest = max(case[1] for cases in by_size.values() for case in cases)
        print(f"| {name} | {' | '.join(cells)} | {longest:.1f} s |")


if __name__ == "__main__":
    main()
