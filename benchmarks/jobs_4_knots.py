"""Free knots. Each answer is an RSS, and ours must be no higher than the peer's."""

import numpy as np
from harness import Contest, R, job
from problems import clamped, doppler, even_knots, example_data
from scipy import interpolate, optimize

import jaxspline as js


def no_higher(ours, theirs):
    return np.all(np.asarray(ours) <= np.asarray(theirs) * (1 + 1e-6))


def broken_line(n, seed=1):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, n))
    return x, np.interp(x, [0, 1.2, 3, 3.6, 6.5, 8.7, 10], [0, 2, 1, 3.5, 2.5, 4, 1.5]) + rng.normal(
        0, 0.4, n
    )


def scipy_residuals(knots, x, y, degree):
    try:
        spline = interpolate.make_lsq_spline(
            x, y, clamped(np.sort(knots), degree, x[[0, -1]]), degree, check_finite=False
        )
    except (ValueError, np.linalg.LinAlgError):
        return y
    return np.nan_to_num(y - spline(x), nan=1e6, posinf=1e6, neginf=1e6)


@job("six free-knot problems", 10)
def six_problems():
    titanium, x = example_data("titanium"), np.arange(1, 1025) / 1024
    problems = [
        (*titanium, 3, 5),
        (*titanium, 3, 7),
        (*example_data("mcycle"), 3, 6),
        (*broken_line(1000), 1, 5),
        (x, doppler(x) + np.random.default_rng(2).standard_normal(1024), 3, 15),
        (*example_data("nile"), 1, 2),
    ]

    def evolve(x, y, degree, count):
        def rss(knots):
            with np.errstate(all="ignore"):
                return (scipy_residuals(knots, x, y, degree) ** 2).sum()

        return optimize.differential_evolution(rss, [x[[0, -1]]] * count, rng=0).fun

    def ours():
        return [js.fit_knots(x, y, js.BSpline(d, n_knots=k), min_gap=0).rss for x, y, d, k in problems]

    return Contest(
        ours, {"SciPy differential_evolution": lambda: [evolve(*each) for each in problems]}, no_higher
    )


@job("broken line, 5 knots, n=1,000", 10, 1000)
@job("broken line, 5 knots, n=1e5", 100, 10**5)
def segmented(n):
    import pwlf

    x, y = broken_line(n)
    peers = {
        "R segmented": R(
            "library(segmented); set.seed(1)",
            "segmented(lm(y ~ x), npsi = 5)",
            "deviance(fit)",
            {"x": x, "y": y},
        )
    }

    def fitfast():
        model = pwlf.PiecewiseLinFit(x, y, seed=0)
        model.fitfast(6)
        return model.ssr

    peers["pwlf fitfast"] = fitfast
    return Contest(lambda: js.fit_knots(x, y, js.BSpline(1, n_knots=5)).rss, peers, no_higher)


@job("cubic, 10 free knots, n=1e6", 20)
def many_rows():
    rng = np.random.default_rng(0)
    x = rng.random(10**6)
    y = np.sin(4 * x) + 2 * np.exp(-200 * (x - 0.4) ** 2) + 0.3 * rng.standard_normal(len(x))

    def local():
        order = np.argsort(x)
        return (
            2
            * optimize.least_squares(
                scipy_residuals, even_knots(10), bounds=(0, 1), args=(x[order], y[order], 3)
            ).cost
        )

    return Contest(
        lambda: js.fit_knots(x, y, js.BSpline(n_knots=10)).rss, {"SciPy least_squares": local}, no_higher
    )
