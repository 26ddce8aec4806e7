"""Cross-validation, smoothing, and batches of fits."""

from functools import partial

import jax
import numpy as np
from harness import Contest, R, close, job
from peers import bam, mgcv_rust
from problems import GRID, clamped, even_knots, noisy_sine, quantile_knots
from scipy import interpolate

import jaxspline as js


@job("10 folds x 20 sizes, n=2,000", 5, 2000)
@job("10 folds x 20 sizes, n=1e5", 100, 10**5)
def cross_validation(n):
    (x, y), sizes = noisy_sine(n), range(5, 25)
    labels = np.random.default_rng(1).permutation(n) % 10

    def scipy_loop():
        order = np.argsort(x)
        xs, ys, fold = x[order], y[order], labels[order]
        splits = [(xs[fold != k], ys[fold != k], xs[fold == k], ys[fold == k]) for k in range(10)]
        scores = []
        for df in sizes:
            t = clamped(quantile_knots(xs, df - 4), ends=xs[[0, -1]])
            fits = (
                (interpolate.make_lsq_spline(a, b, t, method="norm-eq", check_finite=False), c, d)
                for a, b, c, d in splits
            )
            scores.append(sum(((spline(c) - d) ** 2).sum() for spline, c, d in fits) / n)
        return scores

    def ours():
        return js.cross_validate(x, y, [js.BSpline(df=df) for df in sizes], folds=labels).scores

    return Contest(ours, {"SciPy make_lsq_spline loop": scipy_loop}, close(1e-9))


@job("10 folds x 10 sizes, binomial, n=1e4", 10, 10**4)
def binomial_cross_validation(n):
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression

    x = noisy_sine(n)[0]
    rng = np.random.default_rng(1)
    y = 1.0 * (rng.logistic(size=n) < 2 * np.sin(6 * x))
    labels = rng.permutation(n) % 10
    sizes = range(5, 15)

    def loop(solve):
        """One design for each size, and each fold starts from the last one's answer."""
        ordered = np.sort(x)
        scores = []
        for df in sizes:
            t = clamped(quantile_knots(ordered, df - 4), ends=ordered[[0, -1]])
            design = interpolate.BSpline.design_matrix(x, t, 3).toarray()
            coef = np.zeros(df)
            eta = np.empty(n)
            for fold in range(10):
                test = labels == fold
                coef = solve(design[~test], y[~test], coef)
                eta[test] = design[test] @ coef
            scores.append(2 * np.mean(np.logaddexp(0, eta) - y * eta))
        return scores

    def statsmodels(design, y, start):
        model = sm.Logit(y, design, check_rank=False, hasconst=True)
        return model.fit(start, disp=False, tol=1e-5, skip_hessian=True).params

    def scikit_learn(design, y, start):
        model = LogisticRegression(
            C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-6, warm_start=True
        )
        model.coef_ = start[None].copy()
        return model.fit(design, y).coef_[0]

    def ours():
        bases = [js.BSpline(df=df) for df in sizes]
        return js.cross_validate(x, y, bases, folds=labels, family="binomial").scores

    peers = {
        "statsmodels Logit loop": partial(loop, statsmodels),
        "scikit-learn newton-cholesky loop": partial(loop, scikit_learn),
    }
    return Contest(ours, peers, close(1e-5))


@job('fit(x, y, family="binomial"), n=1,000', None, 1000, "binomial")
@job('fit(x, y, family="binomial"), n=1e6', None, 10**6, "binomial")
@job("fit(x, y), n=1,000", None, 1000, "gaussian")
@job("fit(x, y), n=1e6", None, 10**6, "gaussian")
def default_fit(n, family):
    x, y = noisy_sine(n)
    if family == "binomial":
        y = 1.0 * (np.random.default_rng(1).logistic(size=n) < 2 * np.sin(6 * x))
    # We start from 47 columns, and check whether they are enough. The peers are told that they are.
    model = [x], y, 47, family, [GRID]
    return Contest(
        lambda: partial(js.fit(x, y, family=family), GRID), bam(*model) | mgcv_rust(*model), close(5e-3)
    )


@job("REML smooth on a given Natural(df=40), n=1,000", 3, 1000)
@job("REML smooth on a given Natural(df=40), n=1e6", 25, 10**6)
def reml(n):
    x, y = noisy_sine(n)
    model = [x], y, 40, "gaussian", [GRID]

    def ours():
        return partial(js.fit(x, y, js.Natural(df=40), penalty=js.Smooth()), GRID)

    return Contest(ours, bam(*model) | mgcv_rust(*model), close(5e-3))


@job("smoothing spline, n=1e5, given lam", 2)
def smoothing_spline():
    import csaps

    # csaps needs x that are spread evenly to stay accurate, and a lam that is not large.
    rng, lam = np.random.default_rng(0), 1e-6
    x = rng.permutation((np.arange(10**5) + rng.uniform(0, 0.5, 10**5)) / 10**5)
    y = np.sin(6 * x) + 0.3 * rng.standard_normal(len(x))

    def peer():
        order = np.argsort(x)
        return csaps.CubicSmoothingSpline(x[order], y[order], smooth=1 / (1 + lam))(GRID)

    return Contest(
        lambda: js.fit(x, y, js.Natural(knots="all"), penalty=js.Smooth(lam))(GRID),
        {"csaps": peer},
        close(1e-5),
    )


@job("smoothing spline, n=1e5, GCV", 2)
def smoothing_spline_by_gcv():
    x = noisy_sine(10**5)[0]
    y = np.sin(1000 * x) + 0.3 * np.random.default_rng(1).standard_normal(len(x))
    # R's search cannot go below about 800 df at this n, so the truth needs more than that.
    peer = R(
        "", "smooth.spline(x, y, all.knots = TRUE)", "predict(fit, grid)$y", {"x": x, "y": y, "grid": GRID}
    )
    penalty = js.Smooth(by="gcv")
    return Contest(
        lambda: js.fit(x, y, js.Natural(knots="all"), penalty=penalty)(GRID),
        {"R smooth.spline": peer},
        close(1e-2),
    )


@job("10,000 series of 200 points", 20)
def series():
    x, y = (values.reshape(10_000, 200) for values in noisy_sine(2 * 10**6))
    basis, t = js.BSpline(knots=even_knots(6), boundary=(0, 1)), clamped(even_knots(6))
    batched = jax.jit(jax.vmap(lambda x, y: js.least_squares(x, y, basis).coef))

    def ours():
        with jax.enable_x64(True):
            return np.asarray(batched(x, y))

    def scipy_loop():
        order = np.argsort(x, axis=1)
        pairs = zip(np.take_along_axis(x, order, 1), np.take_along_axis(y, order, 1), strict=True)
        fit = partial(interpolate.make_lsq_spline, t=t, method="norm-eq", check_finite=False)
        return np.array([fit(*pair).c for pair in pairs])

    return Contest(ours, {"SciPy make_lsq_spline loop": scipy_loop}, close(1e-8))
