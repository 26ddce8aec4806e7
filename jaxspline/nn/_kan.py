"""Kolmogorov-Arnold networks: a learned spline on every edge."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases._basis import MAX_DEGREE
from ..dispatch import Array, precise
from ..inputs import as_count, as_parameter, refuse_tracers
from ..trees import Module, replace
from ._edges import edge_columns, identity_coef, refit, roughness_root
from ._fixed import freeze, thaw

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GRID = 1024


def silu(x: Array) -> Array:
    """JAX's own cannot be pickled."""
    return jax.nn.silu(x)


@final
class KANLayer(Module):
    """Output j is `bias[j]` plus the sum over i of `weight[j, i] * activation(x[i]) + spline[j, i](x[i])`.

    Like an `eqx.nn` layer, it acts on one example: use `jax.vmap` for a batch. Off its grid each spline
    continues as a straight line. The start keeps the variance of standardised inputs about steady through
    depth.

    Args:
        in_size: The number of inputs.
        out_size: The number of outputs.
        grid: The number of intervals.
        degree: Of the B-splines.
        boundary: The ends of the grid.
        activation: The base activation.
        dtype: Of the parameters. By default JAX's, which is float32 unless x64 is on.
        key: For the start.

    Attributes:
        coef: The B-spline coefficients, of shape (out_size, in_size, grid + degree). The B-splines are those
            of `BSpline(degree, knots=layer.knots[i], boundary=layer.boundary[i])`.

    Example:
        >>> KANLayer(3, 2, key=jax.random.key(0))(jnp.ones(3)).shape
        (2,)
    """

    coef: jax.Array
    weight: jax.Array
    bias: jax.Array
    breaks: Any
    degree: int = eqx.field(static=True)
    activation: Callable[[Array], Array] = eqx.field(static=True)

    def __init__(
        self,
        in_size: int,
        out_size: int,
        *,
        grid: int = 5,
        degree: int = 3,
        boundary: Any = (-1, 1),
        activation: Callable[[Array], Array] = silu,
        dtype: Any = None,
        key: jax.Array,
    ) -> None:
        shape = as_count("out_size", out_size, 1), as_count("in_size", in_size, 1)
        grid = as_count("grid", grid, 1, MAX_GRID)
        ends = as_parameter("boundary", boundary)
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(f"boundary must be (low, high) with low < high; got {boundary}.")
        self.degree = as_count("degree", degree, 0, MAX_DEGREE)
        self.activation = activation
        dtype = jnp.result_type(float) if dtype is None else dtype
        breaks = np.tile(np.linspace(ends[0], ends[1], grid + 1), (shape[1], 1))
        self.breaks = freeze(breaks, np.float64 if jnp.dtype(dtype) == np.float64 else np.float32)

        weight_key, slope_key, noise_key = jax.random.split(key, 3)
        self.weight = jax.random.normal(weight_key, shape, dtype) * (0.25 / shape[1]) ** 0.5
        self.bias = jnp.zeros(shape[0], dtype)
        # A random straight line carries most of the variance, since it does so at any scale of the input.
        lines = jax.random.normal(slope_key, (*shape, 1), dtype) * 0.95
        at = identity_coef(breaks[0], self.degree).astype(dtype)
        # The noise spares the ends, whose slopes carry on past the grid.
        noise = jax.random.normal(noise_key, (*shape, len(at)), dtype) * 0.1
        inner = (np.arange(len(at)) > 1) & (np.arange(len(at)) < len(at) - 2)
        self.coef = (lines * at[None, None] + jnp.where(inner[None, None], noise, 0)) / shape[1] ** 0.5

    def __call__(self, x: Any, *, key: jax.Array | None = None) -> jax.Array:
        """From shape (in_size,) to (out_size,). `key` is ignored, as in other Equinox layers."""
        if jnp.shape(x := jnp.asarray(x)) != (self.in_size,):
            raise ValueError(
                f"x must have shape ({self.in_size},); got {x.shape}. For a batch, use jax.vmap(layer)."
            )
        return _forward(thaw(self), x)

    @property
    def in_size(self) -> int:
        return self.coef.shape[1]

    @property
    def out_size(self) -> int:
        return self.coef.shape[0]

    @property
    def grid(self) -> int:
        return self.coef.shape[2] - self.degree

    @property
    def knots(self) -> Array:
        """The interior knots of each input: shape (in_size, grid - 1)."""
        return thaw(self.breaks)[:, 1:-1]

    @property
    def boundary(self) -> Array:
        """The ends of each input's grid: shape (in_size, 2)."""
        return thaw(self.breaks)[:, :: self.grid]

    @precise
    def edges(self, x: Array) -> jax.Array:
        """What each input adds to each output, for one example: shape (out_size, in_size)."""
        columns = edge_columns(thaw(self.breaks), x, self.degree)
        return (self.coef * columns[None]).sum(-1) + self.weight * self.activation(x)[None]

    def sparsity(self, x_batch: Array) -> jax.Array:
        """The sum over edges of their mean size on a batch. Added to a loss, it switches whole edges off."""
        return jnp.abs(jax.vmap(self.edges)(jnp.asarray(x_batch))).mean(0).sum()

    @precise
    def roughness(self) -> jax.Array:
        """The sum over edges of the integral of the spline's squared second derivative over the grid."""
        root = jax.vmap(roughness_root, (0, None))(thaw(self.breaks), self.degree)
        return (jnp.einsum("irk,oik->oir", root, self.coef) ** 2).sum()

    def refine(self, x_batch: Any, grid: int) -> "KANLayer":
        """A layer with `grid` intervals that follow the batch, of shape (n, in_size), and the same function.

        The old knots are kept, so the function is the same everywhere, if the grid has room for them and the
        batch lies within the boundary. Otherwise it is the nearest in least squares, on the batch above all,
        of the functions whose `roughness` is at most a quarter higher.
        """
        refuse_tracers("refine", "it between training steps, outside jit", self, x_batch)
        x = as_parameter("x_batch", x_batch)
        if x.ndim != 2 or x.shape[1] != self.in_size or not len(x):
            raise ValueError(f"x_batch must have shape (n, {self.in_size}), with n > 0; got {x.shape}.")
        old = thaw(self.breaks)
        breaks, coef = refit(old, self.coef, x, self.degree, as_count("grid", grid, 1, MAX_GRID))
        return replace(self, breaks=freeze(breaks, old.dtype), coef=jnp.asarray(coef, self.coef.dtype))

    def plot(self) -> "Figure":
        """Draw the learned edge functions, in a panel for each input."""
        from ..plotting import plot_layers

        return plot_layers([self])


@jax.jit
@jax.numpy_dtype_promotion("standard")
def _forward(layer: KANLayer, x: jax.Array) -> jax.Array:
    dtype = jnp.promote_types(x.dtype, layer.coef.dtype)
    at = x.astype(jnp.promote_types(dtype, layer.breaks.dtype))
    x = x.astype(dtype)
    splines = (
        edge_columns(layer.breaks, at, layer.degree).ravel().astype(dtype)
        @ layer.coef.reshape(layer.out_size, -1).T
    )
    return splines + layer.activation(x) @ layer.weight.T + layer.bias


@final
class KAN(Module):
    """A chain of `KANLayer`s, which acts on one example.

    Args:
        sizes: The width of the input, of each hidden layer, and of the output.
        **options: For every layer.

    Example:
        >>> KAN([2, 5, 1], key=jax.random.key(0))(jnp.ones(2)).shape
        (1,)
    """

    layers: tuple[KANLayer, ...]

    def __init__(
        self, sizes: Sequence[int], *, grid: int = 5, degree: int = 3, key: jax.Array, **options: Any
    ) -> None:
        if len(sizes) < 2:
            raise ValueError(
                f"sizes needs at least the input's and the output's, such as [2, 5, 1]; got {sizes}."
            )
        pairs = zip(pairwise(sizes), jax.random.split(key, len(sizes) - 1), strict=True)
        self.layers = tuple(
            KANLayer(*pair, grid=grid, degree=degree, key=key, **options) for pair, key in pairs
        )

    def __call__(self, x: Any, *, key: jax.Array | None = None) -> jax.Array:
        for layer in self.layers:
            x = layer(x)
        return x

    def sparsity(self, x_batch: Array) -> jax.Array:
        """The sum of `KANLayer.sparsity`, each layer on the inputs that the batch gives it."""
        return jnp.stack([layer.sparsity(x) for layer, x in self._with_inputs(x_batch)]).sum()

    def roughness(self) -> jax.Array:
        """The sum of `KANLayer.roughness`."""
        return jnp.stack([layer.roughness() for layer in self.layers]).sum()

    def refine(self, x_batch: Any, grid: int) -> "KAN":
        """`KANLayer.refine` for every layer, each on the inputs that the batch gives it."""
        first = self.layers[0].refine(x_batch, grid)
        rest = (layer.refine(x, grid) for layer, x in self._with_inputs(x_batch)[1:])
        return replace(self, layers=(first, *rest))

    def plot(self) -> "Figure":
        """Draw the learned edge functions, in a row for each layer."""
        from ..plotting import plot_layers

        return plot_layers(self.layers)

    def _with_inputs(self, x_batch: Any) -> list[tuple[KANLayer, Array]]:
        inputs = [jnp.asarray(x_batch)]
        for layer in self.layers[:-1]:
            inputs.append(jax.vmap(layer)(inputs[-1]))
        return list(zip(self.layers, inputs, strict=True))
