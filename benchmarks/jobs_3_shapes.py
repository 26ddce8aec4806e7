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


def dense_loop(x, y, basis, loss, optimizer, steps):
    """The loop that one would write by hand, with its design matrix built off the clock."""
    with jax.enable_x64(True):
        design, y = jnp.asarray(basis(x)), jnp.asarray(y)

    @jax.jit
    def loop(design, y):
        def step(_, state):
            changes, memory = optimizer.update(
                jax.grad(lambda c: loss(design @ c, y).mean())(state[0]), state[1]
            )
            return state[0] + changes, memory

        start = jnp.zeros(design.shape[1])
        return jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[0]

    def run():
        with jax.enable_x64(True):
            return basis(GRID) @ np.asarray(loop(design, y))

    return run


@job("200 Adam steps of a quantile loss, 50 columns, n=1e6", 2, js.Quantile(0.7), 50, 200)
@job("1,000 Adam steps of squared loss, 20 columns, n=1e6", 50, "squared", 20, 1000)
def adam(loss, columns, steps):
    (x, y), basis = noisy_ramp(10**6), js.BSpline(knots=even_knots(columns - 4), boundary=(0, 1))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, steps))
    warnings.simplefilter("ignore", js.ConvergenceWarning)

    def ours():
        return js.fit_gradient(x, y, basis, loss=loss, optimizer=optimizer, steps=steps, init="cold")(GRID)

    peer = dense_loop(x, y, basis, optax.squared_error if loss == "squared" else loss, optimizer, steps)
    return Contest(ours, {"jitted Optax loop": peer}, close(1e-2))
