"""Polynomial, step, piecewise and spline fits of one size, then bias and variance against size."""

import matplotlib.pyplot as plt
import numpy as np

import jaxspline as js

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(-1, 1, 150))
truth = 1 / (1 + 25 * x**2)
samples = truth[:, None] + rng.normal(0, 0.1, (len(x), 100))

families = {
    "polynomial": lambda df: js.Polynomial(df - 1),
    "step": lambda df: js.Step(df=df),
    "piecewise linear": lambda df: js.Piecewise(df=df),
    "natural spline": lambda df: js.Natural(df=df),
}
sizes = np.arange(2, 21, 2)
figure, panels = plt.subplots(2, 4, figsize=(12, 5.5), layout="constrained", sharey="row")
for (name, family), top, bottom in zip(families.items(), *panels, strict=True):
    js.fit(x, samples[:, 0], family(10)).plot(x, samples[:, 0], top).set_title(f"{name}, df=10")

    curves = np.array([[js.fit(x, y, family(df))(x) for y in samples.T] for df in sizes])
    bias, variance = ((curves.mean(1) - truth) ** 2).mean(1), curves.var(1).mean(1)
    error = bias + variance
    print(f"{name:17} least mean squared error {error.min():.5f} at df={sizes[error.argmin()]}")
    bottom.semilogy(sizes, np.c_[bias, variance, error], label=["squared bias", "variance", "their sum"])
    bottom.set(xlabel="df", xticks=sizes[1::2])
panels[1, 0].legend()
figure.savefig("bias_variance.png")
