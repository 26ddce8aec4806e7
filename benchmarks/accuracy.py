"""Seeded studies of accuracy and coverage: python benchmarks/accuracy.py. The first needs R with mgcv."""

import numpy as np
from harness import run_r
from problems import doppler

import jaxspline as js

SAMPLES = 60
PILOTS = 10
GRID = np.linspace(0.02, 0.98, 200)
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
# mgcv's k starts at 40, and doubles while that lowers its true error on the first samples by 1%.
# Its adaptive smooth is slow, so it fits only those samples, with twice the columns, up to 320.
MGCV = """
suppressMessages(library(mgcv))
x <- matrix(x, ncol = samples); y <- matrix(y, ncol = samples)
curve <- function(sample, k, bs = "cr") {
    fit <- bam(y ~ s(x, bs = bs, k = k), data = data.frame(x = x[, sample], y = y[, sample]))
    unlist(predict(fit, data.frame(x = grid), se.fit = TRUE))
}
curves <- function(which, ...) suppressWarnings(sapply(which, curve, ...))
error <- function(found) mean((found[seq_along(grid), ] - wanted)^2)
k <- 40
first <- curves(1:pilots, k)
while (k < nrow(x)) {
    more <- min(2 * k, nrow(x))
    trial <- curves(1:pilots, more)
    if (error(trial) > 0.99 * error(first)) break
    k <- more
    first <- trial
}
adaptive <- if (spiky) error(curves(1:pilots, min(2 * k, nrow(x) / 2, 320), "ad")) else NA
result <- c(k, adaptive, first, curves((pilots + 1):samples, k))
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


def describe(ratios):
    mean = np.exp(np.log(ratios).mean())
    return f"median {np.median(ratios):.3f}, geometric mean {mean:.3f}, worst {max(ratios):.3f}"


def against_mgcv():
    print("| truth | n | mgcv's k | error over mgcv's | coverage | mgcv's | error over adaptive mgcv's |")
    print("|---" * 7 + "|")
    ratios = []
    adaptive_ratios = []
    smooth_coverage = []
    for name, truth in TRUTHS.items():
        for n in 100, 400, 1600:
            x, y, wanted = samples(truth, n)
            fits = [js.fit(*rows) for rows in zip(x, y, strict=True)]
            errors = [np.mean((fit(GRID) - wanted) ** 2) for fit in fits]

            is_spiky = name.startswith("spiky")
            study = {"grid": GRID, "samples": SAMPLES, "pilots": PILOTS, "spiky": is_spiky}
            k, adaptive_error, *found = run_r(MGCV, {"x": x, "y": y, "wanted": wanted} | study)
            curves, se = np.reshape(found, (SAMPLES, 2, -1)).swapaxes(0, 1)

            ratios.append(np.mean(errors) / np.mean((curves - wanted) ** 2))
            coverage = covered(fits, wanted), np.mean(abs(curves - wanted) <= 1.96 * se)
            if name.startswith("smooth"):
                smooth_coverage.append(coverage)
            adaptive = ""
            if is_spiky:
                adaptive_ratios.append(np.mean(errors[:PILOTS]) / adaptive_error)
                adaptive = f"{adaptive_ratios[-1]:.2f}"
            cells = [name, n, int(k), f"{ratios[-1]:.3f}", *(f"{share:.1%}" for share in coverage), adaptive]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"\nError over mgcv's: {describe(ratios)}")
    print(f"On spiky truths, over that of its adaptive smooth: {describe(adaptive_ratios)}")
    print("Mean coverage on smooth truths: {:.1%}, and mgcv's {:.1%}\n".format(*np.mean(smooth_coverage, 0)))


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
