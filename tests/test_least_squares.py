"""The pure solvers: moments and least_squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import CUBIC, U, Y, close, lstsq, noisy
from jax.test_util import check_grads

import jaxspline as js

KNOTS = {"knots": [0.3, 0.6], "boundary": (0, 1)}
BASES = [
    CUBIC,
    js.Natural(**KNOTS),
    js.CSpline(1, **KNOTS),
    js.BSpline(period=1, **KNOTS),
    js.Polynomial(3),
    js.Fourier(2, 1),
]


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_equals_fit_on_the_host_and_under_jit(basis):
    wanted = js.fit(U, Y, basis, weights=1 + U)(U)
    spline = js.least_squares(U, Y, basis, weights=1 + U)
    assert isinstance(spline.coef, np.ndarray)
    close(spline(U), wanted)
    traced, status = jax.jit(lambda y: js.least_squares(U, y, basis, weights=1 + U, full=True))(
        jnp.asarray(Y)
    )
    assert (traced.coef.dtype, status) == (jnp.float32, js.Status.OK)
    close(traced(U), wanted, 5e-5)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_merged_moments_equal_one_pass(basis):
    y = Y + 1e6 * (U > 0.5)
    batches = [slice(0, 1), slice(1, 51), slice(0, 0), slice(51, None)]
    merged = js.fit_moments(sum(js.moments(U[rows], y[rows], basis, weights=1 + U[rows]) for rows in batches))
    whole = js.fit(U, y, basis, weights=1 + U)
    for statistic in "coef", "coef_se", "rss", "r2", "aic", "n":
        close(getattr(merged, statistic), getattr(whole, statistic), 1e-10)


def test_moments_refuse_what_they_cannot_hold():
    with pytest.raises(ValueError, match="different bases"):
        js.moments(U, Y, CUBIC) + js.moments(U, Y, CUBIC.with_knots([0.2, 0.5, 0.75]))
    with pytest.raises(ValueError, match="not placed"):
        js.moments(U, Y, js.BSpline(df=5))
    for basis in CUBIC, js.Step(**KNOTS):
        with pytest.raises(ValueError, match="not finite"):
            js.fit_moments(js.moments(U, Y, basis) + js.moments([np.nan], [1.0], basis))
    with pytest.raises(ValueError, match="no rows"):
        js.fit_moments(js.moments([], [], CUBIC))


def test_gradients_to_second_order(x64):
    x, y = noisy(30)

    @jax.jit
    def predict(x, y, weights, knots):
        return js.least_squares(x, y, js.Natural(knots=knots, boundary=(0.1, 0.9)), weights=weights)(
            jnp.array([0.2, 0.7])
        )

    check_grads(predict, (x, y, 1 + x, np.array([0.35, 0.6])), order=2, modes=["rev"], eps=1e-6)


def test_gradient_of_a_zero_weight(x64):
    def predict(weight):
        return js.least_squares(U, Y, CUBIC, weights=jnp.ones(101).at[50].set(weight))(0.5)

    close(jax.grad(predict)(0.0), (predict(1e-7) - predict(0.0)) / 1e-7, 1e-7)


@pytest.mark.parametrize(
    ("x", "basis"),
    [
        (np.repeat(np.arange(4.0), 5), js.Step(knots=[0.5, 1.5, 2.5], boundary=(0, 3))),
        (np.arange(16) / 16, js.Fourier(2, 1)),
        (U[(U < 0.205) | (U > 0.795)], js.BSpline(knots=np.arange(1, 10) / 10, boundary=(0, 1))),
    ],
)
def test_gradient_through_equal_or_zero_singular_values(x, basis, x64):
    y = Y[: len(x)]

    def rss(scale):
        return ((js.least_squares(x, y, basis, weights=scale * jnp.ones(len(x)))(x) - y) ** 2).sum()

    close(jax.jit(jax.grad(rss))(1.0), 0)


def test_one_bad_member_leaves_a_batch_alone(x64):
    weights = np.stack([U >= 0, U > 0.6, np.where(U == 0.5, np.nan, 1), U < -1, 1 - 2.0 * (U == 0)]).astype(
        float
    )
    splines, status = jax.vmap(lambda w: js.least_squares(U, Y, CUBIC, weights=w, full=True))(weights)
    assert status.tolist() == [js.Status.OK, js.Status.RANK_DEFICIENT, *[js.Status.BAD_DATA] * 3]
    close(splines.coef[0], lstsq(CUBIC(U), Y))
    close(splines.coef[1], js.least_squares(U[U > 0.6], Y[U > 0.6], CUBIC).coef, 1e-8)


def test_many_series_and_many_columns():
    x, y = (a.reshape(6, 200) for a in noisy(1200))
    series = jax.vmap(lambda x, y: js.least_squares(x, y, CUBIC).coef)(x, y)
    close(series, [lstsq(CUBIC(a), b) for a, b in zip(x, y, strict=True)], 1e-4)
    basis = js.ISpline(**KNOTS)
    close(
        js.least_squares(x[0], y.T, basis)(x[0]),
        np.stack([js.fit(x[0], column, basis)(x[0]) for column in y], 1),
    )


def test_many_rows_under_jit(x64):
    x, y = noisy(140_001)
    close(jax.jit(js.least_squares)(x, y, CUBIC).coef, js.fit(x, y, CUBIC).coef)


@pytest.mark.parametrize("basis", [js.Polynomial(2), js.BSpline(knots=[], boundary=(0, 1)), CUBIC], ids=repr)
def test_a_prime_count_of_curves_in_several_steps(basis):
    curves = np.random.default_rng(0).normal(size=(101, 499))
    design = basis(U)
    close(js.least_squares(U, curves, basis)(U), design @ np.linalg.lstsq(design, curves)[0])
