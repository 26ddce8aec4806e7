"""Data and small helpers that the jobs share."""

from pathlib import Path

import numpy as np

GRID = np.linspace(0.02, 0.98, 25)


def noisy_sine(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return x, np.sin(6 * x) + 0.3 * rng.standard_normal(n)


def even_knots(count):
    return np.arange(1, count + 1) / (count + 1)


def quantile_knots(ordered, count):
    """At the quantiles of x that are already sorted."""
    at = even_knots(count) * (len(ordered) - 1)
    below = at.astype(int)
    return ordered[below] + (at - below) * (ordered[below + 1] - ordered[below])


def clamped(knots, degree=3, ends=(0.0, 1.0)):
    return np.r_[[ends[0]] * (degree + 1), knots, [ends[1]] * (degree + 1)]


def doppler(x):
    """Donoho and Johnstone's test function, scaled to a standard deviation of 7."""
    values = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    return 7 * values / values.std()


def example_data(name, *columns):
    path = Path(__file__).parent.parent / "examples" / "data" / f"{name}.csv"
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=columns or None, unpack=True)
