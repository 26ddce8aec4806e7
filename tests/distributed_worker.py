"""One of the two processes of `test_two_processes`."""

import sys

import jax
import numpy as np
import pytest

address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)

from common import CUBIC, close, noisy  # noqa: E402

import jaxspline as js  # noqa: E402

(x, y), z = noisy(1003), np.cos(np.arange(1003))
own = slice(400) if rank == 0 else slice(400, None)
folds = np.arange(1003) % 5
xs, ys, zs, labels, w = js.shard_rows(x[own], y[own], z[own], folds[own])

for options in {}, {"penalty": js.Smooth(), "shape": "decreasing"}:
    close(js.fit(xs, ys, CUBIC, weights=w, **options).coef, js.fit(x, y, CUBIC, **options).coef)
bases = [CUBIC, CUBIC.with_knots([0.5])]
close(
    js.cross_validate(xs, ys, bases, weights=w, folds=labels).scores,
    js.cross_validate(x, y, bases, folds=folds).scores,
)
assert js.cross_validate(xs, ys, bases, weights=w).scores.max() < 0.11
terms = {"x": js.Term(CUBIC, penalty=js.Smooth()), "z": js.Natural(knots=[0], boundary=(-1, 1))}
close(
    js.fit_additive({"x": xs, "z": zs}, ys, terms, weights=w).coef,
    js.fit_additive({"x": x, "z": z}, y, terms).coef,
)

with pytest.raises(ValueError, match=r"several processes.*knots= and boundary="):
    js.fit(xs, ys, js.BSpline(df=8), weights=w)
y[1000] = np.nan
xs, ys, w = js.shard_rows(x[own], y[own])
with pytest.raises(ValueError, match="y is NaN or missing in 1 row"):
    js.fit(xs, ys, CUBIC, weights=w)
xs, ys, w = js.shard_rows(x[: 500 * rank], y[: 500 * rank])
close(js.fit(xs, ys, CUBIC, weights=w).coef, js.fit(x[:500], y[:500], CUBIC).coef)
