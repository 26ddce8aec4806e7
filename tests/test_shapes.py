"""Exact fits under shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import U, Y, assert_shape, close, nnls_rss, noisy
from jax.test_util import check_grads

import jaxspline as js

SHAPES = [
    "increasing",
    "decreasing",
    "convex",
    "concave",
    "nonnegative",
    ("increasing", "concave"),
    ("decreasing", "convex", "nonnegative"),
    ("convex", "nonnegative"),
]


@pytest.mark.parametrize("seed", range(5))
def test_monotone_fit_equals_nnls(seed):
    x, y = noisy(300, seed, lambda x: np.floor(4 * x))
    fit = js.fit(x, y, js.ISpline(df=5 + 6 * seed), shape="increasing")
    close(fit.rss, nnls_rss(fit.basis(x), y), 1e-10)
    close(fit.rss, ((y - fit(x)) ** 2).sum(), 1e-10)
    assert fit.coef[1:].min() >= 0


def test_convex_fit_equals_nnls_with_a_free_slope():
    x, y = noisy(300, truth=lambda x: 9 * (x - 0.4) ** 2)
    fit = js.fit(x, y, js.CSpline(df=10), shape="convex")
    close(fit.rss, nnls_rss(np.c_[fit.basis(x), x, -x], y), 1e-9)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_shape_holds_for_any_data(shape, seed):
    rng = np.random.default_rng(seed)
    scale, n = 10.0 ** rng.integers(-6, 7, 3), rng.integers(30, 300)
    x, y, w = (
        rng.lognormal(size=n) * scale[0],
        rng.standard_t(2, n).cumsum() * scale[1],
        rng.random(n) * scale[2],
    )
    basis = [
        js.BSpline(df=11),
        js.BSpline(1, df=9),
        js.Natural(df=7),
        js.ISpline(df=8),
        js.CSpline(df=6),
        js.BSpline(),
    ][seed]
    assert_shape(js.fit(np.sort(x), y, basis, shape=shape, weights=w).spline, shape)


@pytest.mark.parametrize("weight", [1, 1e6])
def test_increasing_fit_to_falling_data_is_flat(weight):
    close(js.fit(U, -U, shape="increasing", weights=np.full(101, weight))(U), -0.5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("penalty", [None, js.Smooth(1e-3)], ids=repr)
def test_gradients_follow_the_optimality_conditions(penalty):
    def value(y, w, knots):
        basis = js.ISpline(knots=knots, boundary=(0, 1))
        return js.least_squares(U, y, basis, shape="increasing", weights=w, penalty=penalty)(
            jnp.array([0.2, 0.9])
        )

    check_grads(value, (jnp.asarray(Y + 4 * U), jnp.ones(101), jnp.array([0.3, 0.6])), 1, eps=1e-6)


@pytest.mark.parametrize(
    "truth", [lambda x: np.tanh(8 * x - 4), lambda x: 8 * np.maximum(x - 0.5, 0) ** 2, np.zeros_like]
)
def test_bands_cover_near_active_constraints(truth):
    at, covered = np.linspace(0.05, 0.95, 19), []
    for seed in range(100):
        lower, upper = js.fit(
            *noisy(300, seed, truth), js.BSpline(df=20), penalty=js.Smooth(), shape="increasing"
        ).interval(at)
        covered.append((lower <= truth(at)) & (truth(at) <= upper))
    assert np.mean(covered) >= 0.94


@pytest.mark.usefixtures("x64")
def test_inverse_and_its_gradient():
    spline = js.fit(U, np.exp(2 * U), js.ISpline(df=8), shape="increasing").spline
    x = jnp.array([-0.5, 0.2, 0.9, 1.5])
    close(spline.inverse(spline(x)), x)
    close(jax.vmap(jax.grad(spline.inverse))(spline(x)), 1 / spline(x, 1))


@pytest.mark.parametrize(
    ("basis", "shape", "message"),
    [
        (js.BSpline(), ("increasing", "decreasing"), "both 'increasing' and 'decreasing'"),
        (js.BSpline(), "monotone", "shape must be one of"),
        (js.Fourier(2, 1), "convex", "not made of B-splines"),
        (js.BSpline(df=6, period=1), "increasing", "periodic"),
        (js.Step(n_knots=3), "convex", "jumps"),
        (js.BSpline(df=6, extrapolate="polynomial"), "increasing", "polynomial tails"),
    ],
)
def test_conflicts_are_refused(basis, shape, message):
    with pytest.raises(ValueError, match=message):
        js.fit(U, Y, basis, shape=shape)
