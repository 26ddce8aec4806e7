"""`estimate`: the front doors' answers, under every transform, with total gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import close

import jaxspline as js

RNG = np.random.default_rng(1)
X, Z = RNG.uniform(0.01, 0.99, (2, 150))
G = RNG.integers(3, size=150)
W = RNG.uniform(1, 2, 150)
OFFSET = RNG.normal(0, 0.2, 150)
ETA = np.sin(6 * X) + np.cos(4 * Z) + 0.3 * G
RESPONSES = {
    "gaussian": ETA + 0.3 * RNG.normal(size=150),
    "binomial": (RNG.binomial(8, 1 / (1 + np.exp(-ETA))) + 1) / 10,
    "poisson": 1.0 + RNG.poisson(3 * np.exp(ETA)),
    "gamma": RNG.gamma(4, np.exp(ETA) / 4),
}
KNOTS = np.linspace(0, 1, 8)[1:-1]
NATURAL = js.Natural(knots=KNOTS, boundary=(0, 1))
CUBIC = js.BSpline(knots=KNOTS, boundary=(0, 1))
SMALL = js.Natural(knots=[0.3, 0.6], boundary=(0, 1))
AT = np.array([0.1, 0.45, 0.8])
TABLE = {"x": X, "z": Z, "g": G}
NEW = {"x": AT, "z": AT[::-1], "g": np.arange(3)}
CURVES = {
    "plain": (js.Polynomial(3), {}),
    "reml": (NATURAL, {"penalty": js.Smooth()}),
    "shaped": (CUBIC, {"penalty": js.Smooth(df=5), "shape": "concave"}),
    "ridge": (js.Fourier(3, 1), {"penalty": js.Ridge()}),
}


def smooth(basis, **options):
    return js.Term(basis, penalty=js.Smooth(), **options)


TERMS = {
    "by": {"x": smooth(NATURAL, by="g"), "z": js.Polynomial(2), "g": js.Factor(levels=3)},
    "tensor": {("x", "z"): smooth(js.Tensor(SMALL, SMALL)), "g": js.Factor(levels=3)},
    "shaped": {"x": smooth(NATURAL), "z": smooth(CUBIC, shape="decreasing")},
}


def answers(fit, at):
    lam = np.hstack(list(fit.lam.values())) if isinstance(fit.lam, dict) else fit.lam
    numbers = [fit.coef, fit.edf, fit.deviance, fit.sigma, fit(at), fit.predict(at, scale="link"), fit.se(at)]
    return [*numbers, lam]


def assert_same(ours, wanted, tolerance):
    for mine, theirs in zip(ours, wanted, strict=True):
        close(mine, theirs, tolerance)


@pytest.mark.parametrize("family", RESPONSES)
def test_host_data_give_what_the_front_doors_give(family):
    options = {"family": family, "weights": W, "offset": OFFSET}
    y = RESPONSES[family]
    for basis, model in CURVES.values():
        ours, wanted = js.estimate(X, y, basis, **model, **options), js.fit(X, y, basis, **model, **options)
        assert ours.status == js.Status.OK
        assert isinstance(ours.coef, np.ndarray)
        assert_same(answers(ours, AT), answers(wanted, AT), 1e-9)
        assert_same([ours(AT, 2), ours.se(AT, 1)], [wanted(AT, 2), wanted.se(AT, 1)], 1e-9)
    for terms in TERMS.values():
        ours, wanted = js.estimate(TABLE, y, terms, **options), js.fit_additive(TABLE, y, terms, **options)
        assert_same(answers(ours, NEW), answers(wanted, NEW), 1e-8)


@pytest.mark.parametrize(
    ("family", "model", "x64"),
    [("gaussian", "shaped", False), ("binomial", "reml", True), ("gamma", "by", False)],
)
def test_a_batch_equals_the_host_and_a_bad_member_harms_no_other(family, model, x64):
    (basis, options), x, at = (CURVES[model], X, AT) if model in CURVES else ((TERMS[model], {}), TABLE, NEW)
    y = RESPONSES[family]
    weights = np.stack([W, np.where(X > 0.9, np.nan, W), W * (np.arange(150) % 5 > 0)])

    def one(w):
        return js.estimate(x, y, basis, family=family, weights=w, **options)

    with jax.enable_x64(x64):
        batch = jax.vmap(one)(weights)
        found = answers(batch, at)[:-1]
    assert batch.status.tolist() == [js.Status.OK, js.Status.BAD_DATA, js.Status.OK]
    assert batch.coef.dtype == (np.float64 if x64 else np.float32)
    assert all(np.isnan(each[1]).all() for each in found)
    for member in 0, 2:
        assert_same(
            [each[member] for each in found], answers(one(weights[member]), at)[:-1], 1e-8 if x64 else 1e-3
        )


@pytest.mark.parametrize(("family", "model"), [("poisson", "reml"), ("gaussian", "shaped terms")])
def test_under_scan_inside_shard_map(family, model):
    (basis, options), x, at = (
        (CURVES[model], X, AT) if model in CURVES else ((TERMS["shaped"], {}), TABLE, NEW)
    )
    series = RESPONSES[family] * np.array([[1], [2], [3], [4]])

    def one(y):
        fit = js.estimate(x, y, basis, family=family, **options)
        return fit(at), fit.se(at)

    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    mapped = jax.shard_map(
        lambda ys: jax.lax.map(one, ys), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")
    )
    close(np.swapaxes(jax.jit(mapped)(series), 0, 1), [one(y) for y in series], 1e-3)


DIRECTIONS = RNG.normal(size=(4, 150))


def along_a_line(family, build):
    """Results along a step that moves x, y, the weights, the offset, the knots and any lam or df."""
    trials = 8 if family == "binomial" else 1

    def results(step):
        x, y, w, offset = (0.1 * step * direction for direction in DIRECTIONS)
        y = RESPONSES[family] * (1 + y)
        model, options = build(KNOTS + 0.1 * step * np.sin(KNOTS * 9), 1 + step)
        is_curve = isinstance(model, js.Basis)
        x = X + x if is_curve else TABLE | {"x": X + x}
        fit = js.estimate(
            x, y, model, family=family, weights=trials * (W + 5 * w), offset=OFFSET + offset, **options
        )
        at = AT if is_curve else NEW
        errors = 0 * AT if isinstance(options.get("penalty"), js.Lasso) else 10 * fit.se(at)
        xp = jnp if isinstance(step, jax.Array) else np
        parts = [
            fit.predict(at, scale="link"),
            errors,
            fit.edf,
            xp.log(fit.lam),
            fit.sigma,
            xp.log(fit.deviance),
        ]
        return xp.hstack(parts)

    return results


def curve(basis, penalty, **options):
    return lambda knots, size: (basis.with_knots(knots), {"penalty": penalty(size), **options})


def two_terms(knots, size):
    return {"x": smooth(NATURAL.with_knots(knots)), "z": js.Term(SMALL, penalty=js.Smooth(df=3 * size))}, {}


def surface(knots, _):
    return {("x", "z"): smooth(js.Tensor(SMALL.with_knots(knots[1::3]), SMALL))}, {}


LINES = {
    "gcv and a shape": ("gaussian", curve(CUBIC, lambda _: js.Smooth(by="gcv"), shape="concave")),
    "lasso": ("gaussian", curve(CUBIC, lambda _: js.Lasso())),
    "given lam": ("poisson", curve(CUBIC, lambda size: js.Smooth(0.01 * size))),
    "reml through irls": ("gamma", curve(NATURAL, lambda _: js.Smooth())),
    "reml beside a df": ("binomial", two_terms),
    "tensor": ("gaussian", surface),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("family", "build"), LINES.values(), ids=LINES)
def test_derivatives_are_total(family, build):
    results = along_a_line(family, build)
    slopes = jax.jit(lambda step: jax.jvp(results, (step,), (1.0,))[1])(0.0)
    close(slopes, (results(1e-4) - results(-1e-4)) / 2e-4, 1e-4)


@pytest.mark.usefixtures("x64")
def test_second_derivatives_in_reverse_mode():
    results = along_a_line("gaussian", curve(CUBIC, lambda _: js.Smooth()))

    def total(step):
        return results(step).sum()

    slope, curvature = jax.jit(jax.value_and_grad(jax.grad(total)))(0.0)
    low, middle, high = (total(step) for step in (-1e-3, 0.0, 1e-3))
    close([slope, curvature], [(high - low) / 2e-3, (high - 2 * middle + low) / 1e-6], 1e-3)


def test_a_bad_member_and_a_straight_line_leave_gradients_finite():
    series = np.stack([RESPONSES["gaussian"], np.nan * X, 2 * X + 0.1 * np.sin(np.arange(150) ** 2.0)])

    def loss(weights):
        fits = jax.vmap(lambda y: js.estimate(X, y, NATURAL, penalty=js.Smooth(), weights=weights))(series)
        return jnp.where(fits.status == js.Status.OK, fits.coef[:, 3], 0).sum()

    def on_host(weights):
        return sum(
            js.estimate(X, y, NATURAL, penalty=js.Smooth(), weights=weights).coef[3] for y in series[::2]
        )

    wanted = (on_host(W + 1e-5 * DIRECTIONS[0]) - on_host(W - 1e-5 * DIRECTIONS[0])) / 2e-5
    close(jax.jit(jax.grad(loss))(W) @ DIRECTIONS[0], wanted, 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": js.BSpline(df=8)}, "not placed"),
        ({"model": js.Smooth()}, "model must be a basis"),
        ({"y": np.c_[X, X]}, r"y must have shape \(n,\)"),
        ({"weights": W[1:]}, "weights has 149"),
        ({"family": "normal"}, "family must be one of"),
        ({"family": "poisson", "link": "identity"}, "link, for the poisson family, must be one of 'log'"),
        ({"family": "poisson", "penalty": js.Lasso()}, "Gaussian"),
        ({"x": TABLE, "model": {"g": js.Factor()}}, r"Factor\(levels=3\)"),
        ({"x": TABLE, "model": {"x": js.BSpline()}}, "not placed"),
        ({"x": TABLE, "model": {"x": CUBIC}, "shape": "convex"}, "to each Term"),
        ({"x": TABLE, "model": {"w": CUBIC}}, "no column 'w'"),
    ],
)
def test_bad_options_name_their_remedy(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        js.estimate(**{"x": X, "y": RESPONSES["gamma"], "model": CUBIC} | change)


def test_one_jitted_function_tells_families_apart():
    """Their estimates hold the same arrays, so only the classes in the tree's structure differ."""
    fits = [js.estimate(X, RESPONSES["binomial"], SMALL, family=family) for family in RESPONSES]
    predict = jax.jit(lambda fit: fit(AT))
    for fit in fits:
        close(predict(fit), fit(AT), 1e-5)
