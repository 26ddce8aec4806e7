"""No tolerance depends on the units of x, y or the weights, nor on how much the weights differ."""

import numpy as np
import pytest
from common import close, scipy_bsplines
from scipy import interpolate, optimize

import jaxspline as js

RNG = np.random.default_rng(0)
X, Z = RNG.random((2, 200))
W = RNG.uniform(1, 3, 200).round()
ETA = np.sin(6 * X) + Z
RESPONSES = {
    "gaussian": ETA + 0.3 * RNG.normal(size=200),
    "binomial": 1.0 * (RNG.logistic(size=200) < 2 * ETA - 1),
    "poisson": 1.0 * RNG.poisson(3 * np.exp(ETA)),
    "gamma": RNG.gamma(4, np.exp(ETA) / 4),
}
SMOOTH = js.Term(js.BSpline(df=10), penalty=js.Smooth())


def curve(basis, **options):
    def fit(x, z, y, w, family):
        fitted = js.fit(x, y, basis, weights=w, family=family, **options)
        return fitted, fitted(x), fitted.se(x)

    return fit


def terms(**model):
    def fit(x, z, y, w, family):
        data = {"x": x, "z": z}
        named = {tuple(name) if len(name) > 1 else name: term for name, term in model.items()}
        fitted = js.fit_additive(data, y, named, weights=w, family=family)
        return fitted, fitted(data), fitted.se(data)

    return fit


UNPENALISED = {
    "sized": curve(js.BSpline(df=7)),
    "powers": curve(js.Polynomial(4)),
    "shaped": curve(js.BSpline(df=7), shape="concave"),
    "terms": terms(x=js.Natural(df=5), z=js.Polynomial(1)),
}
PENALISED = {
    "default": curve(None),
    "gcv": curve(js.BSpline(df=12), penalty=js.Smooth(by="gcv")),
    "df": curve(js.BSpline(df=12), penalty=js.Smooth(df=5)),
    "ridge": curve(js.BSpline(df=12), penalty=js.Ridge()),
    "smooth and shaped": curve(js.BSpline(df=12), penalty=js.Smooth(), shape="concave"),
    "smooth terms": terms(x=js.BSpline(), z=SMOOTH),
    "by": terms(x=js.Term(js.BSpline(df=8), penalty=js.Smooth(), by="z")),
    "tensor": terms(xz=js.Term(js.Tensor(js.Natural(df=5), js.Natural(df=4)), penalty=js.Smooth())),
}
MODELS = UNPENALISED | PENALISED


@pytest.mark.filterwarnings("ignore::jaxspline.ResponseWarning")
@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("model", MODELS)
def test_a_fit_is_the_same_in_any_units(model, family):
    door, y = MODELS[model], RESPONSES[family]
    wanted, mean, se = door(X, Z, y, W, family)
    # More counts or trials are more evidence, which a chosen penalty rightly heeds.
    estimates_scale = family in ("gaussian", "gamma")
    sizes_are_free = estimates_scale or model in UNPENALISED
    for unit in 1e-12, 1e12:
        cases = [(unit, 1 / unit, 1, 1)]
        if sizes_are_free:
            cases.append((1, 1, 1, unit))
        if sizes_are_free and family != "binomial":
            cases.append((1, 1, unit, 1))
        for of_x, of_z, of_y, of_w in cases:
            fit, our_mean, our_se = door(X * of_x, Z * of_z, y * of_y, W * of_w, family)
            assert fit.converged
            close(our_mean / of_y, mean, 2e-5)
            close(fit.edf, wanted.edf, 1e-4)
            if estimates_scale:
                close(our_se / (of_y if family == "gaussian" else 1), se, 2e-5)


@pytest.mark.parametrize(
    ("basis", "penalty"),
    [(js.Natural(knots="all"), js.Smooth()), (js.TruncatedPower(1, n_knots=9), js.Lasso())],
    ids=repr,
)
def test_the_smoothing_spline_and_the_lasso_are_too(basis, penalty):
    y = RESPONSES["gaussian"]
    wanted = js.fit(X, y, basis, penalty=penalty, weights=W)(X)
    for unit in 1e-12, 1e12:
        close(
            js.fit(X * unit, y * unit, basis, penalty=penalty, weights=W / unit)(X * unit) / unit,
            wanted,
            1e-6,
        )


KNOTS = [0.25, 0.5, 0.75]
CUBIC = js.BSpline(knots=KNOTS, boundary=(0, 1))
DESIGN = scipy_bsplines(KNOTS)(X)
STIFF = {
    "two heavy rows": np.where(np.isin(np.arange(200), [5, 30]), 1e15, 1.0),
    "many light rows": np.where(np.arange(200) < 5, 1.0, 1e-15),
    "a light end": np.where(X > 0.6, 1e-15, 1.0),
    "every decade": 10 ** (15 * X**8),
}


def stiff_lstsq(design, y, w):
    """Householder's QR on rows that are sorted by size is accurate whatever the weights."""
    rows = np.sqrt(w)[:, None] * np.c_[design, y]
    upper = np.linalg.qr(rows[np.argsort(-abs(rows[:, :-1]).max(1))], mode="r")
    return np.linalg.solve(upper[:-1, :-1], upper[:-1, -1]), upper[:-1]


@pytest.mark.parametrize("w", STIFF.values(), ids=STIFF)
def test_weights_that_differ_by_1e15_give_scipys_answer(w):
    y, order = RESPONSES["gaussian"], np.argsort(X)
    t = np.r_[[0] * 4, KNOTS, [1] * 4]
    wanted = interpolate.make_lsq_spline(X[order], y[order], t, w=np.sqrt(w[order]))(X)
    fit = js.fit(X, y, CUBIC, weights=w)
    additive = js.fit_additive({"x": X}, y, {"x": CUBIC}, weights=w)
    close([fit(X), js.least_squares(X, y, CUBIC, weights=w)(X)], [wanted] * 2, 1e-7)
    # Centring mixes heavy rows into every column, which shows where only light rows fix the curve.
    assert (abs(additive({"x": X}) - wanted) < 1e-7 * (1 + fit.se(X))).all()
    assert fit.rank == additive.rank == 7
    np.testing.assert_allclose([fit.rss, additive.rss], w @ (y - wanted) ** 2, rtol=1e-6)
    root = np.linalg.inv(stiff_lstsq(DESIGN, y, w)[1][:, :-1])
    np.testing.assert_allclose(fit.se(X), fit.sigma * np.linalg.norm(DESIGN @ root, axis=1), rtol=1e-4)


def test_heavy_rows_under_a_penalty_a_shape_and_a_family():
    y, w = RESPONSES["gaussian"], STIFF["two heavy rows"]
    at = (np.arange(4000) + 0.5) / 4000
    rough = scipy_bsplines(KNOTS)(at, 2) * (0.01 / 4000) ** 0.5
    wanted = DESIGN @ stiff_lstsq(np.r_[DESIGN, rough], np.r_[y, 0 * at], np.r_[w, at**0])[0]
    close(js.fit(X, y, CUBIC, weights=w, penalty=js.Smooth(0.01))(X), wanted, 1e-5)

    upper = stiff_lstsq(DESIGN, y, w)[1]
    wanted = DESIGN @ optimize.nnls(upper[:, :-1], upper[:, -1])[0]
    close(js.fit(X, y, CUBIC, weights=w, shape="nonnegative")(X), wanted, 1e-5)

    counts = RESPONSES["poisson"] + 1
    eta = np.log(counts)
    for _ in range(30):
        eta = DESIGN @ stiff_lstsq(DESIGN, eta + counts / np.exp(eta) - 1, w * np.exp(eta))[0]
    close(js.fit(X, counts, CUBIC, weights=w, family="poisson")(X, scale="link"), eta, 1e-5)


@pytest.mark.parametrize(
    "door",
    [
        lambda y, w: js.fit(X, y, weights=w)(X),
        lambda y, w: js.fit(X, y, js.Natural(knots="all"), weights=w)(X),
        lambda y, w: js.fit_additive({"x": X, "z": Z}, y, {"x": SMOOTH, "z": SMOOTH}, weights=w)(
            {"x": X, "z": Z}
        ),
        lambda y, w: js.fit(X, y, CUBIC, weights=w, penalty=js.Lasso(0.1))(X),
        lambda y, w: js.fit_knots(X, y, js.BSpline(1, n_knots=2), weights=w)(X),
        lambda y, w: js.fit_gradient(X, y, CUBIC, weights=w)(X),
    ],
    ids=["default", "smoothing spline", "additive", "lasso", "free knots", "gradient"],
)
def test_rows_that_are_pinned_harder_change_nothing(door):
    is_pinned = STIFF["two heavy rows"] > 1
    y = RESPONSES["gaussian"]
    close(door(y, np.where(is_pinned, 1e15, 1)), door(y, np.where(is_pinned, 1e7, 1)), 1e-3)


def test_sums_that_heavy_rows_have_swamped_say_so():
    moments = js.moments(X, RESPONSES["gaussian"], CUBIC, weights=STIFF["two heavy rows"])
    with pytest.warns(js.PrecisionWarning, match="heavy rows"):
        assert not js.fit_moments(moments, penalty=js.Smooth(0.01)).converged
