"""One suite for every basis."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import close
from scipy.integrate import fixed_quad

import jaxspline as js

AT = {"knots": [0.3, 0.55, 0.7], "boundary": (0, 1)}
REPEATED = {"knots": [0.3, 0.3, 0.7], "boundary": (0, 1)}
BASES = {
    "B": js.BSpline(**AT),
    "B, repeated knots": js.BSpline(**REPEATED),
    "B, periodic": js.BSpline(period=1, **AT),
    "B, continuity 0": js.BSpline(2, continuity=0, intercept=False, **AT),
    "natural": js.Natural(**AT),
    "natural, repeated knots": js.Natural(intercept=False, **REPEATED),
    "M": js.MSpline(**AT),
    "M, periodic": js.MSpline(2, period=1, **AT),
    "I": js.ISpline(2, **AT),
    "C": js.CSpline(1, **REPEATED),
    "truncated power": js.TruncatedPower(**AT),
    "piecewise": js.Piecewise(**AT),
    "step": js.Step(**AT),
    "polynomial": js.Polynomial(3),
    "orthogonal": js.Polynomial(3, orthogonal=True).place(np.linspace(0, 1, 9) ** 2),
    "Fourier": js.Fourier(2, 1.0),
    "RBF": js.RBF(centers=[0.0, 0.4, 1.0], width=0.5),
}
every_basis = pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
X = np.array([-0.4, 0.0, 0.12, 0.41, 0.62, 0.93, 1.0, 1.35])
AWAY_FROM_ENDS = X[[0, 2, 3, 4, 5, 7]]


@every_basis
def test_host_data_gives_float64_numpy(basis):
    values = basis(X)
    assert isinstance(values, np.ndarray)
    assert (values.dtype, values.shape, values.flags.writeable) == (np.float64, (len(X), basis.df), True)
    assert basis(0.41).shape == (basis.df,)
    assert basis([]).shape == (0, basis.df)
    close(basis(X.reshape(2, 4).tolist()), values.reshape(2, 4, -1), 0)
    with jax.enable_x64(True):
        close(basis(X), values, 0)
    assert not jax.config.jax_enable_x64


@every_basis
@pytest.mark.parametrize(("wide", "dtype"), [(False, "float32"), (True, "float32"), (True, "float64")])
def test_jax_data_keeps_its_dtype_under_jit_and_vmap(basis, wide, dtype):
    with jax.enable_x64(wide):
        values = jax.jit(lambda basis, x: jax.vmap(basis)(x))(basis, jnp.asarray(X, dtype))
    assert values.dtype == dtype
    close(values, basis(X), 1e-12 if dtype == "float64" else 3e-6)


@every_basis
def test_derivatives_equal_autodiff_and_differences(basis, x64):
    close(jax.jit(jax.vmap(jax.jacrev(basis)))(X), basis(X, 1))
    x, step = AWAY_FROM_ENDS, 1e-6
    for order in range(3):
        close((basis(x + step, order) - basis(x - step, order)) / (2 * step), basis(x, order + 1), 1e-7)


@every_basis
def test_integral_equals_quadrature(basis):
    breaks = np.array([-0.45, -0.3, 0, 0.3, 0.55, 0.7, 1, 1.3, 1.55])
    areas = [fixed_quad(lambda x: basis(x).T, a, b, n=20)[0] for a, b in itertools.pairwise(breaks)]
    close(np.diff(basis.integral(breaks), axis=0), areas)
    close(basis.integral(0.0), np.zeros(basis.df))


@every_basis
def test_nan_stays_in_its_row(basis):
    for values in basis([0.2, np.nan, 0.9]), basis([0.2, np.nan, 0.9], 4), basis.integral([0.2, np.nan, 0.9]):
        assert np.isnan(values[1]).all()
        assert np.isfinite(values[[0, 2]]).all()


@pytest.mark.parametrize("name", [name for name, basis in BASES.items() if len(basis.knots)])
def test_knot_gradient_equals_differences(name, x64):
    basis, step = BASES[name], 1e-6
    # Repeated knots move together, since parting them changes their order.
    direction = np.cos(7 * basis.knots)
    weights = np.random.default_rng(0).standard_normal((len(AWAY_FROM_ENDS), basis.df))

    def total(knots):
        return (basis.with_knots(knots)(AWAY_FROM_ENDS) * weights).sum()

    difference = (total(basis.knots + step * direction) - total(basis.knots - step * direction)) / (2 * step)
    close(jax.jit(jax.grad(total))(basis.knots) @ direction, difference, 1e-7)


@every_basis
def test_spline_equals_its_design_matrix(basis):
    coef = np.random.default_rng(1).standard_normal((basis.df, 2))
    spline = js.Spline(basis, coef, intercept=[1.0, 2.0], slope=0.5)
    close(spline(X), basis(X) @ coef + [1, 2] + 0.5 * X[:, None])
    close(spline(X, 1), basis(X, 1) @ coef + 0.5)
    line = np.array([1, 2]) * (X[:, None] - 0.2) + (X[:, None] ** 2 - 0.04) / 4
    close(spline.integral(0.2, X), (basis.integral(X) - basis.integral(0.2)) @ coef + line)


@every_basis
def test_to_scipy_agrees_everywhere(basis):
    spline = js.Spline(basis, np.random.default_rng(2).standard_normal(basis.df), intercept=0.7)
    if isinstance(basis, js.Fourier | js.RBF):
        with pytest.raises(TypeError, match="not piecewise polynomial"):
            spline.to_scipy()
        return
    close(spline.to_scipy()(np.r_[X, 0.3, 0.55]), spline(np.r_[X, 0.3, 0.55]))
    close(spline.to_scipy().integrate(-0.5, 1.7), spline.integral(-0.5, 1.7))


@pytest.mark.parametrize(
    "family",
    [js.BSpline, js.Natural, js.MSpline, js.ISpline, js.CSpline, js.TruncatedPower, js.Piecewise, js.Step],
)
@pytest.mark.parametrize("mode", ["linear", "constant", "zero", "nan"])
def test_every_extrapolation_mode(family, mode):
    basis, ends, reach = family(extrapolate=mode, **AT), np.array([0.0, 1.0]), np.array([[-0.4], [0.6]])
    level = {"zero": 0, "nan": np.nan}.get(mode, 1) * basis(ends)
    slope = (mode == "linear") * basis(ends, 1) + 0 * level
    x = ends + reach[:, 0]
    close(basis(x), level + slope * reach)
    close(basis(x, 1), slope)
    close(basis.integral(x), basis.integral(ends) + level * reach + slope * reach**2 / 2)


@pytest.mark.parametrize("seed", range(8))
def test_bsplines_are_a_nonnegative_partition_of_unity_in_any_units(seed):
    rng = np.random.default_rng(seed)
    degree, knots, x = seed % 6, rng.random(6) ** 3, np.r_[0, 1, rng.random(300) ** 3]
    values = js.BSpline(degree, knots=knots, boundary=(0, 1))(np.r_[x, knots])
    assert values.min() >= 0
    close(values.sum(1), 1, 1e-14)
    scale = 10.0 ** rng.integers(-12, 18)
    close(js.BSpline(degree, knots=knots * scale, boundary=(0, scale))(x * scale), values[: len(x)], 1e-9)


def test_host_calls_stay_float64_inside_a_trace():
    basis = js.BSpline(knots=[1.7e9 + 10], boundary=(1.7e9, 1.7e9 + 20))
    close(
        jax.jit(jax.grad(lambda coef: basis(1.7e9 + 5) @ coef))(jnp.zeros(5)),
        [0.125, 0.59375, 0.25, 0.03125, 0],
        1e-7,
    )


def test_gradients_at_awkward_points():
    assert (
        jax.grad(js.Spline(js.BSpline(1, knots=[], boundary=(0, 1), extrapolate="constant"), [0, 1]))(1.0)
        == 1
    )
    assert jax.grad(lambda x: js.bases.rbf(x, [0.0], 1.0)[0])(0.0) == 0
    assert jax.grad(lambda x: js.bases.truncated_power(x, [0.0], (-1, 1), degree=1)[2])(0.0) == 1
    assert jax.grad(lambda x: js.bases.polynomial(x, 3).sum())(0.0) == 1
    assert js.Spline(js.ISpline(extrapolate="constant", **AT), np.ones(7))([-np.inf, np.inf]).tolist() == [
        0,
        7,
    ]


def test_new_values_compile_nothing(compilations):
    for data in np.asarray, jnp.asarray:
        x = data(X, "float32")
        js.BSpline(**AT)(x)
        compilations.clear()
        js.BSpline(knots=[0.1, 0.2, 0.9], boundary=(-1, 2))(x)
        assert not compilations
