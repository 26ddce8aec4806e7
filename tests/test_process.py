"""The library as a guest in someone's process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from common import noisy

import jaxspline as js


def test_many_fits_compile_little_and_keep_no_arrays(compilations):
    rng, before = np.random.default_rng(0), len(jax.live_arrays())
    for n, df in zip(rng.integers(500, 40_000, 200), rng.integers(4, 60, 200), strict=True):
        x, y = noisy(n)
        js.fit(x, y, js.BSpline(df=df)).interval(x[:100])
    assert len(compilations) <= 30
    assert len(jax.live_arrays()) <= before + 100


def test_threads_give_the_same_answers():
    def work(seed):
        x, y = noisy(3000, seed)
        fit = js.fit_knots(x, y, js.BSpline(1, n_knots=2)) if seed % 4 == 0 else js.fit(x, y)
        return fit.interval(x)[0].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(12))) == list(map(work, range(12)))
    assert not jax.config.jax_enable_x64


def test_extras_are_optional_and_named():
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "sklearn", "pandas", "polars"]))
import jaxspline as js
fit = js.fit([0, 1, 2], [1, 2, 4], js.Polynomial(1))
for call in fit.plot, lambda: js.sklearn:
    try:
        call()
    except ModuleNotFoundError as error:
        print(error)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert '"plot" extra' in printed
    assert '"sklearn" extra' in printed
