"""A network for fuel economy that cannot reward weight: a learned score, then a monotone spline head."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jaxspline as js

cars = pd.read_csv(Path(__file__).parent / "data" / "auto.csv").sample(frac=1, random_state=0)
scaled = ((cars - cars.mean()) / cars.std()).astype("float32")
x, y = (
    scaled[["weight", "displacement", "horsepower", "acceleration", "year"]].to_numpy(),
    scaled.mpg.to_numpy(),
)
train, test = slice(300), slice(300, None)


class Economy(eqx.Module):
    others: eqx.nn.MLP
    head: js.nn.TrainableSpline

    def __call__(self, car):
        return self.head(self.others(car[1:]) - car[0])


def error(model, rows):
    return jnp.mean((jax.vmap(model)(x[rows]) - y[rows]) ** 2)


network_key, head_key = jax.random.split(jax.random.key(0))
model = Economy(
    eqx.nn.MLP(4, "scalar", width_size=8, depth=1, activation=jnp.tanh, key=network_key),
    js.nn.TrainableSpline(js.ISpline(df=6, boundary=(-4, 4)), shape="increasing", key=head_key),
)
model, _ = js.descend(model, lambda model: error(model, train), optimizer=optax.adamw(0.01), steps=600)

design = np.c_[np.ones(len(x)), x]
linear = np.mean((design[test] @ np.linalg.lstsq(design[train], y[train])[0] - y[test]) ** 2)
print(f"Test RMSE: {cars.mpg.std() * error(model, test) ** 0.5:.2f} mpg")
print(f"Test RMSE of a linear model: {cars.mpg.std() * linear**0.5:.2f} mpg")
print(f"Greatest slope in weight, over all cars: {jax.vmap(jax.grad(model))(x)[:, 0].max():.3f}")
