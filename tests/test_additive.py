"""Additive models on the tables that people hold."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import U, Y, assert_shape, close, lstsq
from scipy import optimize

import jaxspline as js

rng = np.random.default_rng(0)
COLUMNS = {"a": rng.random(300), "b": rng.random(300), "g": rng.choice(["p", "q", "r"], 300)}
COLUMNS["y"] = np.sin(6 * COLUMNS["a"]) + COLUMNS["b"] ** 2 + (COLUMNS["g"] == "q") + rng.normal(0, 0.2, 300)
FRAME = pd.DataFrame(COLUMNS)
TERMS = {"a": js.BSpline(), "b": js.Natural(df=3), "g": js.Factor()}


@pytest.fixture(scope="module")
def fit():
    return js.fit_additive(FRAME, "y", TERMS)


def test_every_kind_of_table_gives_one_fit(fit):
    polars = pl.DataFrame(COLUMNS)
    tables = [
        COLUMNS,
        {name: values.tolist() for name, values in COLUMNS.items()},
        FRAME.convert_dtypes().iloc[:, ::-1],
        FRAME.astype({"g": "category"}),
        polars,
        polars.cast({"g": pl.Categorical}),
        polars.cast({"g": pl.Enum(["p", "unused", "q", "r"])}),
    ]
    for table in tables:
        close(js.fit_additive(table, "y", TERMS).coef, fit.coef)
        close(fit(table), fit(FRAME))
    array, terms = (
        np.c_[COLUMNS["a"], COLUMNS["b"], np.unique(COLUMNS["g"], return_inverse=True)[1]],
        dict(enumerate(TERMS.values())),
    )
    close(js.fit_additive(array, COLUMNS["y"], terms)(array), fit(FRAME))
    on_device = js.fit_additive(jnp.asarray(array), jnp.asarray(COLUMNS["y"]), terms)(jnp.asarray(array))
    assert isinstance(on_device, jax.Array)
    close(on_device, fit(FRAME), 1e-4)


def test_terms_are_centred_and_add_up(fit):
    parts = [fit.term(name)(FRAME[name]) for name in TERMS]
    close([parts[0].mean(), parts[1].mean()], 0)
    close(fit.coef[0] + sum(parts), fit(FRAME))
    close(1 + sum(effect.edf for effect in fit.effects), fit.edf)
    close(fit.term("a").spline(FRAME["a"]), fit.term("a")(FRAME))
    lower, upper = fit.term("a").interval(FRAME["a"])
    truth = np.sin(6 * COLUMNS["a"]) - np.sin(6 * COLUMNS["a"]).mean()
    assert np.mean((lower < truth) & (truth < upper)) > 0.85


def test_intervals_nest(fit):
    widths = [
        np.subtract(*fit.interval(FRAME, kind=kind)[::-1])
        for kind in ("confidence", "simultaneous", "prediction")
    ]
    assert (widths[0] < np.minimum(widths[1], widths[2])).all()
    close(widths[2] ** 2 / widths[0] ** 2, 1 + (fit.sigma / fit.se(FRAME)) ** 2)


def test_every_kind_of_column_equals_a_dense_fit():
    a, b = COLUMNS["a"], COLUMNS["b"]
    first, second, quintic = js.BSpline(2, df=4).place(a), js.Fourier(2, 2), js.BSpline(5, df=8).place(a * b)
    data, w = COLUMNS | {"c": a * b, "v": np.cos(np.arange(300))}, 1 + np.arange(300) % 4
    terms = {("a", "b"): js.Tensor(first, second), "c": js.Term(quintic, by="v")}
    fit = js.fit_additive(data, "y", terms, weights=w)
    design = np.c_[
        (first(a)[:, :, None] * second(b)[:, None]).reshape(300, -1), quintic(a * b) * data["v"][:, None]
    ]
    close(fit(data), design @ lstsq(design, data["y"], w), 1e-8)
    close(
        fit.se(data),
        fit.sigma * np.linalg.norm(np.linalg.qr(design * w[:, None] ** 0.5)[0], axis=1) / w**0.5,
        1e-7,
    )


def test_a_shaped_term_is_the_constrained_optimum():
    basis = js.ISpline(df=7).place(COLUMNS["a"])
    fit = js.fit_additive(FRAME, "y", {"a": js.Term(basis, shape="decreasing"), "b": js.Polynomial(1)})
    design = np.c_[np.ones(300), COLUMNS["b"], basis(COLUMNS["a"])]
    best = optimize.lsq_linear(design, COLUMNS["y"], (-np.inf, [np.inf] * 2 + [0] * 7), "bvls")
    close(fit.rss, 2 * best.cost, 1e-9)
    assert_shape(fit.term("a").spline, "decreasing")


def test_an_unsized_term_grows():
    x = np.random.default_rng(1).random((3, 20_000))
    fit = js.fit_additive(x[:2].T, np.sin(200 * x[0]) + x[1] + x[2], {0: js.BSpline(), 1: js.BSpline()})
    assert np.mean((fit(x[:2].T) - np.sin(200 * x[0]) - x[1] - 0.5) ** 2) < 2e-3


def test_a_column_entered_twice_is_reported():
    with pytest.warns(js.RankWarning, match="collinear.*u, again"):
        fit = js.fit_additive({"u": U, "again": U}, Y + 10, {"u": js.BSpline(), "again": js.BSpline()})
    close(fit.coef[0], 10.00676, 1e-6)
    close(fit({"u": U, "again": U}), np.sin(6 * U) + 10, 0.01)
    assert np.isfinite(fit.se({"u": U, "again": U})).all()
    assert np.isinf(fit.se({"u": [0.2], "again": [0.7]})).all()
    assert "nan" not in fit.summary()


def test_missing_values_and_zero_weights_drop_rows_and_levels():
    frame = FRAME.assign(w=1.0)
    frame.loc[0, "a"], frame.loc[1, "g"], frame.loc[2, ["g", "w"]] = np.nan, None, ("alone", 0)
    fit = js.fit_additive(frame, "y", TERMS, weights="w", missing="drop")
    close(fit.coef, js.fit_additive(FRAME[3:], "y", TERMS).coef)
    assert np.isnan(fit(frame[:2])).all()
    with pytest.raises(ValueError, match="column 'a' is NaN or missing in 1 row, first in row 0"):
        js.fit_additive(frame, "y", TERMS)


def test_a_named_offset_follows_the_frame():
    fit = js.fit_additive(FRAME, "y", {"a": js.BSpline()}, offset="b")
    close(fit(FRAME), fit(FRAME[["a"]], offset=0) + COLUMNS["b"])


def test_cross_validation_compares_models():
    models = [
        {"a": js.Natural(df=6).place(COLUMNS["a"])},
        {"a": js.Polynomial(5), "b": js.Polynomial(2), "g": js.Factor()},
    ]
    folds = np.arange(300) % 3
    cv = js.cross_validate(FRAME, "y", models, fitter=js.fit_additive, folds=folds)
    with pytest.warns(js.ExtrapolationWarning):
        misses = [
            FRAME["y"][folds == k] - js.fit_additive(FRAME[folds != k], "y", models[1])(FRAME[folds == k])
            for k in range(3)
        ]
    close(cv.scores[1], np.mean(np.concatenate(misses) ** 2), 1e-9)
    close(cv.best(FRAME), js.fit_additive(FRAME, "y", models[1])(FRAME))
    assert js.select(FRAME, "y", models, fitter=js.fit_additive).best_index == 1


def test_summary_and_plot_keep_names_as_text():
    frame = FRAME.rename(columns={"a": "$a^$"}).assign(g=FRAME["g"] + "$_$", c=np.sin(np.arange(300)))
    terms = {
        "$a^$": js.Term(js.Natural(df=5), by="g"),
        "g": js.Factor(),
        ("b", "c"): js.Tensor(js.Natural(), js.Natural()),
    }
    fit = js.fit_additive(frame, "y", terms)
    assert all(name in fit.summary() for name in ("$a^$:g[q$_$]", "g[r$_$]", "b:c"))
    assert fit.term("$a^$", "q$_$").edf == pytest.approx(4)
    figure = fit.plot()
    figure.canvas.draw()
    assert figure.axes[0].get_xlabel() == "$a^$"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit(FRAME.drop(columns="b")), "no column 'b'"),
        (lambda fit: fit(FRAME.assign(g="s")), "column 'g' holds 's'"),
        (lambda fit: fit(FRAME.assign(a="n/a")), "column 'a'.*row 0 is 'n/a'"),
        (lambda fit: fit.term("c"), "no term 'c'"),
        (lambda fit: js.fit_additive(FRAME, "y", {"g": js.BSpline()}), "column 'g' must hold real numbers"),
        (lambda fit: js.fit_additive(FRAME, "z", TERMS), "no column 'z'"),
        (lambda fit: js.fit_additive(FRAME.assign(a=1), "y", TERMS), "column 'a' has 1 distinct value"),
        (lambda fit: js.fit_additive(FRAME, "y", {("a", "b"): js.BSpline()}), "Tensor goes with a pair"),
        (lambda fit: js.fit_additive(FRAME, "y", ["a"]), "terms must map"),
        (
            lambda fit: js.fit_additive(FRAME, "y", {("a", "b"): js.Tensor(*[js.BSpline(df=90)] * 2)}),
            "past the limit",
        ),
    ],
)
def test_errors_name_the_cause(fit, call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        call(fit)


def test_the_summary_shows_terms_as_given_and_tests_each_once():
    fit = js.fit_additive(FRAME, "y", {"a": js.Natural(df=6), "b": js.Polynomial(1), "g": js.Factor()})
    _, coefficients, terms, _ = (
        [row.split() for row in part.splitlines()[1:]] for part in fit.summary().split("\n\n")
    )
    assert [row[0] for row in coefficients] == ["(Intercept)", "b", "g[q]", "g[r]"]
    assert [row[1:4] for row in terms] == [
        ["Natural(df=6)", "5", "5"],
        ["Polynomial(1)", "1", "1"],
        ["Factor", "2", "2"],
    ]


def test_cross_validation_takes_a_partial_fitter_and_a_column_of_groups():
    frame = FRAME.assign(y=FRAME["y"] > 0.5)
    models = [{"a": js.Natural(df=3)}]
    fitter = partial(js.fit_additive, family="binomial")
    cv = js.cross_validate(frame, "y", models, fitter=fitter, folds="loo", groups="g")
    wanted = js.cross_validate(
        frame["a"], frame["y"], [js.Natural(df=3)], family="binomial", folds=frame["g"]
    )
    close(cv.scores, wanted.scores, 1e-7)
    with pytest.raises(ValueError, match="different orders"):
        js.cross_validate(frame, "y", models, fitter=fitter, folds=frame["g"].sort_values())
