"""The one Optax loop."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Bool, Float, Int, PyTree

from ..dispatch import Array
from ..inputs import as_count

M = TypeVar("M")
Optimizer: TypeAlias = optax.GradientTransformation | optax.MultiSteps

# A loss that grows by this factor has diverged, though it may take many more steps to overflow.
_BLOWN_UP = 1e12
# Changes in the loss are judged against its best value, plus this share of its first.
_FIRST_LOSS_SHARE = 1e-9
# A run that stays within this share of its best loss, and gains nothing for so many windows, is jittering.
_JITTER = 0.1
_JITTER_WINDOWS = 3
# No tolerance is tighter than this many rounding errors.
_ROUNDING_ERRORS = 10


class Descent(NamedTuple):
    """A run so far. `model` and `best` hold only the trainable arrays.

    Attributes:
        history: The loss before each step. Entries from `step` on are not filled.
        stalls: How many windows of steps in a row have gained nothing.
        stopped: Whether the run has ceased to gain. That does not make its best point a minimum.
    """

    model: PyTree
    state: PyTree
    best: PyTree
    best_loss: Float[Array, ""]
    history: Float[jax.Array, " steps"]
    step: Int[Array, ""]
    stalls: Int[Array, ""]
    stopped: Bool[Array, ""]
    diverged: Bool[Array, ""]

    def restart(self, model: PyTree, optimizer: optax.GradientTransformation) -> "Descent":
        """Go on from another point, with the optimiser's memory cleared."""
        return self.resume()._replace(model=model, state=_strong(optimizer.init(model)))

    def resume(self) -> "Descent":
        """Go on from where the run stopped."""
        return self._replace(stalls=jnp.zeros_like(self.stalls), stopped=jnp.zeros_like(self.stopped))


class Stopping(NamedTuple):
    """A run stops when `window` steps lower its best loss by less than `tolerance`, relatively.

    It never stops before step `earliest`. A loss below `floor` counts as zero.
    """

    window: int | Int[Array, ""]
    tolerance: float | Float[Array, ""]
    earliest: int | Int[Array, ""] = 0
    floor: float | Float[Array, ""] = 0.0


# A line search gains at every step. Other optimisers wander, and need longer to show a gain.
_LINE_SEARCH_STOPPING = Stopping(window=10, tolerance=1e-13)
_FIRST_ORDER_STOPPING = Stopping(window=100, tolerance=1e-6)


def descend(model: M, loss: Callable[[M], Array], *, optimizer: Optimizer, steps: int) -> tuple[M, jax.Array]:
    """Minimise `loss(model)` over the model's floating-point arrays, in one compiled loop.

    It is pure, and runs under `jit` and `vmap`. It stops early once the loss has settled.

    Args:
        model: PyTree pytree, such as an Equinox module.
        loss: Returns one number.
        optimizer: Any Optax optimiser, those with a line search too.
        steps: The most steps to take.

    Returns:
        The best iterate, and the loss before each step, of shape (steps,). After an early stop the history
        holds the best loss; after a divergence it holds NaN.

    Example:
        >>> best, _ = descend(jnp.zeros(1), lambda w: ((w - 3) ** 2).sum(), optimizer=optax.lbfgs(), steps=20)
        >>> round(float(best[0]), 4)
        3.0
    """
    return _descend(model, loss, read_optimizer(optimizer), as_count("steps", steps, 1))


# Optax itself mixes counts with floats.
@eqx.filter_jit
@jax.numpy_dtype_promotion("standard")
def _descend(
    model: M, loss: Callable[[M], Array], optimizer: optax.GradientTransformation, steps: int
) -> tuple[M, jax.Array]:
    trained, fixed = eqx.partition(model, eqx.is_inexact_array)

    def objective(trained: PyTree) -> Array:
        return loss(eqx.combine(trained, fixed))

    run = begin(trained, objective, optimizer, steps)
    run = advance(run, objective, optimizer, steps, stopping_for(run))
    rest = jnp.where(run.diverged, jnp.nan, run.best_loss)
    history = jnp.where(jnp.arange(steps) < run.step, run.history, rest)
    return eqx.combine(run.best, fixed), history


def read_optimizer(optimizer: Optimizer) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)  # pyright: ignore[reportArgumentType]
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            f"optimizer must be an Optax optimiser, such as optax.adam(0.05); got {optimizer!r:.80}."
        )
    return optimizer


def searches_lines(state: PyTree) -> bool:
    """Whether an optimiser's state keeps the loss and the gradient at the point that its search accepted."""
    if isinstance(state, optax.MultiStepsState):
        # Its search sees only a mean of gradients, and only now and then.
        return False
    values = optax.tree.get_all_with_path(state, "value")
    grads = optax.tree.get_all_with_path(state, "grad")
    return len(values) == len(grads) == 1 and grads[0][1] is not None


def stopping_for(run: Descent) -> Stopping:
    stopping = _LINE_SEARCH_STOPPING if searches_lines(run.state) else _FIRST_ORDER_STOPPING
    rounding = _ROUNDING_ERRORS * float(jnp.finfo(run.history.dtype).eps)
    return stopping._replace(tolerance=max(stopping.tolerance, rounding))


def begin(
    model: PyTree, loss: Callable[[PyTree], Array], optimizer: optax.GradientTransformation, steps: int
) -> Descent:
    value = jax.eval_shape(loss, model)
    if value.shape:
        raise ValueError(f"loss must return one number, but returned shape {value.shape}. Sum or average it.")
    model = _strong(model)
    run = Descent(
        model=model,
        state=None,
        best=model,
        best_loss=jnp.full((), jnp.inf, value.dtype),
        history=jnp.zeros(steps, value.dtype),
        step=jnp.zeros((), jnp.int32),
        stalls=jnp.zeros((), jnp.int32),
        stopped=jnp.array(False),
        diverged=jnp.array(False),
    )
    return run.restart(model, optimizer)


def advance(
    run: Descent,
    loss: Callable[[PyTree], Array],
    optimizer: optax.GradientTransformation,
    until: int | Int[Array, ""],
    stopping: Stopping,
    sampled: Callable[[PyTree, Array], Array] | None = None,
) -> Descent:
    """Step until the run stops, diverges or has taken `until` steps.

    With `sampled(model, step)`, steps follow that estimate, and only the ends of windows meet `loss`.
    """
    update = optax.with_extra_args_support(optimizer).update
    searching = sampled is None and searches_lines(run.state)

    def step(run: Descent) -> Descent:
        def objective(model: PyTree) -> Array:
            return loss(model) if sampled is None else sampled(model, run.step)

        if searching:
            value, grad = optax.value_and_grad_from_state(objective)(run.model, state=run.state)
        else:
            value, grad = jax.value_and_grad(objective)(run.model)
        value = jnp.asarray(value, run.history.dtype)
        history = run.history.at[run.step].set(value)
        diverged = ~(jnp.abs(value) <= _BLOWN_UP * (1 + jnp.abs(history[0]))) | jnp.isinf(value)
        changes, state = update(grad, run.state, run.model, value=value, grad=grad, value_fn=objective)
        if sampled is None:
            run = _keep_best(run, value)
        return run._replace(
            model=optax.apply_updates(run.model, changes),
            state=jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), state, run.state),
            history=history,
            step=run.step + ~diverged,
            diverged=diverged,
        )

    def window(run: Descent) -> Descent:
        before = run.best_loss
        end = jnp.minimum(run.step + stopping.window, until)
        run = jax.lax.while_loop(lambda run: (run.step < end) & ~run.diverged, step, run)
        now = jnp.where(run.diverged, run.history[run.step], loss(run.model)).astype(run.history.dtype)
        run = _keep_best(run, jnp.where(run.diverged, jnp.nan, now))
        return _judge_window(run, before, now, stopping, searching)

    def is_running(run: Descent) -> Array:
        return (run.step < until) & ~run.stopped & ~run.diverged

    return jax.lax.while_loop(is_running, window, run)


def _keep_best(run: Descent, value: Array) -> Descent:
    """`value` is the loss of the current model."""
    better = value < run.best_loss
    best = jax.tree.map(lambda new, old: jnp.where(better, new, old), run.model, run.best)
    return run._replace(best=best, best_loss=jnp.where(better, value, run.best_loss))


def _judge_window(run: Descent, before: Array, now: Array, stopping: Stopping, searching: bool) -> Descent:
    """Decide whether to stop, from the best loss `before` a window of steps and the loss `now`."""
    size = jnp.abs(run.best_loss) + _FIRST_LOSS_SHARE * jnp.abs(run.history[0]) + stopping.floor
    negligible = stopping.tolerance * size
    stalls = jnp.where(before - run.best_loss <= negligible, run.stalls + 1, 0)

    # An optimiser that jitters about its best gets longer to beat it. One far above it has not settled.
    excess = now - run.best_loss
    is_near_best = excess <= _JITTER * size
    settled = (excess <= negligible) | ((stalls >= _JITTER_WINDOWS) & is_near_best)
    # A line search that lets the loss rise has found no way down. The best point still stands.
    search_failed = searching & (run.step > 0) & ~is_near_best
    stopped = search_failed | ((stalls > 0) & settled & (run.step >= stopping.earliest))
    return run._replace(stalls=stalls, stopped=stopped, diverged=run.diverged & ~search_failed)


def _strong(tree: M) -> M:
    """Weakly typed arrays would change type in the first step, and compile the loop again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
