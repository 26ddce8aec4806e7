"""Sharded rows, streams, and what a GPU needs."""

import re
import socket
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import CUBIC, NOISE, ROOT, U, Y, close, noisy
from jax.sharding import AxisType

import jaxspline as js
from jaxspline.kernels import sums

X, NOISY = noisy(1003)


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return jax.make_mesh((4,), ("rows",), axis_types=(request.param,), devices=jax.devices("cpu"))


@pytest.mark.parametrize(
    "options",
    [{"basis": CUBIC}, {}, {"basis": js.Fourier(2, 1)}, {"basis": js.ISpline(df=8), "shape": "decreasing"}],
    ids=str,
)
def test_sharded_fit_equals_one_device(mesh, options):
    x, y, w = js.shard_rows(X, NOISY, mesh=mesh)
    fit, wanted = js.fit(x, y, weights=w, **options), js.fit(X, NOISY, **options)
    close([*fit(X), fit.rss, fit.n], [*wanted(X), wanted.rss, 1003], 1e-12)


def test_sharded_cross_validation_and_additive_models(mesh):
    z, bases, folds = np.cos(np.arange(1003)), [CUBIC, js.Natural(df=9)], np.arange(1004) % 5
    x, y, sharded_z, w = js.shard_rows(X, NOISY, z, mesh=mesh)
    close(
        js.cross_validate(x, y, bases, folds=folds, weights=w).scores,
        js.cross_validate(X, NOISY, bases, folds=folds[:-1]).scores,
    )
    terms = {"x": js.Term(CUBIC, penalty=js.Smooth()), "z": js.Natural(df=3)}
    for family, response, wanted in (
        ("gaussian", y, NOISY),
        ("binomial", js.shard_rows(NOISY > 0, mesh=mesh)[0], NOISY > 0),
    ):
        fit = js.fit_additive({"x": x, "z": sharded_z}, response, terms, weights=w, family=family)
        close(fit.coef, js.fit_additive({"x": X, "z": z}, wanted, terms, family=family).coef)


@pytest.mark.usefixtures("x64")
def test_compiled_fit_gathers_no_rows(mesh):
    columns = js.shard_rows(*noisy(2_000_001), mesh=mesh)
    compiled = (
        jax.jit(lambda x, y, w: js.least_squares(x, y, CUBIC, weights=w).coef).lower(*columns).compile()
    )
    assert "all-reduce" in compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())
    close(compiled(*columns), js.fit(*noisy(2_000_001), CUBIC).coef)


def test_under_a_mesh_that_is_set(mesh):
    with jax.set_mesh(mesh):
        x, y, w = js.shard_rows(X, NOISY, mesh=mesh)
        fit = js.fit(x, y, weights=w)
        close(np.asarray(fit(x))[:1003], js.fit(X, NOISY)(X), 1e-5)


def test_empty_shards_and_a_nan_in_one(mesh):
    x, y, w = js.shard_rows([0, 1], [1, 3], mesh=mesh)
    close(js.fit(x, y, js.Polynomial(1), weights=w).coef, [1, 2])
    x, y, w = js.shard_rows(U, np.where(np.arange(101) == 90, np.nan, Y), mesh=mesh)
    with pytest.raises(ValueError, match="y is NaN or missing in 1 row, first in row 90"):
        js.fit(x, y, CUBIC, weights=w)


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, ROOT / "tests" / "distributed_worker.py", f"127.0.0.1:{port}"]
    workers = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [worker.wait(240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.parametrize("options", [{}, {"penalty": js.Smooth()}, {"shape": "increasing"}], ids=str)
def test_stream_equals_one_pass(options):
    x = np.sort(X)
    y = NOISY + 1e7 + 3e3 * x
    batches = [(x[at : at + 100], y[at : at + 100]) for at in range(0, 1200, 100)]
    fit, wanted = (
        js.fit_moments(sum(js.moments(*batch, CUBIC) for batch in batches), **options),
        js.fit(x, y, CUBIC, **options),
    )
    close(fit(x), wanted(x), 1e-13)
    close([fit.rss, fit.n], [wanted.rss, 1003], 1e-7)


def test_bad_streams():
    with pytest.raises(ValueError, match="different bases"):
        js.moments(U, Y, CUBIC) + js.moments(U, Y, CUBIC.with_knots([0.2, 0.5, 0.75]))
    with pytest.raises(ValueError, match="NaN"):
        js.fit_moments(js.moments(U, Y, CUBIC) + js.moments([0.5], [np.nan], CUBIC))


def test_float32_rows_are_summed_in_float64():
    x, y = (jnp.asarray(column, jnp.float32) for column in noisy(10**7, truth=lambda x: 100 + np.sin(6 * x)))
    close(js.fit(x, y, CUBIC).coef, js.fit(np.asarray(x, float), np.asarray(y, float), CUBIC).coef, 1e-10)


@pytest.mark.parametrize("rows", [1, 100, 100_003])
def test_the_form_for_cards_equals_bincount(rows):
    rng = np.random.default_rng(0)
    index, values = rng.integers(7, size=rows), rng.integers(9, size=(rows, 3))
    wanted = np.stack([np.bincount(index, column, 7) for column in values.T], axis=1)
    close(sums.add_privately(jnp.asarray(index), jnp.asarray(values, float), 7), wanted, 0)


KEY = jax.random.key(0)
PURE = {
    "basis": lambda x: js.bases.natural(x, x[1:4], (0, 1)),
    "spline": lambda x: js.Spline(CUBIC, x[:7]).integral(0, x),
    "inverse": lambda x: js.Spline(CUBIC, x[:7]).inverse(x),
    "moments": lambda x: (js.moments(x, x, CUBIC) + js.moments(x, x, CUBIC)).sums.equations.gram.matrix,
    "plain": lambda x: js.least_squares(x, x, js.Fourier(2, 1)).coef,
    "smooth": lambda x: js.least_squares(x, x, CUBIC, penalty=js.Smooth(), shape="convex").coef,
    "lasso": lambda x: js.least_squares(x, x, CUBIC, penalty=js.Lasso()).coef,
    "gradient": jax.grad(lambda x: js.least_squares(x, x, CUBIC, shape="increasing")(0.3)),
    "trainable": lambda x: js.nn.TrainableSpline(CUBIC, shape="convex", free_knots=True, key=KEY)(x),
    "descend": lambda x: js.descend(
        js.nn.TrainableSpline(CUBIC, key=KEY), lambda m: m(x).var(), optimizer=optax.adam(0.1), steps=5
    )[1],
    "kan": lambda x: eqx.filter_vmap(js.nn.KAN([1, 2, 1], key=KEY))(x[:, None]),
}


@pytest.mark.parametrize("name", PURE)
def test_lowers_for_cuda(name):
    text = jax.export.export(jax.jit(PURE[name]), platforms=["cuda"])(jnp.asarray(U)).mlir_module()
    assert "callback" not in text
    # A layer follows its caller's choice of precision, as other layers do.
    products = [line for line in text.splitlines() if "hlo.dot_general" in line and name != "kan"]
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("name", PURE)
def test_traces_under_strict_dtype_promotion(name):
    with jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(PURE[name], jnp.asarray(U)).dtype == jnp.float32


def test_host_fits_under_strict_dtype_promotion():
    with jax.numpy_dtype_promotion("strict"):
        strict = js.fit(U, Y + NOISE > 0, family="binomial").se(U)
    close(strict, js.fit(U, Y + NOISE > 0, family="binomial").se(U))


@pytest.mark.parametrize(
    "make",
    [
        lambda: CUBIC,
        lambda: js.Fourier(2, 1),
        lambda: js.fit(U, Y),
        lambda: js.fit(U, Y).se,
        lambda: js.Spline(CUBIC, np.linspace(0, 1, 7)).inverse,
        lambda: js.nn.TrainableSpline(CUBIC, free_knots=True, key=KEY),
        lambda: lambda x: js.nn.TrainableSpline(CUBIC, channels=2, key=KEY)(x[:, None]),
        lambda: lambda x: jax.vmap(js.nn.KAN([1, 2, 1], key=KEY))(x[:, None]),
        lambda: jax.vmap(lambda power: js.least_squares(U, U**power, CUBIC).coef),
    ],
    ids=["basis", "formula", "fit", "se", "inverse", "trainable", "channels", "kan", "many fits"],
)
def test_exports_with_a_symbolic_batch(make):
    function = make()
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: function(x)))(batch)
    x = jnp.linspace(0.1, 0.9, 7)
    close(exported.call(x), function(x), 1e-5)


def test_host_fits_run_at_once_inside_a_trace():
    wanted = js.fit(U, Y, CUBIC).rss
    close(jax.jit(lambda factor: factor * float(js.fit(U, Y, CUBIC).rss))(2.0), 2 * wanted, 1e-6)
