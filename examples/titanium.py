"""Five cubic knots on the titanium heat data: at quantiles, and where they fit best."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxspline as js

titanium = pd.read_csv(Path(__file__).parent / "data" / "titanium.csv")
x, y, basis = titanium.temperature, titanium.heat, js.BSpline(n_knots=5)

fixed, free = js.fit(x, y, basis), js.fit_knots(x, y, basis)
print(free.summary())

figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained", sharey=True)
for name, fit, ax in zip(("quantile knots", "free knots"), (fixed, free), panels, strict=True):
    fit.plot(x, y, ax).set_title(f"{name}: RSS {fit.rss:.5g}")
figure.savefig("titanium.png")
