"""A status is true, and each one can be reached."""

import faulthandler

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import CUBIC, NOISE, U, Y, close, noisy

import jaxspline as js
from jaxspline.core import iteration
from jaxspline.linalg import cone

COUNTS = np.round(4 * np.exp(Y))
HALF = js.MSpline(knots=[0.2], boundary=(0, 0.5))
CASES = {
    "sound": (js.Status.OK, {}),
    "empty spans": (js.Status.RANK_DEFICIENT, {"weights": U > 0.6}),
    "one x": (js.Status.RANK_DEFICIENT, {"weights": U == 0.5, "penalty": js.Smooth(1.0)}),
    "outside": (js.Status.OUTSIDE, {"model": HALF}),
    "outside a term": (js.Status.OUTSIDE, {"x": {"x": U}, "model": {"x": HALF}}),
    "NaN": (js.Status.BAD_DATA, {"x": np.r_[np.nan, U[1:]]}),
    "infinite offset": (js.Status.BAD_DATA, {"offset": np.r_[np.inf, U[1:]]}),
    "negative weight": (js.Status.BAD_DATA, {"weights": U - 0.01}),
    "no rows": (js.Status.BAD_DATA, {"weights": 0 * U, "penalty": js.Smooth()}),
    "negative count": (js.Status.BAD_DATA, {"family": "poisson", "penalty": js.Smooth()}),
    "bad code": (js.Status.BAD_DATA, {"x": {"g": np.arange(101) % 4}, "model": {"g": js.Factor(levels=3)}}),
    "separated": (js.Status.SEPARATED, {"y": U > 0.505, "family": "binomial"}),
    "no counts": (js.Status.SEPARATED, {"y": 0 * U, "family": "poisson"}),
    "too many df": (js.Status.DF_OUT_OF_REACH, {"penalty": js.Smooth(df=20)}),
    "too few df": (js.Status.DF_OUT_OF_REACH, {"penalty": js.Smooth(df=1), "y": COUNTS, "family": "poisson"}),
}


@pytest.mark.parametrize(("status", "change"), CASES.values(), ids=CASES)
def test_each_status(status, change):
    found = js.estimate(**{"x": U, "y": Y, "model": CUBIC} | change)
    assert found.status == status
    assert np.isnan(found.coef).all() == (status == js.Status.BAD_DATA)


def test_traced_knots_and_lams_are_checked():
    def one(knots, lam):
        return js.estimate(U, Y, CUBIC.with_knots(knots), penalty=js.Smooth(lam))

    knots = jnp.array([[0.2, 0.6], [0.2, 1.1], [jnp.nan, 0.6], [0.2, 0.6]])
    found = jax.vmap(one)(knots, jnp.array([0.01, 0.01, 0.01, -1]))
    assert found.status.tolist() == [js.Status.OK, *[js.Status.BAD_MODEL] * 3]
    assert np.isnan(found(0.5)).tolist() == [False, True, True, True]


def test_an_iteration_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(iteration, "_MOST_STEPS", 2)
    monkeypatch.setattr(cone, "_STEPS_PER_WEIGHT", 0.1)
    for options in {"y": COUNTS, "family": "poisson"}, {"y": Y, "shape": "increasing"}:
        assert js.estimate(U, model=CUBIC, **options).status == js.Status.NOT_CONVERGED
        with pytest.warns(js.ConvergenceWarning, match="stopped before"):
            assert not js.fit(U, basis=CUBIC, **options).converged
    with pytest.warns(js.ConvergenceWarning, match="stopped before"):
        assert not js.fit_additive({"x": U}, COUNTS, {"x": CUBIC}, family="poisson").converged


@pytest.mark.parametrize("shape", [None, "increasing"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_df_out_of_reach_is_refused_in_every_door(family, shape):
    model = {"penalty": js.Smooth(df=20), "shape": shape}
    with pytest.raises(ValueError, match=r"df=20 is out of reach.*at most 7"):
        js.fit(U, COUNTS, CUBIC, family=family, **model)
    terms = {"x": js.Term(CUBIC, **model), "z": js.BSpline()}
    with pytest.raises(ValueError, match=r"df=20 is out of reach: term 'x'.*at most 7"):
        js.fit_additive({"x": U, "z": NOISE}, COUNTS, terms, family=family)


def test_separation_by_a_band_is_reported_unless_a_lam_is_given():
    x = noisy(300)[0]
    is_inside = abs(x - 0.5) < 0.2
    with pytest.warns(js.ConvergenceWarning, match="separated"):
        assert not js.fit(x, is_inside, family="binomial").converged
    with pytest.warns(js.ConvergenceWarning, match="separated"):
        assert not js.fit_additive({"x": x}, is_inside, {"x": js.BSpline()}, family="binomial").converged
    assert js.fit(x, is_inside, CUBIC, family="binomial", penalty=js.Ridge(1e-3)).converged


@pytest.mark.parametrize("seed", range(12))
def test_converged_means_that_the_score_is_zero(seed):
    rng = np.random.default_rng(seed)
    x, y = noisy(80, seed, lambda x: rng.uniform(0, 4) * np.sin(rng.uniform(1, 9) * x))
    counts, offset = rng.poisson(10 ** rng.uniform(0, 9) * np.exp(y)) + 1, rng.normal(0, 3, 80)
    for family, relative in ("poisson", False), ("gamma", True):
        fit = js.fit(x, counts, CUBIC, family=family, offset=offset)
        mean = fit(x, offset=offset)
        scale = mean if relative else 1
        assert fit.converged
        assert (abs((counts - mean) / scale @ CUBIC(x)) < 1e-8 * (counts / scale @ CUBIC(x))).all()


def test_noise_free_gamma_data_are_fitted_exactly():
    x = noisy(500, 1)[0]
    fit = js.fit(x, np.exp(np.sin(7 * x)), family="gamma")
    assert fit.converged
    close(fit(x, scale="link"), np.sin(7 * x), 1e-5)


def test_a_float32_solve_is_accurate_or_says_that_it_is_not():
    rng = np.random.default_rng(0)
    spreads, trends = np.meshgrid([0.1, 0.5, 1, 1.5, 2, 3], [0, 30, 1000])
    x = rng.lognormal(0, spreads.reshape(-1, 1), (spreads.size, 1000)).astype("f4")
    y = np.sin(np.log(x) / spreads.reshape(-1, 1)) + rng.normal(0, 0.3, x.shape)
    y = (y + trends.reshape(-1, 1) * x / x.max(1, keepdims=True)).astype("f4")
    bases = [js.BSpline(df=20).place(each.astype(float)) for each in x]

    def one(x, y, basis):
        found = js.estimate(x, y, basis, penalty=js.Smooth())
        return found(x), found.status

    stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), *bases)
    curves, status = jax.vmap(one)(jnp.asarray(x), jnp.asarray(y), stacked)
    errors = np.array(
        [abs(one(*each)[0] - curve).max() for *each, curve in zip(x, y, bases, curves, strict=True)]
    )
    assert (errors[status == js.Status.OK] < 0.01).all()
    assert (status[spreads.ravel() <= 0.5] == js.Status.OK).all()
    assert (status[spreads.ravel() == 3] == js.Status.IMPRECISE).all()


def test_two_batches_of_penalised_fits_in_one_program_do_not_hang():
    basis = js.BSpline(df=20).place(U)
    x = jnp.asarray(np.random.default_rng(0).random((2, 1500, 60)))

    @jax.jit
    def both(x):
        fit = jax.vmap(lambda x: js.estimate(x, jnp.sin(6 * x), basis, penalty=js.Smooth(1e-3)).status)
        return fit(x[0]), fit(x[1])

    jax.block_until_ready(both(x))
    # A deadlock holds no lock that Python could time out on.
    faulthandler.dump_traceback_later(120, exit=True)
    try:
        for _ in range(10):
            assert (np.array(both(x)) == js.Status.OK).all()
    finally:
        faulthandler.cancel_dump_traceback_later()
