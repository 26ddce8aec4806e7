"""A comparison of candidates on one data set: the checked rows, and how to fit and score on some of them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from ..bases import Basis
from ..bases._sample import Sample
from ..dispatch import Array, bucket, double_precision, is_jax, jitted, namespace
from ..exceptions import CandidateWarning, trial_fits, warn
from ..inputs import Rows, check_choice, check_rows, refuse_tracers
from ..solvers.families import FAMILIES
from ..solvers.shapes import read_shape
from ..trees import replace
from .closed_form import fit_rows, sample_of
from .fit import fit, read_model, without_offset
from .shared_pass import Candidate, SharedPass
from .splits import Round

T = TypeVar("T")


def progress(items: Iterable[T], what: str) -> Iterable[T]:
    """A bar that shows only on a terminal, and only once a run has taken a second."""
    return tqdm(items, desc=what, delay=1, disable=None, leave=False)


class Study:
    """Candidates that cannot be fitted are noted in `failures`, and never stop the others."""

    def __init__(
        self, door: str, x: Any, y: Any, candidates: Any, fitter: Callable[..., Any], options: dict[str, Any]
    ) -> None:
        self.fitter, self.options = fitter, dict(options)
        self.family = options.get("family", "gaussian")
        self.shape, self.failures = read_shape(options.get("shape")), {}
        check_choice("family", self.family, FAMILIES)
        weights, offset, missing, penalty = (
            self.options.pop(name, None) for name in ("weights", "offset", "missing", "penalty")
        )
        refuse_tracers(door, "least_squares under vmap, with folds as weights", x, y, weights, offset)
        if isinstance(candidates, Basis | dict) or not (candidates := list(candidates)):
            raise ValueError(
                "candidates must be a list of bases or of (basis, penalty) pairs, with at least one."
            )
        pairs = [
            item if isinstance(item, tuple | list) and len(item) == 2 else (item, penalty)
            for item in candidates
        ]
        self.candidates = [Candidate(*read_model(*pair, None, door, "least_squares")[:2]) for pair in pairs]
        self.rows = check_rows(x, y, weights, offset, missing or "raise")
        # Least squares by `fit` is the case that needs only moments.
        self.is_least_squares = (
            fitter is fit and self.family == "gaussian" and self.options.keys() <= {"family", "shape"}
        )
        if self.is_least_squares:
            self.rows = without_offset(self.rows)

    @property
    def n(self) -> int:
        return len(self.rows.y)

    def placed_on(self, rows: Rows) -> dict[int, Any]:
        """Each basis with the knots that x alone decides."""
        sample = sample_of(rows)
        attempts = (
            (index, self.attempt(index, self._place, each.basis, sample))
            for index, each in enumerate(self.candidates)
        )
        return {index: basis for index, basis in attempts if basis is not None}

    def _place(self, basis: Basis, sample: Sample) -> Basis:
        return basis.place_on(sample) if self.has_fixed_knots(basis) else basis

    def has_fixed_knots(self, basis: Basis) -> bool:
        moves_knots = self.options.get("free_knots") or getattr(self.fitter, "__name__", "") == "fit_knots"
        return basis.df is not None and getattr(basis, "spacing", "") != "all" and not moves_knots

    def shareable(self, bases: dict[int, Any]) -> dict[int, Basis]:
        return {
            index: basis
            for index, basis in bases.items()
            if self.is_least_squares and self.has_fixed_knots(basis)
        }

    def fit(self, index: int, basis: Any, rows: Rows, shared: SharedPass | None = None) -> Any:
        penalty = self.candidates[index].penalty
        if shared is not None and (moments := shared.moments(index)) is not None:
            return fit_rows(rows, basis, penalty, self.shape, moments)
        given = {"weights": rows.weights, "offset": rows.offset, "penalty": penalty}
        fitted = self.fitter(
            rows.x, rows.y, basis, **{k: v for k, v in given.items() if v is not None}, **self.options
        )
        return replace(fitted, labels=rows.labels)

    def refit_splits(self, index: int, basis: Any, round_: Round) -> tuple[Any, Any]:
        """The held-out loss and the edf of each split, from a fit to each training set."""
        results = []
        for train, test in round_.masks():
            fitted = self.fit(index, basis, self.rows.where(train))
            results.append((self.loss(fitted, self.rows.where(test)), fitted.edf))
        loss, edf = zip(*results, strict=True)
        return loss, edf

    def attempt(self, index: int, function: Callable[..., T], *args: Any) -> T | None:
        try:
            with trial_fits():
                return function(*args)
        except (ValueError, FloatingPointError) as error:
            self.failures.setdefault(index, error)
            return None

    def report_failures(self) -> None:
        if len(self.failures) == len(self.candidates):
            raise next(iter(self.failures.values()))
        for index, error in self.failures.items():
            warn(
                f"Candidate {index} could not be fitted, so its score is infinite. {error}", CandidateWarning
            )

    def loss(self, fitted: Any, rows: Rows) -> float:
        """The weighted sum of squared errors, or the deviance."""
        with double_precision(), trial_fits():
            eta = fitted.predict(as_double(rows.x), scale="link", offset=rows.offset)
            losses = self.row_loss(eta, rows.y)
            xp = namespace(losses)
            return float(
                losses.sum()
                if rows.weights is None
                else xp.sum(losses * rows.weights, where=rows.weights > 0)
            )

    def row_loss(self, eta: Array, y: Array) -> Array:
        loss = self.options.get("loss")
        if callable(loss) or self.family != "gaussian":
            function = loss if callable(loss) else FAMILIES[self.family].deviance
            return map_pairs(function, eta, y)
        return (y - eta) ** 2

    def group_totals(self, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The number of live rows, and their weight, in each group."""
        weights = self.rows.weights
        if weights is None:
            return (np.bincount(group, minlength=groups).astype(float),) * 2
        with double_precision():
            xp = namespace(weights)
            live, total = (
                np.asarray(xp.bincount(group, part.astype(float), minlength=groups))
                for part in (weights > 0, weights)
            )
        return live, total

    def spread(self) -> float:
        """The scale below which two scores differ only by rounding."""
        with double_precision():
            return float(self.rows.y.var() + 1e-14 * self.rows.y.mean() ** 2)


def as_double(x: Any) -> Any:
    return x.astype(float) if is_jax(x) and hasattr(x, "astype") else x


def map_pairs(function: Callable[[Array, Array], Array], eta: Array, y: Array) -> Array:
    if is_jax(eta):
        return jitted(function)(eta, y)
    size = max(2048, bucket(len(y)))
    return np.asarray(jitted(function)(np.resize(eta, size), np.resize(y, size)))[: len(y)]
