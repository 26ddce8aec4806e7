"""A model that holds each kind of layer, as `eqx.tree_serialise_leaves` saves it.

`python tests/saved_layers.py NAME` adds its file and its answers to `saved/NAME`.
"""

import json
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from common import ROOT, U, Y

import jaxspline as js

BATCH = np.c_[3 * np.sin(np.arange(40.0)), np.exp(np.cos(np.arange(40.0) ** 2))].astype(np.float32)


class Network(eqx.Module):
    linear: eqx.nn.Linear
    kan: js.nn.KAN
    activation: js.nn.TrainableSpline
    head: js.nn.TrainableSpline
    fitted: js.nn.TrainableSpline

    def __call__(self, x):
        hidden = self.activation(self.kan(x + self.linear(x)))
        return jnp.stack([self.head(hidden[0]), self.fitted(hidden[1]), hidden[2]])


def network(seed, grid, x):
    keys = jax.random.split(jax.random.key(seed), 4)
    rising = js.ISpline(df=6, boundary=(-3, 3))
    return Network(
        eqx.nn.Linear(2, 2, key=keys[0]),
        js.nn.KAN([2, 4, 3], grid=grid, key=keys[1]),
        js.nn.TrainableSpline(js.BSpline(df=7, boundary=(-4, 4)), channels=3, key=keys[2]),
        js.nn.TrainableSpline(rising, shape="increasing", free_knots=True, key=keys[3]),
        js.nn.TrainableSpline.from_fit(js.fit(x, Y, js.Natural(df=5))),
    )


def template():
    """The same shapes, with other weights and other knots."""
    return network(1, 9, U)


def answers(model):
    return {
        "outputs": jax.vmap(model)(BATCH).tolist(),
        "kan_knots": np.concatenate([layer.knots for layer in model.kan.layers]).tolist(),
        "kan_boundary": np.concatenate([layer.boundary for layer in model.kan.layers]).tolist(),
        "head_knots": np.asarray(model.head.knots).tolist(),
        "fitted_knots": np.asarray(model.fitted.knots).tolist(),
    }


if __name__ == "__main__":
    model = network(0, 4, 4 * U**2 - 2)
    model = eqx.tree_at(lambda m: m.kan, model, model.kan.refine(BATCH, grid=9))
    model = eqx.tree_at(lambda m: m.head.gaps, model, jnp.array([0.5, -0.3, 0.1]))
    folder = ROOT / "tests" / "saved" / sys.argv[1]
    eqx.tree_serialise_leaves(folder / "layers.eqx", model)
    (folder / "layers.json").write_text(json.dumps(answers(model)))
