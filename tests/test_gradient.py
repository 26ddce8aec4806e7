"""`descend` and `fit_gradient`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import CUBIC, CUBIC_RSS, NOISE, U, Y, assert_shape, close, nnls_rss, noisy
from scipy import optimize, special

import jaxspline as js

X, STEPS = noisy(200, truth=lambda x: np.floor(4 * x))
MONOTONE = js.ISpline(df=10)
ADAM = optax.adam(0.05)
STARTS = pytest.mark.parametrize("init", ["auto", "cold"])


@STARTS
@pytest.mark.parametrize(
    ("x", "y"), [(X, STEPS), (20 + 22 * X, 3000 + 900 * STEPS), (1.7e9 + 1e7 * X, 1e-6 * STEPS), (X, -X)]
)
def test_softplus_weights_reach_nnls_in_any_units(x, y, init):
    fit = js.fit_gradient(x, y, MONOTONE, shape="increasing", init=init)
    assert fit.converged
    assert 1 - 1e-9 <= fit.rss / nnls_rss(fit.basis(x), y) <= 1 + 1e-5
    np.testing.assert_allclose([((y - fit(x)) ** 2).sum(), fit.history.min()], fit.rss, rtol=1e-6)


@STARTS
@pytest.mark.parametrize(
    ("basis", "penalty"), [(CUBIC, None), (CUBIC, js.Smooth()), (js.RBF(7), js.Ridge(0.1))], ids=repr
)
def test_without_a_shape_it_equals_the_closed_form(basis, penalty, init):
    trained, exact = (
        js.fit_gradient(U, Y, basis, penalty=penalty, weights=1 + U, init=init),
        js.fit(U, Y, basis, penalty=penalty, weights=1 + U),
    )
    close([*trained(U), *trained.se(U), trained.aic], [*exact(U), *exact.se(U), exact.aic], 1e-8)


@STARTS
@pytest.mark.parametrize(("tau", "shape"), [(0.05, None), (0.5, "increasing"), (0.9, None)])
def test_quantile_loss_reaches_the_linear_programme(tau, shape, init):
    fit = js.fit_gradient(X, STEPS, MONOTONE, loss=js.Quantile(tau), shape=shape, init=init)
    costs, equations = (
        np.r_[np.zeros(11), [tau] * 200, [1 - tau] * 200],
        np.c_[X**0, fit.basis(X), np.eye(200), -np.eye(200)],
    )
    bounds = [(None, None)] + [(0 if shape else None, None)] * 10 + [(0, None)] * 400
    misses = STEPS - fit(X)
    assert (
        misses @ (tau - (misses < 0))
        <= 1.0001 * optimize.linprog(costs, A_eq=equations, b_eq=STEPS, bounds=bounds).fun
    )
    with pytest.raises(js.UndefinedStatistic, match="least squares"):
        fit.se(0.5)
    assert f"Quantile({tau})" in fit.summary()


@pytest.mark.parametrize("size", [30, 1e6])
def test_huber_resists_outliers(size):
    y = Y + size * (np.arange(101) % 20 == 7)
    assert abs(js.fit_gradient(U, y, CUBIC, loss="huber")(U) - js.fit(U, Y, CUBIC)(U)).max() < 0.06
    fit, design = js.fit_gradient(U, y, CUBIC, loss=js.Huber(0.1)), CUBIC(U)
    wanted = optimize.least_squares(
        lambda c: design @ c - y, np.zeros(7), loss="huber", f_scale=0.1, ftol=1e-15, xtol=1e-15
    )
    close(fit.coef, wanted.x, 1e-3)


def test_a_callers_loss_may_work_on_a_link_scale():
    counts = np.random.default_rng(0).poisson(1000 * np.exp(Y))
    fit = js.fit_gradient(U, counts, CUBIC, loss=lambda eta, y: jnp.exp(eta) - y * eta)
    close(fit.coef, js.fit(U, counts, CUBIC, family="poisson").coef, 1e-5)


@pytest.mark.parametrize(
    "options", [{"optimizer": ADAM}, {"optimizer": ADAM, "init": "cold"}, {"batch_size": 32, "init": "cold"}]
)
def test_first_order_optimisers(options):
    fit = js.fit_gradient(X, STEPS, MONOTONE, shape="increasing", **options)
    assert fit.rss <= 1.002 * nnls_rss(fit.basis(X), STEPS)


@pytest.mark.parametrize("shape", ["increasing", ("decreasing", "convex"), "nonnegative"], ids=str)
def test_shape_holds_after_any_number_of_steps(shape):
    wild = optax.adam(30.0)
    with pytest.warns(js.ConvergenceWarning, match="after 7 steps"):
        fit = js.fit_gradient(U, Y, CUBIC, shape=shape, optimizer=wild, steps=7, init="cold")
    assert not fit.converged
    assert fit.rss <= fit.history.min() * (1 + 1e-9)
    assert_shape(fit.spline, shape)


def test_free_knots_under_another_loss():
    y = abs(U - 0.31) + 0.005 * NOISE + 3 * (np.arange(101) == 80)
    fit = js.fit_gradient(U, y, js.BSpline(1, n_knots=1), loss=js.Quantile(0.5), free_knots=True)
    close(fit.knots, [0.31], 3e-3)


def test_jax_data_and_an_unsized_basis():
    fit = js.fit_gradient(jnp.asarray(U), jnp.asarray(Y), js.BSpline(), loss=js.Quantile(0.5))
    assert abs(fit(U) - np.sin(6 * U)).max() < 0.1


def test_divergence_names_its_step():
    with pytest.raises(FloatingPointError, match=r"diverged at step \d+"):
        js.fit_gradient(U, Y, CUBIC, optimizer=optax.sgd(5.0), init="cold")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "l1"}, "loss must be"),
        ({"loss": lambda p, y: ((p - y) ** 2).sum()}, "one value a row"),
        ({"optimizer": optax.adam}, "optimizer must be"),
        ({"steps": 0}, "steps must be"),
        ({"init": "warm"}, "init must be"),
        ({"penalty": js.Lasso()}, "exact zeros"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        js.fit_gradient(U, Y, CUBIC, **options)


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adam(0.1)], ids=["lbfgs", "adam"])
def test_descend_under_vmap(optimizer):
    def solve(target):
        return js.descend(
            jnp.zeros(2),
            lambda w: ((jax.nn.sigmoid(w) - target) ** 2).sum() + 1,
            optimizer=optimizer,
            steps=900,
        )

    best, history = jax.vmap(solve)(jnp.array([0.2, 0.7, jnp.nan]))
    close(best[:2], special.logit([[0.2] * 2, [0.7] * 2]), 1e-2)
    assert history.shape == (3, 900)
    close(history[:2, -1], 1, 1e-6)
    assert np.isnan(history[2]).all()


@pytest.mark.parametrize(
    ("truth", "sd"),
    [
        (lambda x: np.sin(6 * x), 0.3),
        (lambda x: np.floor(4 * x), 0.1),
        (lambda x: np.exp(-200 * (x - 0.3) ** 2), 0.05),
        (lambda x: np.exp(5 * x), 1.0),
        (lambda x: 0 * x, 1.0),
    ],
    ids=["sine", "steps", "peak", "growth", "flat"],
)
def test_default_minibatches_settle(truth, sd):
    x, y = noisy(5000, truth=truth, sd=sd)
    best = js.fit(x, y, js.BSpline(df=12))
    for seed in range(4):
        fit = js.fit_gradient(x, y, best.basis, batch_size=32, init="cold", seed=seed)
        assert fit.converged
        assert fit.rss <= 1.002 * best.rss


def absolute(prediction, y):
    return abs(y - prediction)


@STARTS
@pytest.mark.parametrize("shape", [None, "increasing"])
def test_a_callers_loss_with_corners_converges(shape, init):
    fit = js.fit_gradient(X, STEPS, MONOTONE, loss=absolute, shape=shape, init=init)
    median = js.fit_gradient(X, STEPS, MONOTONE, loss=js.Quantile(0.5), shape=shape)
    assert fit.converged
    assert abs(STEPS - fit(X)).sum() <= 1.0001 * abs(STEPS - median(X)).sum()


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, y: jnp.sqrt(p - y + 3),
        lambda p, y: jnp.exp(y - p),
        lambda p, y: jax.nn.softplus(-jnp.sign(y) * p),
    ],
    ids=["ends in NaN", "falls for ever", "separable"],
)
def test_a_loss_with_no_minimum_has_not_converged(loss):
    with pytest.warns(js.ConvergenceWarning):
        assert not js.fit_gradient(U, np.sin(6 * U + 0.1), CUBIC, loss=loss).converged


@pytest.mark.parametrize("shape", [None, "increasing"])
def test_an_optimiser_that_hardly_moves_has_not_converged(shape):
    with pytest.warns(js.ConvergenceWarning, match="not at a minimum"):
        fit = js.fit_gradient(X, STEPS, MONOTONE, shape=shape, optimizer=optax.sgd(1e-12), init="cold")
    assert not fit.converged


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20, store_grad=False)),
        optax.MultiSteps(ADAM, 3),
    ],
    ids=["backtracking", "MultiSteps"],
)
def test_other_kinds_of_optimiser(optimizer):
    fit = js.fit_gradient(U, Y, CUBIC, optimizer=optimizer, init="cold")
    assert fit.converged
    close(fit.rss, CUBIC_RSS, 1e-4)
    best, _ = js.descend(jnp.zeros(2), lambda w: ((w - 1) ** 2).sum(), optimizer=optimizer, steps=900)
    close(best, 1, 1e-3)


@pytest.mark.parametrize("size", [1e5, 1e12, -1e100])
@pytest.mark.parametrize("loss", [js.Quantile(0.5), js.Quantile(0.8), js.Huber(0.1)], ids=repr)
def test_the_size_of_an_outlier_does_not_matter(loss, size):
    wild = np.isin(np.arange(101), [20, 45, 83])
    fit = js.fit_gradient(U, Y + size * wild, CUBIC, loss=loss)
    assert fit.converged
    close(fit(U), js.fit_gradient(U, Y + np.sign(size) * 10 * wild, CUBIC, loss=loss)(U), 2e-3)
    tail_slope = float(loss(0.0, np.sign(size) * 1e9)) / 1e9
    np.testing.assert_allclose(fit.history[-1], 3 * abs(size) * tail_slope, 1e-3)


def test_a_curve_may_follow_values_that_look_wild():
    y = np.where(U > 0.8, 1e9 * (U - 0.8), 0.1 * NOISE)
    fit = js.fit_gradient(U, y, js.BSpline(1, knots=[0.8]), loss=js.Quantile(0.5))
    np.testing.assert_allclose(fit(1.0), 2e8, rtol=1e-6)
    assert abs(fit(0.4)) < 0.1


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize(
    "loss",
    ["squared", "huber", js.Quantile(0.1), absolute],
    ids=lambda loss: getattr(loss, "__name__", str(loss)),
)
@pytest.mark.parametrize(
    "options", [{}, {"shape": "increasing", "penalty": js.Smooth(), "init": "cold"}], ids=["plain", "shaped"]
)
def test_the_curve_does_not_depend_on_units(options, loss, scale):
    def curve(x_unit=1.0, y_unit=1.0, w_unit=1.0):
        # A tenth of these y lie below zero, so zero is a better start for that quantile than their mean is.
        y = y_unit * STEPS
        fit = js.fit_gradient(x_unit * X, y, MONOTONE, loss=loss, weights=w_unit * (1 + X), **options)
        assert fit.converged
        return fit(x_unit * X) / y_unit

    wanted = curve()
    for unit in "x_unit", "y_unit", "w_unit":
        close(curve(**{unit: scale}), wanted, 2e-3 if loss is absolute else 1e-5)


@pytest.mark.parametrize("options", [{}, {"loss": js.Quantile(0.5), "shape": "increasing"}], ids=str)
def test_under_debug_nans(options):
    wanted = js.fit_gradient(X, STEPS, MONOTONE, **options)
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        close(js.fit_gradient(X, STEPS, MONOTONE, **options)(X), wanted(X))
