"""Bases against R, SciPy and their definitions."""

import numpy as np
import pytest
from common import close, reference, scipy_bsplines

import jaxspline as js
from jaxspline import bases

R = reference("bases")
X = np.array(R["x"])


@pytest.mark.parametrize("family", sorted({case["family"] for case in R["cases"]}))
def test_equals_r(family):
    for case in R["cases"]:
        if case["family"] == family:
            calculus = {"derivative": case["derivative"], "integral": case["integral"]}
            ours = getattr(bases, family)(X, case["knots"], R["boundary"], **calculus, **case["options"])
            # At the right end, the top derivative of a periodic basis belongs to either side.
            rows = slice(-1) if "period" in case["options"] and case["derivative"] else slice(None)
            close(ours[rows], np.array(case["matrix"])[rows])


def test_placement_and_tails_equal_r():
    close(js.BSpline(df=9).place(R["skewed"]).knots, R["quantile_knots"])
    close(js.Polynomial(5, orthogonal=True).place(R["skewed"])(X), np.c_[np.ones(len(X)), R["poly"]])
    close(bases.natural([-3, 5], [0.2, 1.3], R["boundary"]), R["natural_outside"])


@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5, 9])
@pytest.mark.parametrize("count", [0, 4, 90])
def test_equals_scipy(degree, count):
    rng = np.random.default_rng(count)
    knots, x = np.sort(rng.random(count)), np.r_[0, 1, rng.uniform(-0.01, 1.01, 200)]
    basis, oracle = (
        js.BSpline(degree, knots=knots, boundary=(0, 1), extrapolate="polynomial"),
        scipy_bsplines(knots, degree),
    )
    for order in range(min(degree + 2, 4)):
        close(basis(x, order), oracle(x, order))
    close(basis.integral(x), oracle.antiderivative()(x))


@pytest.mark.parametrize("continuity", [-1, 0, 1, 2])
def test_continuity_repeats_knots(continuity):
    basis, x = js.BSpline(continuity=continuity, knots=[0.3, 0.6], boundary=(0, 1)), np.linspace(0, 1, 21)
    assert basis.df == 2 * (3 - continuity) + 4
    close(basis(x), scipy_bsplines(np.repeat([0.3, 0.6], 3 - continuity))(x))


@pytest.mark.parametrize("continuity", [0, 1, 2])
def test_periodic_joins_as_smoothly_as_its_knots(continuity):
    basis = js.BSpline(continuity=continuity, period=1, knots=[0.3, 0.6], boundary=(0, 1))
    for order in range(continuity + 1):
        close(basis(1e-9, order), basis(-1e-9, order), 1e-6)
    assert abs(basis(1e-9, continuity + 1) - basis(-1e-9, continuity + 1)).max() > 1
    close(basis.integral(2.4), 2 * basis.integral(1.0) + basis.integral(0.4))


def test_formulas():
    x, knots = np.linspace(-2, 5, 29), np.array([0.5, 2.0])
    powers = x[:, None] ** np.arange(3)
    close(bases.polynomial(x, 2), powers)
    close(
        bases.truncated_power(x, knots, (0, 3), degree=2),
        np.c_[powers, np.maximum(x[:, None] - knots, 0) ** 2],
    )
    close(bases.truncated_power(x, knots, (0, 3), degree=0), np.c_[powers[:, 0], x[:, None] >= knots])
    middle, last = ((x >= 0.5) & (x < 2))[:, None], (x >= 2)[:, None]
    close(bases.piecewise(x, knots, (0, 3), degree=2), np.c_[powers, powers * middle, powers * last])
    angle = 2 * np.pi * x / 3
    close(
        bases.fourier(x, 2, 3),
        np.c_[x**0, np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)],
    )
    close(bases.rbf(x, knots, 1.5), np.exp(-((x[:, None] - knots) ** 2) / 1.5**2))
    close(bases.polynomial(2.0, 2, integral=True), [2, 2, 8 / 3])


def test_right_end_belongs_to_the_last_span():
    basis = js.BSpline(knots=[0.5], boundary=(0, 1))
    wanted = [[0, 0, 0, 0, 1], [0, 0, 0, -6, 6], [0, 0, 12, -36, 24], [0, -12, 48, -84, 48]]
    close([basis(1.0, order) for order in range(4)], wanted)


def test_integrated_families_keep_their_shape_outside():
    options = {"degree": 2, "knots": [0.5], "boundary": (0, 1)}
    close(js.ISpline(extrapolate="constant", **options)([-0.5, 1.5]), [[0] * 4, [1] * 4])
    unscaled_end = js.ISpline(**options).integral(1.0)
    close(js.CSpline(**options)(1.5) * unscaled_end, [1.375, 1.125, 0.875, 0.625])
    assert (np.diff(js.ISpline(**options)(np.linspace(-2, 3, 500)), axis=0) >= 0).all()
    close(js.MSpline(**options)([-0.1, 1.1]), np.zeros((2, 4)))
    close(js.BSpline(0, knots=[0.5], boundary=(0, 1), extrapolate="constant")([1.5, -0.5]), [[0, 1], [1, 0]])


@pytest.mark.parametrize("n", [20_000, 500_001])
@pytest.mark.parametrize("power", [1, 8])
def test_many_rows_and_crowded_knots(n, power):
    rng = np.random.default_rng(0)
    knots, coef = np.linspace(0, 1, 102)[1:-1] ** power, rng.standard_normal(104)
    x = np.r_[knots, 0, 1, rng.random(n) ** power][1:]
    oracle = scipy_bsplines(knots)
    oracle.c = coef
    spline = js.Spline(js.BSpline(knots=knots, boundary=(0, 1)), coef)
    close(spline(x), oracle(x))
    np.testing.assert_allclose(spline(x[:30_000], 3), oracle(x[:30_000], 3), rtol=1e-8)
