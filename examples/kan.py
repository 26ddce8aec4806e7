"""A KAN whose grid is refined in stages, beside an MLP of the same size, on exp(sin(pi x) + y^2)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxspline as js

GRIDS, STEPS, LBFGS = (5, 15, 45), 800, optax.lbfgs(memory_size=40)


def target(points):
    return jnp.exp(jnp.sin(jnp.pi * points[:, 0]) + points[:, 1] ** 2)


def rmse(model, points):
    return jnp.sqrt(jnp.mean((jax.vmap(model)(points)[:, 0] - target(points)) ** 2))


def trained(model, steps):
    return js.descend(model, lambda model: jnp.log(rmse(model, train)), optimizer=LBFGS, steps=steps)[0]


def size(model):
    return sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array)))


with jax.enable_x64(True):
    train, test = jax.random.uniform(jax.random.key(0), (2, 2000, 2), minval=-1, maxval=1)
    kan = js.nn.KAN([2, 1, 1], grid=GRIDS[0], key=jax.random.key(1))
    for grid in GRIDS:
        kan = trained(kan.refine(train, grid), STEPS)
        kan_error = float(rmse(kan, test))
        print(f"KAN, grid {grid:2}: {size(kan):3} parameters, test RMSE {kan_error:.1e}")

    mlp = eqx.nn.MLP(2, 1, width_size=10, depth=2, activation=jnp.tanh, key=jax.random.key(1))
    mlp = trained(mlp, STEPS * len(GRIDS))
    print(f"MLP:          {size(mlp):3} parameters, test RMSE {rmse(mlp, test):.1e}")
    kan.plot().savefig("kan.png")
