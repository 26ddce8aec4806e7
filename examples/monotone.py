"""A monotone fit to noisy steps, beside the fit that is free to fall."""

import matplotlib.pyplot as plt
import numpy as np

import jaxspline as js

rng = np.random.default_rng(0)
x = rng.uniform(0, 4, 300)
y = np.floor(x) + rng.normal(0, 0.3, len(x))
grid = np.linspace(x.min(), x.max(), 1000)

basis = js.ISpline(df=24)
fits = {
    "unconstrained": js.fit(x, y, basis),
    "increasing, exact": js.fit(x, y, basis, shape="increasing"),
    "increasing, by softplus weights": js.fit_gradient(x, y, basis, shape="increasing"),
}
figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained", sharey=True)
for (name, fit), ax in zip(fits.items(), panels, strict=True):
    print(f"{name:32} RSS {fit.rss:.4f}, least slope {fit(grid, derivative=1).min():7.3f}")
    fit.plot(x, y, ax).set_title(name)
figure.savefig("monotone.png")
