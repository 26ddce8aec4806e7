"""What a front door carries, so that it can be asked for many fits without checking its rows again."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ..core.curve import Curve
from ..core.equations import RowSums
from ..dispatch import cast
from ..inputs import Rows
from ..model.likelihoods import AbstractLikelihood, read_family
from ..model.losses import Loss

Candidate = TypeVar("Candidate")
FitterClass = TypeVar("FitterClass", bound="type[AbstractFitter]")


@dataclass(frozen=True, eq=False)
class AbstractFitter(ABC, Generic[Candidate]):
    """The steps of a front door, one by one, for the call `function(x, y, candidate, **options)`.

    Attributes:
        fits_together: How many sets of rows it is worth handing to `fit_each` at once.
    """

    function: Callable[..., Any]
    x: Any
    y: Any
    options: Mapping[str, Any]

    fits_together: ClassVar[int] = 1

    @cached_property
    def likelihood(self) -> AbstractLikelihood:
        return read_family(self.options.get("family", "gaussian"), self.options.get("link"))

    @property
    def loss(self) -> Loss | None:
        """What a fit minimises, if that is not its deviance."""
        return None

    @abstractmethod
    def read(self, candidate: Any) -> Candidate:
        """Check a candidate as the user wrote it."""

    @abstractmethod
    def check_rows(self, candidates: Sequence[Candidate]) -> Rows:
        """The rows that all these candidates are fitted to."""

    @abstractmethod
    def placer(self, rows: Rows) -> Callable[[Candidate], Candidate]:
        """A function that gives a candidate the knots that x alone decides. x is sorted at most once."""

    @abstractmethod
    def fit(self, rows: Rows, candidate: Candidate, sums: RowSums | None = None) -> Any:
        """`sums` are those of the `fixed_curve` on these rows, if they have been found."""

    @abstractmethod
    def call(self, rows: Rows, candidate: Candidate) -> Any:
        """The same fit, by way of `function`."""

    @abstractmethod
    def describe(self, candidate: Candidate) -> str: ...

    def fit_each(self, row_sets: Sequence[Rows], candidate: Candidate) -> list[Any]:
        return [self.fit(rows, candidate) for rows in row_sets]

    def fixed_curve(self, candidate: Candidate) -> Curve | None:
        """The curve whose solution is a placed candidate's fit on any rows, if there is one."""
        return None

    def is_linear(self, candidate: Candidate) -> bool:
        """Whether the candidate is a `Curve` whose fit, at a given lam, is a linear function of y."""
        return False

    def size(self, candidate: Candidate) -> int:
        """Of two candidates that tie, the one of less size is the simpler."""
        return 0

    def named_columns(self, rows: Rows) -> dict[str, Any]:
        """The columns that were read from a table, as they were given."""
        return {}

    def row_labels(self, labels: Any) -> Any:
        """An argument that holds a label for each row or, if x is a table, may name a column."""
        return labels

    def predictors(self, rows: Rows) -> Any:
        """The rows' x, as the result of `fit` predicts at it."""
        return cast(rows.x, float)

    def given_predictors(self, rows: Rows) -> Any:
        """The same, as a user would give it to `function`."""
        return cast(rows.x, float)

    def options_for(self, rows: Rows) -> dict[str, Any]:
        """The options, with those that hold a value for each row cut down to these rows."""
        own = {name: value for name, value in self.options.items() if name not in _READ_ONCE}
        by_row = {"weights": rows.weights, "offset": rows.offset}
        return own | {name: value for name, value in by_row.items() if value is not None}


# These options end up in the checked rows, or in the candidates.
_READ_ONCE = ("weights", "offset", "missing", "penalty")


class Carried(NamedTuple):
    """A door's `fitter` attribute. `functools.wraps` copies it to a wrapper, which `door` then is not."""

    door: Callable[..., Any]
    fitter: type[AbstractFitter]
    keywords: frozenset[str]

    def check(self, options: Mapping[str, Any]) -> None:
        unknown = options.keys() - self.keywords - set(_READ_ONCE)
        if unknown:
            raise TypeError(
                f"{self.door.__name__} has no option {min(unknown)!r}. "
                f"Its options are {', '.join(sorted(self.keywords))}."
            )


def carried_by(door: Callable[..., Any]) -> Callable[[FitterClass], FitterClass]:
    """A decorator for the class that holds this door's steps."""
    parameters = inspect.signature(door).parameters.values()
    keywords = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)

    def attach(fitter: FitterClass) -> FitterClass:
        vars(door)["fitter"] = Carried(door, fitter, keywords)
        return fitter

    return attach


def without_partials(
    function: Callable[..., Any], options: Mapping[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function inside, and the options that it would get."""
    merged = dict(options)
    while isinstance(function, partial) and not function.args:
        merged = function.keywords | merged
        function = function.func
    return function, merged
