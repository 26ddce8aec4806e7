"""Evaluation, design matrices and unpenalised fits."""

import numpy as np
from harness import Contest, R, close, job
from problems import GRID, clamped, even_knots, noisy_sine, quantile_knots
from scipy import interpolate

import jaxspline as js


# Even knots spare us a search, and sorted x spares SciPy one. So these run from our best case to our worst.
@job("evaluate a cubic, n=1,000, sorted x, 20 quantile knots", None, 1000, 20, True)
@job("evaluate a cubic, n=1e6, sorted x, 200 quantile knots", None, 10**6, 200, True)
@job("evaluate a cubic, n=1e6, sorted x, 20 quantile knots", None, 10**6, 20, True)
@job("evaluate a cubic, n=1e6, shuffled x, 200 even knots", 4, 10**6, 200, False)
@job("evaluate a cubic, n=1e6, shuffled x, 20 even knots", 10, 10**6, 20, False)
def evaluate(n, count, is_worst):
    x = noisy_sine(n)[0]
    knots = even_knots(count)
    if is_worst:
        # Skewed, so that its quantiles are far from even.
        x = np.sort(x**3)
        knots = quantile_knots(x, count)
    coef = np.random.default_rng(1).standard_normal(count + 4)
    spline = js.Spline(js.BSpline(knots=knots, boundary=(0, 1)), coef)
    bspline = interpolate.BSpline(clamped(knots), coef, 3)
    ppoly = interpolate.PPoly.from_spline(bspline)
    return Contest(
        lambda: spline(x),
        {"SciPy PPoly": lambda: ppoly(x), "SciPy BSpline": lambda: bspline(x)},
        close(1e-10),
    )


@job("fit, n=1e7, shuffled x, 20 given even knots", 6, 10**7, 20)
@job("fit, n=1e6, shuffled x, 200 given even knots", 6, 10**6, 200)
@job("fit, n=1e6, shuffled x, 20 given even knots", 6, 10**6, 20)
def fit(n, count):
    (x, y), knots = noisy_sine(n), even_knots(count)

    def scipy_fit():
        order = np.argsort(x)
        return interpolate.make_lsq_spline(x[order], y[order], clamped(knots), method="norm-eq").c

    basis = js.BSpline(knots=knots, boundary=(0, 1))
    return Contest(lambda: js.fit(x, y, basis).coef, {"SciPy make_lsq_spline": scipy_fit}, close(1e-9))


@job("fit, n=1,000, sorted x, placing 20 quantile knots", None, 1000, 20, True)
@job("fit, n=1e6, sorted x, placing 200 quantile knots", None, 10**6, 200, True)
@job("fit, n=1e6, sorted x, placing 20 quantile knots", None, 10**6, 20, True)
@job("fit, n=1e6, shuffled x, placing 20 quantile knots", None, 10**6, 20, False)
def fit_and_place(n, count, is_sorted):
    x, y = noisy_sine(n)
    if is_sorted:
        order = np.argsort(x)
        x = x[order]
        y = y[order]

    def scipy_fit():
        order = slice(None) if is_sorted else np.argsort(x)
        ordered = x[order]
        t = clamped(quantile_knots(ordered, count), ends=ordered[[0, -1]])
        return interpolate.make_lsq_spline(ordered, y[order], t, method="norm-eq").c

    def ours():
        return js.fit(x, y, js.BSpline(n_knots=count)).coef

    return Contest(ours, {"SciPy make_lsq_spline": scipy_fit}, close(1e-9))


@job("I-spline matrix, 1e6 x 24", 3, "I")
@job("natural spline matrix, 1e6 x 24", 3, "natural")
@job("B-spline matrix, 1e6 x 24", 3, "B")
def matrix(family):
    from sklearn.preprocessing import SplineTransformer

    x, knots = noisy_sine(10**6)[0], even_knots(22 if family == "natural" else 20)
    basis = {"B": js.BSpline, "natural": js.Natural, "I": js.ISpline}[family](knots=knots, boundary=(0, 1))
    call = {"B": "splines2::bSpline", "natural": "splines::ns", "I": "splines2::iSpline"}[family]
    t = clamped(knots, 4 if family == "I" else 3)
    # The columns of each family, as combinations of SciPy's B-splines.
    at = np.linspace(0, 1, 400)
    columns = interpolate.make_lsq_spline(at, basis(at), t, 4 if family == "I" else 3)

    def sparse():
        return interpolate.BSpline.design_matrix(x, t, columns.k, extrapolate=True)

    peers = {
        "SciPy design_matrix": (lambda: sparse().toarray()[:100])
        if family == "B"
        else lambda: (sparse() @ columns.c)[:100],
        "SciPy BSpline": lambda: columns(x)[:100],
        call: R(
            "",
            f"{call}(x, knots = k, Boundary.knots = 0:1, intercept = TRUE)",
            "t(fit[1:100, ])",
            {"x": x, "k": knots},
        ),
    }
    if family == "B":
        transformer = SplineTransformer(knots=np.r_[0, knots, 1][:, None]).fit(x[:, None])
        # Its end columns differ, because its knots run on past the boundary.
        inner = np.linalg.lstsq(transformer.transform(at[:, None]), basis(at))[0]
        peers["scikit-learn"] = lambda: transformer.transform(x[:, None])[:100] @ inner
    return Contest(lambda: basis(x)[:100], peers, close(1e-10))


@job("fit with inference, n=1,000", 3)
def inference():
    import patsy
    import statsmodels.api as sm

    x, y = noisy_sine(1000)

    def ours():
        fit = js.fit(x, y, js.BSpline(df=10))
        return np.r_[fit.coef, fit.coef_se, fit.p_values, fit.r2, fit.f_statistic / 100, fit.sigma]

    def statsmodels():
        fit = sm.OLS(y, patsy.dmatrix("bs(x, df=10, include_intercept=True) - 1", {"x": x})).fit()
        return np.r_[fit.params, fit.bse, fit.pvalues, fit.rsquared, fit.fvalue / 100, fit.scale**0.5]

    return Contest(ours, {"patsy + statsmodels": statsmodels}, close(1e-8))


@job("confidence band at 1e6 points", 2)
def band():
    x, y = noisy_sine(10**6)
    fit = js.fit(x, y, js.BSpline(knots=even_knots(20), boundary=(0, 1)))
    cov, t = fit.cov, clamped(even_knots(20))

    def scipy_band():
        design = interpolate.BSpline.design_matrix(x, t, 3, extrapolate=True)
        return (design @ fit.coef + 1.959966 * np.sqrt(design.multiply(design @ cov).sum(1)))[: len(GRID)]

    return Contest(lambda: fit.interval(x)[1][: len(GRID)], {"SciPy design_matrix": scipy_band}, close(1e-7))
