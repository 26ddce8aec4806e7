"""The result of comparing candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..exceptions import UndefinedStatistic
from .study import Study
from .summary import Text, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Scores that differ by less than this share are tied.
_TIE = 1e-10


class Tally(NamedTuple):
    """Held-out results: `loss` has shape (candidates, folds), `weight` (folds,), and `edf` (candidates,)."""

    loss: np.ndarray
    weight: np.ndarray
    edf: np.ndarray
    repeats: int = 1

    def scores(self) -> np.ndarray:
        return np.nan_to_num(self.loss.sum(1) / self.weight.sum(), nan=np.inf, posinf=np.inf)

    def fold_scores(self) -> np.ndarray:
        return np.nan_to_num(
            self.loss[:, self.weight > 0] / self.weight[self.weight > 0], nan=np.inf, posinf=np.inf
        )

    def se(self) -> np.ndarray:
        # Repeats reuse the same rows, so they steady this estimate but do not shrink it.
        weight, folds = self.weight[self.weight > 0], (self.weight > 0).sum() / self.repeats
        with np.errstate(invalid="ignore", over="ignore"):
            variance = (self.fold_scores() - self.scores()[:, None]) ** 2 @ weight / weight.sum()
        return np.nan_to_num(np.sqrt(variance / max(folds - 1, 1)), nan=np.inf, posinf=np.inf)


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
    _tally: Tally | None = None
    _one_se: tuple[int, Any] | None = None

    @classmethod
    def of(
        cls,
        study: Study,
        criterion: str,
        scores: np.ndarray,
        edf: np.ndarray,
        refit: Callable[[int], Any],
        tally: Tally | None = None,
    ) -> "Selection":
        study.report_failures()
        if not np.isfinite(scores).any():
            raise ValueError(
                f"No candidate has a finite score: {study.n} rows are too few for any. Add a smaller one."
            )
        sizes = [getattr(candidate.basis, "df", 0) or 0 for candidate in study.candidates]

        def simplest(within: float) -> int:
            return int(
                min(np.flatnonzero(scores <= within), key=lambda i: (edf[i].round(6), sizes[i], scores[i]))
            )

        margin = _margin(study, criterion, scores.min())
        index = simplest(scores.min() + margin)
        best = refit(index)
        one_se = None
        if tally is not None:
            simple = simplest(scores[index] + tally.se()[index] + margin)
            one_se = simple, best if simple == index else refit(simple)
        return cls(criterion, study.names, scores, edf, index, best, tally, one_se)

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
        return self._tally is not None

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

    def _folds(self) -> tuple[Tally, tuple[int, Any]]:
        if self._tally is None or self._one_se is None:
            raise UndefinedStatistic(
                f'{self.criterion} has no folds, and so no standard error. Use by="loocv" or cross_validate.'
            )
        return self._tally, self._one_se


def _margin(study: Study, criterion: str, least: float) -> float:
    """How far above the least score another ties with it, whatever the units of y and the weights."""
    if criterion in ("AIC", "BIC"):
        # They hold n log(RSS), so units shift them and do not scale them.
        return _TIE * study.n
    if criterion == "GCV":
        return _TIE * least + study.rounding * study.mean_weight
    return _TIE * abs(least) + study.rounding
