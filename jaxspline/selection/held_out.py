"""Held-out losses: the one place that decides how each candidate's folds are fitted.

Curves of a fixed size have their folds solved together: least squares from sums by group, and other families
by IRLS under `vmap`. Any other candidate, and any fold that this leaves in doubt, is fitted to its own rows.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.curve import Curve, follows_outside
from ..core.equations import Counts
from ..core.folds import HeldOut, counts_by_group
from ..core.status import Status
from ..dispatch import Array
from ..fitting.progress import progress
from ..inputs import Rows
from ..model.likelihoods import SATURATED
from .batched import batched_folds
from .problem import CVProblem, Failures, Placed, attempt, sort_outcomes
from .shared_pass import SharedPass
from .splits import GroupSplits, Splits, check_passes

# Past this factor, sums of squares or normal equations have lost digits that only the rows can restore.
_MOST_LOSS = 1e5


class FoldLosses(NamedTuple):
    """`loss` and `edf` have shape (candidates, folds), and `weight`, that of each test set, (folds,)."""

    loss: np.ndarray
    edf: np.ndarray
    weight: np.ndarray
    failures: Failures
    repeats: int = 1

    @classmethod
    def joined(cls, parts: Sequence["FoldLosses"], repeats: int = 1) -> "FoldLosses":
        """Each candidate keeps its first failure."""
        return cls(
            np.concatenate([part.loss for part in parts], axis=1),
            np.concatenate([part.edf for part in parts], axis=1),
            np.concatenate([part.weight for part in parts]),
            {index: error for part in reversed(parts) for index, error in part.failures.items()},
            repeats,
        )

    def scores(self) -> np.ndarray:
        return _infinite_for_nan(self.loss.sum(1) / self.weight.sum())

    def fold_scores(self) -> np.ndarray:
        is_tested = self.weight > 0
        return _infinite_for_nan(self.loss[:, is_tested] / self.weight[is_tested])

    def se(self) -> np.ndarray:
        weight = self.weight[self.weight > 0]
        # Repeats reuse the same rows, so they steady this estimate but do not shrink it.
        folds = len(weight) / self.repeats
        with np.errstate(invalid="ignore", over="ignore"):
            variance = (self.fold_scores() - self.scores()[:, None]) ** 2 @ weight / weight.sum()
        return _infinite_for_nan(np.sqrt(variance / max(folds - 1, 1)))


def _infinite_for_nan(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.inf, values)


def shared_pass(problem: CVProblem, placed: Placed, splits: Splits | None = None) -> SharedPass:
    """The sums of whichever candidates are least squares on fixed knots."""
    curves = problem.fixed_curves(placed) if problem.fitter.likelihood.is_quadratic else {}
    return SharedPass.of(problem.rows, problem.scorer.mean, curves, splits)


def score_with_own_knots(problem: CVProblem, splits: Splits) -> Iterator[FoldLosses]:
    """One split at a time, with the knots placed on its training rows."""
    check_passes(splits.splits)
    for split in progress(range(splits.splits), "folds"):
        train, test = splits.masks(split)
        single = GroupSplits.single(train, test)
        placed = problem.placed_on(problem.rows.where(train))
        yield score_splits(problem, placed, single, shared_pass(problem, placed, single))


def score_splits(problem: CVProblem, placed: Placed, splits: Splits, shared: SharedPass) -> FoldLosses:
    counts = counts_by_group(problem.rows.weights, splits.group, splits.groups)
    training_rows = splits.totals(counts.n)[0]
    test_weight = splits.totals(counts.weight)[1]
    loss = np.full((len(problem.candidates), splits.splits), np.inf)
    edf = np.full_like(loss, np.inf)

    pending = dict.fromkeys(placed.candidates, np.arange(splits.splits))
    for index, result, is_sound in _solve_together(problem, placed, splits, shared, counts):
        loss[index] = result.loss
        edf[index] = result.edf
        pending[index] = np.flatnonzero(~is_sound)
    pending = {index: unsolved for index, unsolved in pending.items() if len(unsolved)}

    check_passes(max(map(len, pending.values()), default=0))
    outcomes = {}
    for index in progress(pending, "candidates") if pending else ():
        outcomes[index] = attempt(_refit, problem, placed.candidates[index], splits, pending[index])
    refits, failures = sort_outcomes(outcomes)
    for index, unsolved in pending.items():
        loss[index, unsolved], edf[index, unsolved] = refits.get(index, (np.inf, np.inf))

    loss[edf >= training_rows - SATURATED] = np.inf
    return FoldLosses(loss, edf, test_weight, placed.failures | failures)


def _solve_together(
    problem: CVProblem, placed: Placed, splits: Splits, shared: SharedPass, counts: Counts
) -> Iterator[tuple[int, HeldOut, Array]]:
    """The candidates that allow it, each with its results and a mask of the splits that can be trusted."""
    rows = problem.rows
    curves = problem.fixed_curves(placed)
    curves = {index: curve for index, curve in curves.items() if _follows_every_row(curve, rows)}
    is_least_squares = problem.fitter.likelihood.is_quadratic
    if not is_least_squares or len(curves) < len(placed.candidates):
        check_passes(splits.splits)
    if is_least_squares:
        results = shared.held_out(curves, splits, counts.n)
        # Sums cannot resolve the errors of a nearly exact fit.
        least_loss = problem.scorer.variance * splits.totals(counts.weight)[1].sum() / _MOST_LOSS
    else:
        results = batched_folds(rows, curves, splits, counts)
        least_loss = 0.0
    for index, result in results:
        is_sound = (result.condition < _MOST_LOSS) & (result.status == int(Status.OK))
        if result.loss[is_sound].sum() > least_loss:
            yield index, result, is_sound


def _follows_every_row(curve: Curve, rows: Rows) -> bool:
    """False where a fit may have to refuse its rows, which only a fit of its own can report."""
    if follows_outside(curve.basis, curve.shape):
        return True
    low, high = np.asarray(curve.basis.boundary)
    return bool(low <= rows.extent[0] and rows.extent[1] <= high)


def _refit(problem: CVProblem, candidate: Any, splits: Splits, chosen: np.ndarray) -> np.ndarray:
    """The held-out loss and the edf, of shape (2, chosen), from a fit to each of these training sets."""
    rows = problem.rows
    step = problem.fitter.fits_together
    results = []
    for start in range(0, len(chosen), step):
        masks = [splits.masks(split) for split in chosen[start : start + step]]
        fits = problem.fitter.fit_each([rows.where(train) for train, _ in masks], candidate)
        for fitted, (_, test) in zip(fits, masks, strict=True):
            results.append((problem.scorer.total(fitted, rows.where(test)), fitted.edf))
    return np.transpose(results)
