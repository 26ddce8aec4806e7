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
from .starts import LEAST_PADDED_ROWS, Fences, Pilot, fences_for, mixing_for, pilot_for
from .training import Outcome, train

MAX_STEPS = 10**7
# An RSS under this share of the sums that it came from has lost its digits, and is found from the rows.
_CANCELLED = 1e-5
# The least that a bounded weight starts from. Those of a flat curve are all zero, and need a larger push.
_FLOOR = 3e-5
_FLAT_FLOOR = 0.1
# As a share of the spread of y. An exact fit would leave the pinball loss no width to round over.
_LEAST_CORNER = 1e-12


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
    rows = check_rows(x, y, weights, None, missing, basis.boundary)
    return trainer.fit_each([rows], basis, penalty, shape)[0]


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
        if steps is not None:
            steps = as_count("steps", steps, 1, MAX_STEPS)
        if batch_size is not None:
            batch_size = as_count("batch_size", batch_size, 1)
        return cls(
            loss=read_loss(loss),
            optimizer=optimizer,
            steps=steps,
            batch_size=batch_size,
            free_knots=free_knots,
            cold=init == "cold",
            seed=as_count("seed", seed),
        )

    def fit_each(
        self, row_sets: list[Rows], basis: Basis, penalty: Penalty | None, shape: Shape
    ) -> list[Fit]:
        """A fit to each set of rows. Those whose models have one size are trained together."""
        if isinstance(penalty, Lasso):
            raise ValueError(
                "Gradient steps never reach the lasso's exact zeros. Use fit, or Ridge or Smooth."
            )
        size = max(LEAST_PADDED_ROWS, bucket(max(len(rows.x) for rows in row_sets)))
        plans = [self._plan(rows, basis, penalty, shape, size) for rows in row_sets]
        layers = [layer for layer, _ in plans]
        objectives = [objective for _, objective in plans]
        kinds = {(layer.raw.shape, type(objective.loss)) for layer, objective in plans}
        if len(kinds) == 1:
            outcomes = train(layers, objectives, self.optimizer, self.steps)
        else:
            outcomes = [
                train([layer], [objective], self.optimizer, self.steps)[0] for layer, objective in plans
            ]
        return [self._finish(*each) for each in zip(row_sets, objectives, outcomes, strict=True)]

    def _plan(
        self, rows: Rows, basis: Basis, penalty: Penalty | None, shape: Shape, size: int
    ) -> tuple[TrainableSpline, Objective]:
        """The layer to start from, and what it is to minimise. Host rows are padded to `size`."""
        untamed = rows
        fences = None if self.loss is squared else fences_for(rows)
        if fences is not None:
            rows = fences.tame(rows)
        min_gap = None
        if self.free_knots and not (self.cold and basis.df):
            basis, min_gap, _ = best_knots(rows, basis, shape, seed=self.seed)
        penalty = default_penalty(basis, penalty)
        basis = _sized(rows, basis, penalty)

        # Least squares gives the start, the units and any lam that is not given.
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
        is_flat = self.cold and np.ptp(pilot.coef[one]) == 0
        floor = _FLAT_FLOOR if is_flat else _FLOOR

        batch_size = self.batch_size
        if batch_size is not None and batch_size >= len(rows.x):
            batch_size = None
        with double_precision():
            layer = TrainableSpline.near(basis, pilot.coef, shape, self.free_knots, min_gap, floor, mixing)
            key = jax.random.PRNGKey(self.seed)
            if self.free_knots or batch_size:
                data = _columns(untamed, size)
            elif self.loss is squared:
                data = sums
            else:
                data = by_span(basis, *_columns(untamed, size))
        objective = Objective(
            data=data,
            rows=np.asarray(len(rows.x)),
            loss=self._trained_loss(pilot, fences, rounded=self.optimizer is None and not batch_size),
            penalty=penalty,
            unit=np.asarray(weight * pilot.curvature * pilot.spread**2),
            noise=np.asarray(pilot.noise / pilot.spread),
            key=key,
            batch_size=batch_size,
        )
        return layer, objective

    def _trained_loss(self, pilot: Pilot, fences: Fences | None, rounded: bool) -> Loss:
        """A loss with the same minimum that is easier to descend."""
        loss = pilot.loss
        corner = loss.delta if isinstance(loss, Huber) else np.inf
        if isinstance(loss, Quantile):
            corner = np.asarray(pilot.cost + _LEAST_CORNER * pilot.spread)
            if rounded:
                loss = RoundedQuantile(loss, corner)
        if fences is not None and corner is not None and corner < fences.reach / 2:
            return Fenced(loss, np.asarray(fences.center), np.asarray(fences.reach))
        return loss

    def _finish(self, rows: Rows, objective: Objective, outcome: Outcome) -> Fit:
        _report(outcome)
        run = outcome.run
        layer = outcome.layer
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
            if isinstance(loss, RoundedQuantile):
                loss = loss.exact
            name = getattr(self.loss, "__name__", repr(loss))
            scores = fit.scores
            if self.free_knots:
                scores = scores._replace(edf=scores.edf + len(fit.knots))
            return replace(fit, estimator="loss", errors=None, notes=(f"Loss: {name}",), scores=scores)
        if self.free_knots:
            return with_knot_errors(fit, rows)
        return fit


def _report(outcome: Outcome) -> None:
    """Refuse a run that diverged, and warn of one that did not reach a minimum."""
    run = outcome.run
    if run.diverged:
        advice = "Lower the learning rate" if run.step else "Check that the loss is defined near y"
        raise FloatingPointError(
            f"The fit diverged at step {run.step}, where its loss was {run.history[run.step]:.3g}. {advice}."
        )
    if not run.stopped:
        warn(
            f"The loss had not settled after {run.step:,} steps. Raise steps=, or use the default optimizer.",
            ConvergenceWarning,
        )
    elif not outcome.converged:
        warn(
            f"The loss stopped falling after {run.step:,} steps, but not at a minimum. Check that it has "
            "one and is defined around it, or try another optimizer or batch_size.",
            ConvergenceWarning,
        )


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
        if rows.weights is not None:
            constants = constants * rows.weights
        return float(jnp.sum(constants))


@jax.jit
def _curve(layer: TrainableSpline) -> tuple[Basis, Array]:
    return layer.basis, layer.frame_coef()


def _columns(rows: Rows, size: int) -> tuple[Array, Array, Array]:
    """Host rows are padded, so that a similar n compiles nothing."""
    if is_jax(rows.y):
        weights = jnp.ones_like(rows.y, jnp.float32) if rows.weights is None else rows.weights
        return rows.x.astype(float), rows.y, weights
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
