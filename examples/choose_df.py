"""Choose the degrees of freedom of a natural spline by 10-fold cross-validation."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxspline as js

crash = pd.read_csv(Path(__file__).parent / "data" / "mcycle.csv")

cv = js.cross_validate(crash.times, crash.accel, [js.Natural(df=df) for df in range(4, 21)], folds=10)
print(cv)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
cv.plot(left)
cv.one_se.plot(crash.times, crash.accel, right)
right.set_title(f"The simplest within one standard error: df={cv.one_se.basis.df}", fontsize=10)
figure.savefig("choose_df.png")
