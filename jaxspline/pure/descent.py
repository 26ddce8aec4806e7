"""The one Optax loop."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from ..dispatch import Array
from ..inputs import as_count

M = TypeVar("M")
Optimizer: TypeAlias = optax.GradientTransformation | optax.MultiSteps

# A loss that grows by this factor has diverged, though it may take many more steps to overflow.
_BLOWN_UP = 1e12


class Descent(NamedTuple):
    """A run so far. `model` and `best` hold only the trainable arrays.

    Attributes:
        history: The loss before each step. Entries from `step` on are not filled.
        stalls: How many windows of steps in a row have gained nothing.
        stopped: Whether the run has ceased to gain. That does not make its best point a minimum.
    """

    model: Any
    state: Any
    best: Any
    best_loss: Array
    history: jax.Array
    step: Array
    stalls: Array
    stopped: Array
    diverged: Array

    def restart(self, model: Any, optimizer: optax.GradientTransformation) -> "Descent":
        """Go on from another point, with the optimiser's memory cleared."""
        return self.resume()._replace(model=model, state=_strong(optimizer.init(model)))

    def resume(self) -> "Descent":
        """Go on from where the run stopped."""
        return self._replace(stalls=jnp.zeros_like(self.stalls), stopped=jnp.zeros_like(self.stopped))


class Stopping(NamedTuple):
    """A run stops when `window` steps lower its best loss by less than `tolerance`, relatively.

    It never stops before step `earliest`. A loss below `floor` counts as zero.
    """

    window: Any
    tolerance: Any
    earliest: Any = 0
    floor: Any = 0.0


def descend(model: M, loss: Callable[[M], Array], *, optimizer: Optimizer, steps: int) -> tuple[M, jax.Array]:
    """Minimise `loss(model)` over the model's floating-point arrays, in one compiled loop.

    It is pure, and runs under `jit` and `vmap`. It stops early once the loss has settled.

    Args:
        model: Any pytree, such as an Equinox module.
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
def _descend(model: Any, loss: Any, optimizer: Any, steps: int) -> tuple[Any, jax.Array]:
    trained, fixed = eqx.partition(model, eqx.is_inexact_array)

    def objective(trained: Any) -> Array:
        return loss(eqx.combine(trained, fixed))

    run = begin(trained, objective, optimizer, steps)
    run = advance(run, objective, optimizer, steps, stopping_for(run))
    rest = jnp.where(run.diverged, jnp.nan, run.best_loss)
    return eqx.combine(run.best, fixed), jnp.where(jnp.arange(steps) < run.step, run.history, rest)


def read_optimizer(optimizer: Optimizer) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)  # pyright: ignore[reportArgumentType]
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            f"optimizer must be an Optax optimiser, such as optax.adam(0.05); got {optimizer!r:.80}."
        )
    return optimizer


def searches_lines(state: Any) -> bool:
    """Whether an optimiser's state keeps the loss and the gradient at the point that its search accepted."""
    if isinstance(state, optax.MultiStepsState):
        # Its search sees only a mean of gradients, and only now and then.
        return False
    values = optax.tree.get_all_with_path(state, "value")
    grads = optax.tree.get_all_with_path(state, "grad")
    return len(values) == len(grads) == 1 and grads[0][1] is not None


def stopping_for(run: Descent) -> Stopping:
    rounding = 10 * float(jnp.finfo(run.history.dtype).eps)
    return (
        Stopping(10, max(1e-13, rounding))
        if searches_lines(run.state)
        else Stopping(100, max(1e-6, rounding))
    )


def begin(
    model: Any, loss: Callable[[Any], Array], optimizer: optax.GradientTransformation, steps: int
) -> Descent:
    value, model = jax.eval_shape(loss, model), _strong(model)
    if value.shape:
        raise ValueError(f"loss must return one number, but returned shape {value.shape}. Sum or average it.")
    zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
    history = jnp.zeros(steps, value.dtype)
    return Descent(
        model, None, model, jnp.full((), jnp.inf, value.dtype), history, zero, zero, no, no
    ).restart(model, optimizer)


def advance(
    run: Descent,
    loss: Callable[[Any], Array],
    optimizer: optax.GradientTransformation,
    until: Any,
    stopping: Stopping,
    sampled: Callable[[Any, Array], Array] | None = None,
) -> Descent:
    """Step until the run stops, diverges or has taken `until` steps.

    With `sampled(model, step)`, steps follow that estimate, and only the ends of windows meet `loss`.
    """
    update = optax.with_extra_args_support(optimizer).update
    searching = sampled is None and searches_lines(run.state)

    def judged(run: Descent, value: Array) -> Descent:
        better = value < run.best_loss
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), run.model, run.best)
        return run._replace(best=best, best_loss=jnp.where(better, value, run.best_loss))

    def step(run: Descent) -> Descent:
        def objective(model: Any) -> Array:
            return loss(model) if sampled is None else sampled(model, run.step)

        if searching:
            value, grad = optax.value_and_grad_from_state(objective)(run.model, state=run.state)
        else:
            value, grad = jax.value_and_grad(objective)(run.model)
        value = jnp.asarray(value, run.history.dtype)
        history = run.history.at[run.step].set(value)
        diverged = ~(jnp.abs(value) <= _BLOWN_UP * (1 + jnp.abs(history[0]))) | jnp.isinf(value)
        changes, state = update(grad, run.state, run.model, value=value, grad=grad, value_fn=objective)
        return (judged(run, value) if sampled is None else run)._replace(
            model=optax.apply_updates(run.model, changes),
            state=jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), state, run.state),
            history=history,
            step=run.step + ~diverged,
            diverged=diverged,
        )

    def window(run: Descent) -> Descent:
        before, end = run.best_loss, jnp.minimum(run.step + stopping.window, until)
        run = jax.lax.while_loop(lambda run: (run.step < end) & ~run.diverged, step, run)
        now = jnp.where(run.diverged, run.history[run.step], loss(run.model)).astype(run.history.dtype)
        run = judged(run, jnp.where(run.diverged, jnp.nan, now))
        size = jnp.abs(run.best_loss) + 1e-9 * jnp.abs(run.history[0]) + stopping.floor
        stalls = jnp.where(before - run.best_loss <= stopping.tolerance * size, run.stalls + 1, 0)
        # An optimiser that jitters about its best gets longer to beat it. One far above it has not settled.
        above = now - run.best_loss
        settled = (above <= stopping.tolerance * size) | ((stalls >= 3) & (above <= 0.1 * size))
        # A line search that lets the loss rise has found no way down. The best point still stands.
        stuck = searching & (run.step > 0) & ~(above <= 0.1 * size)
        stopped = stuck | ((stalls > 0) & settled & (run.step >= stopping.earliest))
        return run._replace(stalls=stalls, stopped=stopped, diverged=run.diverged & ~stuck)

    return jax.lax.while_loop(lambda run: (run.step < until) & ~run.stopped & ~run.diverged, window, run)


def _strong(tree: Any) -> Any:
    """Weakly typed arrays would change type in the first step, and compile the loop again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
