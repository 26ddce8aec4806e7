"""A spline that keeps its shape and the order of its knots, whatever an optimiser does to it."""

from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis, Spline
from ..bases._basis import check_basis, check_columns_limit
from ..bases._frames import BSplineFrame
from ..bases._knotted import KnotBasis
from ..columns import as_numbers
from ..dispatch import Array, cast, jitted, namespace, pad, precise, to_host
from ..inputs import as_count, as_positive
from ..linalg.cone import nearest_weights
from ..model.shapes import Shape, check_shape, frame_generators, read_shape
from ..trees import Module, build, replace
from ._fixed import freeze, thaw

# The least weight to start from, as a share of the curve's spread. The inverse softplus of 0 is infinite.
LEAST_WEIGHT = 1e-6


class Layout(NamedTuple):
    """Generators of the cone get the weights `origin + mixing @ w`, for w from `raw`.

    If the channels differ in shape, `origin` and `mixing` have a last axis for them, and zeros as padding.
    """

    basis: Basis
    origin: Array
    mixing: Array
    min_gap: Array


@final
class TrainableSpline(Module):
    """A spline to train by gradients, alone or inside a larger model.

    A shape holds by construction: the weights that must not be negative are the softplus of what is trained.
    For "increasing" they are the weights of I-splines. It starts near the identity, or else near a simple
    curve of the right shape.

    Args:
        basis: A placed basis. One with a size and a boundary gets evenly spaced knots.
        shape: As in `fit`, where a tuple combines shapes. With `channels`, a list gives one for each channel.
        free_knots: Train the knots too. Their gaps are a softmax with a floor, so they stay in order.
        channels: Have this many curves on the same knots, one for each entry of the input's last axis.
        min_gap: The floor on gaps between free knots, in x's units. By default, a hundredth of their mean.
        key: For the small random part of the start.

    Example:
        >>> from jaxspline import ISpline
        >>> basis = ISpline(df=6, boundary=(-3, 3))
        >>> layer = TrainableSpline(basis, shape="increasing", channels=4, key=jax.random.key(0))
        >>> layer(jnp.zeros(4)).shape
        (4,)
    """

    raw: jax.Array
    gaps: jax.Array | None
    layout: Layout
    shape: Shape = eqx.field(static=True)
    free: int = eqx.field(static=True)
    channel_shapes: tuple[Shape, ...] = eqx.field(static=True)

    def __init__(
        self,
        basis: Basis,
        *,
        shape: Any = None,
        free_knots: bool = False,
        channels: int | None = None,
        min_gap: Any = None,
        key: jax.Array,
    ) -> None:
        check_basis(basis)
        if not basis.placed and basis.df and isinstance(basis, KnotBasis) and basis.boundary is not None:
            basis = replace(basis, spacing="uniform").place(basis.boundary)
        basis.check_placed()
        basis = cast(to_host(basis), float)
        channels = None if channels is None else as_count("channels", channels, 1)
        shapes = _read_shapes(shape, channels)
        starts = {
            each: self.near(basis, _simple_curve(basis, each), each, free_knots, min_gap, floor=0.01)
            for each in dict.fromkeys(shapes)
        }
        start = starts[shapes[0]]
        if len(starts) > 1:
            start = _side_by_side([starts[each] for each in shapes])
        elif channels is not None:
            start = replace(start, raw=jnp.tile(start.raw[:, None], (1, channels)))
        vars(self).update(vars(start.frozen()))
        self.raw = start.raw + 0.02 * jax.random.normal(key, start.raw.shape, start.raw.dtype)

    @classmethod
    def from_fit(cls, fit: Any, *, free_knots: bool = False, min_gap: Any = None) -> "TrainableSpline":
        """The fit's curve on the link scale, with its shape, to train on."""
        if not isinstance(getattr(fit, "spline", None), Spline):
            raise TypeError(f"fit must be a Fit of one curve; got {fit!r:.80}.")
        return cls.near(
            fit.spline.basis, fit.spline.frame_coef()[:, 0], fit.shape, free_knots, min_gap
        ).frozen()

    @classmethod
    def near(
        cls,
        basis: Basis,
        coef: Array,
        shape: Shape,
        free_knots: bool,
        min_gap: Any,
        floor: float = LEAST_WEIGHT,
        mixing: Array | None = None,
    ) -> "TrainableSpline":
        """The module nearest to these frame coefficients. `mixing` sets the units of training."""
        check_columns_limit(basis.columns_count)
        check_shape(basis, shape)
        dtype = jnp.result_type(float)
        frame = basis.frame()
        basis.check_resolution(dtype)
        columns, free = frame_generators(frame, shape)
        level = coef[frame.one].mean() * (free > 0)
        origin = nearest_weights(columns[:, :free], free, frame.one * level)
        origin = np.pad(origin, (0, columns.shape[1] - free))
        count = columns.shape[1]
        if mixing is None:
            mixing = np.eye(count) * float(np.std(coef) or abs(coef).max() or 1)
        weights = nearest_weights(columns, free, coef - frame.one * level)
        weights[free:] = np.maximum(weights[free:], floor * np.diag(mixing)[free:])
        raw = np.linalg.solve(mixing, weights)
        raw[free:] = inverse_softplus(raw[free:])
        gaps, min_gap = _gaps_of(basis, min_gap) if free_knots else (None, np.zeros(()))
        return build(
            cls,
            raw=jnp.asarray(raw, dtype),
            gaps=None if gaps is None else jnp.asarray(gaps, dtype),
            layout=Layout(basis, origin, mixing, min_gap),
            shape=shape,
            free=free,
            channel_shapes=(),
        )

    def frozen(self) -> "TrainableSpline":
        """With its layout hidden from optimisers. `near` leaves it as arrays, so new ones compile nothing."""
        return replace(self, layout=freeze(self.layout, self.raw.dtype))

    def __call__(self, x: Any, derivative: int = 0, *, key: jax.Array | None = None) -> Array:
        """The curve at every entry of x. With channels, its last axis picks the curve. `key` is ignored."""
        if self.raw.ndim == 1:
            return self.spline(x, derivative)
        x = as_numbers("x", x)
        channels = self.raw.shape[1]
        if x.shape[-1:] not in ((), (1,), (channels,)):
            raise ValueError(f"x needs a last axis of {channels} channels; got shape {x.shape}.")
        return _by_channel(thaw(self), jnp.broadcast_to(x, (*x.shape[:-1], channels)), derivative)

    @property
    def spline(self) -> Spline:
        """The current curve, with a column of coefficients for each channel."""
        return _spline(thaw(self))

    @property
    def knots(self) -> Array:
        """The current interior knots."""
        return self.basis.knots  # pyright: ignore[reportReturnType]

    @property
    def basis(self) -> Basis:
        """The basis, on the current knots."""
        basis, _, _, min_gap = thaw(self.layout)
        if self.gaps is None or basis.boundary is None:
            return basis
        low, high = basis.boundary
        widths = min_gap + (high - low - len(self.gaps) * min_gap) * jax.nn.softmax(self.gaps)
        return replace(basis, knots=low + jnp.cumsum(widths)[:-1])

    @precise
    def frame_coef(self) -> Array:
        if self.channel_shapes:
            return self._frame_coef_by_channel()
        _, origin, mixing, _ = thaw(self.layout)
        weights = jnp.concatenate([self.raw[: self.free], jax.nn.softplus(self.raw[self.free :])])
        weights = jnp.expand_dims(origin, range(1, weights.ndim)) + mixing @ weights
        return jnp.asarray(frame_generators(self.basis.frame(), self.shape)[0], weights.dtype) @ weights

    def _frame_coef_by_channel(self) -> Array:
        _, origin, mixing, _ = thaw(self.layout)
        frame = self.basis.frame()
        count = len(self.raw)
        distinct = list(dict.fromkeys(self.channel_shapes))
        cones = [frame_generators(frame, shape) for shape in distinct]
        cone_of_channel = np.array([distinct.index(shape) for shape in self.channel_shapes])
        generators = jnp.stack([pad(columns, None, count) for columns, _ in cones], dtype=self.raw.dtype)
        is_free = np.array([np.arange(count) < free for _, free in cones])
        weights = jnp.where(is_free[cone_of_channel].T, self.raw, jax.nn.softplus(self.raw))
        weights = origin + jnp.einsum("ijc,jc->ic", mixing, weights)
        return jnp.einsum("cki,ic->kc", generators[cone_of_channel], weights)


def _read_shapes(shape: Any, channels: int | None) -> list[Shape]:
    """One shape for all channels, or one for each."""
    if channels is None or not isinstance(shape, list):
        return [read_shape(shape)]
    if len(shape) != channels:
        raise ValueError(
            f"shape is a list, so it needs an entry for each of the {channels} channels; got {shape}. "
            "To give every channel several shapes, pass a tuple."
        )
    shapes = [read_shape(each) for each in shape]
    if len({"nonnegative" in each for each in shapes}) > 1:
        raise ValueError(
            'shape must make all channels "nonnegative" or none, since their tails differ. Use two layers.'
        )
    return shapes


def _side_by_side(layers: list[TrainableSpline]) -> TrainableSpline:
    """One layer with these as its channels. Its `shape` is what they all share."""
    count = max(len(layer.raw) for layer in layers)
    first = layers[0]
    layout = first.layout._replace(
        origin=np.stack([pad(layer.layout.origin, count) for layer in layers], axis=-1),
        mixing=np.stack([pad(layer.layout.mixing, count, count) for layer in layers], axis=-1),
    )
    return replace(
        first,
        raw=jnp.stack([pad(layer.raw, count) for layer in layers], axis=-1),
        layout=layout,
        shape=tuple(name for name in first.shape if all(name in layer.shape for layer in layers)),
        channel_shapes=tuple(layer.shape for layer in layers),
    )


@jitted
def _spline(layer: TrainableSpline) -> Spline:
    return Spline.from_frame(layer.basis, layer.frame_coef(), "nonnegative" in layer.shape)


@eqx.filter_jit
@precise
def _by_channel(layer: TrainableSpline, x: Array, derivative: int) -> Array:
    def channel(coef: Array, x: Array) -> Array:
        return Spline.from_frame(layer.basis, coef, "nonnegative" in layer.shape)(x, derivative)

    return jax.vmap(channel, -1, -1)(layer.frame_coef(), x)


def inverse_softplus(weights: Array) -> Array:
    xp = namespace(weights)
    return weights + xp.log(-xp.expm1(-weights))


def _simple_curve(basis: Basis, shape: Shape) -> Array:
    frame = basis.frame()
    if not isinstance(frame, BSplineFrame) or frame.cycle:
        return frame.one * float("nonnegative" in shape)
    x = frame.breaks[0] + frame.greville
    length = frame.greville[-1] or 1
    bend = ("convex" in shape) - ("concave" in shape)
    curve = (-x if "decreasing" in shape else x) + bend * (x - x.mean()) ** 2 / (2 * length)
    return curve - curve.min() * ("nonnegative" in shape)


def _gaps_of(basis: Basis, min_gap: Any) -> tuple[Array, Array]:
    if not isinstance(basis, KnotBasis) or not basis.n_knots or basis.degree + basis.integrations == 0:
        raise ValueError(f"free_knots needs a continuous basis with knots, such as BSpline; got {basis!r}.")
    low, high = np.asarray(basis.boundary)
    widths = np.diff(np.r_[low, basis.knots, high])
    if min_gap is None:
        min_gap = min(widths.mean() / 100, widths[widths > 0].min() / 2)
    if (min_gap := as_positive("min_gap", min_gap)) >= widths.mean():
        raise ValueError(f"min_gap must be less than the mean gap between knots, {widths.mean():.6g}.")
    return np.log(np.maximum(widths - min_gap, 1e-3 * min_gap) / widths.mean()), min_gap
