"""Redraw the figures of the manual, most of which are those that the examples save."""

import contextlib
import runpy
from pathlib import Path

import matplotlib.pyplot as plt

import jaxspline as js

DOCS = Path(__file__).resolve().parent
plt.rcParams["savefig.dpi"] = 80

with contextlib.chdir(DOCS / "figures"):
    figure, panels = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
    families = js.BSpline, js.Natural, js.MSpline, js.ISpline, js.CSpline, js.TruncatedPower
    for family, ax in zip(families, panels.flat, strict=True):
        family(knots=[0.3, 0.5, 0.8], boundary=(0, 1)).plot(ax)
    figure.savefig("bases.png")

    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    for example in sorted(DOCS.parent.glob("examples/*.py")):
        if f"figures/{example.stem}.png" in manual:
            runpy.run_path(str(example))
