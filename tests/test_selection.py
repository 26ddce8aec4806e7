"""`cross_validate` and `select`, against plain loops of refits."""

import tracemalloc
import warnings
from functools import partial, wraps
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import R_W, R_X, R_Y, U, Y, close, noisy
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, ShuffleSplit, TimeSeriesSplit

import jaxspline as js
from jaxspline import inputs
from jaxspline.core import folds as core_folds
from jaxspline.kernels.blocked import BlockedSpans, most_blocks, sort_into_blocks
from jaxspline.selection import held_out
from jaxspline.trees import build

LABELS = np.arange(200) * 7 % 5
SIZES = [js.Natural(df=df) for df in (2, 4, 7, 12)]
MIXED = [
    js.BSpline(df=9),
    js.BSpline(1, df=40),
    js.Polynomial(4),
    js.Step(n_knots=5),
    js.Fourier(3, 12),
    js.ISpline(df=6),
    js.BSpline(df=6, period=6.3),
    (js.BSpline(df=20), js.Smooth()),
    (js.TruncatedPower(1, n_knots=9), js.Lasso(0.5)),
    js.BSpline(),
]


def by_loop(x, y, candidates, splits, weights=None, per_fold=False, fitter=js.fit, **options):
    weights, scores = np.ones(len(x)) if weights is None else weights, []
    for candidate in candidates:
        basis, *penalty = candidate if isinstance(candidate, tuple) else (candidate,)
        basis = basis.place(x) if basis.df and not per_fold else basis
        losses = []
        for train, test in splits:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                fit = fitter(
                    x[train],
                    y[train],
                    basis,
                    weights=weights[train],
                    **options,
                    **dict(zip(["penalty"], penalty, strict=False)),
                )
                losses.append(weights[test] @ (y[test] - fit(x[test])) ** 2)
        scores.append(sum(losses) / sum(weights[test].sum() for _, test in splits))
    return scores


def splits_of(labels):
    return [(labels != label, labels == label) for label in np.unique(labels)]


@pytest.mark.parametrize("per_fold", [False, True])
def test_folds_equal_a_loop(per_fold):
    cv = js.cross_validate(R_X, R_Y, MIXED, folds=LABELS, weights=R_W, knots_per_fold=per_fold)
    close(cv.scores, by_loop(R_X, R_Y, MIXED, splits_of(LABELS), R_W, per_fold), 1e-9)
    assert cv.fold_scores.shape == (len(MIXED), 5)


@pytest.mark.parametrize(
    "splitter", [KFold(4), TimeSeriesSplit(3, gap=5), ShuffleSplit(9, random_state=0)], ids=type
)
def test_splitters(splitter):
    wanted = by_loop(R_X, R_Y, SIZES, list(splitter.split(R_X)))
    close(js.cross_validate(R_X, R_Y, SIZES, folds=splitter).scores, wanted, 1e-9)


@pytest.mark.parametrize(
    ("fitter", "options", "tolerance"),
    [
        (js.fit, {"shape": "increasing"}, 1e-9),
        (js.fit_gradient, {"shape": "increasing"}, 1e-5),
    ],
)
def test_shaped_and_gradient_fits(fitter, options, tolerance):
    bases = [js.ISpline(df=6)]
    cv = js.cross_validate(R_X, R_Y, bases, folds=LABELS, fitter=fitter, **options)
    close(cv.scores, by_loop(R_X, R_Y, bases, splits_of(LABELS), fitter=fitter, **options), tolerance)


def test_free_knots_are_learned_in_each_fold():
    bases = [js.BSpline(1, n_knots=count) for count in (1, 3)]
    cv = js.cross_validate(R_X, R_Y, bases, folds=LABELS, fitter=js.fit_knots)
    close(cv.scores, by_loop(R_X, R_Y, bases, splits_of(LABELS), per_fold=True, fitter=js.fit_knots), 1e-9)
    assert cv.best.knot_se.shape == (3,)


@pytest.mark.parametrize("x", [U, np.r_[U[:-1], 1e4]], ids=["even", "one far out"])
def test_leave_one_out_equals_a_loop(x):
    bases = [js.BSpline(df=7), (js.Natural(df=12), js.Smooth(1e-3))]
    wanted = by_loop(x, Y, bases, splits_of(np.arange(101)))
    np.testing.assert_allclose(js.cross_validate(x, Y, bases, folds="loo").scores, wanted, rtol=1e-6)
    np.testing.assert_allclose(js.select(x, Y, bases, by="loocv").scores, wanted, rtol=1e-6)


@pytest.mark.parametrize("by", ["aic", "bic", "gcv"])
def test_select_scores_each_fit(by):
    chosen = js.select(R_X, R_Y, MIXED, by=by)
    pairs = (each if isinstance(each, tuple) else (each, None) for each in MIXED)
    close(
        chosen.scores,
        [getattr(js.fit(R_X, R_Y, basis, penalty=penalty), by) for basis, penalty in pairs],
        1e-9,
    )
    close(getattr(chosen.best, by), chosen.scores.min())


def test_one_standard_error_rule():
    cv = js.cross_validate(R_X, R_Y, [js.Natural(df=df) for df in range(2, 16)], folds=LABELS)
    close(cv.se, cv.fold_scores.std(1, ddof=1) / 5**0.5)
    assert cv.one_se_index == np.argmax(cv.scores <= cv.scores.min() + cv.se[cv.best_index]) < cv.best_index
    close(cv.one_se.coef, js.fit(R_X, R_Y, js.Natural(df=2 + cv.one_se_index)).coef)
    assert "one se" in cv.summary()
    assert cv.plot().get_ylabel() == "CV error"


def test_repeats_are_seeded():
    first, again, other = (js.cross_validate(R_X, R_Y, SIZES, repeats=3, seed=seed) for seed in (1, 1, 2))
    assert first.fold_scores.shape == (4, 30)
    assert (first.scores == again.scores).all()
    assert (first.scores != other.scores).all()


def test_jax_data_and_dropped_rows():
    y, wanted = R_Y.copy(), js.cross_validate(R_X[1:], R_Y[1:], MIXED[:5], folds=LABELS[1:]).scores
    y[0] = np.nan
    for convert in np.asarray, jnp.asarray:
        close(
            js.cross_validate(convert(R_X), convert(y), MIXED[:5], folds=LABELS, missing="drop").scores,
            wanted,
            1e-5,
        )


def test_folds_that_empty_a_span():
    blocks, bases = np.arange(101) // 21, [js.BSpline(1, df=3), js.BSpline(1, df=22)]
    close(js.cross_validate(U, Y, bases, folds=blocks).scores, by_loop(U, Y, bases, splits_of(blocks)), 1e-8)


@pytest.mark.parametrize("how", [{"folds": 4}, {"folds": "loo"}, {"by": "aic"}, {"by": "gcv"}], ids=str)
def test_saturated_candidates_never_win(how):
    door = js.select if "by" in how else js.cross_validate
    chosen = door(U[::13], Y[::13], [js.BSpline(df=8), js.BSpline(df=30), js.Polynomial(1)], **how)
    assert chosen.best_index == 2
    assert np.isposinf(chosen.scores[:2]).all()


@pytest.mark.parametrize("y", [np.ones(101), 2 * U + 1], ids=["constant", "line"])
@pytest.mark.parametrize("how", [{"folds": 5}, {"by": "bic"}, {"by": "gcv"}, {"by": "loocv"}], ids=str)
def test_ties_go_to_the_simplest(y, how):
    chosen = (js.select if "by" in how else js.cross_validate)(U, y, SIZES[::-1], **how)
    assert chosen.best_index == 3
    assert np.isfinite(chosen.scores).all()


def test_a_candidate_that_cannot_be_fitted_is_reported():
    with pytest.warns(js.CandidateWarning, match="Candidate 0"):
        assert js.cross_validate(U, Y, [js.BSpline(knots=[5]), js.BSpline(df=6)]).best_index == 1
    with pytest.warns(js.CandidateWarning, match="Candidate 0"):
        shaped = js.cross_validate(U, Y, [js.Fourier(2, 1), js.ISpline(df=6)], folds=5, shape="increasing")
    assert shaped.best_index == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 500}, "more than the 101"),
        ({"folds": [0, 1]}, "one label"),
        ({"folds": "all"}, "folds must"),
    ],
)
def test_bad_folds(options, message):
    with pytest.raises(ValueError, match=message):
        js.cross_validate(U, Y, SIZES, **options)


def test_groups_stay_whole():
    sites = np.array([f"Site {row * 7 % 11}" for row in range(200)])
    wanted = by_loop(R_X, R_Y, SIZES, list(GroupKFold(3).split(R_X, groups=sites)))
    close(js.cross_validate(R_X, R_Y, SIZES, folds=GroupKFold(3), groups=sites).scores, wanted, 1e-9)
    wanted = by_loop(R_X, R_Y, SIZES, splits_of(sites))
    for folds in "loo", 11, LeaveOneGroupOut():
        close(js.cross_validate(R_X, R_Y, SIZES, folds=folds, groups=sites).scores, wanted, 1e-9)
    with pytest.raises(ValueError, match="more than the 11 groups"):
        js.cross_validate(R_X, R_Y, SIZES, folds=12, groups=sites)
    with pytest.raises(ValueError, match="groups= goes with"):
        js.cross_validate(R_X, R_Y, SIZES, folds=LABELS, groups=sites)


def test_many_groups_equal_a_loop():
    labels = np.arange(200) % 150
    bases = [js.Natural(df=5), js.Fourier(3, 12), (js.BSpline(df=12), js.Smooth(0.1))]
    cv = js.cross_validate(R_X, R_Y, bases, folds=labels, weights=R_W)
    close(cv.scores, by_loop(R_X, R_Y, bases, splits_of(labels), R_W), 1e-9)
    assert cv.fold_scores.shape == (3, 150)


def test_many_groups_take_linear_memory_or_are_refused():
    x, y = noisy(5000)
    bases = [js.Natural(df=5)]
    wanted = js.cross_validate(x, y, bases, folds="loo").scores
    rows = np.arange(5000)
    tracemalloc.start()
    try:
        close(js.cross_validate(x, y, bases, folds=rows).scores, wanted, 1e-9)
        assert tracemalloc.get_traced_memory()[1] < 8 * 5000**2 / 4
    finally:
        tracemalloc.stop()
    for options in {"family": "binomial"}, {"knots_per_fold": True}:
        with pytest.raises(ValueError, match="limited to 1,000 folds"):
            js.cross_validate(x, y > 0, bases, folds=rows, **options)
    with pytest.raises(ValueError, match="limit of 1 GiB"):
        js.cross_validate(x, y, [js.BSpline(df=3000)], folds=rows)
    with pytest.raises(ValueError, match="limit of 10,000 splits"):
        js.cross_validate(x, y, bases, folds=ShuffleSplit(10_001))


def test_huber_scores_every_candidate_by_one_delta():
    x, y = noisy(200)
    y[::20] += 1000
    bases = [js.Polynomial(1), js.ISpline(df=6)]

    def scores(loss, bases):
        return js.cross_validate(x, y, bases, folds=LABELS, fitter=js.fit_gradient, loss=loss).scores

    both = scores("huber", bases)
    close(scores(js.Huber(), bases[1:]), both[1:], 1e-12)
    np.testing.assert_allclose(both, scores(js.Huber(1.345 * 0.3), bases), rtol=0.2)
    assert both[1] < both[0]


def test_a_partial_fitter_is_its_fitter(monkeypatch):
    wanted = js.cross_validate(R_X, R_Y, SIZES, folds=LABELS, weights=R_W).scores
    monkeypatch.delattr("jaxspline.selection.held_out._refit")
    fitter = partial(js.fit, weights=R_W, family="gamma")
    close(js.cross_validate(R_X, R_Y, SIZES, folds=LABELS, fitter=fitter, family="gaussian").scores, wanted)


def test_no_door_is_entered_again(monkeypatch):
    # Every door checks its rows, and this is the last step of that.
    check = Mock(side_effect=inputs.check_spread)
    monkeypatch.setattr(inputs, "check_spread", check)
    js.cross_validate(R_X, R_Y > 0, SIZES[:1], folds=LABELS, family="binomial", link="logit")
    js.cross_validate(R_X, R_Y, [js.BSpline(1, n_knots=1)], folds=LABELS, fitter=js.fit_knots, effort=1)
    assert check.call_count == 2


@pytest.mark.parametrize("decorate", [lambda function: function, wraps(js.fit)], ids=["plain", "wraps"])
def test_a_function_of_the_users_is_called(decorate):
    @decorate
    def clipped(x, y, basis, *, top, **options):
        return js.fit(x, np.minimum(y, top), basis, **options)

    cv = js.cross_validate(R_X, R_Y, SIZES, folds=LABELS, weights=R_W, fitter=partial(clipped, top=0.5))
    close(cv.scores, by_loop(R_X, R_Y, SIZES, splits_of(LABELS), R_W, fitter=clipped, top=0.5), 1e-9)
    assert (cv.scores > js.cross_validate(R_X, R_Y, SIZES, folds=LABELS, weights=R_W).scores).all()


def test_a_wrapper_takes_the_arguments_of_its_door():
    table = {"x": R_X, "g": np.array(["b", "a"] * 100), "y": R_Y}
    cases = {
        js.fit_knots: (R_X, R_Y, [js.BSpline(1, n_knots=1)]),
        js.fit_additive: (table, "y", [{"x": js.Term(js.Natural(df=4), by="g"), "g": js.Factor()}]),
    }
    for door, given in cases.items():
        wrapper = Mock(side_effect=door)
        cv = js.cross_validate(*given, folds=LABELS, fitter=wraps(door)(wrapper))
        close(cv.scores, js.cross_validate(*given, folds=LABELS, fitter=door).scores, 1e-9)
        assert wrapper.call_count == 6


def test_an_option_that_the_fitter_lacks_is_refused():
    with pytest.raises(TypeError, match="fit_knots has no option 'family'"):
        js.cross_validate(U, Y, SIZES, fitter=js.fit_knots, family="gamma")
    with pytest.raises(TypeError, match="fit_knots takes no penalty"):
        js.cross_validate(U, Y, SIZES, fitter=js.fit_knots, penalty=js.Smooth())


def vmapped_and_looped(monkeypatch, *given, **options):
    """Also the folds that were refitted after the vmapped solve, and how often that solve was traced."""
    looped = js.cross_validate(*given, **options)
    refit = Mock(side_effect=held_out._refit)
    solve = Mock(side_effect=core_folds.solve_model)
    monkeypatch.setattr("jaxspline.selection.batched._LEAST_WORK", 0)
    monkeypatch.setattr(held_out, "_refit", refit)
    monkeypatch.setattr(core_folds, "solve_model", solve)
    vmapped = js.cross_validate(*given, **options)
    close(vmapped.fold_scores, looped.fold_scores, 1e-6)
    close(vmapped.edf, looped.edf, 1e-5)
    return [list(call.args[-1]) for call in refit.call_args_list], solve.call_count


def test_sizes_of_a_family_share_one_vmapped_solve(monkeypatch):
    rng = np.random.default_rng(0)
    offset = rng.normal(0, 0.3, 200)
    y = rng.poisson(np.exp(1 + np.sin(R_X) + offset))
    # Some rows lie in the tails, and 17 folds need two blocks.
    bases = [js.Natural(df=df, boundary=np.quantile(R_X, [0.05, 0.95])) for df in (3, 5, 9)]
    options = {"family": "poisson", "weights": R_W, "offset": offset, "folds": 17}
    assert vmapped_and_looped(monkeypatch, R_X, y, bases, **options) == ([], 1)


def test_lam_and_shape_are_learned_in_each_vmapped_fold(monkeypatch):
    y = np.random.default_rng(0).gamma(5, np.exp(np.tanh(6 * U - 3)))
    bases = [(js.BSpline(df=df), js.Smooth()) for df in (7, 10)]
    options = {"family": "gamma", "shape": "increasing", "folds": KFold(3, shuffle=True, random_state=0)}
    assert vmapped_and_looped(monkeypatch, U, y, bases, **options) == ([], 1)


def test_a_vmapped_fold_that_fails_is_fitted_alone(monkeypatch):
    y = np.random.default_rng(0).integers(2, size=101)
    labels = np.where((U > 0.35) & (U < 0.65), 2, np.arange(101) % 2)
    basis = js.BSpline(1, knots=[0.4, 0.5, 0.6])
    refits, _ = vmapped_and_looped(monkeypatch, U, y, [basis], family="binomial", folds=labels)
    assert refits == [[2]]


@pytest.mark.parametrize("basis", [js.Step(knots=[0.2, 0.5]), js.BSpline(df=5, period=0.4)], ids=repr)
def test_blocks_hold_every_row_once_and_one_span_each(basis):
    spans = basis.place(U).frame().spans(0)
    index, is_real = sort_into_blocks(spans, U, most_blocks(len(U), int(spans.search.count) + 1))
    assert sorted(index[is_real]) == list(range(len(U)))
    with jax.enable_x64(True):
        wanted = spans([U]).sums(U, [U * Y], Y)
        rows = build(BlockedSpans, **vars(spans))([U[index]])
        found = rows.sums(U[index] * is_real, [(U * Y)[index] * is_real], Y[index] * is_real)
    close(np.hstack(found), np.hstack(wanted), 1e-12)


def unit_cases():
    for how in {"folds": 3}, {"by": "aic"}, {"by": "bic"}, {"by": "gcv"}, {"by": "loocv"}:
        for family in "gaussian", "gamma":
            yield pytest.param(how, family, ["x", "y", "weights"], id=f"{how}-{family}")
        for family, scaled in ("poisson", ["y", "weights"]), ("binomial", ["weights"]):
            yield pytest.param(how, family, ["x"], id=f"{how}-{family}")
            # More counts or trials are more evidence, which AIC and BIC rightly heed.
            if how.get("by") not in ("aic", "bic"):
                yield pytest.param(how, family, scaled, id=f"{how}-{family}-sizes")


@pytest.mark.filterwarnings("ignore::jaxspline.ResponseWarning")
@pytest.mark.parametrize(("how", "family", "scaled"), list(unit_cases()))
def test_the_choice_does_not_depend_on_units(how, family, scaled):
    rows = 16 if how.get("by") == "loocv" else 120
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, rows)
    eta = 8 * (x - 0.5) ** 2
    y = {
        "gaussian": rng.normal(eta, 0.1),
        "gamma": rng.gamma(50, np.exp(eta) / 50),
        "poisson": rng.poisson(20 * np.exp(eta)),
        "binomial": rng.binomial(100, 1 / (1 + np.exp(-eta))) / 100,
    }[family]
    data = {"x": x, "y": y, "weights": np.full(rows, 100.0 if family == "binomial" else 1.0)}
    door = js.select if "by" in how else js.cross_validate
    bases = [js.Natural(df=df) for df in (2, 5)]
    wanted = door(**data, candidates=bases, family=family, **how)
    assert wanted.best_index == 1
    for name in scaled:
        for unit in 1e-12, 1e12:
            chosen = door(**data | {name: unit * data[name]}, candidates=bases, family=family, **how)
            assert chosen.best_index == 1, (name, unit)
            compare = np.subtract if how.get("by") in ("aic", "bic") else np.divide
            np.testing.assert_allclose(compare(*chosen.scores), compare(*wanted.scores), rtol=1e-5)


def test_gcv_with_large_y_and_small_weights():
    chosen = js.select(R_X, 1e12 * R_Y, SIZES, by="gcv", weights=1e-24 * R_W)
    assert chosen.best_index == js.select(R_X, R_Y, SIZES, by="gcv", weights=R_W).best_index > 0


def test_anova_has_the_headings_of_r():
    x = np.arange(1, 9)
    y = np.array([1, 0, 3, 2, 5, 4, 8, 9])

    def lines(y, family):
        fits = [js.fit(x, y, js.Polynomial(degree), family=family) for degree in (1, 2)]
        return [" ".join(line.split()) for line in js.anova(*fits).summary().splitlines()]

    counts = lines(y, "poisson")
    assert counts[0] == "Resid. Df Resid. Dev Df Deviance Pr(>Chi)"
    close(np.array(counts[2].split(), float), [2, 5, 4.0484, 1, 0.24923, 0.6176], 1e-4)
    assert lines(y + 1, "gamma")[0] == "Resid. Df Resid. Dev Df Deviance F Pr(>F)"
    assert lines(y, "gaussian")[0] == "Res.Df RSS Df Sum of Sq F Pr(>F)"


def test_the_summary_of_a_quantile_fit_has_no_sums_of_squares():
    summary = js.fit_gradient(R_X, R_Y, js.ISpline(df=6), loss=js.Quantile(0.95)).summary()
    assert summary.endswith("Loss: Quantile(0.95)")
