"""All that a least-squares fit needs of the data, from one pass over the rows."""

from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis, CSpline, Polynomial
from ..bases._basis import check_basis, check_columns_limit
from ..bases._frames import BSplineFrame, FormulaFrame
from ..columns import as_numbers, as_vector, check_aligned, check_lengths, read, snap
from ..dispatch import Array, cast, constant, is_jax, is_traced, namespace
from ..inputs import live_extent
from ..kernels.batching import in_batches
from ..kernels.bsplines import blossom, windows
from ..kernels.rows import sum_rows
from ..kernels.sums import Spans, Sums, assemble, span_sums
from ..trees import Node, replace

# Under `vmap`, about this many rows are summed at a time.
_BATCH_ROWS = 4096


class Normal(NamedTuple):
    """The normal equations in a basis's frame, for y less `center`.

    Attributes:
        gram: X'WX.
        rhs: X'Wy.
        squares: y'Wy.
        n: The number of rows of positive weight.
    """

    gram: Array
    rhs: Array
    squares: Array
    center: Array
    n: Array

    def about(self, center: Array, one: Array) -> "Normal":
        """The same equations for y less another centre. `one` holds the coefficients of the constant."""
        shift, column = self.center - center, self.gram @ one
        squares = self.squares + shift * (2 * (self.rhs @ one) + shift * (column @ one))
        return Normal(self.gram, self.rhs + shift * column, squares, center, self.n)


@final
class Moments(Node):
    """The sufficient statistics of a least-squares fit. Their size does not depend on the number of rows.

    `m1 + m2` holds the rows of both, and `sum(...)` works too. `fit_moments` turns them into a fit.

    Attributes:
        basis: The placed basis.
        log_weight: The sum of log w, for the likelihood.
        outside: The weight of the rows outside the boundary.
    """

    basis: Basis
    normal: Normal
    log_weight: Array
    outside: Array

    @property
    def n(self) -> Array:
        """The number of rows of positive weight."""
        return self.normal.n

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
    x, y, weights = read_rows(x, y, weights, basis)
    return basis.follow(moments_of, (x, as_vector("y", y), weights), (basis,))


def read_rows(x: Any, y: Any, weights: Any, basis: Basis) -> tuple[Array, Array, Array | None]:
    """The checks that hold under a trace too."""
    check_basis(basis)
    check_columns_limit(basis.columns_count)
    check_aligned(x=x, y=y, weights=weights)
    x, y = snap(read("x", x), basis.boundary), as_numbers("y", y)
    y = as_vector("y", y) if x.ndim == 2 or y.ndim != 2 else y
    x, weights = (
        as_vector("x", x),
        None if weights is None else as_vector("weights", as_numbers("weights", weights)),
    )
    check_lengths(x=x, y=y, weights=weights)
    return x, y, weights


def moments_of(x: Array, y: Array, weights: Array | None, basis: Basis) -> Moments:
    if follows_rows(basis):
        basis = _covering(basis, constant(live_extent(x, weights)))
    return accumulate(basis, x, y, weights, constant(mean(y, weights)))


def mean(y: Array, weights: Array | None) -> Array:
    """Near enough the weighted mean to keep the digits of y in its sums."""
    xp = namespace(y, weights)
    with np.errstate(all="ignore"):
        value = (
            y.sum() / len(y) if weights is None else xp.sum(weights * y, where=weights > 0) / weights.sum()
        )
    return xp.where(xp.isfinite(value), value, 0)


def accumulate(basis: Basis, x: Array, y: Array, weights: Array | None, center: Array) -> Moments:
    """The moments, in the precision of the basis."""
    frame, xp = basis.frame(), namespace(basis, center)
    if isinstance(frame, BSplineFrame):
        summed = _span_totals if xp is np else in_batches(_span_totals, _BATCH_ROWS // max(len(x), 1))
        sums, counts = summed((frame.spans(len(x)), center), (x, y, weights))
        return from_span_sums(basis, frame, sums, None, center, len(x) if counts is None else counts)
    (gram, rhs, squares), counts = sum_rows(dense_chunk, (frame, center), (x, y, weights), frame.size)
    n, log_weight = xp.asarray([len(x), 0], center.dtype) if counts is None else counts
    return Moments(basis, Normal(gram, rhs, squares, center, n), log_weight, xp.zeros_like(center))


def _span_totals(parameters: tuple[Spans, Array], columns: tuple[Any, ...]) -> tuple[Sums, jax.Array | None]:
    return sum_rows(span_chunk, parameters, columns)


def from_span_sums(
    basis: Basis,
    frame: BSplineFrame,
    sums: Sums,
    edges: np.ndarray | None,
    center: Array,
    counts: Array | int,
) -> Moments:
    """From sums on the frame's breaks, or on `edges` that refine them. `counts` is n or `count_rows`."""
    outside = sums.design[0, 0] + sums.design[len(frame.breaks if edges is None else edges), 0]
    extraction = frame.extraction(edges, tails=is_jax(outside) or bool(outside))
    gram, rhs = assemble(sums, extraction.elevated(sums.response.shape[1] - 2), frame.size)
    n, log_weight = np.array([counts, 0], center.dtype) if isinstance(counts, int) else counts
    return Moments(basis, Normal(gram, rhs, sums.response[:, -1].sum(), center, n), log_weight, outside)


def takes_rows_outside(basis: Basis) -> bool:
    """Whether a model is still a combination of its frame outside the boundary."""
    refused = ("zero", "nan", "constant") if isinstance(basis, CSpline) else ("zero", "nan")
    return basis.periodic or getattr(basis, "extrapolate", None) not in refused


def clean(
    real: Array, x: Array, y: Array, weights: Array | None, center: Array
) -> tuple[Array, Array, Array]:
    """A chunk in the precision of `center`, with y centred and the rows that do not count made harmless."""
    x, y = cast((x, y), center.dtype)
    if weights is None:
        return x, y - center, real.astype(center.dtype)
    w = jnp.where(weights < 0, jnp.nan, cast(weights, center.dtype))
    # A finite row keeps its values, so that the gradient of its zero weight is right.
    void = (w == 0) & ~jnp.isfinite(x + y)
    return jnp.where(void, 0, x), jnp.where(void, 0, y - center), w


def count_rows(weights: Array | None, dtype: Any) -> jax.Array | None:
    """The number of rows of positive weight, and the sum of their log weights."""
    if weights is None:
        return None
    live = weights > 0
    return jnp.stack([live.sum(dtype=dtype), jnp.log(jnp.where(live, weights, 1).astype(dtype)).sum()])


def span_chunk(
    parameters: tuple[Spans, Array],
    real: Array,
    x: Array,
    y: Array,
    weights: Array | None,
    group: Array | None = None,
    *,
    groups: int = 1,
) -> tuple[Sums, jax.Array | None]:
    spans, center = parameters
    return span_sums(spans, *clean(real, x, y, weights, center), group, groups), count_rows(
        weights, center.dtype
    )


def dense_chunk(
    parameters: tuple[FormulaFrame, Array], real: Array, x: Array, y: Array, weights: Array | None
) -> tuple[tuple[Array, Array, Array], jax.Array | None]:
    frame, center = parameters
    x, y, w = clean(real, x, y, weights, center)
    columns = frame.formula.columns(jnp.where(real, x, frame.extent[0]), 0)
    weighted = columns.T * w[None]
    return (weighted @ columns, weighted @ y, (w * y) @ y), count_rows(weights, center.dtype)


def follows_rows(basis: Basis) -> bool:
    """Plain powers need no placing, so they are solved on whatever interval their rows cover."""
    return isinstance(basis, Polynomial) and basis.recurrence is None


def _covering(basis: Basis, extent: Array) -> Basis:
    xp, info = namespace(extent), jnp.finfo(extent.dtype)
    low, high = xp.where(extent[0] <= extent[1], extent, 0)
    return replace(
        basis, boundary=xp.stack([low, xp.maximum(high, low + 4 * info.eps * abs(low) + info.tiny**0.5)])
    )


def _same_space(first: Basis, second: Basis) -> bool:
    (ours, layout), (theirs, other_layout) = jax.tree.flatten(first), jax.tree.flatten(second)
    if layout != other_layout or any(np.shape(a) != np.shape(b) for a, b in zip(ours, theirs, strict=True)):
        return False
    return follows_rows(first) or is_traced((ours, theirs)) or all(map(np.array_equal, ours, theirs))


def _merge(first: Moments, second: Moments) -> Moments:
    xp, parts = namespace(first, second), (first, second)
    if follows_rows(first.basis):
        ends = xp.stack(
            [xp.where(m.n > 0, m.basis.boundary, np.array([np.inf, -np.inf], m.n.dtype)) for m in parts]
        )
        basis = _covering(first.basis, xp.stack([ends[:, 0].min(), ends[:, 1].max()]))
        first, second = (_widen(part, basis) for part in parts)
    one = first.basis.frame().one.astype(first.n.dtype)
    ours, theirs = (one @ part.normal.gram @ one for part in (first, second))
    share = theirs / xp.where(ours + theirs > 0, ours + theirs, 1)
    center = constant(first.normal.center * (1 - share) + second.normal.center * share)
    a, b = first.normal.about(center, one), second.normal.about(center, one)
    normal = Normal(a.gram + b.gram, a.rhs + b.rhs, a.squares + b.squares, center, a.n + b.n)
    return Moments(first.basis, normal, first.log_weight + second.log_weight, first.outside + second.outside)


def _widen(part: Moments, basis: Basis) -> Moments:
    """A polynomial's moments on a wider interval, by subdivision."""
    xp, frame = namespace(part, basis), basis.frame()
    assert isinstance(frame, BSplineFrame) and part.basis.boundary is not None and basis.boundary is not None
    low, high = xp.where(part.n > 0, part.basis.boundary, basis.boundary)
    degree, spans = frame.degree, np.zeros(frame.size, int)
    points = xp.where(np.arange(degree)[:, None, None] < np.arange(frame.size)[None, :, None], high, low)
    change = blossom(windows(frame.t, 2 * degree, spans + 1)[..., None], frame.identity(frame.size), points)
    normal = part.normal._replace(gram=change.T @ part.normal.gram @ change, rhs=part.normal.rhs @ change)
    return replace(part, basis=basis, normal=normal)
