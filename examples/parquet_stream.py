"""Fit a Parquet file that is read in batches, in constant memory."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import jaxspline as js

with tempfile.TemporaryDirectory() as folder:
    path, rng = Path(folder, "rows.parquet"), np.random.default_rng(0)
    with pq.ParquetWriter(path, pa.schema({"x": pa.float64(), "y": pa.float64()})) as writer:
        for _ in range(20):
            x = rng.uniform(0, 10, 100_000)
            writer.write_table(pa.table({"x": x, "y": np.log1p(x) + rng.standard_normal(len(x))}))

    # Every batch must use the same basis, so its knots and boundary are given.
    basis = js.BSpline(knots=np.linspace(0, 10, 22)[1:-1], boundary=(0, 10))
    with pq.ParquetFile(path) as file:
        total = sum(js.moments(batch["x"], batch["y"], basis) for batch in file.iter_batches(250_000))

fit = js.fit_moments(total, penalty=js.Smooth(), shape=("increasing", "concave"))
grid = np.linspace(0, 10, 101)
print(fit.summary())
print(f"\nLargest error against the truth: {abs(fit(grid) - np.log1p(grid)).max():.4f}")
