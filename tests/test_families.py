"""Binomial, Poisson and gamma responses, and additive models, against R's glm and mgcv."""

import numpy as np
import pandas as pd
import pytest
from common import R_W, R_X, U, close, noisy, reference
from scipy import integrate, optimize, special

import jaxspline as js

R = reference("families")
DATA, NEW = pd.DataFrame(R["data"] | {"x": R_X}), pd.DataFrame(R["new"])
FAMILIES = ["gaussian", "binomial", "poisson", "gamma"]
NS = js.Natural(knots=[2, 4, 7], intercept=False)
CR_X = js.Natural(knots=[0.5, 1, 2, 3, 4.5, 6, 7, 8.5], boundary=(0, 10))
CR_Z = js.Natural(knots=[0.2, 0.4, 0.6, 0.8], boundary=(0, 1))
TE = js.Tensor(js.Natural(knots=[2, 4, 7], boundary=(0, 10)), js.Natural(knots=[0.3, 0.6], boundary=(0, 1)))


def smooth(basis, **options):
    return js.Term(basis, penalty=js.Smooth(), **options)


MODELS = {
    "one": {"x": smooth(CR_X)},
    "two": {"x": smooth(CR_X), "z": smooth(CR_Z), "g": js.Factor()},
    "by": {"x": smooth(CR_X, by="g"), "z": smooth(CR_Z, by="v"), "g": js.Factor()},
    "tensor": {("x", "z"): smooth(TE), "g": js.Factor()},
}


def options(family):
    extra = {"binomial": {"weights": DATA["trials"]}, "poisson": {"offset": DATA["exposure"]}}
    return {"family": family} | extra.get(family, {"weights": R_W})


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_one_curve_equals_glm(family):
    fit, wanted = js.fit(R_X, DATA[family], NS, **options(family)), R["models"][family]["glm"]
    for name in "coef", "coef_se", "deviance", "aic", "sigma":
        close(getattr(fit, name), wanted[name], 1e-7)
    np.testing.assert_allclose(fit.p_values, wanted["p_values"], rtol=1e-4)
    close(fit.scores.null_deviance, wanted["null_deviance"], 1e-7)
    close(fit(NEW["x"], scale="link"), wanted["curve"], 1e-7)
    close(fit.se(NEW["x"]), wanted["se"], 1e-7)
    step = 1e-4
    around = fit(np.array([3 - step, 3, 3 + step]))
    close(
        [fit(3.0, 1), fit(3.0, 2)],
        [(around[2] - around[0]) / 2 / step, np.diff(around, 2)[0] / step**2],
        1e-6,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_unpenalised_table_equals_glm(family):
    fit = js.fit_additive(DATA, family, {"g": js.Factor(), "z": js.Polynomial(1), "x": NS}, **options(family))
    wanted = R["models"][family]["glm_additive"]
    # Centring moves only the constant.
    np.testing.assert_allclose(fit.p_values[1:], wanted["p_values"][1:], rtol=1e-4)
    for name in "coef", "coef_se":
        close(getattr(fit, name)[1:], wanted[name][1:], 1e-7)
    close([fit.deviance, fit.aic, fit.sigma], [wanted["deviance"], wanted["aic"], wanted["sigma"]], 1e-9)
    close(fit(NEW, scale="link"), wanted["curve"], 1e-7)
    close(fit.se(NEW), wanted["se"], 1e-7)
    assert fit.coef_names[:5] == ["(Intercept)", "g[b]", "g[c]", "z", "x.N1"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("family", FAMILIES)
def test_reml_equals_mgcv(family, model):
    fit, wanted = js.fit_additive(DATA, family, MODELS[model], **options(family)), R["models"][family][model]
    assert abs(fit(NEW, scale="link") - wanted["curve"]).max() < 1e-3 * wanted["spread"]
    smooths = [effect for effect in fit.effects if len(effect.lam)]
    np.testing.assert_allclose(
        [fit.edf, *(e.edf for e in smooths)], [wanted["edf"], *wanted["term_edf"]], atol=0.05
    )
    np.testing.assert_allclose(fit.se(NEW), wanted["se"], rtol=0.02)
    for effect, theirs in zip(smooths, np.ravel(wanted["term_p"]), strict=True):
        # mgcv's quadrature resolves nothing under about 1e-6.
        assert effect.p_value == pytest.approx(max(theirs, 0), rel=0.25, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("basis", "model"),
    [
        (js.BSpline(), {}),
        (js.BSpline(df=9), {"shape": "increasing"}),
        (js.BSpline(df=9), {"shape": "nonnegative"}),
        (js.Natural(df=9), {"penalty": js.Smooth(df=5)}),
        (js.BSpline(df=12), {"penalty": js.Smooth(by="gcv")}),
        (js.BSpline(df=12), {"penalty": js.Smooth(), "shape": "concave"}),
        (js.BSpline(df=6, period=6.3), {"penalty": js.Smooth(2.0)}),
        (js.Fourier(3, 12), {"penalty": js.Ridge()}),
    ],
    ids=repr,
)
def test_one_term_equals_fit(family, basis, model):
    fit = js.fit(R_X, DATA[family], basis, **model, **options(family))
    additive = js.fit_additive(DATA, family, {"x": js.Term(basis, **model)}, **options(family))
    close(additive(NEW), fit(NEW["x"]), 1e-6)
    close(additive.se(NEW), fit.se(NEW["x"]), 1e-6)
    close([additive.edf, additive.aic], [fit.edf, fit.aic], 1e-6)


@pytest.mark.parametrize("penalty", [js.Smooth(by="gcv"), js.Smooth(df=5), js.Ridge()], ids=repr)
def test_penalised_poisson_fits_meet_their_definitions(penalty):
    is_ridge = isinstance(penalty, js.Ridge)
    basis = js.Fourier(4, 12) if is_ridge else js.BSpline(df=12).place(R_X)
    y, offset = DATA["poisson"].to_numpy(), DATA["exposure"].to_numpy()
    fit = js.fit(R_X, y, basis, penalty=penalty, family="poisson", offset=offset)
    design = basis(R_X)
    if is_ridge:
        roughness = np.diag(np.arange(9) > 0)
    else:
        roughness = integrate.quad_vec(
            lambda x: np.outer(basis(x, 2), basis(x, 2)), *basis.boundary, points=basis.knots
        )[0]
    mean = np.exp(design @ fit.coef + offset)
    gram, score = design.T * mean @ design, design.T @ (y - mean)
    close(score, fit.lam * roughness @ fit.coef, 1e-6)
    close(fit.edf, np.trace(np.linalg.solve(gram + fit.lam * roughness, gram)), 1e-6)

    def gcv(log_lam):
        """Of the last working problem."""
        hessian = gram + np.exp(log_lam) * roughness
        step = np.linalg.solve(hessian, score - np.exp(log_lam) * roughness @ fit.coef)
        deviance = 2 * special.kl_div(y, mean).sum() + step @ (gram @ step - 2 * score)
        return deviance / (len(y) - np.trace(np.linalg.solve(hessian, gram))) ** 2

    if penalty.chosen_by:
        close(np.log(fit.lam), optimize.minimize_scalar(gcv, bounds=(-10, 10)).x, 1e-3)
    else:
        close(fit.edf, 5, 1e-5)


def test_a_lam_that_swings_between_working_problems_settles():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 200)
    eta = np.sin(6 * x[:, None] + rng.uniform(0, 6, 10_000))
    series = rng.logistic(size=eta.shape) < 1.5 * eta
    basis = js.Natural(df=20).place(x)

    def laplace(y, lam):
        """Twice the negative REML, from fits at a given lam."""
        fit = js.fit(x, y, basis, penalty=js.Smooth(lam), family="binomial")
        hessian = np.linalg.inv(fit.cov)
        penalty = fit.coef @ basis(x).T @ (y - fit(x))
        return fit.deviance + penalty + np.linalg.slogdet(hessian)[1] - 18 * np.log(lam)

    for y in series.T[[5007, 5587]]:
        fit = js.fit(x, y, basis, penalty=js.Smooth(), family="binomial")
        assert fit.converged
        lower, best, higher = (laplace(y, fit.lam * factor) for factor in (0.9, 1, 1.1))
        assert best < min(lower, higher)
    # Here REML is level to 3e-4 from an edf of 2.07 to the straight line.
    fit = js.fit(x, series[:, 9285], basis, penalty=js.Smooth(), family="binomial")
    assert fit.converged
    assert fit.edf < 2.07


def test_monotone_logistic_fit_is_the_constrained_optimum():
    basis, y, trials = js.ISpline(df=7).place(R_X), DATA["binomial"].to_numpy(), DATA["trials"].to_numpy()
    fit, design = js.fit(R_X, y, basis, shape="increasing", **options("binomial")), np.c_[R_X**0, basis(R_X)]

    def cost(coef):
        eta = design @ coef
        return trials @ (np.logaddexp(0, eta) - y * eta), design.T @ (trials * (special.expit(eta) - y))

    bounds = [(None, None)] + [(0, None)] * 7
    best = optimize.minimize(cost, np.zeros(8), jac=True, bounds=bounds, tol=1e-15)
    assert cost(fit.coef)[0] <= best.fun + 1e-8
    assert fit.coef[1:].min() >= -1e-12


def test_booleans_and_two_labels_are_binomial():
    success = DATA["binomial"].to_numpy() > 0.5
    wanted = js.fit(R_X, success * 1.0, NS, family="binomial").coef
    words = np.where(success, "yes", "no")
    for y in (
        success,
        words,
        pd.Series(words),
        pd.Series(pd.Categorical(np.where(success, "a", "b"), ["b", "a"])),
    ):
        close(js.fit(R_X, y, NS, family="binomial").coef, wanted)
    with pytest.raises(ValueError, match=r"two labels.*'a', 'b', 'c'"):
        js.fit(R_X, DATA["g"], NS, family="binomial")


@pytest.mark.parametrize(("family", "value"), [("binomial", 2), ("poisson", -1), ("gamma", 0)])
def test_response_out_of_range_is_named(family, value):
    data = DATA.copy()
    data.loc[3, "x"], data.loc[7, family] = np.nan, value
    with pytest.raises(ValueError, match=f"'{family}'.* is {value} in row 7"):
        js.fit_additive(data, family, {"x": NS}, family=family, missing="drop")


@pytest.mark.parametrize("basis", [js.Polynomial(1), js.BSpline(df=6), js.BSpline()], ids=repr)
def test_separation_is_reported(basis):
    with pytest.warns(js.ConvergenceWarning, match="separated"):
        fit = js.fit(U, U > 0.505, basis, family="binomial")
    assert not fit.converged
    close(fit(U), U > 0.505, 1e-3)
    assert "nan" not in fit.summary()


def test_a_level_without_counts_is_reported():
    data = DATA.assign(poisson=DATA["poisson"] * (DATA["g"] != "c"))
    with pytest.warns(js.ConvergenceWarning, match="separated"):
        fit = js.fit_additive(data, "poisson", {"g": js.Factor()}, family="poisson")
    close(fit({"g": ["a", "b", "c"]}), data.groupby("g")["poisson"].mean(), 1e-6)


def test_cross_validation_scores_the_held_out_deviance():
    y, folds, bases = (
        DATA["poisson"].to_numpy(),
        np.arange(200) % 4,
        [js.Natural(df=d).place(R_X) for d in (3, 7)],
    )
    offset, wanted = DATA["exposure"].to_numpy(), np.zeros(2)
    for index, basis in enumerate(bases):
        for test in folds == np.arange(4)[:, None]:
            fit = js.fit(R_X[~test], y[~test], basis, family="poisson", offset=offset[~test])
            mean = fit(R_X[test], offset=offset[test])
            wanted[index] += 2 * (special.xlogy(y[test], y[test] / mean) - y[test] + mean).sum() / 200
    close(js.cross_validate(R_X, y, bases, folds=folds, family="poisson", offset=offset).scores, wanted, 1e-9)


def test_separation_in_part_of_the_range_is_named():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=10_000)
    y = np.sin(3 * (x - x.mean()) / x.std()) + rng.normal(0, 0.3, len(x)) > 0
    with pytest.warns(js.ConvergenceWarning, match="separated"):
        assert not js.fit(x, y, js.BSpline(n_knots=20), family="binomial").converged


@pytest.mark.parametrize(("rate", "grows"), [(6, False), (200, True)])
def test_only_real_detail_grows_a_binomial_basis(rate, grows):
    x, latent = noisy(4000, truth=lambda x: np.sin(rate * x))
    fit = js.fit(x, latent > 0, family="binomial")
    assert (fit.basis.df > 47) == grows
    assert abs(fit(x) - special.ndtr(np.sin(rate * x) / 0.3)).mean() < 0.05
