"""Whether a gradient fit has reached a minimum, for losses with or without corners.

At a corner no gradient is small, and on a tail that falls for ever every gradient is. So the test is
Goldstein's: some weighted mean of the gradients within a small radius must vanish, apart from what presses on
the shape's bounds (Goldstein, "Optimization of Lipschitz continuous functions", 1977).
"""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
from scipy.optimize import nnls

from ..dispatch import Array, to_host
from ..nn import TrainableSpline
from ..trees import replace
from .objective import Objective
from .starts import BOUNDED_UNIT

# A mean of gradients vanishes if it is this share of the largest of them.
_VANISHED = 0.02
# The loss still falls at the radius if its slope there is this share of the slope within.
_STILL_FALLING = 0.9
# Smaller radii are tried if the loss is not defined at a larger one.
_SHRINKAGES = (1.0, 1e-2, 1e-4)
_PROBES_PER_WEIGHT = 20


def is_stationary(layer: TrainableSpline, objective: Objective, radius: float) -> bool:
    """Whether the loss has a stationary point within about `radius`, in the units of training."""
    # A softplus near zero hides the gradient, so the test is on the weights themselves.
    raw = np.asarray(layer.raw)
    weights = np.r_[raw[: layer.free], BOUNDED_UNIT * np.logaddexp(0, raw[layer.free :])]
    point = weights if layer.gaps is None else np.r_[weights, layer.gaps]
    bounded = np.zeros(len(point), bool)
    bounded[layer.free : len(raw)] = True

    def gradient(point: np.ndarray) -> np.ndarray:
        inside = np.where(bounded, np.maximum(point, 0), point)
        value, slopes = to_host(_value_and_gradient(inside, layer, objective))
        if not (np.isfinite(value) and np.isfinite(slopes).all()):
            raise FloatingPointError
        return np.asarray(slopes)

    for shrinkage in _SHRINKAGES:
        try:
            return _gradients_cancel(gradient, point, bounded, radius * shrinkage)
        except FloatingPointError:
            continue
    return False


def _gradients_cancel(
    gradient: Callable[[np.ndarray], np.ndarray], point: np.ndarray, bounded: np.ndarray, radius: float
) -> bool:
    """Wolfe's search: each new gradient is taken downhill of the shortest mean of those before it."""
    at_bound = bounded & (point <= radius)
    diagonal = np.full(len(point), radius / np.sqrt(len(point)))
    bundle = [gradient(point), gradient(point + diagonal), gradient(point - diagonal)]
    # What presses on a bound may be large at a minimum, and says nothing of the rest.
    largest = max(np.linalg.norm(np.where(at_bound, np.minimum(each, 0), each)) for each in bundle)
    if largest == 0:
        return True
    for _ in range(_PROBES_PER_WEIGHT * len(point)):
        mean = largest * _shortest_mean(np.stack(bundle, axis=1) / largest, at_bound)
        length = np.linalg.norm(mean)
        if length <= _VANISHED * largest:
            return True
        bundle.append(gradient(point - radius * mean / length))
        if bundle[-1] @ mean >= _STILL_FALLING * length**2:
            return False
    return False


def _shortest_mean(gradients: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
    """The shortest convex combination of the columns, less any pressure on the active bounds."""
    count = gradients.shape[1]
    columns = np.c_[gradients, -np.eye(len(at_bound))[:, at_bound]]
    # A last row draws the sum of the shares towards 1. Dividing by that sum then makes the answer exact.
    is_gradient = np.arange(columns.shape[1]) < count
    target = np.r_[np.zeros(len(columns)), 1]
    shares, _ = nnls(np.vstack([columns, is_gradient]), target, maxiter=100 * columns.shape[1])
    return columns @ shares / shares[:count].sum()


@eqx.filter_jit
def _value_and_gradient(point: Array, layer: TrainableSpline, objective: Objective) -> tuple[Array, Array]:
    count = len(layer.raw)
    units = np.where(np.arange(count) < layer.free, 1, BOUNDED_UNIT)

    def loss(point: Array) -> Array:
        gaps = None if layer.gaps is None else point[count:]
        return objective(replace(layer, raw=point[:count] / units, gaps=gaps, free=count))

    return jax.value_and_grad(loss)(point)
