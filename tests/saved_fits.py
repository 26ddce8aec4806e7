"""One fit of each kind, and all that a user can ask of it.

`python tests/saved_fits.py NAME` writes `saved/NAME`: the files that this code saves, and its answers for
them. Run it once for each new format. What is already in `saved/` is never rewritten.
"""

import json
import sys
import warnings

import numpy as np
import pandas as pd
from common import NOISE, ROOT, U, Y

import jaxspline as js

SAVED = ROOT / "tests" / "saved"
ROW = np.arange(101)
FRAME = pd.DataFrame({"u": U, "v": np.cos(ROW), "g": np.array(["a", "b", "ü"])[ROW % 3], "o": U / 9})
DAYS = pd.Series(pd.date_range("2020-01-01", periods=101), name="day")
# Columns that are named by numbers, and levels that are dates, numbers and booleans.
MIXED = pd.DataFrame(
    {0: DAYS, 1: DAYS[ROW % 2].to_numpy(), 2: ROW % 3 / 2, 3: ROW % 5 == 0, "v": np.cos(ROW)}
)
SKEWED = np.exp(25 * U**3)
GAPPED = (U < 0.205) | (U > 0.795)
COUNTS = np.round(4 * np.exp(Y))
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
    "default": lambda: js.fit(U, Y),
    "null_space": lambda: js.fit(U[GAPPED], Y[GAPPED], js.BSpline(knots=np.arange(1, 10) / 10)),
    "penalised_binomial": lambda: js.fit(
        U, Y + NOISE > 0, js.BSpline(df=10), penalty=js.Smooth(), family="binomial"
    ),
    "shaped_poisson": lambda: js.fit(U, COUNTS, js.ISpline(df=5), shape="decreasing", family="poisson"),
    "powers": lambda: js.fit(U, Y, js.Polynomial(3), weights=1 + U),
    "skewed_powers": lambda: js.fit(SKEWED, Y, js.Polynomial(6)),
    "no_intercept": lambda: js.fit(U, Y, js.Natural(df=4, intercept=False, extrapolate="constant")),
    "right_steps": lambda: js.fit(U, Y, js.Step("right", knots=[0.2, 0.6])),
    "repeated_knots": lambda: js.fit(U, Y, js.BSpline(continuity=1, n_knots=2), penalty=js.Ridge(0.1)),
    "target_df": lambda: js.fit(U, Y, js.BSpline(5, df=12), penalty=js.Smooth(df=6, order=3)),
    "knot_lasso": lambda: js.fit(U, Y, js.TruncatedPower(1, n_knots=5), penalty=js.Lasso(0.1)),
    "natural_knots": lambda: js.fit_knots(U, Y, js.Natural(n_knots=2)),
    "trained_knots": lambda: js.fit_gradient(U, Y, js.BSpline(2, n_knots=1), free_knots=True),
    "quantile": lambda: js.fit_gradient(U, Y, js.BSpline(df=6), loss=js.Quantile(0.8), penalty=js.Smooth()),
    "additive_aliased": lambda: js.fit_additive(
        FRAME, Y, {"u": SMALL, "o": js.Polynomial(1), "v": js.Term(js.BSpline(df=5), shape="increasing")}
    ),
    "additive_mixed": lambda: js.fit_additive(
        MIXED,
        COUNTS,
        {
            0: js.Term(js.BSpline(df=6), penalty=js.Smooth()),
            1: js.Factor(),
            2: js.Factor(),
            3: js.Factor(),
            "v": js.Fourier(1, 3),
        },
        family="poisson",
    ),
    "additive_surface": lambda: js.fit_additive(
        FRAME, Y, {("u", "v"): js.Tensor(js.Natural(), js.Natural())}
    ),
}
STATISTICS = [
    *("coef", "coef_names", "coef_se", "cov", "t_values", "p_values", "family", "converged", "lam"),
    *("n", "rank", "edf", "df_resid", "rss", "deviance", "sigma", "r2", "adj_r2", "f_statistic"),
    *("loglik", "aic", "bic", "gcv"),
]
# A larger covariance would swell answers.json. Its standard errors and bands still pin it.
MOST_COV_ROWS = 13
OF_CURVES = ["knots", "knot_se", "segments", "path", "history", "domain", "shape"]
OF_TERMS = ["name", "edf", "lam", "statistic", "test_df", "p_value", "domain"]


def make(name):
    with warnings.catch_warnings():
        # Some kinds are rank deficient on purpose.
        warnings.simplefilter("ignore", js.RankWarning)
        return KINDS[name]()


def new_rows(name):
    special = {"dates": DAYS, "skewed_powers": SKEWED, "additive_mixed": MIXED}
    return special.get(name, FRAME if name.startswith("additive") else U)[::20]


def predictions(name, fit):
    """Predictions, bands and a few statistics, as one vector: the form of `saved/1/answers.json`."""
    at = new_rows(name)
    bands = (
        [] if name in ("lasso", "gradient") else [*fit.interval(at), *fit.interval(at, kind="simultaneous")]
    )
    return np.concatenate([fit(at), *bands, fit.coef, [fit.n, fit.edf, fit.rss, fit.gcv]])


def answers(name, fit):
    """Every public answer by its name, as JSON holds it. One that theory does not give is None."""
    at = new_rows(name)
    found = attributes(fit, STATISTICS) | {
        "predict": ask(fit.predict, at),
        "link": ask(fit.predict, at, scale="link"),
        "se": ask(fit.se, at),
        "confidence": ask(fit.interval, at),
        "prediction": ask(fit.interval, at, kind="prediction"),
        "simultaneous": ask(fit.interval, at, kind="simultaneous"),
    }
    if isinstance(fit, js.AdditiveFit):
        return found | {"terms": [term_answers(fit.term(each.name), at) for each in fit.effects]}
    low, high = fit.domain
    return (
        found
        | attributes(fit, OF_CURVES)
        | {
            "basis": type(fit.basis).__name__,
            "columns": ask(fit.basis, at),
            "penalty": repr(fit.penalty),
            "slope": ask(fit.predict, at, derivative=1),
            "slope_se": ask(fit.se, at, derivative=1),
            "tails": ask(fit.spline, [2 * low - high, 2 * high - low]),
            "integral": ask(fit.spline.integral, low, high),
        }
    )


def term_answers(term, at):
    return attributes(term, OF_TERMS) | {
        "values": ask(term, at),
        "se": ask(term.se, at),
        "interval": ask(term.interval, at),
    }


def attributes(owner, names):
    return {name: ask(getattr, owner, name) for name in names}


def ask(function, *args, **options):
    try:
        return plain(function(*args, **options))
    except js.UndefinedStatistic:
        return None


def plain(value):
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return np.asarray(value).tolist()


if __name__ == "__main__":
    folder = SAVED / sys.argv[1]
    folder.mkdir()
    for name in KINDS:
        make(name).save(folder / f"{name}.npz")
    found = {f"{folder.name}/{name}": answers(name, js.load(folder / f"{name}.npz")) for name in KINDS}
    for each in found.values():
        if len(each["coef"]) > MOST_COV_ROWS:
            del each["cov"]
    (folder / "answers.json").write_text(json.dumps(found))
