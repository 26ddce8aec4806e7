"""Many fitted curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, final

import jax
import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from ..bases import Basis, Spline
from ..bases._frames import apply
from ..bases._spline import fine_grid
from ..columns import as_numbers, check_aligned, flattened, read, snap
from ..core.covariance import NULL_TOLERANCE, FrameCovariance, unit_errors
from ..core.curve import Curve, follows_outside
from ..core.scores import Scores
from ..core.status import Status
from ..exceptions import UndefinedStatistic, suppress_warnings
from ..factors import Level, listed, plain
from ..inputs import Labels, as_count, check_choice, refuse_tracers
from ..kernels.rows import map_rows
from ..model.likelihoods import SATURATED
from ..model.penalties import choice_note
from ..threads import one_blas_thread, parallel_map
from ..trees import replace
from .bands import simultaneous_critical
from .curves import estimator_of
from .knot_errors import allowing_for_knots
from .many_batches import FAILURES, Member, Stack
from .many_knots import doubled_frame, own_basis, own_unit_errors, own_values, spline_of
from .many_tests import deviance_tests, p_values, wald_tests
from .result import Fit, warn_outside
from .statistics import check_interval
from .summary import Text, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Numbers = Float[np.ndarray, " curves"]
Values = Float[np.ndarray, "*x curves"]

# Standard errors are found for blocks of curves that hold about this many numbers.
_BLOCK_VALUES = 2**16
_MOST_LISTED = 10
_SOUND = (Status.OK, Status.RANK_DEFICIENT)
_TROUBLES = {
    Status.BAD_DATA: "could not be fitted, for want of two distinct x or because sums overflow: NaN",
    Status.BAD_MODEL: "could not be fitted with these knots: NaN",
    Status.OUTSIDE: "could not be fitted outside the boundary: NaN",
    Status.DF_OUT_OF_REACH: "could not be fitted with that df: NaN",
    Status.SEPARATED: "perfectly separated, so that some coefficients are really infinite",
    Status.NOT_CONVERGED: "stopped before converging",
    Status.IMPRECISE: "perhaps spoilt by rounding",
    Status.RANK_DEFICIENT: "left partly open by the data, with an infinite se there",
}


@final
@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """What `fit_many` returns. It holds NumPy arrays, and none of the rows.

    Statistics have an entry for each curve, and predictions a column, in the order of `labels`.
    `fits[label]` is one curve as a `Fit`, and iterating gives each in turn.

    Attributes:
        domain: Where the shared basis interpolates.
        extents: The least and the greatest x of each curve, in shape (curves, 2).
    """

    curve: Curve
    stack: Stack
    levels: tuple[Level, ...]
    domain: np.ndarray
    extents: Float[np.ndarray, "curves 2"]
    names: Labels
    notes: tuple[str, ...] = ()

    def __call__(self, x: Any, derivative: int = 0, **options: Any) -> Values:
        """The same as `predict`."""
        return self.predict(x, derivative, **options)

    def predict(
        self,
        x: Any,
        derivative: int = 0,
        scale: Literal["response", "link"] = "response",
        *,
        offset: Any = None,
    ) -> Values:
        """The fitted means at x, or their derivatives, in shape (len(x), curves).

        `offset` is that of the new rows: one number, one a row, or one for each row and curve.
        """
        check_choice("scale", scale, ("response", "link"))
        check_aligned(x=x, offset=offset)
        order = as_count("derivative", derivative)
        x = self._read(x)
        shift = self._beside("offset", offset, x, 0.0)

        def eta(order: int) -> Values:
            values = self._link(x, order)
            return values if order or offset is None else values + shift

        if scale == "link":
            return eta(order)
        with np.errstate(all="ignore"):
            return np.asarray(self.curve.likelihood.link.mean_derivative(eta, order))

    def se(self, x: Any, derivative: int = 0) -> Values:
        """The standard errors of the curves or their derivatives, on the link scale."""
        return self._se(self._read(x), as_count("derivative", derivative))

    def interval(
        self,
        x: Any,
        level: float = 0.95,
        kind: Literal["confidence", "prediction", "simultaneous"] = "confidence",
        *,
        weights: Any = None,
        offset: Any = None,
    ) -> tuple[Values, Values]:
        """`(lower, upper)`, as `Fit.interval` gives them for each curve."""
        check_interval(level, kind)
        check_aligned(x=x, weights=weights, offset=offset)
        if weights is not None and kind != "prediction":
            raise ValueError('weights= applies only to kind="prediction".')
        x = self._read(x)
        shift = self._beside("offset", offset, x, 0.0)
        se = self._se(x, 0)
        if kind == "prediction":
            se = self._with_noise(se, self._beside("weights", weights, x, 1.0))
        eta = self._link(x, 0)
        inverse = self.curve.likelihood.link.inverse
        with np.errstate(all="ignore"):
            reach = se * self._critical(level, kind)
            lower = eta - reach
            if "nonnegative" in self.curve.shape and kind != "prediction":
                lower = np.maximum(lower, 0)
            return np.asarray(inverse(lower + shift)), np.asarray(inverse(eta + reach + shift))

    def summary(self) -> Text:
        """The model, any troubles, and the first few curves, as text."""
        curve = self.curve
        head = [
            f"{len(self):,} {curve.likelihood.name} curves along {self.names.x}",
            f"Basis: {curve.basis!r}",
            f"Penalty: {curve.penalty or 'none'}",
        ]
        if curve.shape:
            head.append(f"Shape: {', '.join(curve.shape)}")
        if self._members.free is not None:
            head.append("Each curve has moved these knots to places of its own.")
        head += [*choice_note(curve.penalty), *self.notes, *self.troubles()]
        columns = {"": list(map(str, self.levels[:_MOST_LISTED])), "n": self.n, "edf": self.edf}
        columns |= {"lam": self.lam, "sigma": self.sigma}
        if curve.has_errors:
            columns["p-value"] = self.p_values
        lines = [*head, "", table(list(columns), zip(*columns.values(), strict=False))]
        if len(self) > _MOST_LISTED:
            lines.append(f"... and {len(self) - _MOST_LISTED:,} more")
        return Text("\n".join(lines))

    def plot(self, labels: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the curves with these labels, or all, each over its own x. A few get bands and a legend."""
        from ..plotting import plot_many

        if labels is None:
            return plot_many(self, np.arange(len(self)), ax)
        chosen = [labels] if np.ndim(labels) == 0 else labels
        return plot_many(self, np.array([self._index(label) for label in chosen], int), ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fits to one file, which `load` opens."""
        from ..storage import save

        save(self, path)

    @cached_property
    def labels(self) -> np.ndarray:
        """The levels of `groups`, or the names or indices of the columns of y."""
        is_mixed = len(set(map(type, self.levels))) > 1
        return np.array(self.levels, object if is_mixed else None)

    @property
    def basis(self) -> Basis:
        """The placed basis that all the curves share or, with `free_knots`, started from."""
        return self.curve.basis

    @property
    def coef(self) -> Float[np.ndarray, "df curves"]:
        return np.asarray(self._members.coef).T

    @property
    def spline(self) -> Spline:
        """All the curves on the link scale, as one pure `Spline`."""
        if self._members.free is not None:
            raise UndefinedStatistic(
                "Each curve has its own knots, and so its own Spline. Use fits[label].spline."
            )
        return spline_of(self.basis, self._members, self._has_level_tails)

    @property
    def knots(self) -> Float[np.ndarray, "curves k"]:
        """The interior knots of each curve, which differ only with `free_knots`."""
        if self._members.free is not None:
            return np.asarray(self._members.free.knots)
        shared = np.asarray(self.basis.knots)
        return np.broadcast_to(shared, (len(self), len(shared)))

    @property
    def n(self) -> Int[np.ndarray, " curves"]:
        """The number of rows that each fit used."""
        return np.asarray(self._members.scores.n).astype(int)

    @property
    def edf(self) -> Numbers:
        """The effective degrees of freedom, counting the constant."""
        return np.asarray(self._members.scores.edf)

    @property
    def lam(self) -> Numbers:
        """The weight of each curve's penalty; 0 without one."""
        return np.asarray(self._members.lam)

    @property
    def deviance(self) -> Numbers:
        return np.asarray(self._members.scores.deviance)

    @property
    def sigma(self) -> Numbers:
        """The root of the dispersion; NaN for a curve that uses up its rows."""
        return self._sigma(self._members.scores)

    @property
    def status(self) -> Int[np.ndarray, " curves"]:
        """The `Status` of each curve."""
        return np.asarray(self._members.status)

    @property
    def converged(self) -> Bool[np.ndarray, " curves"]:
        return np.isin(self.status, _SOUND)

    @cached_property
    @one_blas_thread
    def p_values(self) -> Numbers:
        """For each curve being a constant, with no adjustment for their number.

        With no penalty or shape it is the F test or, if the scale is known, the likelihood-ratio test.
        Otherwise it is the approximate Wald test of `Effect.p_value`. Knots that were sought would
        bias any test, so with `free_knots` it is the first kind, on the knots that they started from.
        """
        self._check_errors("p_values")
        free = self._members.free
        scores = self._members.scores if free is None else free.fixed_scores
        if free is not None or estimator_of(self.curve.penalty, self.curve.shape) == "plain":
            statistic, df = deviance_tests(scores)
        else:
            statistic, df = wald_tests(self._members, np.asarray(self.curve.one))
        p = p_values(statistic, df, self._sigma(scores), self._reference_df(scores))
        return np.where(scores.null_deviance <= 0, 1.0, p)

    def at_indices(self, indices: Int[np.ndarray, " some"]) -> "Fits":
        """The curves at these positions."""
        members = jax.tree.map(lambda array: array[indices], self._members)
        nulls = self.stack.nulls
        kept = {place: nulls[index] for place, index in enumerate(indices.tolist()) if index in nulls}
        levels = tuple(self.levels[index] for index in indices)
        return Fits(
            self.curve,
            Stack(members, kept),
            levels,
            self.domain,
            self.extents[indices],
            self.names,
            self.notes,
        )

    def troubles(self) -> list[str]:
        """A sentence for each thing that went wrong, which counts and names its curves."""
        sentences = []
        for status, words in _TROUBLES.items():
            # A shape often settles what the data leave open.
            if status == Status.RANK_DEFICIENT and self.curve.shape:
                continue
            indices = np.flatnonzero(self.status == status)
            if len(indices):
                named = listed(self.levels[index] for index in indices)
                sentences.append(f"{len(indices):,} of {len(self):,} curves ({named}): {words}.")
        return sentences

    def __len__(self) -> int:
        return len(self.levels)

    def __contains__(self, label: Any) -> bool:
        return plain(label) in self._indices

    def __getitem__(self, label: Any) -> Fit:
        return self._fit(self._index(label))

    def __iter__(self) -> Iterator[Fit]:
        return map(self._fit, range(len(self)))

    def __repr__(self) -> str:
        parts = [f"{len(self):,} curves", repr(self.basis)]
        if self.curve.penalty is not None:
            parts.append(repr(self.curve.penalty))
        if not self.converged.all():
            parts.append(f"{(~self.converged).sum():,} not converged")
        return f"Fits({', '.join(parts)})"

    @property
    def _members(self) -> Member:
        return self.stack.members

    @cached_property
    def _indices(self) -> dict[Level, int]:
        return {label: index for index, label in enumerate(self.levels)}

    def _sigma(self, scores: Scores) -> Numbers:
        return np.asarray(self.curve.likelihood.sigma(scores.pearson, scores.n - scores.edf))

    def _reference_df(self, scores: Scores) -> Numbers:
        if self.curve.likelihood.known_scale:
            return np.full(len(self), np.inf)
        df = scores.n - scores.edf
        return np.where(df > SATURATED, df, np.nan)

    def _index(self, label: Any) -> int:
        if label not in self:
            raise KeyError(f"No curve has the label {label!r}. The labels are {listed(self.levels)}.")
        return self._indices[plain(label)]

    def _fit(self, index: int) -> Fit:
        curve = self.curve
        member: Member = jax.tree.map(lambda array: np.array(array[index]), self._members)
        status = Status(int(member.status))
        basis = curve.basis if status in FAILURES else own_basis(curve.basis, member)
        is_sound = status in _SOUND
        notes = () if is_sound else (f"This curve: {_TROUBLES[status]}.",)
        frame = basis.frame() if member.free is None else doubled_frame(basis)
        errors = FrameCovariance.trimmed(frame, member.root, self.stack.nulls.get(index))
        fit = Fit(
            spline=spline_of(basis, member, self._has_level_tails),
            basis=basis,
            coef=np.asarray(member.coef),
            scores=member.scores,
            errors=errors if curve.has_errors else None,
            domain=self.domain,
            estimator=estimator_of(curve.penalty, curve.shape),
            penalty=None if curve.penalty is None else curve.penalty.at(member.lam),
            shape=curve.shape,
            family=curve.likelihood.name,
            converged=is_sound,
            labels=self.names,
            notes=choice_note(curve.penalty) + notes + self.notes,
        )
        if member.free is None or not curve.has_errors:
            return fit
        # The edf counts the knots already, and an infinite knot_se marks one that could lie anywhere.
        with suppress_warnings():
            return replace(allowing_for_knots(fit, errors), scores=member.scores)

    @property
    def _has_level_tails(self) -> bool:
        return "nonnegative" in self.curve.shape

    def _read(self, x: Any) -> np.ndarray:
        refuse_tracers("Fits", "fits.spline", x)
        values = np.asarray(flattened(snap(read("x", x), self.basis.boundary)), float)
        if not self.basis.periodic:
            warn_outside(values, self.domain, "x")
        return values

    def _beside(self, argument: str, data: Any, x: np.ndarray, default: float) -> np.ndarray:
        """Weights or offsets of new rows, in a shape that broadcasts against the predictions."""
        values = np.asarray(default if data is None else flattened(as_numbers(argument, data)), float)
        if values.shape in ((), x.shape):
            return values[..., None]
        if values.shape != (*x.shape, len(self)):
            raise ValueError(
                f"{argument} must be one number, or have shape {x.shape} or {(*x.shape, len(self))}; got "
                f"{values.shape}."
            )
        return values

    def _design(self, x: np.ndarray, order: int) -> Float[np.ndarray, "n p"]:
        """The frame's functions at x. Products with these compile nothing for a new count of curves."""
        frame = self.basis.frame()
        functions = frame.curves(np.eye(frame.size), order, x.size)
        return np.asarray(map_rows(apply, functions, x.ravel(), (frame.size,)))

    def _link(self, x: np.ndarray, order: int) -> Values:
        if self._members.free is not None:
            values = own_values(self.basis, self._members, x.ravel(), order, self._has_level_tails)
            return values.T.reshape(*x.shape, len(self))
        low, high = np.asarray(self.basis.boundary)
        if not follows_outside(self.basis, self.curve.shape) and ((x < low) | (x > high)).any():
            return np.asarray(self.spline(x, order))
        with np.errstate(all="ignore"):
            values = self._design(x, order) @ np.asarray(self._members.frame_coef).T
        return values.reshape(*x.shape, len(self))

    @one_blas_thread
    def _se(self, x: np.ndarray, order: int) -> Values:
        self._check_errors("Standard errors")
        if self._members.free is None:
            unit = self._shared_unit_errors(x.ravel(), order)
        else:
            unit = self._own_unit_errors(x.ravel(), order)
        with np.errstate(all="ignore"):
            se = np.where(np.isinf(unit), unit, unit * self.sigma[:, None])
        return se.T.reshape(*x.shape, len(self))

    def _shared_unit_errors(self, x: np.ndarray, order: int) -> Float[np.ndarray, "curves n"]:
        design = self._design(x, order)
        root = np.asarray(self._members.root)
        unit = np.empty((len(self), len(x)))
        size = max(_BLOCK_VALUES // max(design.size, 1), 1)

        @np.errstate(all="ignore")
        def fill(start: int) -> None:
            sources = design @ root[start : start + size]
            unit[start : start + size] = np.sqrt(np.einsum("cnq,cnq->cn", sources, sources))

        list(parallel_map(fill, range(0, len(self), size)))
        for index, null in self.stack.nulls.items():
            is_open = np.linalg.norm(design @ null, axis=1) > NULL_TOLERANCE * unit[index]
            unit[index, is_open] = np.inf
        return unit

    def _own_unit_errors(self, x: np.ndarray, order: int) -> Float[np.ndarray, "curves n"]:
        unit = own_unit_errors(self.basis, self._members, x, order)
        for index in self.stack.nulls:
            errors = self._fit(index).errors
            assert errors is not None
            unit[index] = unit_errors(x, errors, order=order)
        return unit

    def _with_noise(self, se: Values, weights: np.ndarray) -> Values:
        likelihood = self.curve.likelihood
        if not likelihood.is_quadratic:
            raise UndefinedStatistic(
                f'A {likelihood.name} response has no normal prediction limits. Use kind="confidence".'
            )
        if not (weights > 0).all():
            raise ValueError("weights of new rows must be above 0, and none may be missing.")
        return np.hypot(se, self.sigma / weights**0.5)

    def _critical(self, level: float, kind: str) -> Numbers:
        """The multiple of each curve's standard error that its band reaches to."""
        df = self._reference_df(self._members.scores)
        if kind != "simultaneous":
            return scipy.special.stdtrit(df, (1 + level) / 2)
        critical = np.full(len(self), np.nan)
        for index in np.flatnonzero(~np.isnan(df + self.edf)):
            fit = self._fit(int(index))
            assert fit.errors is not None
            grid = fine_grid(fit.basis, self.domain)
            rank = max(fit.rank, int(fit.edf))
            critical[index] = simultaneous_critical(fit.errors, grid, level, df[index], rank)
        return critical

    def _check_errors(self, subject: str) -> None:
        if not self.curve.has_errors:
            raise UndefinedStatistic(
                f"{subject} are undefined for these fits: the lasso chose their terms from the same data. "
                "Refit them without a penalty, or bootstrap."
            )
