"""Fit a natural spline to the motorcycle data, print its summary and save a plot."""

from pathlib import Path

import pandas as pd

import jaxspline as js

crash = pd.read_csv(Path(__file__).parent / "data" / "mcycle.csv")

fit = js.fit(crash.times, crash.accel, js.Natural(df=11))
print(fit.summary())
print("\nWith no basis, the smoothness is chosen for you:", js.fit(crash.times, crash.accel), sep="\n")

fit.plot(crash.times, crash.accel).figure.savefig("quickstart.png")
print("\nSaved quickstart.png")
