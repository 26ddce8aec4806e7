import numpy as np
import pandas as pd
import pytest
from common import CUBIC, U, Y, close, noisy

import jaxspline as js


def test_basis_plot_draws_each_function_and_the_knots():
    *curves, knots = CUBIC.plot().lines
    close(curves[2].get_ydata(), CUBIC(curves[2].get_xdata())[:, 2])
    assert len(curves) == 7
    close(knots.get_xdata(), CUBIC.knots)


def test_fit_plot_keeps_names_as_text():
    x, y = pd.Series(U, name=r"cost $\bad{ in $"), pd.Series(Y, name="<b>y</b>")
    fit = js.fit(x, y, CUBIC)
    ax = fit.plot(x, y)
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (x.name, y.name)
    close(ax.lines[1].get_ydata(), fit(ax.lines[1].get_xdata()))
    assert len(ax.collections) == 1


def test_dates_label_the_axis():
    ax = js.fit(
        np.datetime64("2020-01-01") + np.arange(101).astype("timedelta64[D]"), Y, js.Natural(df=4)
    ).plot()
    ax.figure.canvas.draw()
    assert "Feb" in [label.get_text() for label in ax.get_xticklabels()]


def test_many_rows_are_drawn_as_a_density():
    x, y = noisy(50_000)
    assert js.fit(x, y, CUBIC).plot(x, y).collections[0].get_array().sum() == 50_000


def test_rows_and_curve_share_a_scale_after_a_fit_with_an_offset():
    exposure = 1000 * (2 + np.sin(np.arange(101) ** 2))
    counts = np.round(exposure * np.exp(np.sin(6 * U)))
    fit = js.fit(U, counts, CUBIC, family="poisson", offset=np.log(exposure))
    rows, curve, _ = fit.plot(U, counts, offset=np.log(exposure)).lines
    close(rows.get_ydata(), counts / exposure)
    close(curve.get_ydata(), fit(curve.get_xdata()))
    rows, curve, _ = fit.plot(U, counts).lines
    close(rows.get_ydata(), counts)
    close(np.interp(U, *curve.get_data()).mean(), counts.mean(), 1e-3)


def test_a_gaussian_offset_is_drawn_too():
    best = js.select(U, Y + 50, [CUBIC], offset=np.full(101, 50)).best
    curve = best.plot(U, Y + 50).lines[1]
    close(curve.get_ydata(), best(curve.get_xdata()) + 50)


@pytest.mark.parametrize("freq", ["MS", "ME", "QS", "D", "h"])
def test_a_fit_lies_over_what_pandas_drew(freq):
    series = pd.Series(Y, index=pd.date_range("2001-01-01", periods=101, freq=freq))
    fit = js.fit(series.index, series, js.Natural(df=6))
    ax = fit.plot(series.index, series, series.plot())
    ax.figure.canvas.draw()
    theirs, rows, curve, _ = (line.get_xydata() for line in ax.lines)
    np.testing.assert_allclose(rows, theirs, rtol=0, atol=0.1)
    close(np.interp(theirs[:, 0], *curve.T), fit(series.index), 0.01)
