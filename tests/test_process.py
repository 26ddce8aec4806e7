"""The library as a guest in someone's process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import threadpoolctl
from common import noisy

import jaxspline as js
from jaxspline.dispatch import kernel
from jaxspline.threads import one_blas_thread


def printed_by(script):
    """In a process of its own."""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_many_fits_compile_little_and_keep_no_arrays(compilations):
    jax.clear_caches()
    rng, before = np.random.default_rng(0), len(jax.live_arrays())
    for n, df in zip(rng.integers(500, 40_000, 200), rng.integers(4, 60, 200), strict=True):
        x, y = noisy(n)
        js.fit(x, y, js.BSpline(df=df)).interval(x[:100])
    assert 0 < len(compilations) <= 30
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
    printed = printed_by(script)
    assert '"plot" extra' in printed
    assert '"sklearn" extra' in printed


def test_multiprocessing_and_threads_that_outlive_the_main_one():
    script = """
import multiprocessing, threading
import numpy as np
import jaxspline as js

x = np.linspace(0, 1, 50_000)
js.select(x, x**2, [js.Polynomial(1), js.Polynomial(2)])
multiprocessing.set_start_method("spawn")

def late():
    threading.main_thread().join()
    print(js.fit(x, 3 * x, js.BSpline(df=5))(x)[-1].round(6))

threading.Thread(target=late).start()
"""
    assert printed_by(script) == "3.0\n"


def blas_threads():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    if not blas_threads():
        pytest.skip("threadpoolctl does not know this BLAS.")
    with threadpoolctl.threadpool_limits(2, "blas"):
        yield


class Watched:
    """A column that calls a function when it is read."""

    def __init__(self, values, on_read):
        self.values = values
        self.on_read = on_read

    def __array__(self, dtype=None, copy=None):
        self.on_read()
        return self.values


DOORS = {
    "fit": lambda x, y: js.fit(x, y, js.Polynomial(1)),
    "fit_additive": lambda x, y: js.fit_additive({"x": x}, y, {"x": js.Polynomial(1)}),
    "fit_knots": lambda x, y: js.fit_knots(x, y, js.BSpline(1, n_knots=1)),
    "fit_gradient": lambda x, y: js.fit_gradient(x, y, js.Polynomial(1)),
    "cross_validate": lambda x, y: js.cross_validate(x, y, [js.Polynomial(1)]),
    "select": lambda x, y: js.select(x, y, [js.Polynomial(1)]),
}


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_blas_has_one_thread_only_during_a_call(door):
    x, y = noisy(100)
    seen = set()
    with pytest.raises(ValueError, match="NaN"):
        door(x, Watched(y * np.nan, lambda: seen.update(blas_threads())))
    assert seen == {1}
    assert blas_threads() == {2}


def test_calls_that_overlap_give_blas_its_threads_back():
    script = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "2"
import threading, threadpoolctl
from jaxspline.threads import one_blas_thread

def counts():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

@one_blas_thread
def first_in_first_out():
    first_is_in.set()
    second_is_in.wait()

@one_blas_thread
def second():
    print(counts() == {1})
    second_is_in.set()
    first.join()

before = counts()
first_is_in, second_is_in = threading.Event(), threading.Event()
first = threading.Thread(target=first_in_first_out)
first.start()
first_is_in.wait()
second()
print(counts() == before)
with threadpoolctl.threadpool_limits(1, "blas"):
    print(counts() == {1})
"""
    assert printed_by(script).split() == ["True"] * 3


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize(("size", "threads"), [(50, 1), (600, 2)])
def test_large_matrices_keep_the_threads_of_blas(size, threads):
    seen = set()

    @kernel
    def solve(matrix):
        seen.update(blas_threads())
        return matrix

    one_blas_thread(solve)(np.eye(size))
    assert seen == {threads}
