"""Values of x that differ only by rounding are ties, in every door and in any units."""

import numpy as np
import pandas as pd
import pytest
from common import close

import jaxspline as js

RNG = np.random.default_rng(0)
LEVEL = RNG.integers(0, 12, 500)
START = 10 * RNG.random(500)
EXACT = 0.1 * LEVEL
Y = np.sin(5 * EXACT) + 0.3 * RNG.normal(size=500)
GRID = np.linspace(0.01, 1.09, 50)
ROUNDED = {
    "subtraction": (START + EXACT) - START,
    "timestamps": (1e8 * START + EXACT) - 1e8 * START,
    "float32": ((START / 5 + EXACT).astype("f4") - (START / 5).astype("f4")).astype(float),
    "jitter": EXACT + 1e-11 * RNG.normal(size=500),
}
DOORS = {
    "default": lambda x: js.fit(x, Y).spline,
    "every x": lambda x: js.fit(x, Y, js.Natural(knots="all")).spline,
    "dense every x": lambda x: js.fit(x, Y, js.BSpline(knots="all")).spline,
    "sized": lambda x: js.fit(x, Y, js.BSpline(df=40), penalty=js.Smooth()).spline,
    "steps": lambda x: js.fit(x, Y, js.Step(n_knots=3)).spline,
    "right steps": lambda x: js.fit(x, Y, js.Step("right", n_knots=3)).spline,
    "shaped": lambda x: js.fit(x, Y, shape="decreasing").spline,
    "binomial": lambda x: js.fit(x, Y > 0.3 * START - 1.5, family="binomial").spline,
    "additive": lambda x: js.fit_additive({"x": x}, Y, {"x": js.BSpline()}).term("x").spline,
    "free knots": lambda x: js.fit_knots(x, Y, js.BSpline(1, n_knots=2)).spline,
}


@pytest.mark.filterwarnings("ignore:Quantiles of x tie")
@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_rounding_changes_no_fit(door):
    wanted = door(EXACT)
    for x in ROUNDED.values():
        for unit in 1, 1e12, 1e-12:
            spline = door(x * unit)
            close(spline.basis.knots / unit, wanted.basis.knots, 1e-4)
            close(spline(GRID * unit), wanted(GRID), 1e-4)


def test_the_tails_of_a_smoothing_spline_ignore_rounding():
    ours, wanted = (js.fit(x, Y, js.Natural(knots="all")).spline for x in (ROUNDED["jitter"], EXACT))
    close(ours([-1, 2]), wanted([-1, 2]), 1e-8)


@pytest.mark.parametrize(
    "x",
    [
        np.r_[START, 1e9],
        np.r_[START, -1e30, 1e30],
        np.r_[0, 1, 2, 1e9],
        np.r_[START, 1e9 + START],
        10.0 ** np.arange(-30, 1),
        1.7e9 + 1e-3 * np.arange(100),
    ],
    ids=["far value", "sentinels", "few rows", "two bursts", "decades", "milliseconds"],
)
def test_values_that_really_differ_stay_apart(x):
    np.testing.assert_array_equal(js.BSpline(knots="all").place(x).knots, np.sort(x)[1:-1])


def test_one_value_up_to_rounding_is_refused():
    with pytest.warns(js.PrecisionWarning), pytest.raises(ValueError, match="1 distinct value"):
        js.fit([0.3, 0.1 + 0.2, 0.3], [1, 2, 3])


@pytest.mark.parametrize(
    ("x", "count"),
    [
        (np.arange(700) / 7, 7),
        (np.arange(2000) * 0.1, 10),
        (np.cumsum(np.full(2000, 0.1)) % 1, 10),
        (pd.date_range("2014-01-01", periods=1200, freq="2h"), 12),
    ],
    ids=["days", "tenths", "drift", "dates"],
)
def test_a_cycle_of_k_values_gets_k_columns(x, count):
    place = np.arange(len(x)) % count
    y = (place == 2) - 2.0 * (place == 3) + 0.01 * np.sin(np.arange(len(x)) ** 2.0)
    means = np.bincount(place, y) / np.bincount(place)
    fit = js.fit(x, y, js.BSpline(period=1))
    additive = js.fit_additive({"x": x}, y, {"x": js.BSpline(period=1)})
    assert fit.basis.df == count
    close([fit(x), additive({"x": x})], [means[place]] * 2, 1e-4)
    assert abs(fit(np.linspace(0, 1, 500))).max() < 2.5


def test_a_cycle_whose_values_miss_its_start():
    day = np.arange(700) % 7
    y = 3.0 * (day == 5) + 0.01 * np.sin(np.arange(700) ** 2.0)
    close(js.fit(day + 0.5, y, js.BSpline(period=7))(np.arange(7) + 0.5), np.bincount(day, y) / 100, 1e-4)
