"""`fit_gradient`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..bases import Basis, Spline
from ..core.curve import Curve
from ..core.equations import RowSums
from ..dispatch import Array, bucket, double_precision, is_jax, pad, to_host
from ..exceptions import ConvergenceWarning, warn
from ..inputs import Rows, as_count, check_choice, check_rows
from ..model.losses import Fenced, Huber, Loss, Quantile, RoundedQuantile, read_loss, squared
from ..model.penalties import Lasso, Penalty, default_penalty, lam_of
from ..model.shapes import Shape
from ..nn import TrainableSpline
from ..pure.descent import Optimizer, read_optimizer
from ..threads import one_blas_thread
from ..trees import replace
from .curves import center_of, finish_fit, residuals, sample_of, solve_rows
from .fit import AbstractCurveFitter, grow_curve, read_model
from .fitter import carried_by
from .free_knots import best_knots, with_knot_errors
from .objective import Objective, by_span
from .report import check_usable
from .result import Fit
from .sizing import is_unsized, warn_limited
from .starts import Fences, Pilot, fences_for, mixing_for, pilot_for
from .training import Outcome, train

MAX_STEPS = 10**7
# An RSS under this share of the sums that it came from has lost its digits, and is found from the rows.
_CANCELLED = 1e-5


@one_blas_thread
def fit_gradient(
    x: Any,
    y: Any,
    basis: Basis,
    *,
    loss: Any = "squared",
    optimizer: Optimizer | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    shape: Any = None,
    free_knots: bool = False,
    penalty: Penalty | None = None,
    weights: Any = None,
    init: Literal["auto", "cold"] = "auto",
    seed: int = 0,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Train a `TrainableSpline` with Optax, to minimise sum(w * loss) + lam * penalty.

    The weights are trained in units of the data's spread, so one learning rate suits any units of x and y.
    The result is the best iterate. A run that diverges raises `FloatingPointError`. One that does not reach a
    stationary point warns and sets `converged` to False. The arguments that `fit` has mean the same here.

    Args:
        x: The predictor.
        y: The response.
        basis: The function space.
        loss: "squared", "huber", `Huber(delta)`, `Quantile(tau)`, or any JAX function `(prediction, y)` that
            returns one value a row.
        optimizer: By default L-BFGS or, with minibatches, Adam at a decaying rate. Each new optimiser object
            compiles the loop again.
        steps: The most steps to take: 10,000 by default, or 3,000 with minibatches.
        batch_size: Estimate each gradient from this many random rows.
        shape: Kept by softplus weights.
        free_knots: Train the knots too, from those that `fit_knots` finds.
        penalty: `Smooth` or `Ridge`. A lam that is not given is the one that smooths as much as least squares
            does.
        weights: A zero drops the row.
        init: "auto" starts from the least-squares answer, and "cold" from a flat curve on the basis's own
            knots.
        seed: For minibatches and the knot search.
        missing: "drop" leaves out the rows that hold NaN or a null.

    Example:
        >>> from jaxspline import Polynomial, Quantile
        >>> median = fit_gradient([0, 1, 2, 3, 4], [0, 1, 9, 3, 4], Polynomial(1), loss=Quantile(0.5))
        >>> round(float(median(2)), 3)
        2.0
    """
    basis, penalty, shape = read_model(basis, penalty, shape, "fit_gradient", "descend", x, y, weights)
    trainer = Trainer.of(loss, optimizer, steps, batch_size, free_knots, init, seed)
    return trainer.fit_each(
        [check_rows(x, y, weights, None, missing, basis.boundary)], basis, penalty, shape
    )[0]


class Trainer(NamedTuple):
    """The checked options of `fit_gradient`."""

    loss: Loss
    optimizer: optax.GradientTransformation | None
    steps: int | None
    batch_size: int | None
    free_knots: bool
    cold: bool
    seed: int

    @classmethod
    def of(
        cls,
        loss: Any = "squared",
        optimizer: Optimizer | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        free_knots: bool = False,
        init: str = "auto",
        seed: int = 0,
    ) -> "Trainer":
        check_choice("init", init, ("auto", "cold"))
        if optimizer is not None:
            optimizer = read_optimizer(optimizer)
        steps = None if steps is None else as_count("steps", steps, 1, MAX_STEPS)
        batch_size = None if batch_size is None else as_count("batch_size", batch_size, 1)
        return cls(
            read_loss(loss), optimizer, steps, batch_size, free_knots, init == "cold", as_count("seed", seed)
        )

    def fit_each(
        self, row_sets: list[Rows], basis: Basis, penalty: Penalty | None, shape: Shape
    ) -> list[Fit]:
        """A fit to each set of rows. Those whose models have one size are trained together."""
        if isinstance(penalty, Lasso):
            raise ValueError(
                "Gradient steps never reach the lasso's exact zeros. Use fit, or Ridge or Smooth."
            )
        size = max(256, bucket(max(len(rows.x) for rows in row_sets)))
        layers, objectives = zip(
            *(self._plan(rows, basis, penalty, shape, size) for rows in row_sets), strict=True
        )
        kinds = {(layer.raw.shape, type(each.loss)) for layer, each in zip(layers, objectives, strict=True)}
        if len(kinds) == 1:
            runs = train(list(layers), list(objectives), self.optimizer, self.steps)
        else:
            runs = [
                train([a], [b], self.optimizer, self.steps)[0]
                for a, b in zip(layers, objectives, strict=True)
            ]
        return [self._finish(*each) for each in zip(row_sets, objectives, runs, strict=True)]

    def _plan(
        self, rows: Rows, basis: Basis, penalty: Penalty | None, shape: Shape, size: int
    ) -> tuple[TrainableSpline, Objective]:
        data_rows = rows
        fences = None if self.loss is squared else fences_for(rows)
        if fences is not None:
            rows = fences.tame(rows)
        min_gap = None
        if self.free_knots and not (self.cold and basis.df):
            basis, min_gap, _ = best_knots(rows, basis, shape, seed=self.seed)
        penalty = default_penalty(basis, penalty)
        basis = _sized(rows, basis, penalty)
        curve = Curve(basis, penalty, shape)
        solution = solve_rows(rows, curve)
        check_usable(curve, solution)
        sums = solution.sums.about(solution.sums.average, curve.one)
        one = basis.frame().one
        weight = float(sums.counts.weight)
        level = float(sums.level)
        spread = float(np.sqrt(max(sums.equations.deviance, 0) / weight)) or abs(level) or 1.0
        start = Spline.from_frame(basis, curve.frame_coef(solution))
        noise = float(np.sqrt(solution.deviance / weight))
        pilot = pilot_for(rows, self.loss, start, level, spread, noise, self.cold)
        assert not isinstance(penalty, Lasso)
        if penalty is not None and penalty.lam is None:
            penalty = penalty.at(solution.lam.sum() * pilot.curvature)
        as_squares = None if penalty is None else penalty.at(lam_of(penalty) / pilot.curvature)
        mixing = mixing_for(basis, sums, as_squares, shape, pilot.spread)
        flat = np.ptp(pilot.coef[one]) == 0 and self.cold
        with double_precision():
            layer = TrainableSpline.near(
                basis, pilot.coef, shape, self.free_knots, min_gap, 0.1 if flat else 3e-5, mixing
            )
            key = jax.random.PRNGKey(self.seed)
            batch_size = self.batch_size if self.batch_size and self.batch_size < len(rows.x) else None
            by_moments = self.loss is squared and not self.free_knots and not batch_size
            data: Any = sums if by_moments else _columns(data_rows, size)
            if not (by_moments or self.free_knots or batch_size):
                data = by_span(basis, *data)
        unit = np.asarray(weight * pilot.curvature * pilot.spread**2)
        loss = self._trained_loss(pilot, fences, rounded=self.optimizer is None and not batch_size)
        relative_noise = np.asarray(pilot.noise / pilot.spread)
        count = np.asarray(len(rows.x))
        return layer, Objective(data, count, loss, penalty, unit, relative_noise, key, batch_size)

    def _trained_loss(self, pilot: Pilot, fences: Fences | None, rounded: bool) -> Loss:
        """A loss with the same minimum that is easier to descend."""
        loss = pilot.loss
        corner = loss.delta if isinstance(loss, Huber) else np.inf
        if isinstance(loss, Quantile):
            corner = np.asarray(pilot.cost + 1e-12 * pilot.spread)
            if rounded:
                loss = RoundedQuantile(loss, corner)
        if fences is not None and corner is not None and corner < fences.reach / 2:
            return Fenced(loss, np.asarray(fences.center), np.asarray(fences.reach))
        return loss

    def _finish(self, rows: Rows, objective: Objective, outcome: Outcome) -> Fit:
        run = outcome.run
        layer = outcome.layer
        if run.diverged:
            advice = "Lower the learning rate" if run.step else "Check that the loss is defined near y"
            raise FloatingPointError(
                f"The fit diverged at step {run.step}, where its loss was {run.history[run.step]:.3g}. "
                f"{advice}."
            )
        if not run.stopped:
            warn(
                f"The loss had not settled after {run.step:,} steps. Raise steps=, or use the default "
                "optimizer.",
                ConvergenceWarning,
            )
        elif not outcome.converged:
            warn(
                f"The loss stopped falling after {run.step:,} steps, but not at a minimum. Check that it has "
                "one and is defined around it, or try another optimizer or batch_size.",
                ConvergenceWarning,
            )
        with double_precision():
            basis, coef = to_host(_curve(layer))
        penalty = None if objective.penalty is None else to_host(objective.penalty)
        fit = _fit_with(coef, rows, basis, penalty, layer.shape)
        history = run.history[: run.step] * np.asarray(objective.unit)
        loss = objective.loss
        if isinstance(loss, Fenced):
            # Coefficients pass through the mean of y, which wild values would make too large to hold them.
            tame = Fences(float(loss.center), float(loss.reach)).tame(rows)
            fit = replace(_fit_with(coef, tame, basis, penalty, layer.shape), scores=fit.scores)
            history = history + _constant(loss, rows)
            loss = loss.loss
        fit = replace(fit, labels=rows.labels, converged=outcome.converged, extras={"history": history})
        if self.loss is not squared:
            name = getattr(self.loss, "__name__", repr(getattr(loss, "exact", loss)))
            scores = fit.scores._replace(edf=fit.scores.edf + self.free_knots * len(fit.knots))
            return replace(fit, estimator="loss", errors=None, notes=(f"Loss: {name}",), scores=scores)
        return with_knot_errors(fit, rows) if self.free_knots else fit


def _sized(rows: Rows, basis: Basis, penalty: Penalty | None) -> Basis:
    """Placed, on as many knots as least squares would grow to."""
    if not is_unsized(basis):
        return basis.place_on(sample_of(rows))
    trial, is_limited = grow_curve(rows, Curve(basis, penalty))
    (placed,) = trial.blocks[0].bases
    if is_limited:
        warn_limited(placed)
    return placed


def _fit_with(coef: Array, rows: Rows, basis: Basis, penalty: Penalty | None, shape: Shape) -> Fit:
    """The least-squares fit's record, with these frame coefficients in place of its own."""
    curve = Curve(basis, penalty, shape)
    solution = solve_rows(rows, curve)
    step = coef - solution.sums.level * curve.one
    equations = solution.sums.equations
    rss = equations.shifted(step).deviance
    if rss < _CANCELLED * equations.deviance:
        with double_precision():
            squares = residuals(rows, Spline.from_frame(basis, coef)) ** 2
        rss = center_of(rows._replace(y=squares)) * solution.sums.counts.weight
    return finish_fit(rows, curve, solution._replace(coef=step, deviance=rss))


def _constant(loss: Fenced, rows: Rows) -> float:
    """What the fences took from the sum of the losses."""
    with double_precision():
        constants = loss.constant(jnp.asarray(rows.y, float))
        return float(jnp.sum(constants if rows.weights is None else constants * rows.weights))


@jax.jit
def _curve(layer: TrainableSpline) -> tuple[Basis, Any]:
    return layer.basis, layer.frame_coef()


def _columns(rows: Rows, size: int) -> tuple[Any, Any, Any]:
    """Host rows are padded, so that a similar n compiles nothing."""
    if is_jax(rows.y):
        return (
            rows.x.astype(float),
            rows.y,
            jnp.ones_like(rows.y, jnp.float32) if rows.weights is None else rows.weights,
        )
    weights = np.ones(len(rows.x)) if rows.weights is None else rows.weights
    return pad(rows.x, size, fill=rows.x[0]), pad(rows.y, size), pad(weights, size)


@carried_by(fit_gradient)
class GradientFitter(AbstractCurveFitter):
    fits_together = 16

    @cached_property
    def trainer(self) -> Trainer:
        of_the_model = ("shape", "penalty", "weights", "offset", "missing")
        return Trainer.of(**{name: value for name, value in self.options.items() if name not in of_the_model})

    @property
    def loss(self) -> Loss:
        return read_loss(self.options.get("loss", "squared"))

    def fit(self, rows: Rows, candidate: Curve, sums: RowSums | None = None) -> Fit:
        return self.fit_each([rows], candidate)[0]

    def fit_each(self, row_sets: Sequence[Rows], candidate: Curve) -> list[Fit]:
        fits = self.trainer.fit_each(list(row_sets), candidate.basis, candidate.penalty, candidate.shape)
        return [self.noted(fitted) for fitted in fits]
