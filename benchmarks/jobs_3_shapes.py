"""Monotone fits and gradient fits."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from harness import Contest, R, close, job
from problems import GRID, clamped, even_knots
from scipy import interpolate, linalg, optimize

import jaxspline as js


def noisy_ramp(n):
    rng = np.random.default_rng(0)
    x = rng.random(n)
    return x, np.tanh(8 * (x - 0.5)) + 0.3 * rng.standard_normal(n)


@job("monotone fit, 20 columns, n=1e6", 5)
def monotone():
    (x, y), knots = noisy_ramp(10**6), even_knots(16)

    def scipy_fit():
        design, steps = (
            interpolate.BSpline.design_matrix(x, clamped(knots, 4), 4, extrapolate=True),
            np.tri(21),
        )
        gram, rhs = steps.T @ (design.T @ design).toarray() @ steps, (y @ design) @ steps
        upper = linalg.cholesky(gram)
        return optimize.nnls(upper[1:, 1:], linalg.solve_triangular(upper, rhs, trans="T")[1:])[0]

    basis = js.ISpline(knots=knots, boundary=(0, 1))
    return Contest(
        lambda: js.fit(x, y, basis, shape="increasing").coef[1:], {"SciPy nnls": scipy_fit}, close(1e-7)
    )


@job("monotone smooth, 20 columns, n=1,000", 10, 1000)
@job("monotone smooth, 20 columns, n=1e5", 200, 10**5)
def monotone_smooth(n):
    x, y = noisy_ramp(n)
    peer = R(
        "library(scam)",
        'scam(y ~ s(x, bs = "mpi", k = 20))',
        "predict(fit, data.frame(x = grid))",
        {"x": x, "y": y, "grid": GRID},
    )

    def ours():
        return partial(js.fit(x, y, js.BSpline(df=20), penalty=js.Smooth(), shape="increasing"), GRID)

    # scam penalises other coefficients, so the curves agree only to within their standard errors.
    return Contest(ours, {"R scam": peer}, close(3 / n**0.5))


def optax_loop(objective, optimizer, columns):
    """The loop that one would write by hand, as a function of the objective's data and the count of steps."""

    @jax.jit
    def loop(data, steps):
        def step(_, state):
            coef, memory = state
            changes, memory = optimizer.update(jax.grad(objective)(coef, *data), memory)
            return coef + changes, memory

        start = jnp.zeros(columns)
        return jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[0]

    def run(data, steps):
        with jax.enable_x64(True):
            return np.asarray(loop(data, steps))

    return run


def on_gram(coef, gram, rhs):
    return coef @ (gram @ coef - 2 * rhs)


@job("Adam on a quantile loss, up to 200 steps, 50 columns, n=1e6", 2, 10**6, js.Quantile(0.7), 50, 200)
@job("Adam on squared loss, up to 1,000 steps, 20 columns, n=1e6", None, 10**6, "squared", 20, 1000)
def adam(n, loss, columns, steps):
    """Each side starts from x and y. The peers stop at the step at which we stopped."""
    x, y = noisy_ramp(n)
    basis = js.BSpline(knots=even_knots(columns - 4), boundary=(0, 1))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, steps))
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    taken = steps

    def ours():
        nonlocal taken
        fit = js.fit_gradient(x, y, basis, loss=loss, optimizer=optimizer, steps=steps, init="cold")
        taken = len(fit.history)
        return partial(fit, GRID)

    def as_gram(design):
        return (design.T @ design).toarray() / n, y @ design / n

    def as_dense(design):
        return design.toarray(), y

    def on_dense(coef, design, y):
        return loss(design @ coef, y).mean()

    def as_band(design):
        return design.indices[::4], design.data.reshape(n, 4), y

    def on_band(coef, first, values, y):
        windows = jnp.stack([coef[k : columns - 3 + k] for k in range(4)], axis=1)
        return loss((windows[first] * values).sum(1), y).mean()

    def peer(prepare, objective):
        loop = optax_loop(objective, optimizer, columns)

        def run():
            design = interpolate.BSpline.design_matrix(x, clamped(basis.knots), 3, extrapolate=True)
            coef = loop(prepare(design), taken)
            return lambda: basis(GRID) @ coef

        return run

    if loss == "squared":
        peers = {"Optax loop on SciPy's Gram matrix": peer(as_gram, on_gram)}
    else:
        peers = {"Optax loop, dense": peer(as_dense, on_dense), "Optax loop, banded": peer(as_band, on_band)}
    return Contest(ours, peers, close(1e-2), remark=lambda *_: f"each took {taken}")
