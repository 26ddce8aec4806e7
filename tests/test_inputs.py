"""Data as people hold them."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import CUBIC, CUBIC_RSS, U, Y, close

import jaxspline as js

COUNT = np.arange(101)
MINUTES = np.datetime64("2024-03-31T00:00") + COUNT.astype("timedelta64[m]")
DAYS = np.datetime64("2020-01-01") + COUNT.astype("timedelta64[D]")
FORMS = {
    "list": COUNT.tolist(),
    "range": range(101),
    "int8": COUNT.astype(np.int8),
    "epoch milliseconds": 1_700_000_000_000 + 60_000 * COUNT,
    "column": U[:, None],
    "strided": np.repeat(U, 2)[::2],
    "JAX integers": jnp.arange(101),
    "pandas": pd.Series(U, index=COUNT[::-1]),
    "pandas nullable": pd.Series(COUNT, dtype="Int64"),
    "pandas objects": pd.Series(COUNT, dtype=object),
    "pandas frame": pd.DataFrame({"x": U}),
    "pandas zoned": pd.Series(MINUTES).dt.tz_localize("UTC").dt.tz_convert("Europe/London"),
    "pandas index": pd.date_range("2024-01-01", periods=101, freq="h", tz="Asia/Tokyo"),
    "pandas durations": pd.Series(pd.to_timedelta(COUNT, "s")),
    "Polars": pl.Series(COUNT, dtype=pl.UInt16),
    "Polars decimals": pl.Series(COUNT).cast(pl.Decimal(10, 2)),
    "Polars dates": pl.Series(DAYS),
    "Polars zoned": pl.Series(MINUTES.astype("datetime64[ms]"))
    .dt.replace_time_zone("UTC")
    .dt.convert_time_zone("Europe/London"),
    "NumPy minutes": MINUTES,
    "Python dates": DAYS.tolist(),
}


@pytest.mark.parametrize("x", FORMS.values(), ids=FORMS)
def test_every_form_of_x_gives_the_same_fit(x):
    fit = js.fit(x, Y, js.BSpline(df=7))
    assert fit.rss == pytest.approx(CUBIC_RSS, abs=1e-7)
    assert ((fit(x) - Y) ** 2).sum() == pytest.approx(CUBIC_RSS, abs=1e-6)


def test_dates_are_days_in_every_resolution():
    fit = js.fit(DAYS, 2.0 * COUNT, js.BSpline(1, knots=[datetime.date(2020, 2, 1)]))
    for when in (
        np.datetime64("2020-01-11T12:00:00.000"),
        pd.Timestamp("2020-01-11 13:00+01:00"),
        datetime.datetime(2020, 1, 11, 12),
    ):
        assert fit(when) == pytest.approx(21)
    assert fit(DAYS[5], derivative=1) == pytest.approx(2)
    assert "from 2020-01-01 to 2020-04-10" in fit.summary()
    assert js.Fourier(1, datetime.timedelta(hours=12)).period == 0.5


def test_series_names_label_the_summary():
    assert (
        js.fit(pd.Series(U, name="dose"), pl.Series("effect", Y), js.Polynomial(2))
        .summary()
        .startswith("effect ~ dose")
    )


@pytest.mark.parametrize(
    "wrap",
    [
        np.array,
        list,
        jnp.array,
        lambda y: pd.Series(y, dtype="Float64"),
        lambda y: pl.Series(y, nan_to_null=True),
        np.ma.masked_invalid,
    ],
)
def test_missing_values_are_refused_or_dropped(wrap):
    y = wrap(np.where((COUNT == 10) | (COUNT == 40), np.nan, Y))
    with pytest.raises(ValueError, match=r'y is NaN or missing in 2 rows, first in row 10.*missing="drop"'):
        js.fit(U, y, CUBIC)
    fit = js.fit(U, y, js.BSpline(df=7), missing="drop")
    assert fit.n == 99
    assert fit.rss == pytest.approx(
        js.fit(np.delete(U, [10, 40]), np.delete(Y, [10, 40]), js.BSpline(df=7)).rss, rel=1e-6
    )


def test_timestamps_that_float32_has_ruined_warn():
    with pytest.warns(js.PrecisionWarning, match="float32"):
        js.fit((1.7e9 + 60 * COUNT).astype(np.float32), Y, js.BSpline(df=7))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.r_[U[:-1], np.inf], "missing": "drop"}, "x is infinite in 1 row, first in row 100"),
        ({"x": np.r_[DAYS[:-1], np.datetime64("NaT", "D")]}, "x is NaN or missing in 1 row"),
        ({"x": [None, *U[1:]]}, "x is NaN or missing in 1 row, first in row 0"),
        (
            {"x": pd.Series(["a"] * 101, name="site")},
            r"x \('site'\) must hold real numbers or dates, but row 0 is 'a'",
        ),
        ({"x": [*U[:-1], "n/a"]}, "row 100 is 'n/a'"),
        ({"x": U + 1j}, "real numbers"),
        ({"x": np.c_[U, U]}, "fit_additive"),
        ({"x": U[:-1]}, "x has 100, y has 101"),
        ({"x": [], "y": []}, "no rows"),
        (
            {"x": pd.Series(np.full(101, 5.0), name="dose"), "basis": js.BSpline(df=5)},
            "dose has 1 distinct value",
        ),
        ({"y": 1e200 * Y}, "overflow"),
        ({"weights": 1 - 2 * (COUNT == 10)}, "weights is negative in 1 row, first in row 10"),
        ({"weights": 0 * U}, "zero weight"),
        ({"missing": "skip"}, "missing must be one of"),
        ({"basis": js.BSpline}, "basis must be a basis"),
        ({"penalty": 0.1}, r"penalty must be Smooth\(\)"),
    ],
)
def test_bad_data_names_the_argument(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        js.fit(**{"x": U, "y": Y, "basis": CUBIC} | change)


def test_front_doors_point_tracers_to_the_pure_function():
    with pytest.raises(TypeError, match="Use least_squares"):
        jax.jit(lambda y: js.fit(U, y, CUBIC))(Y)


def test_inputs_are_neither_changed_nor_kept():
    x, y, knots = U[::-1].copy(), Y.copy(), np.array([0.6, 0.3])
    fit = js.fit(x, y, js.BSpline(knots=knots))
    assert (x == U[::-1]).all() and (y == Y).all()  # noqa: PT018
    before = fit(0.5)
    x[:] = y[:] = knots[:] = 0
    assert fit(0.5) == before


def test_series_that_were_sorted_apart_are_refused():
    x, y = pd.Series(U), pd.Series(Y).sort_values()
    for call in (
        lambda: js.fit(x, y),
        lambda: js.cross_validate(x, y, [CUBIC]),
        lambda: js.fit_additive({"x": x}, y, {"x": CUBIC}),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()
    close(js.fit(x, pd.Series(Y, index=COUNT + 7), CUBIC).rss, CUBIC_RSS, 1e-7)


def test_units_that_overflow_the_penalty_are_refused():
    with pytest.raises(ValueError, match="Rescale x"):
        js.fit(U * 1e-150, Y)
    close(js.fit(U * 1e-80, Y).edf, js.fit(U, Y).edf, 1e-6)
