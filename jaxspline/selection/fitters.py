"""From the function that a user names as `fitter` to the steps that fit with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.equations import RowSums
from ..fitting.fit import CurveFitter
from ..fitting.fitter import AbstractFitter, Candidate, Carried, without_partials
from ..inputs import Rows
from ..model.losses import Loss, read_loss


def read_fitter(function: Callable[..., Any], x: Any, y: Any, options: Mapping[str, Any]) -> AbstractFitter:
    """A `functools.partial` only fixes options, so it is seen through. A wrapper may do anything, so it is
    called, with the arguments of the door that it wraps or else with those of `fit`."""
    if not callable(function):
        raise TypeError(f"fitter must be a function, such as fit or fit_additive; got {function!r:.80}.")
    function, options = without_partials(function, options)
    carried = getattr(function, "fitter", None)
    if not isinstance(carried, Carried):
        return OwnFunction(function, x, y, options, CurveFitter(function, x, y, options))
    fitter = carried.fitter(function, x, y, options)
    if carried.door is not function:
        return OwnFunction(function, x, y, options, fitter)
    carried.check(options)
    return fitter


@dataclass(frozen=True, eq=False)
class OwnFunction(AbstractFitter[Candidate]):
    """A user's function. It takes the arguments of `like`, and nothing is assumed of what it does."""

    like: AbstractFitter[Candidate]

    @property
    def loss(self) -> Loss | None:
        loss = self.options.get("loss")
        return None if loss is None else read_loss(loss)

    def read(self, candidate: Any) -> Candidate:
        return self.like.read(candidate)

    def check_rows(self, candidates: Sequence[Candidate]) -> Rows:
        return self.like.check_rows(candidates)

    def placer(self, rows: Rows) -> Callable[[Candidate], Candidate]:
        return self.like.placer(rows)

    def fit(self, rows: Rows, candidate: Candidate, sums: RowSums | None = None) -> Any:
        return self.call(rows, candidate)

    def call(self, rows: Rows, candidate: Candidate) -> Any:
        return self.like.call(rows, candidate)

    def predictors(self, rows: Rows) -> Any:
        return self.like.given_predictors(rows)

    def describe(self, candidate: Candidate) -> str:
        return self.like.describe(candidate)

    def size(self, candidate: Candidate) -> int:
        return self.like.size(candidate)

    def named_columns(self, rows: Rows) -> dict[str, Any]:
        return self.like.named_columns(rows)

    def row_labels(self, labels: Any) -> Any:
        return self.like.row_labels(labels)
