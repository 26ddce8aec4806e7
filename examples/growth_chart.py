"""Centile curves of fetal abdominal circumference, none of which can fall."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxspline as js

scans = pd.read_csv(Path(__file__).parent / "data" / "abdom.csv")
weeks = np.linspace(scans.weeks.min(), scans.weeks.max(), 200)

figure, ax = plt.subplots(layout="constrained")
ax.plot(scans.weeks, scans.circumference, ".", color="0.6", markersize=3)
for tau in 0.97, 0.9, 0.5, 0.1, 0.03:
    fit = js.fit_gradient(
        scans.weeks, scans.circumference, js.Natural(df=4), loss=js.Quantile(tau), shape="increasing"
    )
    print(f"{tau:4.0%} centile: {(scans.circumference < fit(scans.weeks)).mean():5.1%} of scans lie below it")
    ax.plot(weeks, fit(weeks), label=f"{tau:.0%}")
ax.set(xlabel="weeks", ylabel="abdominal circumference (mm)")
ax.legend()
figure.savefig("growth_chart.png")
