"""Censored survival times, with a cumulative hazard that is an I-spline and a hand-written likelihood."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from scipy import stats

import jaxspline as js

lung = pd.read_csv(Path(__file__).parent / "data" / "lung.csv")
years, died = lung.days.to_numpy() / 365.25, lung.died.to_numpy() == 1
basis = js.ISpline(degree=2, df=6, boundary=(0, years.max())).place(years[died])


def cumulative_hazard(model, t):
    return model(t) - model(0.0)


def negative_log_likelihood(model):
    # A death adds its log hazard, which is the log of the curve's slope.
    return cumulative_hazard(model, years).sum() - jnp.log(model(years[died], derivative=1)).sum()


with jax.enable_x64(True):
    start = js.nn.TrainableSpline(basis, shape="increasing", key=jax.random.key(0))
    model, _ = js.descend(start, negative_log_likelihood, optimizer=optax.lbfgs(), steps=300)
    log_likelihood = -float(negative_log_likelihood(model))
    grid = np.linspace(0, years.max(), 200)
    survival = np.exp(-cumulative_hazard(model, grid))
    median = float(model.spline.inverse(model(0.0) + np.log(2)))

kaplan_meier = stats.ecdf(stats.CensoredData.right_censored(years, ~died)).sf
print(f"Log-likelihood {log_likelihood:.4f}, median survival {365.25 * median:.0f} days")
print(f"Largest distance from Kaplan-Meier: {abs(survival - kaplan_meier.evaluate(grid)).max():.3f}")

figure, ax = plt.subplots(layout="constrained")
kaplan_meier.plot(ax, color="0.5", label="Kaplan-Meier")
ax.plot(grid, survival, label="I-spline cumulative hazard")
ax.set(xlabel="years", ylabel="share alive", xlim=(0, years.max()))
ax.legend()
figure.savefig("survival.png")
