"""A logistic dose-response curve that must increase, and the dose that kills half."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxspline as js

trials = pd.read_csv(Path(__file__).parent / "data" / "selenium.csv")
share = (trials.dead / trials.total).rename("share dead")

fit = js.fit(trials.conc, share, family="binomial", weights=trials.total, shape="increasing")
print(fit.summary())
print(f"\nHalf die at a concentration of {fit.spline.inverse(np.log(0.5 / 0.5)):.0f}")
fit.plot(trials.conc, share).figure.savefig("dose_response.png")
