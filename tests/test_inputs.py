"""Data as people hold them."""

import datetime
import io
import json
import warnings
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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
    "pandas periods": pd.period_range("2024-01-01", periods=101, freq="D"),
    "Arrow epoch nanoseconds": pa.array(1_700_000_000_000_000_001 + 10**15 * COUNT),
    "pandas Arrow dates": pd.Series(DAYS.tolist(), dtype="date32[pyarrow]"),
    "Polars 128 bits": pl.Series(COUNT, dtype=pl.Int128),
    "masked nanoseconds": np.ma.array(DAYS.astype("datetime64[ns]")),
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


@pytest.mark.parametrize("wrap", [np.asarray, pl.Series, lambda x: pd.Series(x, dtype="Float32")])
@pytest.mark.parametrize(
    "door",
    [
        lambda x: js.fit(x, Y, js.BSpline(df=7)),
        lambda x: js.fit_additive({"x": x}, Y, {"x": js.BSpline(df=7)}),
        lambda x: js.BSpline(df=7).place(x),
        lambda x: js.shard_rows(x, Y),
    ],
    ids=["fit", "fit_additive", "place", "shard_rows"],
)
def test_timestamps_that_float32_has_ruined_warn(door, wrap):
    with pytest.warns(js.PrecisionWarning, match="float32"):
        door(wrap((1.7e9 + 60 * COUNT).astype(np.float32)))


def test_float32_ends_lie_inside_the_boundary():
    x = (U / 10).astype(np.float32)
    basis = js.BSpline(df=7, boundary=(0, 0.1), extrapolate="nan")
    close(js.fit_additive({"x": x}, Y, {"x": basis})({"x": x}), js.fit(x, Y, basis)(x), 1e-8)
    close(js.select(x, Y, [basis]).best.coef, js.fit(x, Y, basis).coef)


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
        ({"x": pd.Series([*map(str, U[:-1]), "#DIV/0!"])}, "row 100 is '#DIV/0!'"),
        ({"x": pl.LazyFrame({"x": U})}, "x is a lazy frame"),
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
    with pytest.raises(TypeError, match="Use estimate"):
        jax.jit(lambda y: js.fit(U, y, CUBIC))(Y)


def test_inputs_are_neither_changed_nor_kept():
    x, y, knots = U[::-1].copy(), Y.copy(), np.array([0.6, 0.3])
    fit = js.fit(x, y, js.BSpline(knots=knots))
    assert (x == U[::-1]).all() and (y == Y).all()  # noqa: PT018
    before = fit(0.5)
    x[:] = y[:] = knots[:] = 0
    assert fit(0.5) == before


def test_series_that_were_sorted_apart_are_refused():
    repeated = pd.Series(Y, index=COUNT % 50)
    with pytest.raises(ValueError, match="x and y have the same index labels in different orders"):
        js.fit(pd.Series(U, index=COUNT % 50), repeated.sort_values(), CUBIC)
    with pytest.raises(ValueError, match="x and weights have the same index labels"):
        js.fit(pd.Series(U), repeated, CUBIC, weights=pd.Series(1 + U)[::-1])
    close(js.fit(pd.Series(U, index=COUNT % 50), repeated, CUBIC).rss, CUBIC_RSS, 1e-7)
    close(js.fit(pd.Series(U), pd.Series(Y, index=COUNT + 7), CUBIC).rss, CUBIC_RSS, 1e-7)


def test_units_that_overflow_the_penalty_are_refused():
    with pytest.raises(ValueError, match="Rescale x"):
        js.fit(U * 1e-150, Y)
    close(js.fit(U * 1e-80, Y).edf, js.fit(U, Y).edf, 1e-6)


def through_parquet(values):
    file = io.BytesIO()
    pd.DataFrame({"g": values}).to_parquet(file)
    return pd.read_parquet(file, dtype_backend="pyarrow")["g"]


def ordered_dictionary(labels):
    return pa.array(pd.Categorical(labels, ["low", "high"], ordered=True))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda labels: pd.Categorical(labels, ["low", "unused", "high"]),
        lambda labels: pd.CategoricalIndex(labels, ["low", "high"]),
        lambda labels: pd.DataFrame({"y": pd.Categorical(labels, ["low", "high"])}),
        lambda labels: through_parquet(pd.Categorical(labels, ["low", "high"])),
        lambda labels: pl.Series(labels, dtype=pl.Enum(["low", "high"])),
        lambda labels: pl.DataFrame({"y": labels}, {"y": pl.Enum(["low", "high"])}),
        ordered_dictionary,
        lambda labels: pa.table({"y": ordered_dictionary(labels)}),
        lambda labels: np.where(labels == "low", "no", "Yes"),
        lambda labels: pl.Series(np.where(labels == "low", "0", "1"), dtype=pl.Categorical),
    ],
)
def test_the_second_category_is_the_success(wrap):
    success = U + np.sin(COUNT**2) > 0.5
    fit = js.fit(U, wrap(np.where(success, "high", "low")), js.Polynomial(1), family="binomial")
    close(fit.coef, js.fit(U, success, js.Polynomial(1), family="binomial").coef)


BIG = [2**60 + 1, 2**60 + 2, 2**60 + 3]
HUGE = [2**63 + 1, 2**63 + 2, 2**63 + 3]
INSTANTS = pd.date_range("2024-01-01 09:00:00.5", periods=3, tz="Asia/Tokyo").tolist()
IN_UTC = tuple(f"2024-01-0{day}T00:00:00.500" for day in (1, 2, 3))
SPANS = [pd.Timedelta(days=days) for days in (2, 10, 100)]
SPAN_LEVELS = tuple(f"{days} days, 0:00:00" for days in (2, 10, 100))
BINS = pd.cut([1, 7, 50], [0, 5, 10, 100]).tolist()
BIN_LEVELS = ("(0, 5]", "(5, 10]", "(10, 100]")
LEVELS = {
    "case": (["a", "B", "c"], list, ("a", "B", "c")),
    "NumPy strings": (["a", "B", "c"], lambda g: np.array(g, np.dtypes.StringDType(na_object=None)), None),
    "ids in a list": (BIG, lambda g: [np.nan if id is None else id for id in g], None),
    "ids in pandas": (BIG, lambda g: pd.Series(g, dtype="Int64"), None),
    "ids in a pandas array": (HUGE, lambda g: pd.array(g, dtype="UInt64"), None),
    "ids in Polars": (HUGE, lambda g: pl.Series(g, dtype=pl.UInt64), None),
    "ids in Arrow": (BIG, pa.array, None),
    "ids from Parquet": (BIG, lambda g: through_parquet(pd.array(g, dtype="Int64")), None),
    "categories from Parquet": (
        ["c", "a", "b"],
        lambda g: through_parquet(pd.Categorical(g, [*"cab"])),
        None,
    ),
    "zoned": (INSTANTS, pd.Series, IN_UTC),
    "zoned in a list": (INSTANTS, list, IN_UTC),
    "zoned categories": (INSTANTS, pd.Categorical, IN_UTC),
    "durations": (SPANS, list, SPAN_LEVELS),
    "nanoseconds": (SPANS, lambda g: pd.Series(g, dtype="timedelta64[ns]"), SPAN_LEVELS),
    "duration categories": (SPANS, pd.Categorical, SPAN_LEVELS),
    "times": ([datetime.time(hour) for hour in (8, 12, 18)], pl.Series, ("08:00:00", "12:00:00", "18:00:00")),
    "intervals": (BINS, pd.Categorical, BIN_LEVELS),
    "intervals in a list": (BINS, list, BIN_LEVELS),
    "months": (pd.period_range("2024-01", periods=3, freq="M"), pd.Series, ("2024-01", "2024-02", "2024-03")),
    "decimals": ([Decimal(2), Decimal(10), Decimal(30)], list, ("2", "10", "30")),
}


@pytest.mark.parametrize(("labels", "wrap", "levels"), LEVELS.values(), ids=LEVELS)
def test_levels_are_exact_in_order_and_saved(labels, wrap, levels, tmp_path):
    codes = (2 - COUNT) % 3
    data = {"g": wrap([None, *(labels[code] for code in codes[1:])])}
    fit = js.fit_additive(data, 5.0 * codes + Y / 1e6, {"g": js.Factor()}, missing="drop")
    found = fit.term("g").block.levels
    assert found == (levels or tuple(labels))
    assert {type(level) for level in found} <= {str, int}
    assert tuple(json.loads(json.dumps(found))) == found
    assert fit.n == 100
    fit.save(tmp_path / "fit.npz")
    close(js.load(tmp_path / "fit.npz")({"g": list(labels)}), [0, 5, 10], 1e-6)


@pytest.mark.parametrize("stray", [" New York ", "New\N{NO-BREAK SPACE}York"])
def test_levels_that_differ_only_by_spaces_are_refused(stray):
    with pytest.raises(ValueError, match="differ only by spaces"):
        js.fit_additive({"g": ["New York", "Boston"] * 50 + [stray]}, Y, {"g": js.Factor()})


def test_folds_may_be_a_multi_index():
    pairs = pd.MultiIndex.from_arrays([COUNT % 2, COUNT % 3])
    wanted = js.cross_validate(U, Y, [CUBIC], folds=COUNT % 6).scores
    close(js.cross_validate(U, Y, [CUBIC], folds=pairs).scores, wanted)


def test_durations_still_match_levels_that_were_saved_as_nanoseconds():
    spans = pd.Series(pd.to_timedelta(COUNT % 3, "D")).astype("timedelta64[ns]")
    fit = js.fit_additive({"g": spans.astype(int)}, Y, {"g": js.Factor()})
    close(fit({"g": spans}), fit({"g": spans.astype(int)}))


def test_columns_may_have_any_names(tmp_path):
    x, y, by = pd.date_range("2024-01-01", periods=3)
    frame = pd.DataFrame({x: U, y: Y, by: COUNT % 2, ("a", "b"): COUNT % 3})
    terms = {x: js.Term(js.Natural(df=3), by=by), by: js.Factor(), ("a", "b"): js.Factor()}
    fit = js.fit_additive(frame, y, terms)
    fit.save(tmp_path / "fit.npz")
    loaded = js.load(tmp_path / "fit.npz")
    close(loaded(frame.iloc[:, ::-1]), fit(frame))
    close(((loaded(frame) - Y) ** 2).sum(), fit.rss)
    assert loaded.term(x, 1).name == "2024-01-01:2024-01-03[1]"


def test_an_integer_is_a_position_only_where_it_cannot_be_a_name():
    frame = pd.DataFrame(np.c_[Y, U, U**2])
    fit = js.fit_additive(frame, Y, {1: CUBIC})
    close(fit(frame.set_axis([*"abc"], axis=1)), fit(frame))
    with pytest.raises(ValueError, match="no column 1"):
        fit(frame.drop(columns=1))


def test_one_bad_cell_does_not_make_a_multiplier_a_factor():
    with pytest.raises(TypeError, match="row 100 is '#N/A'"):
        js.fit_additive({"x": U, "v": [*map(str, Y[:-1]), "#N/A"]}, Y, {"x": js.Term(CUBIC, by="v")})


def test_offsets_of_new_rows_never_broadcast_by_accident():
    fit = js.fit(U, Y, CUBIC)
    close(fit(U, offset=2), fit(U) + 2)
    close(fit(0.5, offset=U), fit(0.5) + U)
    for offset in [2], U[None], np.c_[U, U]:
        with pytest.raises(ValueError, match="offset must be one number, or one value a row"):
            fit(U, offset=offset)


def test_a_frame_of_responses_keeps_its_nulls_to_their_own_curves():
    frame = pd.DataFrame({"a": Y, "b": pd.array([None, *COUNT[1:]], "Int64")})
    spline, status = js.least_squares(U, frame, CUBIC, full=True)
    assert status.tolist() == [js.Status.OK, js.Status.BAD_DATA]
    close(spline(U)[:, 0], js.fit(U, Y, CUBIC)(U))


@pytest.mark.parametrize(("family", "remedy"), [("binomial", "weights="), ("poisson", "offset=")])
def test_fractions_with_no_weights_warn_once(family, remedy):
    y = (COUNT % 5) / 4
    for call in (
        lambda: js.fit(U, y, CUBIC, family=family),
        lambda: js.fit(U, y, CUBIC, family=family, weights=COUNT != 7),
        lambda: js.fit_additive({"x": U}, y, {"x": CUBIC}, family=family),
        lambda: js.cross_validate(U, y, [CUBIC, js.Polynomial(1)], family=family, folds=3),
    ):
        with pytest.warns(js.ResponseWarning, match=f"0.25 in row 1.*{remedy}") as caught:
            call()
        assert len(caught) == 1
    js.fit(U, y, CUBIC, family=family, weights=np.full(101, 4))


def test_no_prediction_or_band_lets_out_a_warning_of_numpy():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        x = np.array([0.5, 1e5, -1e200, np.inf, np.nan])
        for family, y in (
            ("poisson", 0 * U),
            ("gamma", np.exp(9 * U + Y)),
            ("binomial", U > 0.5),
            ("gaussian", Y),
        ):
            fit = js.fit(U, y, CUBIC, family=family)
            additive = js.fit_additive({"x": U}, y, {"x": CUBIC}, family=family)
            for kind in "confidence", "simultaneous":
                lower, upper = fit.interval(x, kind=kind, offset=800)
                assert lower[0] <= fit(x, offset=800)[0] <= upper[0]
                additive.interval({"x": x}, kind=kind)
            additive.term("x").interval(x)
            for derivative in 1, 2:
                fit(x, derivative)
                fit.se(x, derivative)
            fit.plot(U, y).figure.canvas.draw()
        fit.interval(x, kind="prediction", weights=1e-320)


def test_a_traced_fit_names_the_remedy():
    curve = js.fit(U, Y, CUBIC)
    additive = js.fit_additive({"x": U}, Y, {"x": CUBIC})
    x = jnp.asarray(U)
    for fit, at in (curve, x), (additive, {"x": x}), (additive.term("x"), x):
        for method in "se", "interval":
            with pytest.raises(TypeError, match="Close over the fit"):
                jax.jit(lambda fit, at, method=method: getattr(fit, method)(at))(fit, at)
        close(jax.jit(fit.se)(at), fit.se(at), 1e-6)
