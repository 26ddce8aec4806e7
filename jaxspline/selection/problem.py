"""A comparison of candidates on one data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from ..bases import Basis
from ..columns import check_aligned
from ..core.curve import Curve
from ..core.equations import Counts
from ..core.folds import counts_by_group
from ..exceptions import suppress_warnings
from ..fitting.fitter import AbstractFitter, Candidate
from ..inputs import Rows, refuse_tracers
from .fitters import read_fitter
from .scoring import Scorer

P = ParamSpec("P")
T = TypeVar("T")

# Why each candidate that could not be fitted failed, by its index.
Failures: TypeAlias = dict[int, Exception]


class Placed(NamedTuple):
    """The candidates that could be placed, by their index."""

    candidates: dict[int, Any]
    failures: Failures


@dataclass(frozen=True, eq=False)
class CVProblem(Generic[Candidate]):
    """Checked candidates, their checked rows, and the fitter that they are for."""

    fitter: AbstractFitter[Candidate]
    candidates: list[Candidate]
    rows: Rows

    @classmethod
    def of(
        cls,
        door: str,
        x: Any,
        y: Any,
        candidates: Any,
        function: Callable[..., Any],
        options: Mapping[str, Any],
    ) -> "CVProblem":
        fitter = read_fitter(function, x, y, options)
        by_row = [fitter.options.get(name) for name in ("weights", "offset")]
        refuse_tracers(door, "estimate under vmap, with folds as weights", x, y, *by_row)
        listed = [] if isinstance(candidates, Basis | dict) else list(candidates)
        if not listed:
            raise ValueError(
                "candidates must be a list of bases or of (basis, penalty) pairs, with at least one."
            )
        checked = [fitter.read(candidate) for candidate in listed]
        return cls(fitter, checked, fitter.check_rows(checked))

    @property
    def n(self) -> int:
        return len(self.rows.y)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.fitter, self.rows)

    @cached_property
    def counts(self) -> Counts:
        """Of all the rows."""
        if self.rows.weights is None:
            return Counts.unweighted(np.asarray(self.n, float))
        by_group = counts_by_group(self.rows.weights, np.zeros(self.n, np.int32), 1)
        return Counts(*(total[0] for total in by_group))

    @property
    def mean_weight(self) -> float:
        """Over the rows that count."""
        return float(self.counts.weight / self.counts.n)

    def check_in_order(self, **arguments: Any) -> None:
        """Refuse arguments with a value for each row, if their index shows another order than the data's."""
        fitter = self.fitter
        by_row = {name: fitter.options.get(name) for name in ("weights", "offset")}
        check_aligned(x=fitter.x, y=fitter.y, **by_row, **fitter.named_columns(self.rows), **arguments)

    def placed_on(self, rows: Rows) -> Placed:
        """Each candidate with the knots that x alone decides."""
        place = self.fitter.placer(rows)
        outcomes = {index: attempt(place, candidate) for index, candidate in enumerate(self.candidates)}
        return Placed(*sort_outcomes(outcomes))

    def fixed_curves(self, placed: Placed) -> dict[int, Curve]:
        """The candidates whose folds can be solved together, from sums over the rows."""
        with np.errstate(over="ignore"):
            if self.counts.is_stiff:
                return {}
        curves = {index: self.fitter.fixed_curve(each) for index, each in placed.candidates.items()}
        return {index: curve for index, curve in curves.items() if curve is not None}


def attempt(function: Callable[P, T], *args: P.args, **options: P.kwargs) -> T | Exception:
    """The result of a trial fit, or what stopped it. One candidate never stops the others."""
    try:
        with suppress_warnings():
            return function(*args, **options)
    except (ValueError, FloatingPointError) as error:
        return error


def sort_outcomes(outcomes: Mapping[int, T | Exception]) -> tuple[dict[int, T], Failures]:
    results = {index: each for index, each in outcomes.items() if not isinstance(each, Exception)}
    failures = {index: each for index, each in outcomes.items() if isinstance(each, Exception)}
    return results, failures
