"""Wage by age, year and education, and whether the curve in age earns its place."""

from pathlib import Path

import pandas as pd

import jaxspline as js

wages = pd.read_csv(Path(__file__).parent / "data" / "wage.csv")
levels = ["< HS Grad", "HS Grad", "Some College", "College Grad", "Advanced Degree"]
wages["education"] = pd.Categorical(wages.education, levels)

terms = {"age": js.BSpline(), "year": js.BSpline(), "education": js.Factor()}
fit = js.fit_additive(wages, "wage", terms)
print(fit.summary())
fit.plot().savefig("wage.png")

lower, upper = fit.interval({"age": [40], "year": [2008], "education": ["College Grad"]})
print(f"\nMean wage of a graduate aged 40 in 2008: {lower[0]:.1f} to {upper[0]:.1f}\n")
print(js.cross_validate(wages, "wage", [terms | {"age": js.Polynomial(1)}, terms], fitter=js.fit_additive))
