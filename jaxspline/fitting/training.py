"""Running `descend`'s loop for one objective, or for a batch of them, with progress and restarts."""

import time
from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..dispatch import Array, double_precision, stack, to_host
from ..nn import TrainableSpline
from ..nn._trainable import inverse_softplus
from ..solvers.descent import Descent, Stopping, advance, begin, stopping_for
from ..solvers.moments import Normal
from ..trees import replace
from .objective import Objective
from .progress import progress

DEFAULT_STEPS = 10_000
MINIBATCH_STEPS = 3000
_LBFGS = optax.lbfgs(memory_size=30)
# A restart that gains less than this share of the loss is the last.
_RESTART_GAIN = 1e-6


@cache
def _decaying_adam(steps: int) -> optax.GradientTransformation:
    # Under a plain cosine the last steps are still too large for the loss to settle.
    return optax.adam(optax.cosine_decay_schedule(0.4, steps, exponent=2))


def train(
    layers: list[TrainableSpline],
    objectives: list[Objective],
    optimizer: optax.GradientTransformation | None,
    steps: int | None,
) -> list[Descent]:
    """Train each layer on its objective. More than one run side by side, under `vmap`."""
    minibatch, many = objectives[0].batch_size is not None, len(layers) > 1
    steps = steps or (MINIBATCH_STEPS if minibatch else DEFAULT_STEPS)
    earliest = steps if minibatch and optimizer is None else 0
    optimizer = optimizer or (_decaying_adam(steps) if minibatch else _LBFGS)
    with double_precision(), progress(None, "steps", steps) as bar:
        layer, objective = (stack(trees) if many else trees[0] for trees in (layers, objectives))
        objective = jax.tree.map(lambda a: jnp.asarray(a) if eqx.is_array(a) else a, objective)
        run = _compiled(_begin, many)(layer, objective, optimizer, steps)
        stopping = Stopping(100, 1e-4, earliest) if minibatch else stopping_for(run)
        if not isinstance(objective.data, Normal):
            stopping = stopping._replace(tolerance=max(stopping.tolerance, 1e-9))
        stopping, stride, before = stopping._replace(floor=1e-9), stopping.window, np.inf
        while True:
            started, until = time.perf_counter(), min(int(np.max(run.step)) + stride, steps)
            limits = jax.tree.map(partial(np.full, run.step.shape), (until, stopping))
            run = _compiled(_advance, many)(layer, objective, optimizer, run, limits)
            step, converged, diverged, best = to_host((run.step, run.converged, run.diverged, run.best_loss))
            bar.update(step.max() - bar.n)
            # The host looks in about twice a second.
            stride *= 4 if time.perf_counter() - started < 0.25 or until == stride else 1
            if (diverged | (step >= steps)).all():
                break
            if (converged | diverged | (step >= steps)).all():
                if optimizer is not _LBFGS or not (before - best > _RESTART_GAIN * (abs(best) + 1e-9)).any():
                    break
                objective = objective.sharpened()
                run, before = _compiled(_revive, many)(layer, objective, optimizer, run), best
        run = to_host(run._replace(model=None, state=None))
    return [jax.tree.map(itemgetter(k), run) for k in range(len(layers))] if many else [run]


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
