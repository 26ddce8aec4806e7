"""Free knots. Each answer is an RSS, and ours must be no higher than the peer's unless a job says so."""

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


def scipy_spline(knots, x, y, degree, method):
    t = clamped(np.sort(knots), degree, x[[0, -1]])
    return interpolate.make_lsq_spline(x, y, t, degree, method=method, check_finite=False)


def scipy_residuals(knots, x, y, degree, method="norm-eq"):
    try:
        spline = scipy_spline(knots, x, y, degree, method)
    except (ValueError, np.linalg.LinAlgError):
        return y
    return np.nan_to_num(y - spline(x), nan=1e6, posinf=1e6, neginf=1e6)


def evolve(x, y, degree, count):
    # SciPy's quicker method refuses tied x.
    method = "norm-eq" if (np.diff(x) > 0).all() else "qr"

    def rss(knots):
        with np.errstate(all="ignore"):
            return (scipy_residuals(knots, x, y, degree, method) ** 2).sum()

    return optimize.differential_evolution(rss, [x[[0, -1]]] * count, rng=0).fun


def rss_ratios(ours, theirs):
    ratios = np.divide(ours, theirs)
    if ratios.size == 1:
        return f"RSS {ratios.item():.4f} of the peer's"
    return f"RSS from {ratios.min():.3f} to {ratios.max():.3f} of the peer's"


def against_evolution(problems, agree, **options):
    def ours():
        return [js.fit_knots(x, y, js.BSpline(d, n_knots=k), **options).rss for x, y, d, k in problems]

    peers = {"SciPy differential_evolution": lambda: [evolve(*each) for each in problems]}
    return Contest(ours, peers, agree, remark=rss_ratios)


@job("six free-knot problems that the search was tuned on, min_gap=0", 10)
def tuned_problems():
    titanium = example_data("titanium")
    x = np.arange(1, 1025) / 1024
    problems = [
        (*titanium, 3, 5),
        (*titanium, 3, 7),
        (*example_data("mcycle"), 3, 6),
        (*broken_line(1000), 1, 5),
        (x, doppler(x) + np.random.default_rng(2).standard_normal(1024), 3, 15),
        (*example_data("nile"), 1, 2),
    ]
    return against_evolution(problems, no_higher, min_gap=0)


def by_x(x, y):
    order = np.argsort(x)
    return x[order], y[order]


@job("six held-out free-knot problems, default options", None)
def held_out_problems():
    """Tune nothing on these, and keep them out of the tests."""
    rng = np.random.default_rng(3)
    x = np.sort(rng.random(500))
    heavisine = 4 * np.sin(4 * np.pi * x) - np.sign(x - 0.3) - np.sign(0.72 - x)
    damped = np.exp(-5 * x) * np.cos(25 * x)
    killed = example_data("seatbelts", 2)
    problems = [
        (*by_x(*example_data("abdom")), 2, 3),
        (*by_x(*example_data("auto", 2, 0)), 1, 3),
        (*by_x(*example_data("wage", 1, 3)), 3, 3),
        (np.arange(len(killed), dtype=float), killed, 1, 4),
        (x, heavisine + rng.normal(0, 0.3, len(x)), 3, 8),
        (x, damped + rng.normal(0, 0.03, len(x)), 2, 7),
    ]

    # By default we keep knots apart and the curve near the data. The peer does not, and may gain some RSS.
    def within_a_twentieth(ours, theirs):
        return no_higher(ours, np.multiply(theirs, 1.05))

    return against_evolution(problems, within_a_twentieth)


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

    # On many rows it is slower still than segmented.
    if n <= 1000:
        peers["pwlf fitfast"] = fitfast
    return Contest(
        lambda: js.fit_knots(x, y, js.BSpline(1, n_knots=5)).rss, peers, no_higher, remark=rss_ratios
    )


def rss_and_gradient(knots, x, y):
    """Of the least-squares cubic on sorted x. At the best coefficients, their own change has no effect."""
    try:
        spline = scipy_spline(knots, x, y, 3, "norm-eq")
    except (ValueError, np.linalg.LinAlgError):
        return y @ y, np.zeros(len(knots))
    residuals = y - spline(x)
    t = spline.t
    gradient = np.zeros(len(knots))
    for j, place in enumerate(np.argsort(knots), start=4):
        # The derivative of a spline in one of its knots is a local spline that has the knot twice.
        near = np.arange(j - 3, j + 1)
        coef = np.zeros(len(spline.c) + 1)
        coef[near] = (spline.c[near - 1] - spline.c[near]) / (t[near + 3] - t[near])
        derivative = interpolate.BSpline(np.insert(t, j, t[j]), coef, 3)
        rows = slice(*np.searchsorted(x, t[[j - 3, j + 3]]))
        gradient[place] = -2 * residuals[rows] @ derivative(x[rows])
    return residuals @ residuals, gradient


@job("cubic, 10 free knots, n=1e6", 20, 10**6)
def many_rows(n):
    """The peers search locally, from even knots."""
    rng = np.random.default_rng(0)
    x = rng.random(n)
    y = np.sin(4 * x) + 2 * np.exp(-200 * (x - 0.4) ** 2) + 0.3 * rng.standard_normal(n)

    def by_differences():
        args = (*by_x(x, y), 3)
        return 2 * optimize.least_squares(scipy_residuals, even_knots(10), bounds=(0, 1), args=args).cost

    def by_gradient():
        return optimize.minimize(rss_and_gradient, even_knots(10), by_x(x, y), "BFGS", jac=True).fun

    peers = {"SciPy least_squares": by_differences, "SciPy BFGS, exact gradient": by_gradient}
    return Contest(
        lambda: js.fit_knots(x, y, js.BSpline(n_knots=10)).rss, peers, no_higher, remark=rss_ratios
    )
