"""All that a least-squares fit needs of the data, from one pass over the rows."""

from typing import Any, final

import jax
import numpy as np

from ..bases import Basis
from ..bases._frames import BSplineFrame
from ..columns import as_vector
from ..core.curve import Curve, covering, follows_rows
from ..core.equations import NormalEquations, RowSums
from ..core.passes import Data
from ..dispatch import Array, is_traced, namespace, stop_gradient
from ..kernels.bsplines import blossom, windows
from ..model.likelihoods import Gaussian
from ..trees import Node
from .estimate import read_curve, read_data


@final
class Moments(Node):
    """The sufficient statistics of a least-squares fit. Their size does not depend on the number of rows.

    `m1 + m2` holds the rows of both, and `sum(...)` works too. `fit_moments` turns them into a fit.

    Attributes:
        basis: The placed basis.
    """

    basis: Basis
    sums: RowSums

    @property
    def n(self) -> Array:
        """The number of rows of positive weight."""
        return self.sums.counts.n

    def __add__(self, other: Any) -> "Moments":
        if isinstance(other, int) and other == 0:
            return self
        if not isinstance(other, Moments):
            return NotImplemented
        if not _same_space(self.basis, other.basis):
            raise ValueError(
                f"Moments of different bases cannot be merged: {self.basis!r} and {other.basis!r}. "
                "Place one basis first, and use it and one dtype for every batch."
            )
        return self.basis.follow(_merge, (self, other), ())

    __radd__ = __add__


def moments(x: Any, y: Any, basis: Basis, *, weights: Any = None) -> Moments:
    """Read the rows once. Pure: it works under `jit`, `vmap` and `grad`.

    Args:
        x: Shape (n,), in any order.
        y: Shape (n,).
        basis: A placed basis.
        weights: As in R's `lm`. A zero drops the row, whatever it holds. Any other NaN, and a negative
            weight, makes the moments NaN, and `fit_moments` refuses those.

    Example:
        >>> from jaxspline import BSpline
        >>> basis = BSpline(degree=1, knots=[], boundary=(0, 3))
        >>> int((moments([0, 1], [1, 3], basis) + moments([2, 3], [5, 7], basis)).n)
        4
    """
    curve = read_curve(basis, None, None, Gaussian(), "basis")
    data = read_data(x, y, weights, None, basis)
    return basis.follow(_moments, (data._replace(y=as_vector("y", data.y)),), (curve,))


def _moments(data: Data, curve: Curve) -> Moments:
    curve = curve.covering(data)
    return Moments(curve.basis, curve.read(data))


def _same_space(first: Basis, second: Basis) -> bool:
    ours, layout = jax.tree.flatten(first)
    theirs, other_layout = jax.tree.flatten(second)
    if layout != other_layout or any(np.shape(a) != np.shape(b) for a, b in zip(ours, theirs, strict=True)):
        return False
    return follows_rows(first) or is_traced((ours, theirs)) or all(map(np.array_equal, ours, theirs))


def _merge(first: Moments, second: Moments) -> Moments:
    xp = namespace(first, second)
    if follows_rows(first.basis):
        nowhere = np.array([np.inf, -np.inf], first.n.dtype)
        ends = xp.stack([xp.where(part.n > 0, part.basis.boundary, nowhere) for part in (first, second)])
        basis = covering(first.basis, xp.stack([ends[:, 0].min(), ends[:, 1].max()]))
        first = _widened(first, basis)
        second = _widened(second, basis)
    # About their joint mean, neither batch loses digits to the other's level.
    weight = first.sums.counts.weight + second.sums.counts.weight
    share = second.sums.counts.weight / xp.where(weight > 0, weight, 1)
    level = stop_gradient(first.sums.level * (1 - share) + second.sums.level * share)
    one = first.basis.frame().one.astype(level.dtype)
    total = jax.tree.map(xp.add, first.sums.about(level, one), second.sums.about(level, one))
    return Moments(first.basis, total._replace(level=level, average=level))


def _widened(part: Moments, basis: Basis) -> Moments:
    """A polynomial's moments on a wider interval, by subdivision."""
    xp = namespace(part, basis)
    frame = basis.frame()
    assert isinstance(frame, BSplineFrame) and part.basis.boundary is not None and basis.boundary is not None
    low, high = xp.where(part.n > 0, part.basis.boundary, basis.boundary)
    at_high = np.arange(frame.degree)[:, None, None] < np.arange(frame.size)[None, :, None]
    knots = windows(frame.t, 2 * frame.degree, np.ones(frame.size, int))[..., None]
    change = blossom(knots, frame.identity(frame.size), xp.where(at_high, high, low))
    gram, score, deviance = part.sums.equations
    equations = NormalEquations(gram.sandwich(change), score @ change, deviance)
    return Moments(basis, part.sums._replace(equations=equations))
