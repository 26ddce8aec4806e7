"""One fit of each kind. Run it to write the files of a new format version; those of old ones never change."""

import json

import numpy as np
import pandas as pd
from common import ROOT, U, Y

import jaxspline as js
from jaxspline.storage import VERSION

FRAME = pd.DataFrame(
    {"u": U, "v": np.cos(np.arange(101)), "g": np.array(["a", "b", "ü"])[np.arange(101) % 3], "o": U / 9}
)
DAYS = pd.Series(pd.date_range("2020-01-01", periods=101), name="day")
SMALL = js.Natural(df=3)
KINDS = {
    "plain": lambda: js.fit(U, Y, js.Natural(df=5)),
    "dates": lambda: js.fit(DAYS, Y, js.TruncatedPower(2, n_knots=2)),
    "smooth": lambda: js.fit(U, Y, js.MSpline(df=8, period=1), penalty=js.Smooth(kind="difference")),
    "smoothing_spline": lambda: js.fit(U[::5], Y[::5], js.Natural(knots="all")),
    "shaped": lambda: js.fit(U, Y, js.CSpline(df=5), shape=("convex", "nonnegative")),
    "lasso": lambda: js.fit(U, Y, js.Step(n_knots=3), penalty=js.Lasso()),
    "ridge": lambda: js.fit(U, Y, js.RBF(5), penalty=js.Ridge()),
    "polynomial": lambda: js.fit(U, Y, js.Polynomial(3, orthogonal=True)),
    "fourier": lambda: js.fit(U, Y, js.Fourier(2, 1.1)),
    "piecewise": lambda: js.fit(U, Y, js.Piecewise(n_knots=1)),
    "gradient": lambda: js.fit_gradient(U, Y, js.ISpline(df=5), loss="huber"),
    "knots": lambda: js.fit_knots(U, Y, js.BSpline(1, n_knots=2)),
    "gamma": lambda: js.fit(U, np.exp(Y), SMALL, family="gamma"),
    "additive": lambda: js.fit_additive(
        FRAME,
        Y,
        {
            "u": js.Term(SMALL, by="g", penalty=js.Smooth()),
            "g": js.Factor(),
            ("u", "v"): js.Term(js.Tensor(SMALL, SMALL), by="v"),
        },
        offset="o",
    ),
}


def answers(name, fit):
    """Predictions, bands and statistics."""
    at = {"additive": FRAME, "dates": DAYS}.get(name, U)[::20]
    bands = (
        [] if name in ("lasso", "gradient") else [*fit.interval(at), *fit.interval(at, kind="simultaneous")]
    )
    return np.concatenate([fit(at), *bands, fit.coef, [fit.n, fit.edf, fit.rss, fit.gcv]])


if __name__ == "__main__":
    folder = ROOT / "tests" / "saved" / str(VERSION)
    folder.mkdir(parents=True)
    fits = {name: make() for name, make in KINDS.items()}
    for name, fit in fits.items():
        fit.save(folder / f"{name}.npz")
    (folder / "answers.json").write_text(
        json.dumps({name: answers(name, fit).tolist() for name, fit in fits.items()})
    )
