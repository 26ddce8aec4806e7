"""Data and oracles that several test files share."""

import json
from pathlib import Path

import numpy as np
from scipy import interpolate, optimize

import jaxspline as js

ROOT = Path(__file__).parent.parent

# A sine with deterministic noise, and the cubic that most figures refer to.
U = np.linspace(0, 1, 101)
NOISE = np.sin(np.arange(101) ** 2.0)
Y = np.sin(6 * U) + 0.1 * NOISE
CUBIC = js.BSpline(knots=[0.25, 0.5, 0.75], boundary=(0, 1))
CUBIC_RSS = 0.4722648

# The data of reference/make.R.
_ROW = np.arange(200)
R_X = ((_ROW * 0.6180339887498949) % 1) ** 1.5 * 10
R_Y = np.sin(R_X) + 0.1 * R_X + 0.4 * np.sin(_ROW**2.0)
R_W = 1.0 + _ROW % 3
R_NEW = np.array([0.5, 2, 4.4, 9])


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def example_data(name):
    return np.genfromtxt(
        ROOT / "examples" / "data" / f"{name}.csv", delimiter=",", skip_header=1, unpack=True
    )


def close(ours, wanted, tolerance=1e-10):
    """Equal, relative to the largest wanted value or to 1."""
    wanted = np.asarray(wanted, float)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    assert np.shape(ours) == wanted.shape or not wanted.shape
    np.testing.assert_allclose(np.asarray(ours, float), wanted, rtol=0, atol=tolerance * scale)


def noisy(n, seed=0, truth=lambda x: np.sin(6 * x), sd=0.3):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return x, truth(x) + sd * rng.standard_normal(n)


def scipy_bsplines(knots, degree=3, ends=(0, 1)):
    t = np.r_[[ends[0]] * (degree + 1), knots, [ends[1]] * (degree + 1)]
    return interpolate.BSpline(t, np.eye(len(t) - degree - 1), degree)


def lstsq(design, y, weights=None):
    root = np.sqrt(np.ones(len(y)) if weights is None else weights)
    return np.linalg.lstsq(design * root[:, None], y * root)[0]


def nnls_rss(design, y):
    return optimize.nnls(design - design.mean(0), y - y.mean())[1] ** 2


def assert_shape(spline, shape, tolerance=1e-11):
    """On a fine grid that reaches well outside the boundary."""
    low, high = np.asarray(spline.basis.boundary, float)
    values = np.asarray(spline(np.linspace(2 * low - high, 2 * high - low, 3001)))
    for name in (shape,) if isinstance(shape, str) else shape:
        order, sign = {
            "nonnegative": (0, 1),
            "increasing": (1, 1),
            "decreasing": (1, -1),
            "convex": (2, 1),
            "concave": (2, -1),
        }[name]
        assert (sign * np.diff(values, order, axis=0)).min() >= -tolerance * abs(values).max(), name
