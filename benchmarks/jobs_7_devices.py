"""Rows that already lie on JAX's default device, a GPU if there is one; and rows that come as a stream."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from harness import Contest, close, job
from problems import GRID, clamped, even_knots, noisy_sine

import jaxspline as js

BASIS = js.BSpline(knots=even_knots(20), boundary=(0, 1))


def resident():
    """1e8 rows on a GPU, and 1e6 on a CPU."""
    with jax.enable_x64(True):
        return jax.device_put(noisy_sine(10**6 if jax.default_backend() == "cpu" else 10**8))


def has_cupy():
    return jax.default_backend() == "gpu" and importlib.util.find_spec("cupy")


@job("fit of resident rows", 10)
def fit():
    x, y = resident()

    @jax.jit
    def dense(x, y):
        def add(total, chunk):
            design = BASIS(chunk[0])
            return (total[0] + design.T @ design, total[1] + chunk[1] @ design), None

        start = jnp.zeros((BASIS.df, BASIS.df)), jnp.zeros(BASIS.df)
        gram, rhs = jax.lax.scan(add, start, (x.reshape(50, -1), y.reshape(50, -1)))[0]
        return jax.scipy.linalg.solve(gram, rhs, assume_a="pos")

    def in_double(function, *args):
        with jax.enable_x64(True):
            return function(*args)

    def cupy_fit():
        import cupy
        from cupyx.scipy.interpolate import make_lsq_spline

        order = cupy.argsort(at := cupy.from_dlpack(x))
        return make_lsq_spline(
            at[order], cupy.from_dlpack(y)[order], cupy.asarray(clamped(BASIS.knots))
        ).c.get()

    peers = {"dense JAX Cholesky": lambda: in_double(dense, x, y)} | (
        {"CuPy": cupy_fit} if has_cupy() else {}
    )
    return Contest(lambda: js.fit(x, y, BASIS).coef, peers, close(1e-8), reads=(x, y))


@job("evaluation at resident rows", 2)
def evaluate():
    x, coef = resident()[0], np.random.default_rng(1).standard_normal(BASIS.df)
    spline = js.Spline(BASIS, coef)
    dense = jax.jit(lambda x: jax.lax.map(lambda part: BASIS(part) @ coef, x.reshape(50, -1)).ravel())

    def timed(function):
        def run():
            with jax.enable_x64(True):
                return np.asarray(function(x).block_until_ready()[:100])

        return run

    def cupy_values():
        import cupy
        from cupyx.scipy.interpolate import BSpline

        return BSpline(cupy.asarray(clamped(BASIS.knots)), cupy.asarray(coef), 3)(cupy.from_dlpack(x))[
            :100
        ].get()

    peers = {"dense JAX product": timed(dense)} | ({"CuPy": cupy_values} if has_cupy() else {})
    return Contest(timed(spline), peers, close(1e-10), reads=(x, x))


@job("10 folds x 20 sizes of resident rows", None)
def cross_validation():
    (x, y), bases = (
        resident(),
        [js.BSpline(knots=even_knots(count), boundary=(0, 1)) for count in range(1, 21)],
    )
    return Contest(lambda: js.cross_validate(x, y, bases).scores, {}, close(0), reads=(x, y))


@job("stream of 1e8 rows, in batches of 1e6", 0.7, 100)
def stream(count):
    # Each batch has memory of its own, so that none is still in a cache when its turn comes.
    x, y = (np.tile(column, (count, 1)) for column in noisy_sine(10**6))

    def ours():
        return js.fit_moments(sum(js.moments(*batch, BASIS) for batch in zip(x, y, strict=True)))(GRID)

    def in_memory():
        return js.fit(x.ravel(), y.ravel(), BASIS)(GRID)

    return Contest(ours, {"jaxspline, all in memory": in_memory}, close(1e-9))
