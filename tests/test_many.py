"""`fit_many`, against `fit` on each curve's own rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from common import close

import jaxspline as js
from jaxspline.fitting.many_batches import FEWEST_BATCHED
from jaxspline.fitting.many_tests import wald_tests

X = np.random.default_rng(0).permutation(np.linspace(0, 1, 60))
GRID = np.linspace(0, 1, 7)
BASIS = js.BSpline(knots=[0.2, 0.4, 0.6, 0.8], boundary=(0, 1))
SMOOTH = js.Smooth()


def table(curves, seed=0, x=X, signal=1.0):
    rng = np.random.default_rng(seed)
    return signal * np.sin(x[:, None] * rng.uniform(2, 7, curves)) + rng.normal(0, 0.3, (len(x), curves))


def assert_same(fits, label, fit, tolerance=1e-6):
    """In the arrays of all the curves, and as one `Fit`."""
    index = list(fits.labels).index(label)
    own = fits[label]
    for derivative in 0, 1:
        close(fits(GRID, derivative)[:, index], fit(GRID, derivative), tolerance)
        close(own(GRID, derivative), fit(GRID, derivative), tolerance)
    close([fits.edf[index], own.edf], [fit.edf] * 2, tolerance)
    close([fits.lam[index], own.lam], [fit.lam] * 2, 10 * tolerance)
    close(own.coef, fit.coef, tolerance)
    close(np.array(own.scores), np.array(fit.scores), tolerance)
    assert (own.estimator, own.notes, own.converged) == (fit.estimator, fit.notes, fit.converged)
    if fit.estimator != "lasso":
        close(fits.se(GRID, 1)[:, index], fit.se(GRID, 1), tolerance)
        close(np.array(fits.interval(GRID))[..., index], fit.interval(GRID), tolerance)
        close(own.interval(GRID), fit.interval(GRID), tolerance)


@pytest.fixture(scope="module")
def batched():
    y = table(FEWEST_BATCHED + 44)
    return y, js.fit_many(X, y, BASIS, penalty=SMOOTH)


def test_batches_equal_fit(batched):
    y, fits = batched
    assert fits(GRID).shape == fits.se(GRID).shape == (len(GRID), len(fits)) == (7, y.shape[1])
    assert fits.converged.all()
    for curve in 0, 255, 256, 299:
        assert_same(fits, curve, js.fit(X, y[:, curve], BASIS, penalty=SMOOTH))


def test_new_counts_and_lengths_compile_nothing(batched, compilations):
    batched[1].interval(GRID)
    js.fit_many(X, table(3), BASIS, penalty=SMOOTH)
    compilations.clear()
    js.fit_many(X[:55], table(700, x=X[:55]), BASIS, penalty=SMOOTH).interval(GRID)
    js.fit_many(X[:20], table(9, x=X[:20]), BASIS, penalty=SMOOTH).interval(GRID)
    assert not compilations


def test_null_curves_are_rejected_at_about_the_level(batched):
    fits = js.fit_many(X, table(4000, signal=0), BASIS, penalty=SMOOTH)
    assert 0.035 < (fits.p_values < 0.05).mean() < 0.075
    assert np.median(batched[1].p_values) < 1e-10


def test_p_values_equal_those_of_one_fit():
    y = table(4, signal=0.2)
    plain = js.fit_many(X, y, BASIS)
    smooth = js.fit_many(X, y, BASIS, penalty=SMOOTH)
    counts = js.fit_many(X, np.round(np.exp(y + 1)), BASIS, family="poisson")
    for curve in range(4):
        close(plain.p_values[curve], js.fit(X, y[:, curve], BASIS).f_p_value)
        gam = js.fit_additive({"x": X}, y[:, curve], {"x": js.Term(BASIS, penalty=SMOOTH)})
        assert smooth.p_values[curve] == pytest.approx(gam.term("x").p_value, rel=1e-3)
        constant = js.fit(X, np.round(np.exp(y[:, curve] + 1)), js.Polynomial(0), family="poisson")
        close(counts.p_values[curve], js.anova(constant, counts[curve]).p[1], 1e-7)


def test_p_values_do_not_depend_on_the_root_of_the_covariance():
    fits = js.fit_many(X, table(4, signal=0.2), BASIS, penalty=SMOOTH)
    members = fits.stack.members
    rotation = np.linalg.qr(table(8)[:8])[0]
    rotated = members._replace(root=members.root @ rotation)
    close(wald_tests(rotated, np.ones(8)), wald_tests(members, np.ones(8)), 1e-8)


def test_ragged_batches_with_long_short_and_stiff_curves():
    rng = np.random.default_rng(1)
    lengths = np.r_[5000, 1, rng.integers(40, 64, 300)]
    groups = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    x = rng.random(len(groups))
    y = np.sin(6 * x + groups) + rng.normal(0, 0.3, len(x))
    weights = rng.uniform(0.5, 2, len(x))
    weights[np.flatnonzero(groups == 2)[0]] = 1e16
    basis = js.BSpline(knots=[0.5], boundary=(0, 1))
    with pytest.warns(js.ConvergenceWarning, match=r"1 of 302 curves \(1\): could not be fitted") as caught:
        fits = js.fit_many(x, y, basis, groups=groups, weights=weights)
    assert len(caught) == 1
    assert list(np.flatnonzero(~fits.converged)) == [1]
    assert np.isnan([fits(0.5)[1], fits.se(0.5)[1], fits.edf[1], fits.p_values[1], fits[1](0.5)]).all()
    for curve in 0, 2, 3, 301:
        own = groups == curve
        assert_same(fits, curve, js.fit(x[own], y[own], basis, weights=weights[own]))


@pytest.mark.parametrize(
    ("basis", "options"),
    [
        (js.Natural(df=5), {"penalty": js.Smooth(df=4)}),
        (BASIS, {"penalty": js.Ridge()}),
        (js.TruncatedPower(n_knots=3), {"penalty": js.Lasso(0.01)}),
        (BASIS, {"shape": "increasing", "penalty": SMOOTH}),
        (js.Polynomial(2), {}),
        (js.BSpline(df=5, period=1), {}),
        (BASIS, {"family": "gamma", "penalty": SMOOTH}),
    ],
)
def test_options_mean_what_they_do_in_fit(basis, options):
    y = np.exp(table(3))
    weights = 1.0 + np.arange(60) % 3
    offset = table(3, seed=1) / 5
    y[5, 1] = np.nan
    fits = js.fit_many(X, y, basis, weights=weights, offset=offset, missing="drop", **options)
    for curve in 0, 1:
        own = {"weights": weights, "offset": offset[:, curve], "missing": "drop"}
        assert_same(fits, curve, js.fit(X, y[:, curve], fits.basis, **own, **options))


def test_other_bands_and_new_offsets():
    fits = js.fit_many(X, table(3), BASIS, penalty=SMOOTH)
    offset = table(3, x=GRID)
    for kind, options in ("prediction", {"weights": 1 + GRID}), ("simultaneous", {}):
        ours = np.array(fits.interval(GRID, 0.9, kind, offset=offset, **options))
        close(ours[..., 2], fits[2].interval(GRID, 0.9, kind, offset=offset[:, 2], **options))
    close(fits(GRID, offset=GRID), fits.spline(GRID) + GRID[:, None])


def test_labels_come_from_frames_and_groups():
    frame = pd.DataFrame(table(3), columns=["c", "a", "b"]).assign(t=X)
    wide = js.fit_many(frame.t, frame[["c", "a", "b"]], BASIS)
    long = frame.melt("t")
    stacked = js.fit_many(long.t, long.value, BASIS, groups=long.variable)
    assert list(wide.labels) == ["c", "a", "b"]
    assert list(stacked.labels) == ["a", "b", "c"]
    close(wide(GRID)[:, [1, 2, 0]], stacked(GRID))
    close([fit.edf for fit in wide], wide.edf)
    assert "a" in wide
    assert "3 gaussian curves along t" in wide.summary()
    with pytest.raises(KeyError, match="No curve has the label 0"):
        wide[0]


def test_one_fine_curve_grows_the_basis():
    x = np.linspace(0, 1, 1000)
    y = table(30, x=x)
    assert js.fit_many(x, y).basis.df == 47
    y[:, 17] = np.sin(300 * x) + table(1, x=x, signal=0)[:, 0]
    fits = js.fit_many(x, y)
    assert np.std(fits(x)[:, 17] - np.sin(300 * x)) < 0.15


def test_curves_on_short_stretches_get_knots_enough():
    x = np.arange(12 * 80) / 80
    truth = np.sin(2 * np.pi * x)
    fits = js.fit_many(x, truth + table(1, x=x, signal=0)[:, 0] / 3, groups=x // 1)
    assert fits.basis.df > 47
    assert np.std(fits[7](x[560:640]) - truth[560:640]) < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": table(3)[:, 0]}, "pass groups="),
        ({"y": table(3).T}, "transpose"),
        ({"basis": None, "free_knots": True}, "needs a count of knots"),
        ({"x": table(3)}, "its own x"),
        ({"weights": np.ones((60, 2))}, r"weights must have shape \(60,\)"),
        ({"weights": -np.ones(60)}, "weights is negative"),
        ({"y": np.where(np.eye(60, 3, 2), np.nan, 1)}, 'In curve 2, y is NaN .* missing="drop"'),
        ({"family": "poisson"}, "must be 0 or more"),
        ({"y": X, "groups": np.arange(60)}, "No curve has 2 distinct x"),
        ({"y": X, "groups": [None] + ["a"] * 59}, "groups is NaN or missing"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        js.fit_many(**{"x": X, "y": table(3), "basis": BASIS} | change)


def test_saving_and_pickling_keep_every_bit(tmp_path):
    y = table(4)
    y[:, 1] = np.nan
    y[X > 0.5, 2] = np.nan
    with pytest.warns(js.ConvergenceWarning, match="could not be fitted.*left partly open"):
        fits = js.fit_many(X, pd.DataFrame(y, columns=[*"abc", 4]), BASIS, missing="drop")
    assert np.isinf(fits.se(0.9)[2])
    fits.save(tmp_path / "fits.npz")
    for copy in js.load(tmp_path / "fits.npz"), pickle.loads(pickle.dumps(fits)):
        np.testing.assert_array_equal(copy.interval(GRID), fits.interval(GRID))
        np.testing.assert_array_equal(copy["c"].interval(GRID), fits["c"].interval(GRID))
        np.testing.assert_array_equal(copy.p_values, fits.p_values)
        assert list(copy.labels) == [*"abc", 4]
        assert copy.summary() == fits.summary()


def test_each_curve_finds_its_own_knot(tmp_path):
    places = np.linspace(0.25, 0.75, 40)
    y = 8 * abs(X[:, None] - places) + table(40, signal=0)
    y[:, 5] = np.nan
    basis = js.BSpline(degree=1, n_knots=1)
    with pytest.warns(js.ConvergenceWarning, match="1 of 40"):
        fits = js.fit_many(X, y, basis, free_knots=True, missing="drop")
    with pytest.warns(js.ConvergenceWarning, match="1 of 40"):
        close(fits.p_values, js.fit_many(X, y, basis, missing="drop").p_values)
    close(np.delete(fits.knots[:, 0] - places, 5), 0, 0.05)
    assert np.isnan([fits.knots[5, 0], fits(0.5)[5], fits.se(0.5)[5], fits[5](0.5)]).all()

    own = fits[33]
    alone = js.fit(X, y[:, 33], own.basis)
    close(fits(GRID)[:, 33], alone(GRID), 1e-8)
    close(fits.edf[33], alone.edf + 1)
    # Gauss-Newton's covariance, in which the knot's column is a step.
    (knot,) = own.knots
    design, new = (np.c_[np.ones(len(x)), x, abs(x - knot), x > knot] for x in (X, GRID))
    se = own.sigma * np.sqrt((new @ np.linalg.inv(design.T @ design) * new).sum(1))
    close([fits.se(GRID)[:, 33], own.se(GRID)], [se, se], 1e-8)
    assert 0 < own.knot_se[0] < 0.05

    fits.save(tmp_path / "fits.npz")
    np.testing.assert_array_equal(js.load(tmp_path / "fits.npz").interval(GRID), fits.interval(GRID))


def test_plots_draw_each_curve(batched):
    fits = batched[1]
    lines = fits.plot().collections[0].get_segments()
    assert len(lines) == len(fits)
    close(lines[9][:, 1], fits[9](lines[9][:, 0]))
    ax = fits.plot([3, 5])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["3", "5"]
    close(ax.lines[1].get_ydata(), fits[5](ax.lines[1].get_xdata()))
