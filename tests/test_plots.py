import numpy as np
import pandas as pd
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
