"""`cross_validate` and `select`."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from ..core.covariance import unit_errors
from ..core.curve import follows_outside
from ..core.status import Status
from ..dispatch import cast, double_precision, to_host
from ..inputs import check_choice
from ..model.penalties import Lasso, default_penalty
from ..threads import one_blas_thread
from ..trees import replace
from .curves import residuals
from .fit import fit
from .progress import progress
from .selection import Selection, Tally
from .shared_pass import SharedPass
from .splits import MOST_PASSES, Partition, Round, Splits, check_passes, read_folds
from .study import Study

# Past this factor, sums of squares or normal equations have lost digits that only the rows can restore.
_MOST_LOSS = 1e5


@one_blas_thread
def cross_validate(
    x: Any,
    y: Any,
    candidates: Any,
    *,
    folds: Any = 10,
    groups: Any = None,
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
        groups: A label for each row or, for `fit_additive`, a column's name. A count of folds then keeps each
            group whole, "loo" leaves out a group at a time, and a splitter such as `GroupKFold` gets them.
        repeats: How many times to draw random folds.
        seed: For random folds.
        knots_per_fold: Place knots and boundary on each training set, as R does, and not on all rows.
        fitter: `fit`, `fit_gradient`, `fit_knots` or `fit_additive`, or a `functools.partial` of one.
        **options: For the fitter, such as `weights`, `shape` or `family`.

    Example:
        >>> from jaxspline import Polynomial
        >>> x = np.linspace(0, 1, 50)
        >>> cross_validate(x, x**2, [Polynomial(d) for d in (1, 2, 3)]).best.basis
        Polynomial(degree=2)
    """
    study = Study("cross_validate", x, y, candidates, fitter, options)
    folds = study.beside_rows("folds", folds)
    groups = study.beside_rows("groups", groups)
    rounds = read_folds(folds, groups, repeats, seed, study.rows.y, study.rows.kept)
    bases = study.placed_on(study.rows)
    if isinstance(folds, str) and groups is None:
        learns = any(_learns_lam(*candidate) for candidate in study.candidates)
        if _is_linear(study) and not knots_per_fold and not (learns and study.n <= MOST_PASSES):
            return _by_leverage(study, bases)
    return _by_folds(study, bases, rounds, repeats, knots_per_fold)


@one_blas_thread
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
        return _by_folds(study, bases, [Partition.of(np.arange(study.n), study.n)], 1, False)
    shared = SharedPass(study.rows, study.shareable(bases))
    scores, edf = np.full((2, len(study.candidates)), np.inf)
    fits = {}
    for index in progress(bases, "select"):
        fitted = study.attempt(index, study.fit, index, bases[index], study.rows, shared)
        if fitted is None:
            continue
        fits[index] = fitted
        edf[index] = fitted.edf
        if not fitted.saturated:
            scores[index] = _criterion(study, fitted, by)

    def chosen(index: int) -> Any:
        # A cheap fit is made again, so that its warnings reach the user.
        return study.fit(index, bases[index], study.rows, shared) if index in shared.bases else fits[index]

    return Selection.of(study, by.upper(), scores, edf, chosen)


def _criterion(study: Study, fitted: Any, by: str) -> float:
    if study.family == "gamma":
        # As in R, its likelihood counts a row `weight` times, which would let their units make the choice.
        loglik = fitted.scores.loglik / study.mean_weight
        fitted = replace(fitted, scores=fitted.scores._replace(loglik=loglik))
    return getattr(fitted, by)


def _by_folds(
    study: Study, bases: dict[int, Any], rounds: list[Round], repeats: int, knots_per_fold: bool
) -> Selection:
    results = []
    shared = None
    for round_ in progress(rounds, "folds") if len(rounds) > 1 else rounds:
        if knots_per_fold:
            results += _score_with_own_knots(study, round_)
        else:
            shared = SharedPass(study.rows, study.shareable(bases), round_.group, round_.groups)
            results.append(_score_round(study, bases, round_, shared))
    loss, edf, weight = (np.concatenate(part, axis=-1) for part in zip(*results, strict=True))
    tally = Tally(loss, weight, edf.mean(1), repeats)
    return Selection.of(
        study,
        "CV error",
        tally.scores(),
        tally.edf,
        lambda i: study.fit(i, bases[i], study.rows, shared),
        tally,
    )


def _score_with_own_knots(study: Study, round_: Round) -> Iterator[tuple[np.ndarray, ...]]:
    check_passes(round_.splits)
    for split in progress(range(round_.splits), "folds"):
        train, test = round_.masks(split)
        single = Splits.single(train, test)
        bases = study.placed_on(study.rows.where(train))
        shared = SharedPass(study.rows, study.shareable(bases), single.group, single.groups)
        yield _score_round(study, bases, single, shared)


def _score_round(
    study: Study, bases: dict[int, Any], round_: Round, shared: SharedPass
) -> tuple[np.ndarray, ...]:
    """The loss and the edf, by candidate and split, and the weight that each split tests on."""
    counts, weights = study.group_totals(round_.group, round_.groups)
    training_rows, _ = round_.totals(counts)
    _, test_weights = round_.totals(weights)
    loss, edf = np.full((2, len(study.candidates), round_.splits), np.inf)
    penalties = {
        index: study.candidates[index].penalty
        for index in shared.bases
        if _solves_from_sums(study, shared, index)
    }
    if len(penalties) < len(bases):
        check_passes(round_.splits)
    # Sums cannot resolve a nearly exact or nearly singular fit. Those are made again from the rows.
    floor = study.spread * test_weights.sum() / _MOST_LOSS
    unsolved = {index: np.arange(round_.splits) for index in bases}
    for index, result in shared.held_out(penalties, study.shape, round_, counts):
        solved = (result.condition < _MOST_LOSS) & (result.status == Status.OK)
        if result.loss[solved].sum() > floor:
            loss[index] = result.loss
            edf[index] = result.edf
            unsolved[index] = np.flatnonzero(~solved)
    pending = {index: splits for index, splits in unsolved.items() if len(splits)}
    check_passes(max(map(len, pending.values()), default=0))
    for index in progress(pending, "candidates") if pending else ():
        splits = pending[index]
        scored = study.attempt(index, study.refit_splits, index, bases[index], round_, splits)
        loss[index, splits], edf[index, splits] = (np.inf, np.inf) if scored is None else scored
    return np.where(edf < training_rows - 1e-6, loss, np.inf), edf, test_weights


def _solves_from_sums(study: Study, shared: SharedPass, index: int) -> bool:
    """False where a fit may have to refuse its rows, which only a refit can report."""
    follows = follows_outside(shared.bases[index], study.shape)
    return follows or not shared.has_rows_outside(index)


def _is_linear(study: Study) -> bool:
    lasso = any(isinstance(candidate.penalty, Lasso) for candidate in study.candidates)
    return study.is_least_squares and not study.shape and not lasso


def _learns_lam(basis: Any, penalty: Any) -> bool:
    penalty = default_penalty(basis, penalty)
    return penalty is not None and penalty.lam is None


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
