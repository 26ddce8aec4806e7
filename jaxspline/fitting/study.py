"""A comparison of candidates on one data set: the checked rows, and how to fit and score on some of them."""

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

import equinox as eqx
import numpy as np

from ..bases import Basis
from ..dispatch import Array, bucket, cast, double_precision, is_jax, namespace, pad
from ..exceptions import CandidateWarning, trial_fits, warn
from ..inputs import Rows, check_choice, refuse_tracers
from ..kernels.rows import sum_rows
from ..kernels.sums import add_rows, side_by_side
from ..solvers.families import FAMILIES
from ..solvers.shapes import read_shape
from ..trees import replace
from .additive import fit_additive, fit_blocks
from .closed_form import fit_rows, sample_of
from .fit import fit, read_model
from .formula import place_sized, read_terms, samples_of, table_rows
from .gradient import Trainer, fit_gradient
from .responses import family_rows
from .shared_pass import Candidate, SharedPass
from .splits import Round

T = TypeVar("T")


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
        pairs: list[Any] = [
            item if isinstance(item, tuple | list) and len(item) == 2 else (item, penalty)
            for item in candidates
        ]
        if fitter is fit_additive:
            if penalty is not None or self.options.keys() - {"family"}:
                raise TypeError("fit_additive takes penalties and shapes in each Term, and not as options.")
            self.candidates = [Candidate(read_terms(terms, x), None) for terms in candidates]
            blocks = [block for candidate in self.candidates for block in candidate.basis]
            self.rows = table_rows(x, y, blocks, weights, offset, missing or "raise", self.family)
        else:
            self.candidates = [
                Candidate(*read_model(basis, own, None, door, "least_squares")[:2]) for basis, own in pairs
            ]
            self.rows = family_rows(x, y, weights, offset, missing or "raise", self.family)
        self.offset_column = offset if isinstance(offset, str) else None
        # Least squares by `fit` is the case that needs only moments.
        self.is_least_squares = (
            fitter is fit and self.family == "gaussian" and self.options.keys() <= {"family", "shape"}
        )

    @property
    def n(self) -> int:
        return len(self.rows.y)

    @property
    def names(self) -> list[str]:
        if self.fitter is fit_additive:
            return [" + ".join(map(_term_name, blocks)) for blocks, _ in self.candidates]
        return [repr(basis) + (f", {penalty!r}" if penalty else "") for basis, penalty in self.candidates]

    def placed_on(self, rows: Rows) -> dict[int, Any]:
        """Each basis with the knots that x alone decides."""
        sample = samples_of(rows) if self.fitter is fit_additive else sample_of(rows)
        attempts = (
            (index, self.attempt(index, self._place, each.basis, sample))
            for index, each in enumerate(self.candidates)
        )
        return {index: basis for index, basis in attempts if basis is not None}

    def _place(self, basis: Any, sample: Any) -> Any:
        if self.fitter is fit_additive:
            return [place_sized(block, sample) for block in basis]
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
        if self.fitter is fit_additive:
            return replace(fit_blocks(rows, basis, self.family), offset_column=self.offset_column)
        given = {"weights": rows.weights, "offset": rows.offset, "penalty": penalty}
        fitted = self.fitter(
            rows.x, rows.y, basis, **{k: v for k, v in given.items() if v is not None}, **self.options
        )
        return replace(fitted, labels=rows.labels)

    def refit_splits(self, index: int, basis: Any, round_: Round) -> tuple[Any, Any]:
        """The held-out loss and the edf of each split, from a fit to each training set."""
        results, masks = [], round_.masks()
        while batch := list(islice(masks, 16 if self.fitter is fit_gradient else 1)):
            training = [self.rows.where(train) for train, _ in batch]
            if self.fitter is fit_gradient:
                trainer = Trainer.of(
                    **{name: value for name, value in self.options.items() if name != "shape"}
                )
                fits = trainer.fit_each(training, basis, self.candidates[index].penalty, self.shape)
            else:
                fits = [self.fit(index, basis, training[0])]
            for fitted, (_, test) in zip(fits, batch, strict=True):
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
            eta = fitted.predict(
                cast(rows.x, float), scale="link", offset=0 if rows.offset is None else rows.offset
            )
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
            function: Any = loss if callable(loss) else FAMILIES[self.family].deviance
            size = len(y) if is_jax(y) else max(2048, bucket(len(y)))
            losses = _losses(function, pad(eta, size), pad(y, size))
            return losses if is_jax(y) else np.asarray(losses)[: len(y)]
        return (y - eta) ** 2

    def group_totals(self, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The number of live rows, and their weight, in each group."""
        weights = self.rows.weights
        if weights is None:
            counts = np.bincount(group, minlength=groups).astype(float)
            return counts, counts
        live, total = sum_rows(_group_sums, np.zeros(()), (weights, group), groups=groups).T
        return live, total

    def spread(self) -> float:
        """The scale below which two scores differ only by rounding."""
        with double_precision():
            return float(self.rows.y.var() + 1e-8 * self.rows.y.mean() ** 2)


def _group_sums(_: Array, real: Array, weights: Array, group: Array, *, groups: int) -> Array:
    return add_rows(group, side_by_side([1.0 * (weights > 0), weights.astype(float)]), groups)


def _term_name(block: Any) -> str:
    options = [*map(repr, block.bases), *block.shape] + [f"by={block.by!r}"] * (block.by is not None)
    return f"{':'.join(map(str, block.inputs))}[{', '.join(options)}]" if block.bases else str(block.by)


@eqx.filter_jit
def _losses(loss: Callable[[Array, Array], Array], eta: Array, y: Array) -> Array:
    return loss(eta, y)
