"""Learn which training rows to trust, by the gradient of a held-out loss through a REML fit."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd

import jaxspline as js

scans = pd.read_csv(Path(__file__).parent / "data" / "abdom.csv")
weeks, size = scans.to_numpy(float).T
rng = np.random.default_rng(0)
train, held_out, test = np.array_split(rng.permutation(len(scans)), 3)

# Spoil a quarter of the training rows, as a faulty instrument would.
is_spoilt = rng.random(len(train)) < 0.25
measured = size[train] * np.where(is_spoilt, 0.7, 1)
basis = js.Natural(df=10).place(weeks)


def fit_with(logits):
    return js.estimate(weeks[train], measured, basis, penalty=js.Smooth(), weights=jax.nn.sigmoid(logits))


def error(logits, rows):
    return jnp.sqrt(jnp.mean((fit_with(logits)(weeks[rows]) - size[rows]) ** 2))


# REML chooses lam anew at each step, and the gradient allows for that.
equal = jnp.zeros(len(train))
learned, _ = js.descend(equal, lambda logits: error(logits, held_out), optimizer=optax.adam(0.2), steps=100)

trust = np.asarray(jax.nn.sigmoid(learned))
test_errors = [float(error(logits, test)) for logits in (equal, learned)]
print(
    "Error on the test rows, in mm: {:.1f} with equal weights, {:.1f} with learned ones".format(*test_errors)
)
print(
    f"Mean weight: {trust[is_spoilt].mean():.2f} on spoilt rows, {trust[~is_spoilt].mean():.2f} on the rest"
)

grid = np.linspace(weeks.min(), weeks.max(), 200)
figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
figure.colorbar(ax.scatter(weeks[train], measured, c=trust, s=14, vmin=0, vmax=1), label="learned weight")
ax.plot(grid, fit_with(equal)(grid), "--", color="grey", label="equal weights")
ax.plot(grid, fit_with(learned)(grid), color="black", label="learned weights")
ax.set(xlabel="weeks", ylabel="abdominal circumference (mm)")
ax.legend()
figure.savefig("learned_weights.png")
