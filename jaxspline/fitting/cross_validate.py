"""`cross_validate` and `select`."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ..dispatch import cast, double_precision, to_host
from ..inputs import check_choice
from ..solvers.moments import takes_rows_outside
from ..solvers.penalties import Lasso
from .closed_form import REFINE_PAST, residuals
from .errors import unit_errors
from .fit import default_penalty, fit
from .progress import progress
from .selection import Selection, Tally
from .shared_pass import SharedPass
from .splits import Round, read_folds
from .study import Study

# Leaving out one row at a time by refitting costs n fits a candidate.
MOST_REFITS = 1000


def cross_validate(
    x: Any,
    y: Any,
    candidates: Any,
    *,
    folds: Any = 10,
    repeats: int = 1,
    seed: int = 0,
    knots_per_fold: bool = False,
    fitter: Callable[..., Any] = fit,
    **options: Any,
) -> Selection:
    """Score candidates by their error on held-out rows.

    For least squares, the rows are read once and the solves are vmapped over folds and candidates. Whatever
    is learned from y, such as lam or free knots, is learned inside each fold.

    Args:
        x: As the fitter takes it.
        y: The response.
        candidates: Bases, or `(basis, penalty)` pairs. For `fit_additive`, dicts of terms.
        folds: A count, "loo", a label for each row, a scikit-learn splitter, or (train, test) index pairs.
        repeats: How many times to draw random folds.
        seed: For random folds.
        knots_per_fold: Place knots and boundary on each training set, as R does, and not on all rows.
        fitter: `fit`, `fit_gradient`, `fit_knots` or `fit_additive`.
        **options: For the fitter, such as `weights`, `shape` or `family`.

    Example:
        >>> from jaxspline import Polynomial
        >>> x = np.linspace(0, 1, 50)
        >>> cross_validate(x, x**2, [Polynomial(d) for d in (1, 2, 3)]).best.basis
        Polynomial(degree=2)
    """
    study = Study("cross_validate", x, y, candidates, fitter, options)
    bases = study.placed_on(study.rows)
    if isinstance(folds, str) and folds == "loo" and repeats == 1:
        learns = (_learns_lam(*candidate) for candidate in study.candidates)
        if _is_linear(study) and not knots_per_fold and not (study.n <= MOST_REFITS and any(learns)):
            return _by_leverage(study, bases)
        _check_refits(study)
    rounds = read_folds(folds, repeats, seed, study.rows.y, study.rows.kept)
    return _by_folds(study, bases, rounds, repeats, knots_per_fold)


def select(
    x: Any,
    y: Any,
    candidates: Any,
    *,
    by: Literal["aic", "bic", "gcv", "loocv"] = "bic",
    fitter: Callable[..., Any] = fit,
    **options: Any,
) -> Selection:
    """Score candidates by one fit each to all the rows. The arguments are those of `cross_validate`.

    "loocv" comes from the leverages, at the lam that all the rows choose.

    Example:
        >>> from jaxspline import Polynomial
        >>> x = np.linspace(0, 1, 50)
        >>> select(x, x**2, [Polynomial(d) for d in (1, 2, 3)], by="aic").best_index
        1
    """
    check_choice("by", by, ("aic", "bic", "gcv", "loocv"))
    study = Study("select", x, y, candidates, fitter, options)
    bases = study.placed_on(study.rows)
    if by == "loocv" and _is_linear(study):
        return _by_leverage(study, bases)
    if by == "loocv":
        _check_refits(study)
        return _by_folds(study, bases, [Round.partition(np.arange(study.n), study.n)], 1, False)
    shared, (scores, edf) = (
        SharedPass(study.rows, study.shareable(bases)),
        np.full((2, len(study.candidates)), np.inf),
    )
    fits = {}
    for index in progress(bases, "select"):
        if fitted := study.attempt(index, study.fit, index, bases[index], study.rows, shared):
            fits[index], scores[index], edf[index] = (
                fitted,
                np.inf if fitted.saturated else getattr(fitted, by),
                fitted.edf,
            )

    def chosen(index: int) -> Any:
        # A cheap fit is made again, so that its warnings reach the user.
        return study.fit(index, bases[index], study.rows, shared) if index in shared.bases else fits[index]

    return Selection.of(study, by.upper(), scores, edf, chosen)


def _by_folds(
    study: Study, bases: dict[int, Any], rounds: list[Round], repeats: int, knots_per_fold: bool
) -> Selection:
    if knots_per_fold:
        rounds = [single for round_ in rounds for single in round_.one_by_one()]
    results, shared = [], None
    for round_ in progress(rounds, "folds") if len(rounds) > 1 else rounds:
        placed = study.placed_on(study.rows.where(round_.train[0][round_.group])) if knots_per_fold else bases
        shared = SharedPass(study.rows, study.shareable(placed), round_.group, round_.train.shape[1])
        results.append(_score_round(study, placed, round_, shared))
    loss, edf, weight = (np.concatenate(part, axis=-1) for part in zip(*results, strict=True))
    tally, shared = Tally(loss, weight, edf.mean(1), repeats), None if knots_per_fold else shared
    return Selection.of(
        study,
        "CV error",
        tally.scores(),
        tally.edf,
        lambda i: study.fit(i, bases[i], study.rows, shared),
        tally,
    )


def _score_round(
    study: Study, bases: dict[int, Any], round_: Round, shared: SharedPass
) -> tuple[np.ndarray, ...]:
    """The loss and the edf, by candidate and split, and the weight that each split tests on."""
    counts, weights = study.group_totals(round_.group, round_.train.shape[1])
    (loss, edf), pending = np.full((2, len(study.candidates), len(round_.train)), np.inf), dict(bases)
    penalties = {
        index: study.candidates[index].penalty
        for index in shared.bases
        if _solves_from_sums(study, shared, index)
    }
    floor = study.spread() * (round_.test @ weights).sum() / REFINE_PAST
    for index, result in shared.held_out(penalties, study.shape, round_, counts):
        # Sums cannot resolve a nearly exact or nearly singular fit. Those are made again from the rows.
        if result.loss.sum() > floor and (result.condition < REFINE_PAST).all() and result.converged.all():
            loss[index], edf[index] = result.loss, result.edf
            del pending[index]
    for index in progress(pending, "candidates") if pending else ():
        if scored := study.attempt(index, study.refit_splits, index, pending[index], round_):
            loss[index], edf[index] = scored
    return np.where(edf < round_.train @ counts - 1e-6, loss, np.inf), edf, round_.test @ weights


def _solves_from_sums(study: Study, shared: SharedPass, index: int) -> bool:
    """False where a fit may have to refuse its rows, which only a refit can report."""
    follows = takes_rows_outside(shared.bases[index]) and "nonnegative" not in study.shape
    return follows or not shared.has_rows_outside(index)


def _is_linear(study: Study) -> bool:
    lasso = any(isinstance(candidate.penalty, Lasso) for candidate in study.candidates)
    return study.is_least_squares and not study.shape and not lasso


def _learns_lam(basis: Any, penalty: Any) -> bool:
    penalty = default_penalty(basis, penalty)
    return penalty is not None and penalty.lam is None


def _check_refits(study: Study) -> None:
    if study.n > MOST_REFITS:
        raise ValueError(
            f"Leave-one-out has no shortcut for these fits, and refitting is limited to {MOST_REFITS:,} "
            f"rows; there are {study.n:,}. Use cross_validate with folds=10."
        )


def _by_leverage(study: Study, bases: dict[int, Any]) -> Selection:
    rows, shared = study.rows, SharedPass(study.rows, study.shareable(bases))
    weights = np.ones(study.n) if rows.weights is None else np.asarray(rows.weights, float)
    loss, edf = np.full((len(study.candidates), study.n), np.inf), np.full(len(study.candidates), np.inf)

    def score(index: int) -> None:
        fitted = study.fit(index, bases[index], rows, shared)
        edf[index] = fitted.edf
        if fitted.df_resid < 1 + 1e-6:
            return
        with double_precision():
            unit = to_host(
                fitted.basis.follow(unit_errors, (cast(rows.x, float),), (fitted.errors,), order=0)
            )
        spare = 1 - weights * np.where(weights > 0, unit, 0) ** 2
        found = weights * (to_host(residuals(rows, fitted.spline)) / np.maximum(spare, 1e-9)) ** 2
        # At leverage 1 the shortcut is 0 / 0, so those few rows are really left out.
        for row in np.flatnonzero(spare < 1e-4):
            alone = np.arange(study.n) == row
            others = rows.where(~alone)
            refit = fit(others.x, others.y, fitted.basis, penalty=fitted.penalty, weights=others.weights)
            found[row] = study.loss(refit, rows.where(alone))
        loss[index] = found

    for index in progress(bases, "candidates"):
        study.attempt(index, score, index)
    tally = Tally(loss, weights, edf)
    return Selection.of(
        study, "LOO error", tally.scores(), edf, lambda i: study.fit(i, bases[i], rows, shared), tally
    )
