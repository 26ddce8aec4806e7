"""The result of comparing candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..exceptions import CandidateWarning, UndefinedStatistic, warn
from ..fitting.summary import Text, table
from .held_out import FoldLosses
from .problem import CVProblem, Failures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Scores that differ by less than this share are tied.
_TIE = 1e-10
# Two edf that agree to this many decimals are equal.
_EDF_DIGITS = 6


@dataclass(frozen=True, repr=False)
class Selection:
    """Scores for a list of candidates, lower being better, and the fits that they favour.

    A candidate that leaves no residual, or that cannot be fitted, scores infinity. Ties go to the simplest.

    Attributes:
        criterion: What the scores are.
        names: Each candidate, as text.
        scores: For cross-validation, the weighted mean held-out squared error, deviance or loss.
        edf: Each candidate's effective degrees of freedom; for k folds, the mean over them.
        best: The candidate at `best_index`, fitted to all the rows.
    """

    criterion: str
    names: list[str]
    scores: np.ndarray
    edf: np.ndarray
    best_index: int
    best: Any
    _losses: FoldLosses | None = None
    _one_se: tuple[int, Any] | None = None

    @classmethod
    def of(
        cls,
        problem: CVProblem,
        criterion: str,
        scores: np.ndarray,
        edf: np.ndarray,
        failures: Failures,
        refit: Callable[[int], Any],
        losses: FoldLosses | None = None,
    ) -> "Selection":
        """`refit` fits the candidate of an index to all the rows."""
        _report(failures, len(scores))
        if not np.isfinite(scores).any():
            raise ValueError(
                f"No candidate has a finite score: {problem.n} rows are too few for any. Add a smaller one."
            )
        sizes = [problem.fitter.size(candidate) for candidate in problem.candidates]
        simplest_first = np.lexsort(np.array([scores, sizes, edf.round(_EDF_DIGITS)]))

        def simplest(within: float) -> int:
            return int(simplest_first[np.argmax(scores[simplest_first] <= within)])

        margin = _margin(problem, criterion, scores.min())
        index = simplest(scores.min() + margin)
        best = refit(index)
        one_se = None
        if losses is not None:
            simple = simplest(scores[index] + losses.se()[index] + margin)
            one_se = simple, best if simple == index else refit(simple)
        names = [problem.fitter.describe(candidate) for candidate in problem.candidates]
        return cls(criterion, names, scores, edf, index, best, losses, one_se)

    @classmethod
    def of_folds(
        cls, problem: CVProblem, criterion: str, losses: FoldLosses, refit: Callable[[int], Any]
    ) -> "Selection":
        return cls.of(problem, criterion, losses.scores(), losses.edf.mean(1), losses.failures, refit, losses)

    @property
    def se(self) -> np.ndarray:
        """The standard error of each score, from its spread over the folds."""
        return self._folds()[0].se()

    @property
    def fold_scores(self) -> np.ndarray:
        """Shape (candidates, folds)."""
        return self._folds()[0].fold_scores()

    @property
    def one_se_index(self) -> int:
        """The candidate of least edf whose score is within one standard error of the best."""
        return self._folds()[1][0]

    @property
    def one_se(self) -> Any:
        """That candidate, fitted to all the rows."""
        return self._folds()[1][1]

    @property
    def has_errors(self) -> bool:
        return self._losses is not None

    def summary(self) -> Text:
        """A table of the scores."""
        marks = {self.one_se_index: "one se"} if self.has_errors else {}
        marks[self.best_index] = "best"
        errors = {"Std. Error": self.se} if self.has_errors else {}
        columns = {"Candidate": self.names, "edf": self.edf.round(2), self.criterion: self.scores, **errors}
        columns[""] = [marks.get(index, "") for index in range(len(self.names))]
        return Text(table(list(columns), zip(*columns.values(), strict=True)))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the scores against edf, with their error bars."""
        from ..plotting import plot_selection

        return plot_selection(self, ax)

    def __repr__(self) -> str:
        return self.summary()

    def _folds(self) -> tuple[FoldLosses, tuple[int, Any]]:
        if self._losses is None or self._one_se is None:
            raise UndefinedStatistic(
                f'{self.criterion} has no folds, and so no standard error. Use by="loocv" or cross_validate.'
            )
        return self._losses, self._one_se


def _report(failures: Failures, candidates: int) -> None:
    if len(failures) == candidates:
        raise failures[0]
    for index, error in sorted(failures.items()):
        warn(f"Candidate {index} could not be fitted, so its score is infinite. {error}", CandidateWarning)


def _margin(problem: CVProblem, criterion: str, least: float) -> float:
    """How far above the least score another ties with it, whatever the units of y and the weights."""
    if criterion in ("AIC", "BIC"):
        # They hold n log(RSS), so units shift them and do not scale them.
        return _TIE * problem.n
    if criterion == "GCV":
        return _TIE * least + problem.scorer.rounding * problem.mean_weight
    return _TIE * abs(least) + problem.scorer.rounding
