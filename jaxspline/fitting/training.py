"""Running `descend`'s loop for one objective, or for a batch of them, with progress and restarts."""

import time
from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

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
    minibatch = objectives[0].batch_size is not None
    many = len(layers) > 1
    steps = steps or (MINIBATCH_STEPS if minibatch else DEFAULT_STEPS)
    earliest = steps if minibatch and optimizer is None else 0
    optimizer = optimizer or (_decaying_adam(steps) if minibatch else _LBFGS)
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
                    stride *= 4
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
                objective = objective.sharpened(4)
                run = _compiled(_revive, many)(layer, objective, optimizer, run)
                before = best
            else:
                run = run.resume()


def _stopping(run: Descent, objective: Objective, earliest: int) -> Stopping:
    stopping = stopping_for(run) if objective.batch_size is None else Stopping(100, 1e-4, earliest)
    if not isinstance(objective.data, RowSums):
        stopping = stopping._replace(tolerance=max(stopping.tolerance, 1e-9))
    return stopping._replace(floor=1e-9)


def _judge(
    runs: Descent, layers: list[TrainableSpline], objectives: list[Objective], radius: float
) -> list[Outcome]:
    runs = to_host(runs._replace(model=None, state=None))
    outcomes = []
    for member, (layer, objective) in enumerate(zip(layers, objectives, strict=True)):
        run = jax.tree.map(itemgetter(member), runs) if len(layers) > 1 else runs
        best = replace(layer, raw=run.best[0], gaps=run.best[1])
        exact = objective.sharpened(_EXACT)
        within = radius * float(objective.noise)
        converged = run.stopped and not run.diverged and is_stationary(best, exact, within)
        outcomes.append(Outcome(run, best, bool(converged)))
    return outcomes


@cache
def _compiled(function: Callable[..., Descent], many: bool) -> Callable[..., Descent]:
    return eqx.filter_jit(eqx.filter_vmap(function) if many else function)


def _on_trained(function: Callable[..., Array], layer: TrainableSpline) -> Callable[..., Array]:
    return lambda trained, *args: function(replace(layer, raw=trained[0], gaps=trained[1]), *args)


def _begin(layer: TrainableSpline, objective: Objective, optimizer: Any, steps: int) -> Descent:
    return begin((layer.raw, layer.gaps), _on_trained(objective, layer), optimizer, steps)


def _advance(
    layer: TrainableSpline, objective: Objective, optimizer: Any, run: Descent, limits: Any
) -> Descent:
    sampled = None if objective.batch_size is None else _on_trained(objective.sampled, layer)
    return advance(run, _on_trained(objective, layer), optimizer, *limits, sampled=sampled)


def _revive(layer: TrainableSpline, objective: Objective, optimizer: Any, run: Descent) -> Descent:
    """Restart from the best point. A softplus near zero has no gradient, so lift those that should grow."""
    raw, gaps = run.best
    bounded = np.arange(len(raw)) >= layer.free
    raw = jnp.where(bounded, jnp.maximum(raw, -30), raw)
    loss = _on_trained(objective, layer)
    slope = jax.grad(lambda raw: loss((raw, gaps)))(raw) / jax.nn.sigmoid(raw)
    dead = bounded & (slope < 0) & (raw < 0)
    lifts = np.logspace(0, -7, 8)[:, None] * (slope / jnp.min(slope, where=dead, initial=-1e-300))[None]
    trials = jnp.where(dead[None], inverse_softplus(jax.nn.softplus(raw)[None] + lifts), raw[None])
    losses = jax.lax.cond(
        dead.any(), lambda: jax.lax.map(lambda raw: loss((raw, gaps)), trials), lambda: jnp.zeros(8)
    )
    return run.restart((trials[jnp.nanargmin(losses)], gaps), optimizer)
