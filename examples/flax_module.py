"""The pure basis functions inside a Flax NNX module, with knots that are learned."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jaxspline as js


class Curve(nnx.Module):
    def __init__(self, knots):
        self.gaps, self.coef = nnx.Param(jnp.zeros(knots + 1)), nnx.Param(jnp.zeros(knots + 2))

    def knots(self):
        return jnp.cumsum(jax.nn.softmax(self.gaps[...]))[:-1]

    def __call__(self, x):
        return js.bases.bspline(x, self.knots(), (0, 1), degree=1) @ self.coef[...]


@nnx.jit
def step(model, optimizer, x, y):
    loss, gradients = nnx.value_and_grad(lambda model: jnp.mean((model(x) - y) ** 2))(model)
    optimizer.update(model, gradients)
    return loss


x = jnp.linspace(0, 1, 200)
y = jnp.interp(x, jnp.array([0, 0.2, 0.75, 1]), jnp.array([0, 1, -1, 0.5]))
model = Curve(knots=2)
optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)
losses = [step(model, optimizer, x, y) for _ in range(500)]
print(f"Loss from {losses[0]:.3f} to {losses[-1]:.1e}; knots {model.knots().round(3)}, truly [0.2 0.75]")
