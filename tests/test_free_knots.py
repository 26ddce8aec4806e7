"""`fit_knots`."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from common import NOISE, U, Y, assert_shape, close, example_data, noisy
from scipy import optimize, stats

import jaxspline as js
from jaxspline.fitting import knot_polish
from jaxspline.knots import search
from jaxspline.knots.descent import Budget

TITANIUM, MOTORCYCLE = example_data("titanium"), example_data("mcycle")


def line(count):
    return js.BSpline(1, n_knots=count)


def broken(x):
    return np.interp(x, [0, 0.3, 0.65, 1], [0, 2, 0.5, 1.5])


def swing(fit, x, y):
    """How far the curve leaves the range of y, as a share of that range."""
    curve = fit(np.linspace(x.min(), x.max(), 5000))
    return max(y.min() - curve.min(), curve.max() - y.max()) / np.ptp(y)


def test_titanium_by_default():
    close(js.fit_knots(*TITANIUM, js.BSpline(n_knots=5)).rss, 0.0076528, 1e-7)


@pytest.mark.parametrize(("data", "count", "best"), [(TITANIUM, 7, 0.00154778), (MOTORCYCLE, 6, 58625.9)])
def test_raw_optima_whose_knots_coincide(data, count, best):
    assert js.fit_knots(*data, js.BSpline(n_knots=count), min_gap=0).rss <= 1.001 * best


def test_escapes_local_minima():
    fit = js.fit_knots(U, np.sin(20 * U) + 0.1 * NOISE, line(4))
    close(fit.rss, 20.4548, 1e-5)
    close(fit.knots, [0.2614, 0.3876, 0.5532, 0.6604], 1e-3)


@pytest.mark.parametrize(
    ("basis", "shape"),
    [
        (js.Natural(), None),
        (js.BSpline(2), None),
        (js.ISpline(2), "increasing"),
        (js.BSpline(2), "convex"),
        (js.ISpline(1, intercept=False), None),
    ],
    ids=str,
)
def test_beats_a_grid_and_leaves_nothing_to_polish(basis, shape):
    (x, y), w = noisy(150, 1, lambda x: 2 * x + np.tanh(20 * x - 12) + 6 * x**4, 0.1), 1 + np.arange(150) % 3
    fit = js.fit_knots(x, y, basis.resized(2), shape=shape, weights=w, min_gap=0.01)

    def rss(knots):
        return (
            js.fit(x, y, fit.basis.with_knots(knots), shape=shape, weights=w).rss
            if np.ptp(knots) > 0.00999
            else np.inf
        )

    assert fit.rss <= min(map(rss, itertools.combinations(np.linspace(0.1, 0.9, 12), 2)))
    near = [(knot - 0.003, knot + 0.003) for knot in fit.knots]
    assert fit.rss <= 1.0001 * optimize.minimize(rss, fit.knots, method="Nelder-Mead", bounds=near).fun
    if shape:
        assert_shape(fit.spline, shape)


@pytest.mark.parametrize("count", range(4, 15))
def test_default_does_not_swing(count):
    x, y = MOTORCYCLE
    fit = js.fit_knots(x, y, js.BSpline(n_knots=count))
    assert fit.converged
    assert swing(fit, x, y) <= 0.21


@pytest.mark.filterwarnings("ignore::jaxspline.ConvergenceWarning")  # The raw optimum may be at infinity.
def test_the_guard_is_what_stops_a_swing_across_a_gap():
    swings = []
    for seed in range(6):
        x, y = noisy(40, seed, lambda x: np.sign(x - 0.5), 0.3)
        x = x + (x > 0.3) + (x > 0.7)
        fit = js.fit_knots(x, y, js.BSpline(n_knots=5))
        assert fit.converged
        swings.append([swing(fit, x, y), swing(js.fit_knots(x, y, js.BSpline(n_knots=5), min_gap=0), x, y)])
    guarded, raw = np.max(swings, axis=0)
    assert guarded <= 0.21
    assert raw > 1


def test_knots_are_not_spent_on_one_outlier():
    fit = js.fit_knots(U, U + 0.01 * NOISE + (np.arange(101) == 50), line(3))
    assert abs(fit(0.5) - 0.5) < 0.15
    assert "1 isolated outlier" in fit.summary()


def test_knots_keep_their_distance_at_a_jump():
    y = (U > 0.505) + 0.01 * NOISE
    assert np.diff(js.fit_knots(U, y, line(2)).knots) >= 0.01 - 1e-9
    assert np.diff(js.fit_knots(U, y, line(2), min_gap=0.2).knots) >= 0.2 - 1e-9


def test_an_unneeded_knot_is_flagged():
    with pytest.warns(js.KnotWarning, match="could lie anywhere"):
        fit = js.fit_knots(U, 2 * U, line(1))
    close(fit(U), 2 * U)
    assert np.isinf(fit.knot_se).all()
    assert not len(js.fit_knots(U, 2 * U, js.BSpline(1)).knots)


@pytest.mark.parametrize("degree", [1, 3])
def test_errors_equal_those_of_nonlinear_least_squares(degree):
    x, y = noisy(400, 2, broken, 0.1)
    fit = js.fit_knots(x, y, js.TruncatedPower(degree, n_knots=2))

    def model(x, *p):
        return np.polyval(p[4:], x) + sum(p[2 + k] * np.maximum(x - p[k], 0) ** degree for k in (0, 1))

    start = np.r_[fit.knots, fit.coef[::-1][1::-1], fit.coef[degree::-1]]
    at = np.array([0.1, 0.5, 0.9])

    def slopes(x):
        # Backward differences, since a row that lies on a knot belongs to the span on its right.
        return optimize.approx_fprime(start, lambda p: model(x, *p), -1e-7)

    cov = np.linalg.inv(slopes(x).T @ slopes(x)) * fit.rss / (400 - len(start))
    np.testing.assert_allclose(fit.knot_se, np.diag(cov)[:2] ** 0.5, rtol=1e-3)
    np.testing.assert_allclose(fit.se(at), np.diag(slopes(at) @ cov @ slopes(at).T) ** 0.5, rtol=1e-3)
    np.testing.assert_allclose(
        fit.coef_se, np.diag(cov)[np.r_[len(start) - 1 : 3 : -1, 2, 3]] ** 0.5, rtol=1e-3
    )
    residuals = y - model(x, *start)
    loglik = stats.norm.logpdf(residuals, scale=np.mean(residuals**2) ** 0.5).sum()
    close(fit.aic, 2 * (len(start) + 1) - 2 * loglik)
    if degree == 1:
        np.testing.assert_allclose(fit.segments.change_se[1:], np.diag(cov)[2:4] ** 0.5, rtol=1e-3)


def test_segments_give_slopes_and_their_changes():
    fit = js.fit_knots(U, abs(U - 0.5) * (U < 0.5) + 0.01 * NOISE, line(1))
    close([*fit.segments.slope, fit.segments.change[1]], [-1, 0, 1], 0.02)
    assert "Change in slope" in fit.summary()


def test_intervals_of_knots_cover():
    fits = [js.fit_knots(*noisy(200, seed, broken, 0.2), line(2)) for seed in range(150)]
    assert np.mean([abs(fit.knots - [0.3, 0.65]) <= 1.96 * fit.knot_se for fit in fits]) >= 0.9


def test_bic_follows_doppler():
    x = np.arange(1, 2049) / 2048
    truth = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    truth *= 7 / truth.std()
    fit = js.fit_knots(x, truth + np.random.default_rng(0).standard_normal(2048), js.BSpline())
    assert np.mean((fit(x) - truth) ** 2) <= 0.12


def test_many_rows_are_polished_exactly():
    x, y = noisy(50_000, truth=broken)
    fit = js.fit_knots(1.7e9 + 1e6 * x, y, js.BSpline(1))
    knots = (fit.knots - 1.7e9) / 1e6
    close(knots, [0.3, 0.65], 5e-3)
    best = optimize.minimize(lambda k: js.fit(x, y, js.BSpline(1, knots=k)).rss, knots, method="Nelder-Mead")
    assert fit.rss <= best.fun * (1 + 1e-6)
    close(js.fit_knots(jnp.asarray(x), jnp.asarray(y), line(2)).knots, knots, 1e-3)


def test_a_knot_on_a_data_point_does_not_stall_the_other():
    x = np.arange(1000.0)
    y = np.interp(x, [0, 320, 690, 999], [0, 30, 180, 430]) + np.random.default_rng(0).normal(0, 28, 1000)
    fit = js.fit_knots(x, y, line(2))
    assert fit.knots[0] == 303
    close(fit.knots[1], 689.5913, 1e-6)


@pytest.mark.parametrize(("n", "min_gap"), [(120, 0.01), (120, 0.2), (3000, 0.01)])
def test_converged_means_that_no_small_move_helps(n, min_gap):
    moves = 1e-5 * np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    for seed in range(8):
        x, y = noisy(n, seed, lambda x: broken(x) + (x > 0.8))
        fit = js.fit_knots(x, y, line(3), min_gap=min_gap)
        assert fit.converged
        for knots in fit.knots + moves:
            if np.diff(np.r_[x.min(), knots, x.max()]).min() >= min_gap - 1e-12:
                assert js.fit(x, y, js.BSpline(1, knots=knots)).rss >= fit.rss * (1 - 1e-8)


@pytest.mark.parametrize("n", [200, 3000])
def test_a_search_that_is_cut_short_says_so(monkeypatch, n):
    monkeypatch.setattr(search, "QUICK", Budget(1, 0.0))
    monkeypatch.setattr(search, "CAREFUL", Budget(1, 0.0))
    monkeypatch.setattr(search, "EXACT", Budget(1, 0.0))
    monkeypatch.setattr(knot_polish, "EXACT", Budget(1, 0.0))
    with pytest.warns(js.ConvergenceWarning, match="stopped before it converged"):
        fit = js.fit_knots(*noisy(n, truth=broken, sd=0.01), line(2))
    assert not fit.converged


@pytest.mark.parametrize("factor", [1e-12, 1e12])
@pytest.mark.parametrize("scaled", range(3), ids=["x", "y", "w"])
@pytest.mark.parametrize("basis", [line(2), js.BSpline(1), js.BSpline(n_knots=2)], ids=str)
def test_units_do_not_matter(basis, scaled, factor):
    x, y = noisy(150, 3, broken, 0.1)
    w = 1.0 + np.arange(150) % 3
    x_unit, y_unit, w_unit = np.where(np.arange(3) == scaled, factor, 1)
    plain = js.fit_knots(x, y, basis, weights=w)
    fit = js.fit_knots(x * x_unit, y * y_unit, basis, weights=w * w_unit)
    assert fit.converged
    close(fit.knots / x_unit, plain.knots, 1e-6)
    close(fit.knot_se / x_unit, plain.knot_se, 1e-6)
    close(fit(x * x_unit) / y_unit, plain(x), 1e-6)


def test_seeded_and_started():
    first, again = (js.fit_knots(U, Y, line(3), effort=2, seed=4) for _ in range(2))
    assert (first.knots == again.knots).all()
    assert js.fit_knots(U, Y, js.BSpline(1, knots=first.knots)).rss <= first.rss * (1 + 1e-9)


@pytest.mark.parametrize(
    ("basis", "options", "message"),
    [
        (js.BSpline(n_knots=8), {}, "11 distinct x carry at most 7"),
        (line(5), {"min_gap": 0.3}, "min_gap leaves room for at most 2"),
        (js.Step(n_knots=2), {}, "cannot be optimised"),
        (js.BSpline(n_knots=2, period=1), {}, "cannot be optimised"),
        (line(1), {"effort": 0}, "effort"),
    ],
)
def test_refusals(basis, options, message):
    with pytest.raises(ValueError, match=message):
        js.fit_knots(U[::10], Y[::10], basis, **options)
