"""The Doppler function, which needs dense knots at one end only: fixed knots beside as many free ones."""

import matplotlib.pyplot as plt
import numpy as np

import jaxspline as js

x = np.arange(1, 2049) / 2048
truth = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
truth *= 7 / truth.std()
y = truth + np.random.default_rng(0).standard_normal(len(x))

free = js.fit_knots(x, y, js.BSpline())
fixed = js.fit(x, y, js.BSpline(n_knots=len(free.knots)))

figure, panels = plt.subplots(2, 1, figsize=(9, 5.5), layout="constrained", sharex=True)
for name, fit, ax in zip(("fixed", "free"), (fixed, free), panels, strict=True):
    print(title := f"{len(fit.knots)} {name} knots: mean squared error {np.mean((fit(x) - truth) ** 2):.3f}")
    fit.plot(x, y, ax).set_title(title)
figure.savefig("doppler.png")
