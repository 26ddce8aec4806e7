"""Seeded studies of accuracy and coverage: python benchmarks/accuracy.py. The first needs R with mgcv."""

import numpy as np
from harness import run_r
from problems import doppler

import jaxspline as js

SAMPLES, GRID = 60, np.linspace(0.02, 0.98, 200)
TRUTHS = {
    "smooth: line": lambda x: x,
    "smooth: sine": lambda x: np.sin(6 * x),
    "smooth: logistic": lambda x: np.tanh(10 * (x - 0.4)),
    "smooth: two humps": lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    "spiky: narrow peak": lambda x: np.sin(4 * x) + 3 * np.exp(-2000 * (x - 0.6) ** 2),
    "spiky: cusp": lambda x: np.sqrt(abs(x - 0.35)),
    "spiky: Doppler": doppler,
    "fast: sin(50x)": lambda x: np.sin(50 * x),
    "fast: sin(200x)": lambda x: np.sin(200 * x),
}
MGCV = """
suppressMessages(library(mgcv))
x <- matrix(x, ncol = samples); y <- matrix(y, ncol = samples)
result <- sapply(1:samples, function(k) {
    fit <- gam(y ~ s(x, k = 40), method = "REML", data = data.frame(x = x[, k], y = y[, k]))
    unlist(predict(fit, data.frame(x = grid), se.fit = TRUE))
})
"""


def samples(truth, n, count=SAMPLES):
    """Rows that reach both ends, with noise of half the truth's spread, and the truth on the grid."""
    rng = np.random.default_rng(n)
    x = np.c_[np.tile([0, 1], (count, 1)), rng.random((count, n - 2))]
    values = truth(np.r_[GRID, x.ravel()])
    wanted, y = values[: len(GRID)], values[len(GRID) :].reshape(x.shape)
    return x, y + rng.normal(0, (wanted.std() or 1) / 2, x.shape), wanted


def covered(fits, wanted):
    return np.mean(
        [(lower <= wanted) & (wanted <= upper) for lower, upper in (f.interval(GRID) for f in fits)]
    )


def against_mgcv():
    print("| truth | n | error over mgcv's | coverage | mgcv's |\n|---|---|---|---|---|")
    ratios, smooth = [], []
    for name, truth in TRUTHS.items():
        for n in 100, 400, 1600:
            x, y, wanted = samples(truth, n)
            fits = [js.fit(*rows) for rows in zip(x, y, strict=True)]
            result = run_r(MGCV, {"x": x, "y": y, "grid": GRID, "samples": SAMPLES})
            curves, errors = result.reshape(SAMPLES, 2, -1).swapaxes(0, 1)
            ratios.append(
                np.mean([(fit(GRID) - wanted) ** 2 for fit in fits]) / np.mean((curves - wanted) ** 2)
            )
            coverage = covered(fits, wanted), np.mean(abs(curves - wanted) <= 1.96 * errors)
            smooth += [coverage] * name.startswith("smooth")
            print(f"| {name} | {n} | {ratios[-1]:.3f} | {coverage[0]:.1%} | {coverage[1]:.1%} |", flush=True)
    print(f"\nError ratio: geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}")
    print("Mean coverage on smooth truths: {:.1%}, and mgcv's {:.1%}\n".format(*np.mean(smooth, 0)))


def monotone_bands():
    print("| increasing truth, n=200 | coverage |\n|---|---|")
    flat_parts = {"flat": np.zeros_like, "flat, then rising": lambda x: np.maximum(x - 0.5, 0) ** 2}
    for name, truth in (flat_parts | {"logistic": TRUTHS["smooth: logistic"]}).items():
        x, y, wanted = samples(truth, 200, 300)
        fits = [js.fit(*rows, shape="increasing") for rows in zip(x, y, strict=True)]
        print(f"| {name} | {covered(fits, wanted):.1%} |")


def knot_intervals():
    x, y, _ = samples(lambda x: np.interp(x, [0, 0.3, 0.7, 1], [0, 1, -1, 0]), 400, 300)
    fits = [js.fit_knots(*rows, js.BSpline(1, n_knots=2)) for rows in zip(x, y, strict=True)]
    hits = [abs(fit.knots - [0.3, 0.7]) <= 1.96 * fit.knot_se for fit in fits]
    print(f"\nThe knots of a broken line, n=400: coverage {np.mean(hits):.1%}")


if __name__ == "__main__":
    against_mgcv()
    monotone_bands()
    knot_intervals()
