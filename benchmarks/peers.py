"""The peers that several jobs share, each in its quickest form."""

import os
from functools import partial

import numpy as np
from harness import R

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# From this many rows, threads can pay and only the discretised methods compete.
MANY_ROWS = 10**5


def bam(x, y, k, family, at):
    """A smooth of each row of x, predicted at each column of `at`: on one thread and, if large, on all."""
    names = [f"x{index}" for index in range(len(x))]
    formula = "y ~ " + " + ".join(f's({name}, bs = "cr", k = {k})' for name in names)
    new_rows = ", ".join(f"{name} = new_{name}" for name in names)
    answer = f'predict(fit, data.frame({new_rows}), type = "response")'
    data = {"y": y}
    for name, column, new in zip(names, x, at, strict=True):
        data |= {name: column, f"new_{name}": new}
    peers = {}
    for threads in {1, CORES} if len(y) >= MANY_ROWS else {1}:
        call = f"bam({formula}, {family}(), discrete = TRUE, nthreads = {threads})"
        # As mgcv advises, its own threads run on a BLAS that has none.
        environment = {"OPENBLAS_NUM_THREADS": "1"} if threads > 1 else None
        peers[f"mgcv bam, nthreads={threads}"] = R("library(mgcv)", call, answer, data, environment)
    return peers


def mgcv_rust(x, y, k, family, at):
    """As `bam`: discretised and, if small, exact too."""
    from mgcv_rust import Gam

    rows = np.ascontiguousarray(np.transpose(x))
    new_rows = np.ascontiguousarray(np.transpose(at))

    def fit(**options):
        return partial(Gam(k_default=k, family=family, **options).fit(rows, y).predict, new_rows)

    peers = {"mgcv-rust, discrete": partial(fit, method="fREML", discrete=True)}
    if len(y) < MANY_ROWS:
        peers["mgcv-rust"] = partial(fit, method="REML")
    return peers
