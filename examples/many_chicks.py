"""A growth curve for each of 50 chicks, some of which were weighed only a few times."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxspline as js

chicks = pd.read_csv(Path(__file__).parent / "data" / "chicks.csv")
fits = js.fit_many(chicks.day, chicks.grams, groups=chicks.chick)
print(fits.summary())

# Slopes and their errors come for all the chicks at once. Compare those that were weighed past day 14.
diets = chicks.groupby("chick").diet.first()[fits.labels]
gains = pd.Series(fits(14, derivative=1), diets.index).where(fits.extents[:, 1] > 14)
print("\nGrams gained a day, at two weeks:", gains.groupby(diets).mean().round(1), sep="\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
fits.plot(ax=left)
ranked = gains.dropna().sort_values().index
fits.plot(ranked[np.linspace(0, len(ranked) - 1, 4).astype(int)], right)
figure.savefig("many_chicks.png")
