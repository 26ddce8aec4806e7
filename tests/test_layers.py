"""`TrainableSpline` and KAN layers."""

import inspect
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import CUBIC, U, Y, assert_shape, close, scipy_bsplines
from jax.test_util import check_grads

import jaxspline as js
from jaxspline.nn import KAN, KANLayer, TrainableSpline

KEY = jax.random.key(0)
BATCH = np.random.default_rng(0).uniform(-1, 1, (64, 3))
WIDE = js.BSpline(df=8, boundary=(-2, 2))


def trained(model, loss, kind=eqx.is_array):
    """100 steps of the plain Equinox recipe."""
    optimizer = optax.adamw(0.1, weight_decay=0.1)
    state = optimizer.init(eqx.filter(model, kind))

    @eqx.filter_jit
    def step(model, state):
        changes, state = optimizer.update(eqx.filter_grad(loss)(model), state, eqx.filter(model, kind))
        return eqx.apply_updates(model, changes), state

    for _ in range(100):
        model, state = step(model, state)
    return model


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("degree", [0, 1, 3, 5])
def test_layer_equals_a_sum_over_scipy_bsplines(degree):
    layer = KANLayer(3, 2, grid=4, degree=degree, key=KEY)
    for each in layer, layer.refine(BATCH**3, 9):
        designs = [
            scipy_bsplines(k, degree, ends)(x)
            for k, ends, x in zip(each.knots, each.boundary, BATCH.T, strict=True)
        ]
        wanted = (
            np.einsum("ink,oik->no", designs, each.coef)
            + BATCH / (1 + np.exp(-BATCH)) @ np.asarray(each.weight).T
        )
        close(jax.vmap(each)(BATCH), wanted)


@pytest.mark.usefixtures("x64")
def test_gradients_to_second_order_on_and_off_the_grid():
    weights, fixed = eqx.partition(KAN([3, 2, 1], key=KEY), eqx.is_inexact_array)
    check_grads(
        jax.jit(lambda w, x: eqx.combine(w, fixed)(x)), (weights, jnp.array([0.3, -0.5, 2.0])), 2, eps=1e-6
    )


def test_splines_continue_straight_off_the_grid():
    layer = KANLayer(1, 1, activation=jnp.zeros_like, key=KEY)
    slope = jax.grad(lambda x: layer(x[None])[0])
    close([slope(x) for x in jnp.array([1.5, 2, 3, 50])], slope(jnp.array(1.0)), 1e-5)


def test_variance_is_steady_through_depth():
    x = jax.random.normal(KEY, (512, 32))
    assert 0.5 < jax.vmap(KAN([32] * 9, key=KEY))(x).std() < 2


@pytest.mark.parametrize("kind", [eqx.is_array, eqx.is_inexact_array])
def test_adamw_leaves_fixed_knots_and_shapes(kind):
    monotone = TrainableSpline(js.ISpline(df=6, boundary=(-1, 1)), shape="increasing", key=KEY)
    free = TrainableSpline(WIDE, shape="convex", free_knots=True, channels=3, key=KEY)
    model = KANLayer(3, 3, key=KEY).refine(BATCH, 7), free, monotone

    def loss(model):
        return ((model[2](model[1](jax.vmap(model[0])(BATCH))) + np.sin(5 * BATCH)) ** 2).mean()

    after = trained(model, loss, kind)
    assert loss(after) < loss(model)
    assert (after[0].knots == model[0].knots).all()
    assert (after[2].knots == monotone.knots).all()
    assert (after[1].knots != free.knots).all()
    assert (np.diff(np.r_[-2, after[1].knots, 2]) > 0).all()
    assert_shape(after[1].spline, "convex", 1e-6)
    assert_shape(after[2].spline, "increasing", 1e-7)


@pytest.mark.parametrize(
    ("batch", "grid"),
    [
        (np.zeros(64), 10),
        (np.arange(64) % 2, 10),
        (np.maximum(np.linspace(-1, 1, 64), 0), 10),
        (np.linspace(-1, 1, 64), 100),
        (np.linspace(-3, 2, 64), 20),
        (np.full(64, 7.0), 8),
        (np.array([0.2]), 5),
    ],
)
def test_refining_on_hard_batches_keeps_the_outputs(batch, grid):
    layer, x = KANLayer(1, 2, key=KEY), jnp.asarray(batch[:, None], float)
    finer = layer.refine(x, grid)
    assert finer.grid == grid
    assert (np.diff(finer.knots) > 0).all()
    close(jax.vmap(finer)(x), jax.vmap(layer)(x), 1e-5 if abs(batch).max() <= 1 else 1e-2)
    gradients = eqx.filter_grad(lambda both: jax.vmap(both[0])(both[1]).sum())((finer, x))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_regularisers():
    layer = KANLayer(3, 2, key=KEY)
    curvatures = (
        scipy_bsplines(layer.knots[0], 3, (-1, 1))(np.linspace(-1, 1, 4001)[1::2], 2)
        @ np.asarray(layer.coef).mT
    )
    np.testing.assert_allclose(layer.roughness(), (curvatures**2).sum() / 1000, rtol=1e-3)
    edges = jax.vmap(layer.edges)(BATCH)
    close(edges.sum(-1), jax.vmap(layer)(BATCH), 1e-5)
    close(
        KAN([3, 2], key=KEY).sparsity(BATCH),
        abs(jax.vmap(KAN([3, 2], key=KEY).layers[0].edges)(BATCH)).sum() / 64,
        1e-5,
    )


@pytest.mark.parametrize(
    "make", [lambda key: KAN([3, 4, 3], key=key), lambda key: TrainableSpline(WIDE, channels=3, key=key)]
)
def test_precision_serialising_and_export(make, tmp_path):
    model, x = make(KEY), jnp.asarray(BATCH)
    wanted = jax.vmap(model)(x)
    assert wanted.dtype == jnp.float32
    close(jax.vmap(model)(x.astype(jnp.bfloat16)), wanted, 3e-2)
    close(jax.export.export(jax.jit(jax.vmap(model)))(x).call(x), wanted, 1e-6)
    model = model.refine(x**3, 5) if isinstance(model, KAN) else model
    eqx.tree_serialise_leaves(tmp_path / "model", model)
    assert eqx.tree_equal(eqx.tree_deserialise_leaves(tmp_path / "model", make(jax.random.key(1))), model)


def test_an_activation_starts_near_the_identity_with_a_curve_for_each_channel():
    layer, x = TrainableSpline(WIDE, shape="increasing", channels=3, key=KEY), jnp.asarray(BATCH)
    close(layer(x), x, 0.15)
    close(layer(x), jnp.diagonal(layer.spline(x), axis1=1, axis2=2), 1e-5)
    with pytest.raises(ValueError, match="3 channels"):
        layer(jnp.zeros(2))


@pytest.mark.parametrize(
    ("basis", "shape"),
    [
        (js.ISpline(df=8), "increasing"),
        (js.CSpline(df=6), "convex"),
        (js.Natural(df=6), ("convex", "nonnegative")),
        (js.BSpline(df=6, period=1), None),
        (js.Polynomial(3), None),
        (js.Fourier(2, 1), None),
        (js.RBF(5), None),
    ],
    ids=str,
)
def test_from_fit_keeps_the_curve(basis, shape):
    fit = js.fit(U, Y + 2 * U, basis, shape=shape)
    close(TrainableSpline.from_fit(fit)(jnp.asarray(U)), fit(U), 2e-5)
    assert np.isfinite(TrainableSpline(fit.basis, shape=shape, key=KEY)(jnp.asarray(U))).all()


def test_float32_refuses_timestamps():
    with pytest.raises(ValueError, match="Rescale"):
        TrainableSpline.from_fit(js.fit(1.7e9 + 6000 * U, Y, js.BSpline(df=7)))


@pytest.mark.usefixtures("x64")
def test_least_squares_as_a_layer():
    weights, fixed = eqx.partition(
        eqx.nn.MLP(3, 3, 4, 1, jnp.tanh, jax.nn.sigmoid, key=KEY), eqx.is_inexact_array
    )

    def loss(weights):
        x, y, w = jax.vmap(eqx.combine(weights, fixed))(BATCH).T
        return js.least_squares(x, y, CUBIC, weights=w, penalty=js.Smooth(1e-3))(0.5)

    check_grads(jax.jit(loss), (weights,), 1, eps=1e-6)


def test_plot_has_a_panel_for_each_input():
    assert [len(ax.lines) for ax in KAN([2, 3, 1], key=KEY).plot().axes] == [4, 4, 2, 2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KANLayer(3, 2, key=KEY)(BATCH), "jax.vmap"),
        (lambda: KANLayer(3, 2, grid=0, key=KEY), "grid must be"),
        (lambda: KANLayer(3, 2, key=KEY).refine(BATCH * np.nan, 9), "x_batch must be finite"),
        (lambda: KAN([3], key=KEY), "sizes needs"),
        (lambda: TrainableSpline(js.BSpline(df=8), key=KEY), "not placed"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_modules_can_be_jitted_chained_and_pickled():
    key, x = jax.random.key(0), jnp.array([0.2, 0.7])
    layers = [js.nn.KANLayer(2, 2, key=key), js.nn.TrainableSpline(CUBIC, channels=2, key=key)]
    for module in CUBIC, js.Spline(CUBIC, np.arange(7)), *layers:
        close(jax.jit(module)(x), module(x), 1e-6)
        close(pickle.loads(pickle.dumps(module))(x), module(x), 0)
    close(eqx.nn.Sequential(layers)(x), layers[1](layers[0](x)), 0)


@pytest.mark.parametrize("free_knots", [False, True])
def test_a_list_gives_each_channel_its_own_shape(free_knots):
    shapes = ["increasing", "convex", ("decreasing", "concave"), None]
    layer = TrainableSpline(WIDE, shape=shapes, channels=4, free_knots=free_knots, key=KEY)
    x = jnp.linspace(-2, 2, 41)[:, None]
    # Each target has its channel's shape, and lacks those of the others.
    target = jnp.hstack([jnp.tanh(x), x**2, -jnp.exp(x / 2), jnp.sin(2 * x)])
    optimizer = optax.lbfgs()
    for sign in 1, -1:
        after, _ = js.descend(
            layer, jax.tree_util.Partial(_misfit, x, sign * target), optimizer=optimizer, steps=300
        )
        spline = after.spline
        close(after(x), spline(x[:, 0]), 1e-5)
        for channel, shape in enumerate(shapes[:3]):
            assert_shape(js.Spline(spline.basis, spline.coef[:, channel]), shape, 1e-5)
        if sign == 1:
            close(after(x), target, 0.02)


def _misfit(x, target, layer):
    return ((layer(x) - target) ** 2).mean()


def test_a_tuple_gives_every_channel_all_its_shapes():
    layer = TrainableSpline(WIDE, shape=("increasing", "convex"), channels=2, key=KEY)
    scrambled = eqx.tree_at(lambda m: m.raw, layer, jax.random.normal(KEY, layer.raw.shape))
    assert_shape(scrambled.spline, ("increasing", "convex"), 1e-6)


@pytest.mark.parametrize(
    ("shape", "message"), [(["increasing"], "each of the 2 channels"), (["nonnegative", None], "two layers")]
)
def test_bad_lists_of_shapes(shape, message):
    with pytest.raises(ValueError, match=message):
        TrainableSpline(WIDE, shape=shape, channels=2, key=KEY)


@pytest.mark.parametrize("grid", [5, 6, 10, 50])
@pytest.mark.parametrize("kind", ["binary", "wide binary", "log-normal", "far log-normal"])
def test_refining_adds_no_roughness(kind, grid):
    normal = np.random.default_rng(0).normal(size=(500, 2))
    batch = {
        "binary": 1.0 * (normal > 0),
        "wide binary": 20.0 * (normal > 0),
        "log-normal": np.exp(normal),
        "far log-normal": np.exp(2 * normal),
    }[kind]
    model = KAN([2, 5, 1], key=KEY)
    finer = model.refine(batch, grid)
    assert finer.roughness() <= 1.26 * model.roughness()
    close(jax.vmap(finer)(batch), jax.vmap(model)(batch), 0.03)


def test_bound_methods_are_pytrees():
    model = KAN([3, 2], key=KEY)
    through_method = eqx.filter_grad(lambda method: method())(model.roughness)
    assert eqx.tree_equal(through_method.__self__, eqx.filter_grad(lambda m: m.roughness())(model))
    assert abs(through_method.__self__.layers[0].coef).max() > 0

    spline = js.Spline(CUBIC, jnp.ones(7))
    areas = eqx.filter_grad(lambda integral: integral(0.0, 1.0))(spline.integral).__self__.coef
    close(areas, CUBIC.integral(1.0), 1e-6)
    close(jax.jit(spline.integral)(0.0, 1.0), 1, 1e-6)
    close(pickle.loads(pickle.dumps(spline.integral))(0.0, 1.0), 1, 1e-6)
    assert list(inspect.signature(spline.integral).parameters) == ["a", "b"]
    assert spline.integral.__doc__ == js.Spline.integral.__doc__


@pytest.mark.parametrize(
    "make",
    [
        lambda value: js.BSpline(knots=[value], boundary=(-1, 1)),
        lambda value: js.Spline(CUBIC, np.full(7, value)),
        lambda value: js.Smooth(1 + value),
        lambda value: js.Quantile(0.1 + value),
        lambda value: KAN([2, 1], boundary=(value, 1), key=KEY),
    ],
    ids=["basis", "spline", "penalty", "loss", "network"],
)
def test_equal_modules_have_equal_hashes(make):
    assert hash(make(0.5)) == hash(make(0.5))
    assert len({make(0.5), make(0.5), make(0.25)}) == 2


def test_equal_modules_can_be_jitted_inside_a_trace():
    first, second = (js.Spline(CUBIC, jnp.ones(7)) for _ in range(2))
    close(jax.jit(lambda x: jax.jit(first)(x) + jax.jit(second)(x))(0.5), 2, 1e-6)
