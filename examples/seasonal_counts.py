"""Drivers killed for each kilometre driven: a trend, a yearly cycle, and the seat-belt law of 1983."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxspline as js

roads = pd.read_csv(Path(__file__).parent / "data" / "seatbelts.csv")
roads["time"], roads["log_kms"] = roads.year + (roads.month - 0.5) / 12, np.log(roads.kms)

terms = {
    "time": js.Term(js.Natural(df=8), penalty=js.Smooth()),
    "month": js.BSpline(period=12),
    "law": js.Factor(),
}
fit = js.fit_additive(roads, "killed", terms, family="poisson", offset="log_kms")
print(fit.summary())
print(f"\nThe law multiplies the rate by {np.exp(fit.term('law')([1]))[0]:.2f}")
fit.plot().savefig("seasonal_counts.png")
