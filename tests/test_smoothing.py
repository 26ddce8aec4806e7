"""Penalties, the choice of lam, the unsized basis and the smoothing spline."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import CUBIC, NOISE, R_NEW, R_W, R_X, R_Y, U, Y, close, lstsq, noisy, reference, scipy_bsplines
from scipy import interpolate

import jaxspline as js

CR = [0.5, 1, 2, 3, 4.5, 6, 7, 8.5]
EVEN = js.BSpline(knots=np.arange(1, 10), boundary=(0, 10))
MGCV = {
    "cr": (js.Natural(knots=CR, boundary=(0, 10)), {}),
    "cc": (js.BSpline(knots=CR, boundary=(0, 10), period=10), {}),
    "ps": (EVEN, {"kind": "difference"}),
    "ps3": (EVEN, {"kind": "difference", "order": 3}),
}
ALL = js.Natural(knots="all")
SMOOTHERS = pytest.mark.parametrize("basis", [js.BSpline(), js.BSpline(df=24), ALL], ids=repr)


@pytest.mark.parametrize("by", ["reml", "gcv"])
@pytest.mark.parametrize("smooth", MGCV)
def test_equals_mgcv(smooth, by):
    (basis, options), wanted = MGCV[smooth], reference("mgcv")[by][smooth]
    fit = js.fit(R_X, R_Y, basis, penalty=js.Smooth(by=by, **options), weights=R_W)
    ours = {
        "curve": fit(R_NEW),
        "se": fit.se(R_NEW),
        "edf": fit.edf,
        "sigma": fit.sigma,
        "deviance": fit.deviance,
    }
    for name, value in ours.items():
        np.testing.assert_allclose(value, wanted[name], rtol=1e-4, err_msg=name)


def test_given_lam_penalises_the_integral_in_the_units_of_x():
    at = (np.arange(20_000) + 0.5) / 2000
    bsplines = scipy_bsplines(CR, ends=(0, 10))
    rough = bsplines(at, 2) * (0.3 / 2000) ** 0.5
    wanted = lstsq(np.r_[bsplines(R_X), rough], np.r_[R_Y, 0 * at])
    close(js.fit(R_X, R_Y, js.BSpline(knots=CR, boundary=(0, 10)), penalty=js.Smooth(0.3)).coef, wanted, 1e-6)


@pytest.mark.parametrize(
    "basis",
    [
        js.BSpline(),
        ALL,
        js.ISpline(df=12),
        js.CSpline(df=9),
        js.MSpline(df=12, period=1),
        js.TruncatedPower(df=12),
        js.BSpline(1, df=20),
    ],
    ids=repr,
)
def test_target_df_is_the_trace_of_the_smoother(basis):
    x, y = U[:-1:3], Y[:-1:3]
    fit = js.fit(x, y, basis, penalty=js.Smooth(df=6))
    hat = [js.fit(x, unit, basis, penalty=js.Smooth(fit.lam))(x) for unit in np.eye(len(x))]
    close([fit.edf, np.trace(hat)], [6, 6], 1e-5)


def test_search_finds_the_global_minimum_of_gcv():
    # A slow wave and a weak fast one give GCV a minimum for each.
    x, y = noisy(400, 3, lambda x: np.sin(5 * x) + 0.17 * np.sin(120 * x))
    basis = js.BSpline(df=90)
    scores = np.array([js.fit(x, y, basis, penalty=js.Smooth(lam)).gcv for lam in np.logspace(-9, 0, 60)])
    assert ((scores[1:-1] < scores[:-2]) & (scores[1:-1] < scores[2:])).sum() >= 2
    assert js.fit(x, y, basis, penalty=js.Smooth(by="gcv")).gcv <= scores.min()


def test_default_grows_until_the_penalty_limits_it():
    x, y = noisy(100_000, truth=lambda x: np.sin(200 * x))
    fit = js.fit(x, y)
    assert np.mean((fit(x) - np.sin(200 * x)) ** 2) < 5e-4
    assert "Smooth(lam=" in repr(fit)


def test_smoothing_spline_equals_scipy():
    x, w = np.linspace(0, 1, 100), 1 + np.arange(100) % 3
    fit, at = js.fit(x, Y[:100], ALL, penalty=js.Smooth(1e-3), weights=w), np.linspace(0, 1, 333)
    close(fit(at), interpolate.make_smoothing_spline(x, Y[:100], w, 1e-3)(at), 1e-8)


@pytest.mark.parametrize("penalty", [js.Smooth(), js.Smooth(by="gcv"), js.Smooth(0.01)], ids=repr)
def test_smoothing_spline_equals_the_dense_route(penalty):
    x, y, w = R_X[:80].round(1), R_Y[:80], R_W[:80]
    fit, dense = (
        js.fit(x, y, basis, penalty=penalty, weights=w)
        for basis in (ALL, ALL.place(x).with_knots(np.unique(x)[1:-1]))
    )
    close(
        [*fit(R_NEW), *fit.se(x), fit.edf, fit.rss], [*dense(R_NEW), *dense.se(x), dense.edf, dense.rss], 1e-4
    )


@pytest.mark.parametrize("penalty", [js.Smooth(), js.Smooth(0.1)], ids=repr)
def test_smoothing_spline_of_many_random_x_equals_its_mirror_image(penalty):
    x, y = noisy(100_000)
    close(js.fit(x, y, ALL, penalty=penalty)(x), js.fit(-x, y, ALL, penalty=penalty)(-x), 1e-6)


def test_near_ties_act_as_ties():
    x = U.copy()
    x[51] = x[50] + 1e-12
    close(js.fit(x, Y, ALL, penalty=js.Smooth(1e-3))([0.25, 0.5]), [0.973251, 0.143011], 1e-6)


@SMOOTHERS
@pytest.mark.parametrize("by", ["reml", "gcv"])
def test_chosen_curve_ignores_units_and_order(basis, by):
    wanted = js.fit(U, Y, basis, penalty=js.Smooth(by=by))(U)
    for scale in 1e-3, 1e6:
        fit = js.fit(
            U[::-1] * scale, Y[::-1] / scale, basis, penalty=js.Smooth(by=by), weights=np.full(101, scale)
        )
        close(fit(U * scale) * scale, wanted, 1e-6)


def test_smoothing_spline_by_gcv_equals_r():
    fit = js.fit(U, Y, ALL, penalty=js.Smooth(by="gcv"))
    np.testing.assert_allclose([fit.edf, fit.rss], [8.975, 0.45706], rtol=1e-3)


@SMOOTHERS
@pytest.mark.parametrize("lam", [1e8, 1e16, 1e30])
def test_huge_lam_gives_the_line(basis, lam):
    fit = js.fit(U, Y, basis, penalty=js.Smooth(lam))
    close([*fit([0, 1]), fit.edf], [0.991574, -0.978063, 2], 1e-6)


@SMOOTHERS
@pytest.mark.parametrize("n", [4, 7])
def test_few_rows(basis, n):
    x, y = U[::14][:n], Y[::14][:n]
    fit = js.fit(x, y, basis, penalty=js.Smooth())
    # At a given lam the fit is linear in y, so its responses to unit vectors make up the smoother.
    smoother = np.transpose([js.fit(x, unit, basis, penalty=js.Smooth(fit.lam))(x) for unit in np.eye(n)])
    close([fit.edf, *fit(x)], [np.trace(smoother), *smoother @ y], 1e-6)


@SMOOTHERS
@pytest.mark.parametrize("y", [np.ones(101), 2 * U + 1], ids=["constant", "line"])
@pytest.mark.parametrize("by", ["reml", "gcv"])
def test_noise_free_data_get_the_simplest_curve(basis, y, by):
    fit = js.fit(U, y, basis, penalty=js.Smooth(by=by))
    close(fit(U), y)
    assert fit.edf < 2.01
    assert np.isfinite([fit.aic, fit.gcv]).all()


@pytest.mark.parametrize(
    ("basis", "free"), [(CUBIC, 0), (js.TruncatedPower(1, n_knots=9), 2), (js.RBF(8), 0)], ids=repr
)
def test_ridge_equals_its_formula(basis, free):
    fit = js.fit(U, Y + 50, basis, penalty=js.Ridge(0.2))
    design = fit.basis(U) if free else np.c_[U**0, fit.basis(U)]
    shrunk = np.diag(np.arange(design.shape[1]) >= max(free, 1)) * 0.2
    close(fit.coef, np.linalg.solve(design.T @ design + shrunk, design.T @ (Y + 50)), 1e-9)


@pytest.mark.parametrize(
    ("basis", "free"), [(js.BSpline(df=15), 0), (js.TruncatedPower(1, n_knots=30), 2)], ids=repr
)
@pytest.mark.parametrize("lam", [0.01, 1.0, None])
def test_lasso_meets_its_optimality_conditions(basis, free, lam):
    fit = js.fit(U, Y, basis, penalty=js.Lasso(lam))
    design = fit.basis(U) if free else np.c_[U**0, fit.basis(U)]
    costs = fit.lam * (np.arange(design.shape[1]) >= max(free, 1))
    pull, active = 2 * design.T @ (Y - design @ fit.coef), fit.coef != 0
    close(pull[active], (costs * np.sign(fit.coef))[active], 1e-8)
    assert (abs(pull[~active]) <= costs[~active] + 1e-8).all()
    assert not active.all()
    close(fit(U), design @ fit.coef)


def test_lasso_selects_knots_and_keeps_its_path():
    fit = js.fit(U, abs(U - 0.3) + 0.003 * NOISE, js.TruncatedPower(1, n_knots=19), penalty=js.Lasso())
    close(fit.knots[abs(fit.coef[2:]) > 0.1], [0.3])
    assert fit.path.df[0] == 2
    close(fit.path.coef[abs(fit.path.lam - fit.lam).argmin()], fit.coef)
    with pytest.raises(js.UndefinedStatistic, match="lasso"):
        fit.se(0.5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", [js.Smooth, js.Ridge, js.Lasso])
def test_gradient_with_respect_to_lam(kind):
    def value(lam):
        return js.least_squares(jnp.asarray(U), Y, CUBIC, penalty=kind(lam))(0.3)

    close(jax.grad(value)(0.01), (value(0.01 + 1e-6) - value(0.01 - 1e-6)) / 2e-6, 1e-6)


def test_a_few_points_of_a_huge_spline_equal_many():
    x, y = noisy(5000)
    spline, few = (
        js.fit(x, y, ALL, penalty=js.Smooth(1e-9)).spline,
        np.r_[-1, x.min(), x[:9], 0.5, x.max(), 2, np.nan],
    )
    for order in range(4):
        close(spline(few, order), spline(np.r_[few, x], order)[: len(few)], 1e-13)
