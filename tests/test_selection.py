"""`cross_validate` and `select`, against plain loops of refits."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from common import R_W, R_X, R_Y, U, Y, close
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import jaxspline as js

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
        (js.fit_gradient, {"loss": "huber"}, 1e-5),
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
