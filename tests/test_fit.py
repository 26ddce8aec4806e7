"""Unpenalised fits and their statistics."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import (
    CUBIC,
    CUBIC_RSS,
    NOISE,
    R_NEW,
    R_W,
    R_X,
    R_Y,
    U,
    Y,
    close,
    lstsq,
    noisy,
    reference,
    scipy_bsplines,
)

import jaxspline as js

LM, KNOTS = reference("lm"), [2, 4, 7]
MODELS = {
    "bs": js.BSpline(df=7, intercept=False),
    "ns": js.Natural(df=5, intercept=False),
    "poly": js.Polynomial(4, orthogonal=True),
    "powers": js.Polynomial(3),
    "truncated": js.TruncatedPower(2, knots=KNOTS),
    "piecewise": js.Piecewise(knots=KNOTS),
    "step": js.Step(knots=KNOTS, intercept=False),
    "mspline": js.MSpline(knots=KNOTS, intercept=False),
    "ispline": js.ISpline(2, knots=KNOTS),
    "ispline_dropped": js.ISpline(2, knots=KNOTS, intercept=False),
    "cspline": js.CSpline(1, knots=KNOTS),
    "cspline_dropped": js.CSpline(1, knots=KNOTS, intercept=False),
    "periodic": js.BSpline(knots=KNOTS, period=8, intercept=False),
    "fourier": js.Fourier(2, 6),
    "rbf": js.RBF(centers=KNOTS, width=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_equals_lm(name):
    fit, wanted = js.fit(R_X, R_Y, MODELS[name], weights=R_W), dict(LM["fits"][name])
    confidence, prediction = np.array(wanted.pop("confidence")).T, np.array(wanted.pop("prediction")).T
    close([fit(R_NEW), *fit.interval(R_NEW, 0.9)], confidence, 1e-9)
    close(fit.interval(R_NEW, kind="prediction", weights=2), prediction[1:], 1e-9)
    close(fit.se(R_NEW), wanted.pop("se"), 1e-9)
    # R lists the regions' constants before their slopes.
    order = [0, 1, 2, 4, 6, 3, 5, 7] if name == "piecewise" else slice(None)
    close(fit.cov[order][:, order], wanted.pop("cov"), 1e-9)
    for statistic, value in wanted.items():
        ours = getattr(fit, statistic)
        close(ours[order] if np.ndim(ours) else ours, value, 1e-9)
    assert all(label in fit.summary() for label in fit.coef_names)


def test_anova_equals_r():
    models = (
        js.Polynomial(1),
        js.Polynomial(3, orthogonal=True),
        js.BSpline(knots=[4]),
        js.TruncatedPower(knots=KNOTS),
    )
    table = js.anova(*(js.fit(R_X, R_Y, basis) for basis in models))
    for column, wanted in LM["anova"].items():
        np.testing.assert_allclose(getattr(table, column), np.array(wanted, float), rtol=1e-8)
    assert "Pr(>F)" in repr(table)


def test_anova_refuses_what_it_cannot_test():
    small = js.fit(U, Y, js.Natural(df=4))
    with pytest.raises(ValueError, match="not nested"):
        js.anova(small, js.fit(U, Y, js.Natural(df=5)))
    with pytest.raises(ValueError, match="same data"):
        js.anova(small, js.fit(U, 2 * Y, js.Natural(df=7)))
    with pytest.raises(js.UndefinedStatistic, match="penalty"):
        js.anova(small, js.fit(U, Y))


def test_reference_figures():
    fit = js.fit(U, Y, CUBIC)
    close(
        [fit.rss, fit(0.5), fit(1), fit.se(0.5), fit.gcv],
        [CUBIC_RSS, 0.1451429, -0.3189548, 0.0166593, 0.005398229],
        1e-7,
    )
    assert fit.aic == pytest.approx(-239.2733, abs=1e-4)
    assert fit(U[:51])[-1] == fit(0.5)
    assert repr(fit).startswith("Fit(BSpline(degree=3, knots=[0.25, 0.5, 0.75]")
    assert all(leaf.dtype == np.float64 and leaf.size < 101 for leaf in jax.tree.leaves(fit))


@pytest.mark.parametrize(
    ("mode", "value"), [("linear", 4.659223), ("constant", -0.318955), ("polynomial", -13.4945)]
)
def test_extrapolation_warns_and_follows_its_mode(mode, value):
    fit = js.fit(U, Y, js.BSpline(knots=CUBIC.knots, extrapolate=mode))
    for method in fit.se, fit.interval, fit:
        with pytest.warns(js.ExtrapolationWarning, match="1 of x"):
            last = method([0.5, 2.0])
    assert last[1] == pytest.approx(value, rel=4e-6)
    if mode == "constant":
        close([fit.spline(2, 1), jax.grad(fit.spline)(2.0), fit.spline.integral(1, 2)], [0, 0, value], 1e-6)


@pytest.mark.parametrize("mode", ["linear", "constant", "polynomial"])
@pytest.mark.parametrize("family", [js.BSpline, js.Natural, js.Piecewise])
def test_rows_outside_the_boundary_follow_the_tails(family, mode):
    basis = family(knots=[0.4, 0.5], boundary=(0.2, 0.7), extrapolate=mode)
    close(js.fit(U, Y, basis).coef, lstsq(basis(U), Y), 1e-9)


def test_rows_where_the_basis_vanishes_are_refused():
    with pytest.raises(ValueError, match="Widen boundary="):
        js.fit(U, Y, js.MSpline(knots=[0.5], boundary=(0.2, 0.7)))


def test_derivative_errors_equal_the_dense_formula():
    fit = js.fit(U, Y, CUBIC)
    for order in 1, 2, 3:
        rows = CUBIC(U, order)
        close(fit.se(U, order), np.sqrt(((rows @ fit.cov) * rows).sum(1)))
    close(jax.jit(fit.se)(jnp.asarray(U)), fit.se(U), 1e-6)


@pytest.mark.parametrize("basis", [CUBIC, js.Step(knots=[0.3, 0.6]), js.Fourier(2, 1), js.Polynomial(1)])
def test_simultaneous_band_covers_whole_curves(basis):
    fit, rng = js.fit(U, Y, basis), np.random.default_rng(0)
    lower, upper = fit.interval(U, kind="simultaneous")
    errors = rng.multivariate_normal(np.zeros(len(fit.coef)), fit.cov, 20_000) @ fit.basis(U).T
    errors /= np.sqrt(rng.chisquare(fit.df_resid, (20_000, 1)) / fit.df_resid)
    assert 0.945 < (abs(errors) <= (upper - lower) / 2).all(1).mean() < 0.965


@pytest.mark.parametrize("sign", [1, -1])
def test_one_far_x(sign):
    assert js.fit(sign * np.r_[U[:-1], 1e4], Y, js.BSpline(df=7)).rss == pytest.approx(0.4960452, abs=1e-7)


@pytest.mark.parametrize(
    "knots",
    [
        np.arange(1, 10) / 10,
        np.linspace(0.1, 0.9, 9),
        np.arange(1, 10) / 10 + np.sign(np.arange(9) - 4) * 1e-16,
    ],
)
def test_empty_spans_give_the_smoothest_minimiser(knots):
    kept = (U < 0.205) | (U > 0.795)
    with pytest.warns(js.RankWarning, match="10 of 13"):
        fit = js.fit(U[kept], Y[kept], js.BSpline(knots=knots))
    close([fit.rank, fit.df_resid, fit.rss, fit(0.1)], [10, 32, 0.161615, 0.551591], 1e-7)
    assert np.isinf(fit.se([0.1, 0.2, 0.25, 0.5])).tolist() == [False, False, True, True]
    assert np.isinf(fit.coef_se).sum() == 3
    assert "Rank 10 of 13" in fit.summary()
    barely = js.fit(U[kept], Y[kept], fit.basis, penalty=js.Smooth(1e-15))
    close(fit(U), barely(U), 1e-8)
    assert barely.rank == 10


def test_few_distinct_x():
    x = np.tile([0.0, 1, 2], 10)
    with pytest.warns(js.KnotWarning), pytest.warns(js.RankWarning):
        fit = js.fit(x, x**2 + NOISE[:30], js.BSpline(df=8))
    assert fit.rank == 3
    close(fit([0, 1, 2]), (x**2 + NOISE[:30]).reshape(10, 3).mean(0))
    assert np.isinf(fit.se([0, 0.5, 1])).tolist() == [False, True, False]


def test_saturated_fit_says_what_it_lacks():
    fit = js.fit(U[::30], Y[::30], js.Polynomial(3))
    assert fit.aic == fit.gcv == np.inf
    assert "Estimate" in fit.summary()
    with pytest.raises(js.UndefinedStatistic, match="uses up all 4 rows"):
        fit.se(0.5)


@pytest.mark.parametrize("seed", range(4))
def test_row_order_and_units_do_not_matter(seed):
    (x, y), rng = noisy(300, seed), np.random.default_rng(seed)
    order, scale, gain = rng.permutation(300), 10.0 ** rng.integers(-9, 15), 10.0 ** rng.integers(-9, 15)
    for basis in (
        js.BSpline(df=9),
        js.CSpline(df=6),
        js.TruncatedPower(n_knots=3),
        js.RBF(df=6),
        js.Polynomial(6),
    ):
        moved = js.fit((x[order] + 50) * scale, (y[order] + 100) * gain, basis)
        close(moved((x + 50) * scale) / gain - 100, js.fit(x, y, basis)(x), 1e-9)


def test_tied_rows():
    close(js.fit(np.repeat(U, 2), np.repeat(Y, 2), CUBIC)(0.5), 0.1451429, 1e-7)


@pytest.mark.parametrize(("start", "length"), [(1990, 30), (1.7e9, 6000)])
def test_powers_of_years_and_timestamps(start, length):
    x = start + length * U
    fit = js.fit(x, Y, js.TruncatedPower(knots=start + length * CUBIC.knots))
    close([fit.rss, ((fit(x) - Y) ** 2).sum()], CUBIC_RSS, 1e-7)
    close(fit.coef[3:] * length**3, lstsq(js.bases.truncated_power(U, CUBIC.knots, (0, 1)), Y)[3:], 1e-8)
    close(js.fit(x, Y, js.Polynomial(3)).rss, 0.89165, 1e-5)


def test_high_degree_on_skewed_x():
    x = np.exp(3 * noisy(500)[1])
    wanted = js.fit(x, np.log(x), js.Polynomial(7, orthogonal=True))
    fit = js.fit(x, np.log(x), js.Polynomial(7))
    assert fit.rank == 8
    close(fit(x), wanted(x), 1e-8)
    close(js.Polynomial(7)(x[x < 5]) @ fit.coef, fit(x[x < 5]), 1e-8)


def test_rank_does_not_fall_with_n():
    x = np.linspace(0, 1, 10_000)
    fit = js.fit(
        x,
        np.sin(20 * x) + 0.1 * np.sin(np.arange(10_000) ** 2.0),
        js.TruncatedPower(knots=np.arange(1, 21) / 21),
    )
    close([fit.rank, fit.rss / 10_000], [24, 0.0050407], 1e-8)


def test_nearly_exact_fits_keep_their_digits():
    assert js.fit(U, (Y + 1e5).astype(np.float32), CUBIC).rss == pytest.approx(0.47109, abs=1e-5)
    fit = js.fit(U, 1e4 * U**3 + 1e-6 * Y, CUBIC)
    assert fit.rss == pytest.approx(1e-12 * CUBIC_RSS, rel=1e-4)
    assert np.isfinite(js.fit(U, 2 * U + 1, CUBIC).aic)


def test_weights_mean_what_they_do_in_lm():
    close(js.fit(U, Y, CUBIC, weights=1 + 9 * (U > 0.5))(0.5), 0.152483, 1e-6)
    dropped = np.arange(101) == 10
    for data in np.asarray, jnp.asarray:
        fit = js.fit(data(U), data(np.where(dropped, np.nan, Y)), CUBIC, weights=data(1 - dropped))
        close([fit(0.5), fit.sigma, fit.df_resid - 93], [0.1453557, 0.07121465, 0], 1e-7)


def test_offset_is_subtracted():
    fit = js.fit(U, Y + NOISE, CUBIC, offset=NOISE)
    close([fit.rss, fit(0.5, offset=1.0)], [CUBIC_RSS, 1.1451429], 1e-7)


@pytest.mark.parametrize("n", [20_011, 400_003])
def test_many_rows_equal_a_dense_solve(n):
    (x, y), knots = noisy(n), np.arange(1, 8) / 8
    w = 1 + x
    fit = js.fit(x[1:], y[1:], js.BSpline(knots=knots, boundary=(0, 1)), weights=w[1:])
    close(fit.coef, lstsq(scipy_bsplines(knots)(x[1:]), y[1:], w[1:]))
    assert fit.n == n - 1


def test_a_similar_n_or_df_compiles_nothing(compilations):
    for first, second in (900, 1100), (50_000, 61_234):
        js.fit(*noisy(first), js.BSpline(df=8)).interval(np.linspace(0.1, 0.9, first))
        compilations.clear()
        js.fit(*noisy(second), js.BSpline(df=11)).interval(np.linspace(0.1, 0.9, second))
        assert not compilations


def test_memory_is_not_quadratic():
    x, y = noisy(200_000)
    js.fit(x, y, CUBIC, weights=1 + x).interval(x)
    tracemalloc.start()
    js.fit(x, y, CUBIC, weights=1 + x).interval(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.nbytes


def test_a_spline_changed_in_place_gives_its_new_values():
    spline = js.Spline(CUBIC, np.ones(7))
    close(spline(0.3), 1)
    spline.coef[:] = 2
    close(spline(0.3), 2)
