"""`estimate` with free knots. Each search takes seconds to compile, so the tests share a few."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import assert_shape, close, noisy
from scipy import optimize

import jaxspline as js

N = 128
AT = np.array([0.1, 0.5, 0.9])
LINE = js.BSpline(1, knots=[1 / 3, 2 / 3], boundary=(-0.01, 1.01))


def broken(x):
    return np.interp(x, [0, 0.3, 0.65, 1], [0, 2, 0.5, 1.5])


def free(x, y, basis=LINE, **options):
    return js.estimate(x, y, basis, free_knots=True, **options)


@pytest.mark.parametrize("seed", range(4))
def test_host_data_give_what_fit_knots_does(seed):
    x, y = noisy(N, seed, broken, 0.1)
    w = 1.0 + np.arange(N) % 3
    estimate = free(x, y + x**2, weights=w, offset=x**2)
    fit = js.fit_knots(x, y, LINE, weights=w)
    assert estimate.status == js.Status.OK
    close(estimate.knots, fit.knots, 1e-6)
    close([estimate.edf, estimate.sigma], [fit.edf, fit.sigma], 1e-6)
    close(estimate.se(AT), fit.se(AT), 1e-6)


def test_a_penalty_applies_on_the_knots_found_without_it():
    x, y = noisy(N, 0, broken)
    estimate = free(x, y, penalty=js.Ridge(1.0))
    close(estimate.knots, free(x, y).knots)
    fixed = js.fit(x, y, LINE.with_knots(estimate.knots), penalty=js.Ridge(1.0))
    close(estimate(AT), fixed(AT))
    close(estimate.edf, fixed.edf + 2)


def test_a_sharded_batch_matches_fit_knots_and_isolates_bad_members():
    rng = np.random.default_rng(0)
    x = rng.random((40, N))
    corners = np.sort(np.c_[np.zeros(40), rng.uniform(0.1, 0.9, (40, 2)), np.ones(40)])
    y = np.array([np.interp(*each, rng.normal(size=4)) for each in zip(x, corners, strict=True)])
    y += 0.1 * rng.normal(size=y.shape)
    w = 1.0 * (np.arange(N) < rng.integers(100, N, (40, 1)))
    wanted = [js.fit_knots(*rows, LINE, weights=weights).rss for *rows, weights in zip(x, y, w, strict=True)]
    x[w == 0] = np.nan
    y[w == 0] = np.inf
    y[0, 0] = np.nan
    w[1] = 0
    x[2, 0] = 3

    mesh = jax.sharding.Mesh(jax.devices()[:2], "batch")
    spec = jax.sharding.PartitionSpec("batch")
    batched = jax.vmap(lambda x, y, w: free(x, y, weights=w))
    estimates = jax.jit(jax.shard_map(batched, mesh=mesh, in_specs=spec, out_specs=spec))(x, y, w)
    status, knots, rss = jax.device_get((estimates.status, estimates.knots, estimates.deviance))
    assert list(status) == [js.Status.BAD_DATA] * 2 + [js.Status.OUTSIDE] + [js.Status.OK] * 37
    assert np.isnan(knots[:2]).all()
    assert np.mean(rss[3:] <= 1.01 * np.array(wanted[3:])) >= 0.95


@pytest.mark.usefixtures("x64")
def test_gradients_to_second_order_through_free_resting_and_joined_knots():
    def loss(rows):
        x, y, w, offset = rows
        estimate = free(x, y, weights=w, offset=offset)
        return estimate(0.4) + estimate.knots @ jnp.array([1.0, 2.0]), estimate.knots

    @jax.jit
    def derivatives(rows, direction):
        return jax.jvp(jax.value_and_grad(loss, has_aux=True), (rows,), (direction,))

    rng = np.random.default_rng(0)
    seen = set()
    for truth in [broken] * 6 + [lambda x: 30.0 * (x > 0.5)] * 2:
        x = (np.arange(N) + 0.5 * rng.random(N)) / N
        # A jump between these two wants its knots closer than the least gap.
        x[N // 2 - 1 : N // 2 + 1] = 0.4985, 0.5015
        rows = np.array([x, truth(x) + 0.3 * rng.normal(size=N), 1 + rng.random(N), 0.1 * rng.normal(size=N)])
        direction = rng.normal(size=rows.shape) * np.array([[0.01], [1], [1], [1]])
        ((_, knots), gradient), ((slope, _), second) = derivatives(rows, direction)
        (above, _), gradient_above = derivatives(rows + 1e-6 * direction, direction)[0]
        (below, _), gradient_below = derivatives(rows - 1e-6 * direction, direction)[0]
        close([slope, (gradient * direction).sum()], [(above - below) / 2e-6] * 2, 1e-6)
        close(second, (gradient_above - gradient_below) / 2e-6, 1e-5)
        seen |= {"resting" if knot in x else "free" for knot in np.asarray(knots)}
        if np.isclose(knots[1] - knots[0], np.diff(x).mean(), rtol=1e-9):
            seen.add("joined")
    assert seen == {"free", "resting", "joined"}


def test_a_shaped_natural_poisson_fit_has_the_least_deviance():
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, N)
    offset = rng.normal(2, 0.3, N)
    y = rng.poisson(np.exp(offset + 1 + np.tanh(12 * x - 7)))
    basis = js.Natural(n_knots=2).place(x)
    options = {"family": "poisson", "offset": offset, "shape": "increasing"}
    estimate = free(x, y, basis, **options)
    assert estimate.status == js.Status.OK
    assert_shape(estimate.spline, "increasing")

    def deviance(knots):
        return js.estimate(x, y, basis.with_knots(knots), **options).deviance

    def slack(knots):
        return np.diff(np.r_[0, knots, 1]) - x[1]

    for start in estimate.knots, [0.4, 0.7]:
        constraints = {"type": "ineq", "fun": slack}
        best = optimize.minimize(deviance, start, bounds=[(0.01, 0.99)] * 2, constraints=constraints)
        assert estimate.deviance <= best.fun * (1 + 1e-9)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (js.Step(knots=[0.5], boundary=(0, 1)), ValueError, "cannot be optimised"),
        (js.Polynomial(2), ValueError, "cannot be optimised"),
        ({"x": LINE}, TypeError, "needs one curve"),
    ],
)
def test_refusals(model, error, message):
    with pytest.raises(error, match=message):
        free(*noisy(N), model)
