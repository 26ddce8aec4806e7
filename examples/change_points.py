"""Find how many times a trend changes, where, and by how much."""

import numpy as np

import jaxspline as js

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 400)
y = np.interp(x, [0, 2, 5.5, 7, 10], [0, 3, 3.5, 1, 2]) + rng.normal(0, 0.3, len(x))

# The basis has no size, so BIC chooses the count of knots.
fit = js.fit_knots(x, y, js.BSpline(degree=1))
print("The true change points are 2, 5.5 and 7.\n", fit.summary(), sep="\n")

ax = fit.plot(x, y)
for knot, se in zip(fit.knots, fit.knot_se, strict=True):
    ax.axvspan(knot - 1.96 * se, knot + 1.96 * se, color="C3", alpha=0.15, linewidth=0)
ax.figure.savefig("change_points.png")
