"""Running `descend`'s loop for one objective, or for a batch of them, with progress and restarts."""

import time
from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..core.equations import RowSums
from ..dispatch import Array, double_precision, stack, to_host
from ..nn import TrainableSpline
from ..nn._trainable import inverse_softplus
from ..pure.descent import Descent, Stopping, advance, begin, stopping_for
from ..trees import replace
from .objective import Objective
from .optimality import is_stationary
from .progress import progress

DEFAULT_STEPS = 10_000
MINIBATCH_STEPS = 3000
_LBFGS = optax.lbfgs(memory_size=30)
# A restart that gains less than this share of the loss is the last.
_RESTART_GAIN = 1e-6
# How often a run that stops short of a minimum is sent on.
_RETRIES = 10
# A run has converged within this share of the noise of a stationary point. The loss errs by about its square.
_LBFGS_RADIUS = 0.01
_FIRST_ORDER_RADIUS = 0.1
# Sharpening by this factor leaves nothing of a rounded corner.
_EXACT = 1e12
# In seconds. A shorter stretch of steps is lengthened, so that the host looks in about twice a second.
_SHORT_LOOK = 0.25
_STRIDE_GROWTH = 4
# Each restart of L-BFGS narrows a rounded corner by this factor.
_SHARPENING = 4
# The noise of minibatches hides any smaller gain.
_MINIBATCH_STOPPING = Stopping(window=100, tolerance=1e-4)
# A sum over the rows, unlike the normal equations, is not worth following more closely than this.
_ROW_TOLERANCE = 1e-9
# The objective is about 1 at the start, so this much is an exact fit.
_ZERO_LOSS = 1e-9
# Below this, a softplus is zero to any purpose, and its slope would soon underflow.
_LEAST_RAW = -30
# The sizes of the lifts that a restart tries on weights that are stuck at zero.
_LIFTS = np.logspace(0, -7, 8)


@cache
def _decaying_adam(steps: int) -> optax.GradientTransformation:
    # Under a plain cosine the last steps are still too large for the loss to settle.
    return optax.adam(optax.cosine_decay_schedule(0.4, steps, exponent=2))


class Outcome(NamedTuple):
    """A finished run on the host, the layer at its best point, and whether that point is a minimum."""

    run: Descent
    layer: TrainableSpline
    converged: bool


def train(
    layers: list[TrainableSpline],
    objectives: list[Objective],
    optimizer: optax.GradientTransformation | None,
    steps: int | None,
) -> list[Outcome]:
    """Train each layer on its objective. More than one run side by side, under `vmap`."""
    many = len(layers) > 1
    earliest = 0
    if objectives[0].batch_size is None:
        steps = steps or DEFAULT_STEPS
        optimizer = optimizer or _LBFGS
    else:
        steps = steps or MINIBATCH_STEPS
        if optimizer is None:
            # The rate only falls to zero at the last step.
            optimizer = _decaying_adam(steps)
            earliest = steps
    radius = _LBFGS_RADIUS if optimizer is _LBFGS else _FIRST_ORDER_RADIUS

    with double_precision(), progress(None, "steps", steps) as bar:
        layer = stack(layers) if many else layers[0]
        objective = stack(objectives) if many else objectives[0]
        objective = jax.tree.map(lambda a: jnp.asarray(a) if eqx.is_array(a) else a, objective)
        run = _compiled(_begin, many)(layer, objective, optimizer, steps)
        stopping = _stopping(run, objective, earliest)

        def until_stopped(run: Descent, objective: Objective) -> Descent:
            nonlocal stride
            while True:
                started = time.perf_counter()
                until = min(int(np.max(run.step)) + stride, steps)
                limits = jax.tree.map(partial(np.full, run.step.shape), (until, stopping))
                run = _compiled(_advance, many)(layer, objective, optimizer, run, limits)
                step, stopped, diverged = to_host((run.step, run.stopped, run.diverged))
                bar.update(step.max() - bar.n)
                if time.perf_counter() - started < _SHORT_LOOK or until == stride:
                    stride *= _STRIDE_GROWTH
                if (stopped | diverged | (step >= steps)).all():
                    return run

        stride = stopping.window
        before = np.inf
        retries = _RETRIES
        while True:
            run = until_stopped(run, objective)
            step, diverged, best = to_host((run.step, run.diverged, run.best_loss))
            ended = (diverged | (step >= steps)).all()
            gained = (before - best > _RESTART_GAIN * (abs(best) + stopping.floor)).any()
            if ended or optimizer is not _LBFGS or not gained:
                outcomes = _judge(run, layers, objectives, radius)
                if ended or not retries or all(each.converged or each.run.diverged for each in outcomes):
                    return outcomes
                retries -= 1
            if optimizer is _LBFGS:
                objective = objective.sharpened(_SHARPENING)
                run = _compiled(_revive, many)(layer, objective, optimizer, run)
                before = best
            else:
                run = run.resume()


def _stopping(run: Descent, objective: Objective, earliest: int) -> Stopping:
    stopping = _MINIBATCH_STOPPING._replace(earliest=earliest)
    if objective.batch_size is None:
        stopping = stopping_for(run)
    if not isinstance(objective.data, RowSums):
        stopping = stopping._replace(tolerance=max(stopping.tolerance, _ROW_TOLERANCE))
    return stopping._replace(floor=_ZERO_LOSS)


def _judge(
    runs: Descent, layers: list[TrainableSpline], objectives: list[Objective], radius: float
) -> list[Outcome]:
    runs = to_host(runs._replace(model=None, state=None))
    outcomes = []
    for member, (layer, objective) in enumerate(zip(layers, objectives, strict=True)):
        run = jax.tree.map(itemgetter(member), runs) if len(layers) > 1 else runs
        best = _with_trained(layer, run.best)
        exact = objective.sharpened(_EXACT)
        within = radius * float(objective.noise)
        converged = run.stopped and not run.diverged and is_stationary(best, exact, within)
        outcomes.append(Outcome(run, best, bool(converged)))
    return outcomes


@cache
def _compiled(function: Callable[..., Descent], many: bool) -> Callable[..., Descent]:
    return eqx.filter_jit(eqx.filter_vmap(function) if many else function)


def _with_trained(layer: TrainableSpline, trained: tuple[Array, Array | None]) -> TrainableSpline:
    raw, gaps = trained
    return replace(layer, raw=raw, gaps=gaps)


def _on_trained(function: Callable[..., Array], layer: TrainableSpline) -> Callable[..., Array]:
    """A function of a layer, as one of its trained arrays."""
    return lambda trained, *args: function(_with_trained(layer, trained), *args)


def _begin(
    layer: TrainableSpline, objective: Objective, optimizer: optax.GradientTransformation, steps: int
) -> Descent:
    return begin((layer.raw, layer.gaps), _on_trained(objective, layer), optimizer, steps)


def _advance(
    layer: TrainableSpline,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    run: Descent,
    limits: tuple[Array, Stopping],
) -> Descent:
    until, stopping = limits
    sampled = None if objective.batch_size is None else _on_trained(objective.sampled, layer)
    return advance(run, _on_trained(objective, layer), optimizer, until, stopping, sampled)


def _revive(
    layer: TrainableSpline, objective: Objective, optimizer: optax.GradientTransformation, run: Descent
) -> Descent:
    """Restart from the best point. A softplus near zero has no gradient, so lift those that should grow."""
    raw, gaps = run.best
    bounded = np.arange(len(raw)) >= layer.free
    raw = jnp.where(bounded, jnp.maximum(raw, _LEAST_RAW), raw)

    def loss(raw: Array) -> Array:
        return objective(_with_trained(layer, (raw, gaps)))

    # With respect to the weights themselves, past the softplus.
    gradient = jax.grad(loss)(raw) / jax.nn.sigmoid(raw)
    dead = bounded & (gradient < 0) & (raw < 0)
    steepest = jnp.min(gradient, where=dead, initial=-1e-300)
    lifts = _LIFTS[:, None] * (gradient / steepest)[None]
    lifted = inverse_softplus(jax.nn.softplus(raw)[None] + lifts)
    trials = jnp.where(dead[None], lifted, raw[None])
    losses = jax.lax.cond(dead.any(), lambda: jax.lax.map(loss, trials), lambda: jnp.zeros(len(_LIFTS)))
    return run.restart((trials[jnp.nanargmin(losses)], gaps), optimizer)
