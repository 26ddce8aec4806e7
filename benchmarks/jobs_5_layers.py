"""KAN layers in float32. Both layers are given the same splines, so their answers can be compared."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from harness import Contest, close, job

import jaxspline as js


@job("KAN gradient, after refining grid 5 to 20", 2, 64, 20, 1024, True, True)
@job("KAN gradient, 784 to 64, grid 5", 2, 784, 5, 1024, True)
@job("KAN forward, batch 1, grid 20", 2, 64, 20, 1, False)
@job("KAN forward, grid 20", 2, 64, 20, 1024, False)
@job("KAN gradient, grid 100", 5, 64, 100, 1024, True)
@job("KAN gradient, grid 20", 8, 64, 20, 1024, True)
@job("KAN gradient, grid 5", 8, 64, 5, 1024, True)
def kan(inputs, grid, batch, gradient, refined=False):
    from flax import nnx
    from jaxkan.layers.Spline import SplineLayer

    x = jax.random.uniform(jax.random.key(1), (batch, inputs), minval=-0.99, maxval=0.99)
    layer = js.nn.KANLayer(inputs, 64, grid=5 if refined else grid, key=jax.random.key(0))
    layer = layer.refine(x, grid) if refined else layer
    peer = SplineLayer(inputs, 64, k=3, G=grid, seed=0)
    # jaxkan's knots run on past the boundary, so its coefficients differ. A cubic lies in both spaces.
    at, cubics = np.linspace(-1, 1, 8 * grid), np.random.default_rng(0).normal(0, 0.1, (64, inputs, 4))
    values = cubics @ np.vander(at, 4).T
    theirs = np.asarray(peer.basis(jnp.tile(at[:, None], (1, inputs))), float)
    theirs = theirs[0].T if theirs.shape[0] == inputs and theirs.shape[-1] == len(at) else theirs[:, 0]
    peer.c_basis[...] = jnp.asarray(values @ np.linalg.pinv(theirs).T).reshape(peer.c_basis.shape)
    peer.c_spl[...] = jnp.ones_like(peer.c_spl[...])
    peer.c_res[...] = layer.weight
    bases = [js.BSpline(knots=k, boundary=b)(at) for k, b in zip(layer.knots, layer.boundary, strict=True)]
    coef = np.stack([values[:, i] @ np.linalg.pinv(design).T for i, design in enumerate(bases)], axis=1)
    layer = eqx.tree_at(lambda layer: layer.coef, layer, jnp.asarray(coef))

    def timed(apply, parameters):
        def both(parameters, x):
            return jax.grad(lambda *args: (apply(*args) ** 2).sum(), (0, 1))(parameters, x)

        compiled = jax.jit(both if gradient else lambda *args: (None, apply(*args)))
        return lambda: jax.block_until_ready(compiled(parameters, x))[1]

    trained, fixed = eqx.partition(layer, eqx.is_inexact_array)
    graph, state, rest = nnx.split(peer, nnx.Param, ...)
    ours = timed(lambda trained, x: jax.vmap(eqx.combine(trained, fixed))(x), trained)
    return Contest(
        ours, {"jaxkan": timed(lambda state, x: nnx.merge(graph, state, rest)(x), state)}, close(1e-3)
    )
