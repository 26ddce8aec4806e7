"""A comparison of candidates on one data set: the checked rows, and how to fit and score on some of them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

import equinox as eqx
import numpy as np

from ..bases import Basis, Step
from ..columns import check_aligned
from ..core.curve import Curve
from ..dispatch import Array, bucket, cast, double_precision, is_jax, namespace, pad
from ..exceptions import CandidateWarning, trial_fits, warn
from ..inputs import Rows, check_choice, refuse_tracers
from ..kernels.rows import sum_rows
from ..kernels.sums import add_rows, side_by_side
from ..model.likelihoods import FAMILIES
from ..model.losses import Huber, Loss, Quantile, read_loss, squared
from ..model.shapes import read_shape
from ..tables import column, columns_of
from ..trees import replace
from .additive import fit_additive, fit_blocks
from .curves import center_of, data_of, fit_rows, sample_of
from .fit import fit, fit_checked, read_model
from .formula import place_sized, read_blocks, samples_of, table_rows
from .gradient import Trainer, fit_gradient
from .responses import family_rows
from .result import OFFSET_NOTE, Fit, with_offset_noted
from .shared_pass import Candidate, SharedPass
from .splits import Round

T = TypeVar("T")

_CONSTANT = Step(knots=[], boundary=(0, 1))
# How many folds `fit_gradient` trains together.
_TRAINED_TOGETHER = 16
# Residuals below this share of y's spread are rounding, as are deviances below this share of their terms.
_RESIDUAL_ROUNDING = 1e-10
_DEVIANCE_ROUNDING = 1e-14
# Huber's delta in standard deviations, which is 95% efficient for normal noise.
_HUBER_SDS = 1.345
# The median size of the difference of two standard normal values.
_MEDIAN_DIFFERENCE = 0.6745 * 2**0.5


class Study:
    """Candidates that cannot be fitted are noted in `failures`, and never stop the others."""

    def __init__(
        self, door: str, x: Any, y: Any, candidates: Any, fitter: Callable[..., Any], options: dict[str, Any]
    ) -> None:
        while isinstance(fitter, partial) and not fitter.args:
            options = fitter.keywords | options
            fitter = fitter.func
        self.fitter = fitter
        self.options = dict(options)
        self.family = options.get("family", "gaussian")
        self.shape = read_shape(options.get("shape"))
        self.failures: dict[int, Exception] = {}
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
            self.candidates = [Candidate(read_blocks(terms, x), None) for terms in candidates]
            blocks = [block for candidate in self.candidates for block in candidate.basis]
            self.rows = table_rows(x, y, blocks, weights, offset, missing or "raise", self.family)
        else:
            self.candidates = [
                Candidate(*read_model(basis, own, None, door, "least_squares")[:2]) for basis, own in pairs
            ]
            ends = [basis.boundary for basis, _ in self.candidates if basis.boundary is not None]
            self.rows = family_rows(x, y, weights, offset, missing or "raise", self.family, np.unique(ends))
        self.given = {"x": x, "y": y, "weights": weights, "offset": offset}
        self.is_plain_fit = fitter is fit and self.options.keys() <= {"family", "shape"}
        # Least squares by `fit` is the case that needs only moments.
        self.is_least_squares = self.is_plain_fit and self.family == "gaussian"

    def beside_rows(self, argument: str, labels: Any) -> Any:
        """Another argument that has a value for each row, once it is known to be in their order."""
        given = self.given
        if self.fitter is fit_additive:
            columns = columns_of(given["x"])
            given = given | {f"column {key.name!r}": column(columns, key.name) for key in self.rows.x.keys}
            if argument == "groups" and isinstance(labels, str):
                labels = column(columns, labels)
        check_aligned(**given, **{argument: labels})
        return labels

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
            if self.is_least_squares and self.has_fixed_knots(basis) and not self.has_stiff_weights
        }

    @cached_property
    def has_stiff_weights(self) -> bool:
        """Sums cannot hold such rows, so each fold needs a fit of its own."""
        if self.rows.weights is None:
            return False
        with np.errstate(over="ignore"):
            return bool(Curve(_CONSTANT).read(data_of(self.rows)).counts.is_stiff)

    def fit(self, index: int, basis: Any, rows: Rows, shared: SharedPass | None = None) -> Any:
        offset = self.given["offset"]
        if self.fitter is fit_additive:
            offset_column = offset if isinstance(offset, str) else None
            return replace(fit_blocks(rows, basis, FAMILIES[self.family]), offset_column=offset_column)
        fitted = self._fit_curve(index, basis, rows, shared)
        if offset is None or OFFSET_NOTE in fitted.notes:
            return fitted
        return with_offset_noted(fitted)

    def _fit_curve(self, index: int, basis: Basis, rows: Rows, shared: SharedPass | None) -> Fit:
        penalty = self.candidates[index].penalty
        curve = Curve(basis, penalty, self.shape, FAMILIES[self.family])
        sums = None if shared is None else shared.sums(index)
        if sums is not None:
            return fit_rows(rows, curve, sums)
        if self.is_plain_fit:
            return fit_checked(rows, curve)
        optional = {"weights": rows.weights, "offset": rows.offset, "penalty": penalty}
        given = {name: value for name, value in optional.items() if value is not None}
        fitted = self.fitter(rows.x, rows.y, basis, **given, **self.options)
        return replace(fitted, labels=rows.labels)

    def refit_splits(self, index: int, basis: Any, round_: Round, splits: np.ndarray) -> np.ndarray:
        """The held-out loss and the edf, of shape (2, splits), from a fit to each training set."""
        results = []
        step = _TRAINED_TOGETHER if self.fitter is fit_gradient else 1
        for start in range(0, len(splits), step):
            masks = [round_.masks(split) for split in splits[start : start + step]]
            fits = self._fit_each(index, basis, [self.rows.where(train) for train, _ in masks])
            for fitted, (_, test) in zip(fits, masks, strict=True):
                results.append((self.loss(fitted, self.rows.where(test)), fitted.edf))
        return np.transpose(results)

    def _fit_each(self, index: int, basis: Any, row_sets: list[Rows]) -> list[Any]:
        if self.fitter is not fit_gradient:
            return [self.fit(index, basis, rows) for rows in row_sets]
        trainer = Trainer.of(**{name: value for name, value in self.options.items() if name != "shape"})
        return trainer.fit_each(row_sets, basis, self.candidates[index].penalty, self.shape)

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

    @cached_property
    def scorer(self) -> Loss:
        """The loss that scores every candidate and fold."""
        loss = self.options.get("loss")
        if loss is None:
            return squared if self.family == "gaussian" else FAMILIES[self.family].deviance
        loss = read_loss(loss)
        if isinstance(loss, Huber) and loss.delta is None:
            return Huber(_HUBER_SDS * (_noise_sd(self.rows) or self.spread**0.5 or 1.0))
        return loss

    def row_loss(self, eta: Array, y: Array) -> Array:
        if self.scorer is squared:
            return squared(eta, y)
        if is_jax(y):
            return _losses(self.scorer, eta, y)
        size = max(2048, bucket(len(y)))
        return np.asarray(_losses(self.scorer, pad(eta, size), pad(y, size)))[: len(y)]

    def group_totals(self, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The number of live rows, and their weight, in each group."""
        weights = self.rows.weights
        if weights is None:
            counts = np.bincount(group, minlength=groups).astype(float)
            return counts, counts
        live, total = sum_rows(_group_sums, np.zeros(()), (weights, group), groups=groups).T
        return live, total

    @cached_property
    def spread(self) -> float:
        """The weighted variance of y, with a trace of its level for when it has none."""
        center = center_of(self.rows)
        with double_precision():
            squares = (self.rows.y - center) ** 2
        return float(center_of(self.rows._replace(y=squares)) + 1e-8 * center**2)

    @cached_property
    def mean_weight(self) -> float:
        """Over the rows that count."""
        if self.rows.weights is None:
            return 1.0
        live, total = self.group_totals(np.zeros(self.n, np.int32), 1)
        return float(total[0] / live[0])

    @property
    def rounding(self) -> float:
        """Mean losses that are closer than this differ only by rounding. It is in the units of the loss."""
        if self.family == "poisson":
            return _DEVIANCE_ROUNDING * float(center_of(self.rows))
        if self.family != "gaussian":
            return _DEVIANCE_ROUNDING
        residual = _RESIDUAL_ROUNDING * self.spread**0.5
        if isinstance(self.scorer, Quantile):
            return residual
        # Nothing is known of the units of a caller's own loss.
        return residual**2 if self.scorer is squared or isinstance(self.scorer, Huber) else 0.0


def _noise_sd(rows: Rows) -> float:
    """A robust estimate that rests on no fit: from the differences between neighbours in x."""
    live = slice(None) if rows.weights is None else np.asarray(rows.weights) > 0
    x = np.asarray(rows.x, float)[live]
    y = np.asarray(rows.y, float)[live]
    # Tied rows go in a random order, since the user may have sorted them by y.
    order = np.lexsort((np.random.default_rng(0).random(len(x)), x))
    return float(np.median(abs(np.diff(y[order])))) / _MEDIAN_DIFFERENCE


def _group_sums(_: Array, real: Array, weights: Array, group: Array, *, groups: int) -> Array:
    return add_rows(group, side_by_side([1.0 * (weights > 0), weights.astype(float)]), groups)


def _term_name(block: Any) -> str:
    options = [*map(repr, block.bases), *block.shape] + [f"by={block.by!r}"] * (block.by is not None)
    return f"{':'.join(map(str, block.inputs))}[{', '.join(options)}]" if block.bases else str(block.by)


@eqx.filter_jit
def _losses(loss: Callable[[Array, Array], Array], eta: Array, y: Array) -> Array:
    return loss(eta, y)
